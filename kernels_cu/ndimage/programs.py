"""Fit a recipe to the dtypes of a call: what to sum in, what may be reordered, and where the weights lie.

The result holds no weights, only their places. So new weights of the same shape reuse a plan.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from kernels_cu.algorithms.separable.passes import Pass
from kernels_cu.ndimage.recipes import Chain, Filter, Recipe
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.steps import GIVEN
from kernels_cu.runtime.backend import VECTOR_BYTES
from refconv import dtypes
from refconv.dtypes import Array, DType

WEIGHTS = GIVEN[1:-1]
"""The buffers for weights: the caller's arrays on the GPU, or one table of all that were on the host."""
_EXACT_IN_FLOAT32 = 2**23
"""Sums of integers below this are exact, with a bit to spare for the division of a mean."""

Stage = tuple[Pass, ...]
"""A filter's real part and, if it has one, its imaginary part."""


@dataclass(frozen=True)
class Program:
    terms: tuple[tuple[Stage, ...], ...]
    is_magnitude: bool
    constant: complex
    sums: DType
    commutes: bool
    """Whether a term's stages may run in any order."""
    has_table: bool
    """If not, any weights are the caller's own arrays, which the output may overlap."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(tuple(getattr(self, field.name) for field in fields(self)))


def real_dtype(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def translate(recipe: Recipe, constant: complex, input: DType, output: DType) -> tuple[Program, Array]:
    """The program, and the table of its weights from the host."""
    filters = [each for chain in recipe.terms for each in chain]
    if not any(reach.mode == "zeros" for each in filters for reach in each.reaches):
        constant = 0j
    sums = _sums(filters, constant, input, output)
    # SciPy converts after each pass. That changes nothing but roundings in floats, and nothing at all in sums
    # of integers, even if they wrap around.
    is_whole = dtypes.is_integer(input) and output.kind != "b" and constant.real.is_integer()
    is_linear = not dtypes.is_integer(output) or (is_whole and all(map(_has_whole_weights, filters)))
    terms = _as_one_filter(recipe.terms) if is_linear and not recipe.is_magnitude else recipe.terms
    table: list[Array] = [np.empty(0, sums)]

    def placed(weights: Array) -> Placement:
        start = sum(part.nbytes for part in table)
        with np.errstate(over="ignore"):
            table.append(np.pad(weights.astype(sums).ravel(), (0, -weights.size % VECTOR_BYTES)))
        return replace(Placement.dense(WEIGHTS[0], weights.shape, sums), start=start)

    def stage(each: Filter) -> Stage:
        weights, reaches, skips_zeros = each
        if weights is None:
            return (Pass(None, reaches, 1 / reaches[0].taps),)
        if isinstance(weights, Placement):
            return (Pass(weights, reaches, skips_zeros=skips_zeros),)
        parts = (weights.real, weights.imag) if weights.dtype.kind == "c" else (weights,)
        return tuple(
            Pass(placed(part), reaches, skips_zeros=skips_zeros and _has_zeros(part)) for part in parts
        )

    stages = tuple(tuple(map(stage, chain)) for chain in terms)
    # A constant pads the result of the pass before, and not its input, so it ties the passes to their order.
    program = Program(
        stages, recipe.is_magnitude, constant, sums, is_linear and constant == 0, len(table) > 1
    )
    return program, np.concatenate(table)


def _has_zeros(weights: Array) -> bool:
    """The twin of ``is_negligible`` in ``slide.cuh``."""
    return not np.all(np.abs(weights) > np.finfo(np.float64).eps)


def _has_whole_weights(each: Filter) -> bool:
    return isinstance(each.weights, np.ndarray) and np.array_equal(each.weights, np.trunc(each.weights))


def _sums(filters: list[Filter], constant: complex, input: DType, output: DType) -> DType:
    """float32 if that holds every value of the data, and every sum that must be exact. Otherwise float64."""
    if not all(dtype.itemsize <= 2 or real_dtype(dtype) == dtypes.FLOAT32 for dtype in (input, output)):
        return dtypes.FLOAT64
    if not (dtypes.is_integer(input) and dtypes.is_integer(output)):
        return dtypes.FLOAT32
    largest = max(256 ** max(input.itemsize, output.itemsize), abs(constant))
    gains = (
        each.reaches[0].taps if each.weights is None else float(np.abs(each.weights).sum())
        for each in filters
        if not isinstance(each.weights, Placement)
    )
    return dtypes.FLOAT64 if largest * max(gains, default=1) > _EXACT_IN_FLOAT32 else dtypes.FLOAT32


def _as_one_filter(terms: tuple[Chain, ...]) -> tuple[Chain, ...]:
    """A sum of short 1D filters along two or three axes is one dense filter, shaped like a cross."""
    if not 2 <= len(terms) <= 3 or any(len(chain) != 1 for chain in terms):
        return terms
    arms = sorted((chain[0] for chain in terms), key=lambda arm: arm.reaches)
    reaches = tuple(arm.reaches[0] for arm in arms)
    shape = [reach.taps for reach in reaches]
    if len({reach.axis for reach in reaches}) < len(arms) or math.prod(shape) > 27:
        return terms
    cross = np.zeros(shape)
    for arm in arms:
        cross[tuple(slice(None) if reach in arm.reaches else reach.low for reach in reaches)] += arm.weights
    return ((Filter(cross, reaches, skips_zeros=True),),)
