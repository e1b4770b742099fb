"""The suite ``spatial_gradient`` with real Sobel filters: through the call of that name, and by ``ndimage``.

Both return a function to time, whose result has the components on an axis of their own.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import kernels_cu
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.workloads import Case
from refconv.dtypes import Array
from refconv.filters import Filter

SUITE = "spatial_gradient"


def _order(case: Case) -> int:
    return case.w_shape[0] // case.x_shape[1] - 1


def operands(xp: Any, case: Case) -> Operands:
    """Random channels-first data, and the Sobel filters once for each channel."""
    random = Operands.random(xp, case, "channels_first")
    w = Filter("sobel", _order(case), True).weights(np.dtype(case.dtype))
    return replace(random, arrays={**random.arrays, "w": xp.asarray(np.tile(w, (case.x_shape[1], 1, 1, 1)))})


def public_call(xp: Any, given: Operands) -> Callable[[], Array]:
    case = given.case
    if case.op == "forward":
        return partial(kernels_cu.spatial_gradient, given.arrays["x"], order=_order(case))
    y, pullback = kernels_cu.spatial_gradient_vjp(xp.zeros(case.x_shape, case.dtype), order=_order(case))
    return partial(pullback, given.arrays["dy"].reshape(y.shape))


def ndimage_call(xp: Any, given: Operands) -> Callable[[], Array]:
    """The forward pass as one ``correlate`` for each component, into one array that exists beforehand."""
    ndimage = importlib.import_module("scipy.ndimage" if xp is np else "cupyx.scipy.ndimage")
    x, w, count = given.arrays["x"], given.arrays["w"], _order(given.case) + 1
    y = xp.empty((*x.shape[:2], count, *x.shape[2:]), x.dtype)
    components = [(w[k : k + 1], y[:, :, k]) for k in range(count)]

    def run() -> Array:
        for weights, output in components:
            ndimage.correlate(x, weights, output=output, mode="nearest")
        return y

    return run
