"""What each function computes, as a sum of terms that are each a chain of filters.

A recipe is a function of the input's rank, the caller's weights and the options. It checks them, and touches
neither the input nor a GPU, so a Dask array gets its errors and its halo before anything is computed.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermeval

from kernels_cu.algorithms.separable.passes import Reach
from kernels_cu.ndimage import arguments
from kernels_cu.ndimage.arguments import for_each
from refconv.dtypes import Array


class Filter(NamedTuple):
    """One correlation."""

    weights: Any
    """A NumPy array, the ``Placement`` of an array on the GPU, or None for a mean."""
    reaches: tuple[Reach, ...]
    skips_zeros: bool = False


Chain = tuple[Filter, ...]


class Recipe(NamedTuple):
    terms: tuple[Chain, ...]
    """A chain of no filters is the input itself."""
    is_magnitude: bool = False
    """The result is the root of the sum of the terms' squares."""
    promotes: bool = False
    """SciPy's function takes a real dtype as the output of a complex result, with a warning."""


class Request(NamedTuple):
    """A public call, without its input and output."""

    recipe: Callable[..., Recipe]
    options: tuple[Any, ...]
    cval: Any
    weights: tuple[Any, ...] = ()


def _one(only: Filter) -> Recipe:
    return Recipe(((only,),), promotes=True)


def _columns(axes: Sequence[int], **options: Any) -> list[list[Any]]:
    """Each option's value for each axis."""
    return [for_each(name, value, len(axes)) for name, value in options.items()]


def _oriented(weights: Any, is_convolution: bool) -> Any:
    if is_convolution:
        return weights[(slice(None, None, -1),) * weights.ndim]
    return weights.conj() if weights.dtype.kind == "c" else weights


def dense(rank: int, weights: Any, is_convolution: bool, mode: Any, origin: Any, axes: Any) -> Recipe:
    chosen = arguments.axes(axes, rank)
    if weights.ndim != len(chosen) or not weights.size:
        raise RuntimeError(
            f"weights has shape {weights.shape}; expected {len(chosen)} axes, one for each filtered axis, "
            "and none of them empty"
        )
    # In SciPy the weights' axes go with the input's in order, whatever the order of `axes`. The origins do
    # too, but only if every axis is filtered.
    origins = dict(
        zip(chosen if len(chosen) < rank else range(rank), for_each("origin", origin, len(chosen)))
    )
    reaches = tuple(
        arguments.reach(axis, taps, mode, origins[axis], is_convolution)
        for axis, taps in zip(sorted(chosen), weights.shape)
    )
    return _one(Filter(_oriented(weights, is_convolution), reaches, skips_zeros=True))


def _line(weights: Any, axis: int, mode: Any, origin: Any = 0, is_convolution: bool = False) -> Filter:
    if weights.ndim != 1 or not weights.size:
        raise RuntimeError(f"a filter's weights have shape {weights.shape}; expected one axis, not empty")
    reach = arguments.reach(axis, weights.size, mode, origin, is_convolution)
    return Filter(_oriented(weights, is_convolution), (reach,))


def line(rank: int, weights: Any, is_convolution: bool, axis: Any, mode: Any, origin: Any) -> Recipe:
    return _one(_line(weights, arguments.axis(axis, rank), mode, origin, is_convolution))


def lines(rank: int, *given: Any) -> Recipe:
    *weights, mode, origin, axes = given
    chosen = arguments.axes(axes, rank)
    filters, modes, origins = _columns(chosen, weights=weights, mode=mode, origin=origin)
    return Recipe((tuple(map(_line, filters, chosen, modes, origins)),), promotes=True)


def _gaussian(truncate: Any, axis: int, sigma: Any, order: Any, mode: Any, radius: Any) -> Filter:
    """The Gaussian's n-th derivative is itself times the Hermite polynomial of that degree."""
    sigma, order = float(sigma), 0 if order == 0 else arguments.integer("order", order)
    cause = f"sigma is {sigma} and truncate is {truncate}, so the radius" if radius is None else "radius"
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    if not isinstance(radius, numbers.Integral) or radius < 0:
        raise ValueError(f"{cause} is {radius!r}; expected an integer that is not negative")
    if order < 0:
        raise ValueError(f"order is {order}; expected 0 or more")
    if not sigma:
        raise ZeroDivisionError("sigma is 0; expected a positive number")
    distance = np.arange(-int(radius), int(radius) + 1) / sigma
    bell = np.exp(-(distance**2) / 2)
    polynomial = hermeval(distance, [0] * order + [1]) / sigma**order
    return _line(polynomial * bell / bell.sum(), axis, mode)


def gaussian_line(rank: int, truncate: Any, axis: Any, *options: Any) -> Recipe:
    return _one(_gaussian(truncate, arguments.axis(axis, rank), *options))


def gaussian(rank: int, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any, axes: Any) -> Recipe:
    chosen = arguments.axes(axes, rank)
    sigmas, *others = _columns(chosen, sigma=sigma, order=order, mode=mode, radius=radius)
    rows = (row for row in zip(chosen, sigmas, *others) if row[1] > 1e-15)
    return Recipe((tuple(_gaussian(truncate, *row) for row in rows),))


def gaussian_derivatives(
    rank: int, order: int, sigma: Any, mode: Any, truncate: Any, radius: Any, axes: Any
) -> Recipe:
    """The Laplacian for ``order`` 2, and the gradient's magnitude for 1.

    As in SciPy, the Laplacian blurs only along ``axes``, and the magnitude along every axis.
    """
    chosen = arguments.axes(axes, rank)
    if order == 2 and len(chosen) < rank:
        sigmas = dict(zip(chosen, for_each("sigma", sigma, len(chosen))))
        sigma = [sigmas.get(axis, 0) for axis in range(rank)]
    terms = tuple(
        gaussian(rank, sigma, [order * (other == axis) for other in range(rank)], own, truncate, radius, None)
        for axis, own in zip(chosen, for_each("mode", mode, len(chosen)))
    )
    return _sum([term.terms[0] for term in terms], is_magnitude=order == 1)


def _sum(terms: Sequence[Chain], is_magnitude: bool = False) -> Recipe:
    """With no axes to sum over, SciPy returns the input."""
    return Recipe(tuple(terms), is_magnitude) if terms else Recipe(((),))


def _mean(axis: int, size: Any, mode: Any, origin: Any) -> Filter:
    if size < 1:
        raise RuntimeError(f"size is {size}; expected 1 or more")
    return Filter(None, (arguments.reach(axis, arguments.integer("size", size), mode, origin),))


def box_line(rank: int, axis: Any, *options: Any) -> Recipe:
    return _one(_mean(arguments.axis(axis, rank), *options))


def box(rank: int, size: Any, mode: Any, origin: Any, axes: Any) -> Recipe:
    chosen = arguments.axes(axes, rank)
    rows = zip(chosen, *_columns(chosen, size=size, mode=mode, origin=origin))
    chain = tuple(_mean(axis, int(taps), *rest) for axis, taps, *rest in rows if taps > 1)
    return Recipe((chain,), promotes=True)


def _taps(*weights: float) -> Array:
    return np.array(weights, np.float64)


def edges(rank: int, centre: int, axis: Any, mode: Any) -> Recipe:
    """Sobel's filter has 2 at the centre of its smoothing, and Prewitt's has 1."""
    axis, modes = arguments.axis(axis, rank), for_each("mode", mode, rank)
    smoothing = (_line(_taps(1, centre, 1), other, modes[other]) for other in range(rank) if other != axis)
    return Recipe(((_line(_taps(-1, 0, 1), axis, modes[axis]), *smoothing),))


def laplace(rank: int, mode: Any, axes: Any) -> Recipe:
    chosen = arguments.axes(axes, rank)
    modes = for_each("mode", mode, len(chosen))
    return _sum([(_line(_taps(1, -2, 1), axis, own),) for axis, own in zip(chosen, modes)])
