"""Check a NumPy convolution of any rank."""

from typing import Any

import numpy as np

from refconv.testing import check


def conv(x: np.ndarray, w: np.ndarray, stride: Any, padding: Any, dilation: Any, groups: int) -> np.ndarray:
    x = np.pad(x, [(0, 0), (0, 0), *padding])
    x = x.reshape(len(x), groups, -1, *x.shape[2:])
    w = w.reshape(groups, -1, *w.shape[1:])
    lengths = [size - d * (taps - 1) for size, taps, d in zip(x.shape[3:], w.shape[3:], dilation)]
    y: Any = 0
    for tap in np.ndindex(w.shape[3:]):
        window = [slice(t * d, t * d + n, s) for t, d, n, s in zip(tap, dilation, lengths, stride)]
        y = y + np.einsum("ngc...,gkc->ngk...", x[..., *window], w[..., *tap])
    return y.reshape(len(y), -1, *y.shape[3:])


if __name__ == "__main__":
    print(check(conv))
