"""Image derivatives, as one depthwise convolution with a channel multiplier.

Every image becomes a batch entry with one channel, and every component a filter. So one pass reads an
image once and writes all its components side by side, and the input gradient adds them up again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refconv import arguments, core, dtypes
from refconv.arguments import Shape
from refconv.call import check_dy
from refconv.dtypes import Array, DType
from refconv.engine import NUMPY

Mode: TypeAlias = Literal["sobel", "diff"]

_FACTORS = {
    ("sobel", 1): ([1, 2, 1], [-1, 0, 1]),
    ("sobel", 2): ([1, 4, 6, 4, 1], [-1, -2, 0, 2, 1], [1, 0, -2, 0, 1]),
    ("diff", 1): ([0, 1, 0], [-1, 0, 1]),
    ("diff", 2): ([0, 1, 0], [-1, 0, 1], [1, -2, 1]),
}
"""The 1D filters that take the zeroth, first and second derivative along one axis."""


class Filter(NamedTuple):
    """One choice of derivative filters."""

    mode: str
    order: int
    normalized: bool

    @classmethod
    def parse(cls, mode: Any, order: Any, normalized: Any) -> Filter:
        mode = arguments.choice("mode", mode, ("sobel", "diff"))
        if isinstance(order, bool) or not isinstance(order, (int, np.integer)):
            raise TypeError(f"order is {order!r}; expected the int 1 or 2")
        if order not in (1, 2):
            raise ValueError(f"order is {order}; expected 1 or 2")
        return cls(mode, int(order), arguments.flag("normalized", normalized))

    def weights(self, dtype: DType) -> NDArray[Any]:
        """``(components, 1, taps, taps)``. Every value is exact in every floating dtype."""
        factors = [np.array(taps, np.float64) for taps in _FACTORS[self.mode, self.order]]
        if self.normalized:
            # The n-th derivative of t**n is n!.
            t = np.arange(len(factors[0])) - len(factors[0]) // 2
            factors = [taps * math.factorial(n) / (taps @ t**n) for n, taps in enumerate(factors)]
        components = [np.outer(factors[n], factors[self.order - n]) for n in range(self.order + 1)]
        return np.stack(components)[:, None].astype(dtype)


class Package(Protocol):
    """What differs between ``refconv`` and ``kernels_cu``."""

    @property
    def arrays(self) -> core.Arrays: ...

    def weights(self, chosen: Filter, dtype: DType) -> Array: ...

    def reshape(self, array: Array, shape: Shape) -> Array: ...

    def conv(self, x: Array, w: Array, options: dict[str, Any]) -> Array: ...

    def grad_input(self, dy: Array, w: Array, x_shape: Shape, options: dict[str, Any]) -> Array: ...


def vjp(package: Package, x: Any, chosen: Filter) -> tuple[Array, Callable[[Any], Array]]:
    """The derivatives and their pullback, which costs nothing until it is called."""
    x = core.operand(package.arrays, "x", x)
    dtype = _real_dtype("x", x)
    if x.ndim < 2 or 0 in x.shape[-2:]:
        raise ValueError(f"x has shape {x.shape}; expected (..., H, W), with at least one row and one column")
    w = package.weights(chosen, dtypes.FLOAT32 if dtypes.is_integer(dtype) else dtype)
    options = {"padding": w.shape[-1] // 2, "padding_mode": "replicate", "dtype": w.dtype}
    leading, size = x.shape[:-2], x.shape[-2:]
    y = package.conv(package.reshape(x, (math.prod(leading), 1, *size)), w, options)
    return y.reshape((*leading, w.shape[0], *size)), _Pullback(package, w, options, leading, size)


def _real_dtype(name: str, array: Array) -> DType:
    dtype = dtypes.check(name, array.dtype)
    if dtypes.is_complex(dtype):
        raise TypeError(f"{name} has dtype {dtype}; expected a real dtype: pass its two parts separately")
    return dtype


@dataclass(eq=False, repr=False, slots=True)
class _Pullback:
    """The filters are linear and fixed, so this needs only the shape of x."""

    package: Package
    w: Array
    options: dict[str, Any]
    leading: Shape
    size: Shape

    def __call__(self, dy: Any) -> Array:
        package, w, size, images = self.package, self.w, self.size, math.prod(self.leading)
        dy = core.operand(package.arrays, "dy", dy, w)
        _real_dtype("dy", dy)
        check_dy(dy.shape, (*self.leading, w.shape[0], *size))
        dy = package.reshape(dy, (images, w.shape[0], *size))
        return package.grad_input(dy, w, (images, 1, *size), self.options).reshape((*self.leading, *size))


class _NumPy:
    """Implements :class:`Package`."""

    arrays = NUMPY

    def weights(self, chosen: Filter, dtype: DType) -> Array:
        return chosen.weights(dtype)

    def reshape(self, array: Array, shape: Shape) -> Array:
        return array.reshape(shape)

    def conv(self, x: Array, w: Array, options: dict[str, Any]) -> Array:
        return core.run(NUMPY, "forward", {"x": x, "w": w, **options})

    def grad_input(self, dy: Array, w: Array, x_shape: Shape, options: dict[str, Any]) -> Array:
        return core.run(NUMPY, "grad_input", {"dy": dy, "w": w, "x_shape": x_shape, **options})


def spatial_gradient(
    x: ArrayLike, mode: Mode = "sobel", order: int = 1, normalized: bool = True
) -> NDArray[Any]:
    """The first or second derivatives of images, whose edges are extended by replication.

    Args:
        x: ``(..., H, W)``, real. A floating dtype is kept, and an integer image gives float32.
        mode: ``"sobel"`` smooths across the derivative, and ``"diff"`` takes plain central differences.
        order: 1 gives the components (x, y), and 2 gives (xx, xy, yy). x runs along the last axis.
        normalized: Scale the filters to give the exact derivatives of a quadratic. Otherwise their taps
            are whole numbers.

    Returns:
        ``(..., 2, H, W)`` or ``(..., 3, H, W)``.

    Example:
        >>> spatial_gradient([[0, 2, 4], [6, 8, 10], [12, 14, 16]])[:, 1, 1]
        array([2., 6.], dtype=float32)
    """
    return vjp(_NumPy(), x, Filter.parse(mode, order, normalized))[0]


def spatial_gradient_vjp(
    x: ArrayLike, mode: Mode = "sobel", order: int = 1, normalized: bool = True
) -> tuple[NDArray[Any], Callable[[ArrayLike], NDArray[Any]]]:
    """The result of :func:`spatial_gradient`, and a pullback that maps its gradient ``dy`` to ``dx``.

    ``dx`` has the shape of x and the dtype of the result. The pullback does not keep x.
    """
    return vjp(_NumPy(), x, Filter.parse(mode, order, normalized))
