"""Image derivatives on CUDA. :mod:`refconv.filters` defines them; this keeps their filters on the GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from kernels_cu.api.functional import Operand, conv, conv_grad_input
from kernels_cu.runtime import context
from kernels_cu.runtime.backend import Backend
from refconv import filters
from refconv.arguments import Shape
from refconv.dtypes import Array, DType
from refconv.filters import Filter, Mode

_uploaded: WeakKeyDictionary[Backend, dict[tuple[Filter, DType], Array]] = WeakKeyDictionary()
"""A filter lives as long as its backend, so none is freed while some stream still reads it."""


class _Cuda:
    """Implements :class:`refconv.filters.Package`."""

    def __init__(self, backend: Backend) -> None:
        self.arrays = backend

    def weights(self, chosen: Filter, dtype: DType) -> Array:
        known = _uploaded.setdefault(self.arrays, {})
        if (w := known.get((chosen, dtype))) is not None:
            return w
        w = self.arrays.upload(chosen.weights(dtype))
        if not isinstance(w, np.ndarray):
            w.get()  # Waits for the upload, which is queued on this stream only.
        return known.setdefault((chosen, dtype), w)

    def reshape(self, array: Array, shape: Shape) -> Array:
        if array.flags.c_contiguous or isinstance(array, np.ndarray):
            return array.reshape(shape)
        with array.device:  # If CuPy has to copy, it copies to the current GPU.
            return array.reshape(shape)

    def conv(self, x: Array, w: Array, options: dict[str, Any]) -> Array:
        return conv(x, w, **options)

    def grad_input(self, dy: Array, w: Array, x_shape: Shape, options: dict[str, Any]) -> Array:
        return conv_grad_input(dy, w, x_shape, **options)


def spatial_gradient(x: Operand, mode: Mode = "sobel", order: int = 1, normalized: bool = True) -> Array:
    """:func:`refconv.spatial_gradient` on a CuPy array.

    The first call with a filter and a dtype uploads that filter, and waits for it. Later calls, on any
    stream, only queue work.
    """
    return spatial_gradient_vjp(x, mode, order, normalized)[0]


def spatial_gradient_vjp(
    x: Operand, mode: Mode = "sobel", order: int = 1, normalized: bool = True
) -> tuple[Array, Callable[[Operand], Array]]:
    """:func:`refconv.spatial_gradient_vjp` on a CuPy array."""
    chosen = Filter.parse(mode, order, normalized)
    return filters.vjp(_Cuda(context.backend_for((x,))), x, chosen)
