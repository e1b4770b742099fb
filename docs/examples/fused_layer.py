"""Check a C kernel for one fused layer: python fused_layer.py ./fused_layer.so"""

import ctypes
import sys

import numpy as np

from refconv.testing import check

library = ctypes.CDLL(sys.argv[1])


def layer(x: np.ndarray, w: np.ndarray, bias: np.ndarray, residual: np.ndarray, out: np.ndarray) -> None:
    library.fused_layer(x.ctypes, w.ctypes, bias.ctypes, residual.ctypes, out.ctypes)


report = check(
    layer,
    problems=[dict(x_shape=(1, 14, 14, 32), w_shape=(3, 3, 32, 48), padding=1)],
    layout="channels_last",
    weight_layout="HWIO",
    bias=True,
    residual=True,
    activation="relu",
    isolate=True,
    timeout=10,
)
print(report)
