"""The public functions. Each names its recipe, and hands its arguments on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from kernels_cu.ndimage import chunked, recipes, running
from kernels_cu.ndimage.recipes import Request
from refconv.dtypes import Array

Modes: TypeAlias = str | Sequence[str]
Integers: TypeAlias = int | Sequence[int]
Sigmas: TypeAlias = float | Sequence[float]


def _filter(input: Array, output: Any, request: Request) -> Array:
    is_lazy = type(input).__module__.startswith("dask.")
    return (chunked if is_lazy else running).apply(request, input, output)


def correlate(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Array:
    """Correlate with a filter of any rank, as ``scipy.ndimage.correlate`` does.

    The arguments mean the same in every function of this module.

    Args:
        input: An array on the GPU, of any rank, strides and numeric dtype, or a Dask array.
        weights: An array on the GPU or on the host, or a list. Here, a weight of zero is left out, so it
            spreads no NaN. Complex weights are conjugated.
        output: The array to fill, which may be ``input``, or the result's dtype. By default that is the
            input's. An integer result is cut towards zero, and wraps around if it is out of range.
        mode: What lies beyond the ends of ``a b c``: ``"reflect"`` (``b a | a b c``), ``"mirror"``
            (``c b | a b c``), ``"nearest"``, ``"wrap"`` or ``"constant"``.
        cval: The value of that constant.
        origin: Moves the filter towards lower indices. At 0, tap ``size // 2`` lies on the result.
        axes: The axes to filter. By default, all.

    Example:
        >>> import numpy as np, kernels_cu
        >>> from kernels_cu import ndimage
        >>> with kernels_cu.emulate():
        ...     ndimage.correlate(np.float32([1, 2, 4, 8]), [-1, 1])
        array([0., 1., 2., 4.], dtype=float32)
    """
    return _filter(input, output, Request(recipes.dense, (False, mode, origin, axes), cval, (weights,)))


def convolve(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Array:
    """:func:`correlate` with the filter reversed, and not conjugated."""
    return _filter(input, output, Request(recipes.dense, (True, mode, origin, axes), cval, (weights,)))


def correlate1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """Correlate along one axis. Unlike :func:`correlate`, it multiplies by zero weights, as SciPy does."""
    return _filter(input, output, Request(recipes.line, (False, axis, mode, origin), cval, (weights,)))


def convolve1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """:func:`correlate1d` with the filter reversed, and not conjugated."""
    return _filter(input, output, Request(recipes.line, (True, axis, mode, origin), cval, (weights,)))


def separable_filter(
    input: Array,
    weights: Sequence[Array],
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Array:
    """:func:`correlate1d` along each axis in turn, with the passes fused. SciPy has no such function.

    ``weights`` holds a 1D filter for each of ``axes``. ``mode`` and ``origin`` may too.
    """
    if not isinstance(weights, Iterable):
        raise TypeError(f"weights is {weights!r}; expected a sequence with a 1D filter for each axis")
    return _filter(input, output, Request(recipes.lines, (mode, origin, axes), cval, tuple(weights)))


def gaussian_filter(
    input: Array,
    sigma: Sigmas,
    order: Integers = 0,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | Sequence[int | None] | None = None,
    axes: Integers | None = None,
) -> Array:
    """Blur with a Gaussian, or take its derivative of this ``order``.

    The filter reaches ``radius`` elements each way, or else ``truncate`` times ``sigma``. An axis whose
    ``sigma`` is 0 is left alone. ``sigma``, ``order``, ``mode`` and ``radius`` may differ by axis.
    """
    return _filter(
        input, output, Request(recipes.gaussian, (sigma, order, mode, truncate, radius, axes), cval)
    )


def gaussian_filter1d(
    input: Array,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """:func:`gaussian_filter` along one axis."""
    options = truncate, axis, sigma, order, mode, radius
    return _filter(input, output, Request(recipes.gaussian_line, options, cval))


def gaussian_laplace(
    input: Array,
    sigma: Sigmas,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Integers | None = None,
    truncate: float = 4.0,
    radius: int | Sequence[int | None] | None = None,
) -> Array:
    """The sum of a Gaussian's second derivatives along ``axes``. Each term may have its own mode."""
    options = 2, sigma, mode, truncate, radius, axes
    return _filter(input, output, Request(recipes.gaussian_derivatives, options, cval))


def gaussian_gradient_magnitude(
    input: Array,
    sigma: Sigmas,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Integers | None = None,
    truncate: float = 4.0,
    radius: int | Sequence[int | None] | None = None,
) -> Array:
    """The length of the vector of a Gaussian's first derivatives. Each may have its own mode."""
    options = 1, sigma, mode, truncate, radius, axes
    return _filter(input, output, Request(recipes.gaussian_derivatives, options, cval))


def uniform_filter(
    input: Array,
    size: Integers = 3,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Array:
    """The mean over a box. ``size``, ``mode`` and ``origin`` may have a value for each axis."""
    return _filter(input, output, Request(recipes.box, (size, mode, origin, axes), cval))


def uniform_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """:func:`uniform_filter` along one axis."""
    return _filter(input, output, Request(recipes.box_line, (axis, size, mode, origin), cval))


def sobel(
    input: Array, axis: int = -1, output: Any = None, mode: Modes = "reflect", cval: complex = 0.0
) -> Array:
    """``[-1, 0, 1]`` along ``axis``, and ``[1, 2, 1]`` along every other axis."""
    return _filter(input, output, Request(recipes.edges, (2, axis, mode), cval))


def prewitt(
    input: Array, axis: int = -1, output: Any = None, mode: Modes = "reflect", cval: complex = 0.0
) -> Array:
    """``[-1, 0, 1]`` along ``axis``, and ``[1, 1, 1]`` along every other axis."""
    return _filter(input, output, Request(recipes.edges, (1, axis, mode), cval))


def laplace(
    input: Array,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Integers | None = None,
) -> Array:
    """The sum of ``[1, -2, 1]`` along each of ``axes``."""
    return _filter(input, output, Request(recipes.laplace, (mode, axes), cval))
