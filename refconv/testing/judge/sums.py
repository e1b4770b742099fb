"""What the oracle knows about the sum behind each element: its value and the size of its terms.

Every such fact is itself a convolution of transformed operands. The sum of ``|x w|`` is the
convolution of ``|x|`` with ``|w|``, and the number of terms with a NaN is a convolution of masks.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from refconv import dtypes
from refconv.call import NO_ADDENDS, Call
from refconv.dtypes import Array
from refconv.engine import NUMPY
from refconv.problem import ConvProblem

Product = Callable[[Array, Array], Array]
Loss = Callable[[Array], Array]
"""From the absolute values of an operand to the error that each has before it is multiplied."""


class Sums(NamedTuple):
    """Arrays that broadcast against each other, with one entry for each element."""

    value: Array
    """The sum in float64, complex128 or int64, with zero padding counted as no term at all."""
    count: Array
    """How many terms it has."""
    magnitude: Array
    """The sum of the finite terms' absolute values."""
    energy: Array
    """The sum of their squares."""
    meets_padding: Array
    """Whether a NaN or an Inf meets zero padding here, so that NaN is a right answer too."""
    peak: Array
    """The largest product that a term could be, whichever elements of the operands were to meet."""
    largest: Array
    """The largest finite factor."""
    lost: Array
    """The error that the operands' loss causes."""

    def joined(self, other: Sums) -> Sums:
        """The sums with the terms of both."""
        with np.errstate(all="ignore"):
            added = Sums(*(mine + theirs for mine, theirs in zip(self, other)))
        return added._replace(
            peak=np.maximum(self.peak, other.peak), largest=np.maximum(self.largest, other.largest)
        )


def summarise(
    product: Product, first: Array, second: Array, count: Array, meets_padding: Array, loss: Loss | None
) -> Sums:
    """Describe the sums ``product(first, second)``. Both operands have the same wide dtype."""
    finite = [np.isfinite(operand) for operand in (first, second)]
    all_finite = all(mask.all() for mask in finite)
    a, b = (first, second) if all_finite else (np.where(finite[0], first, 0), np.where(finite[1], second, 0))
    with np.errstate(all="ignore"):
        value = product(a, b)
        a, b = (np.abs(operand).astype(np.float64, copy=False) for operand in (a, b))
        magnitude, energy = product(a, b), product(a * a, b * b)
        peaks = a.max(initial=0), b.max(initial=0)
        peak = peaks[0] * peaks[1]
        lost = product(loss(a), b) + product(a, loss(b)) if loss else np.float64(0)
        if not all_finite:
            value = value + _non_finite_part(product, first, second)
    return Sums(value, count, magnitude, energy, meets_padding, peak, max(peaks), lost)


def _non_finite_part(product: Product, first: Array, second: Array) -> Array:
    """0, +Inf, -Inf or NaN: the sum of the terms that are not finite."""

    def with_a_marked_factor(marked: Callable[[Array], Array], factor: Callable[[Array], Array]) -> Array:
        in_first, in_second = marked(first), marked(second)
        a, b = factor(first), factor(second)
        return product(in_first * a, b) + product(~in_first * a, in_second * b)

    def sign(operand: Array) -> Array:
        return (operand > 0) * 1.0 - (operand < 0)

    terms = with_a_marked_factor(
        lambda operand: ~np.isfinite(operand), lambda operand: np.ones(operand.shape)
    )
    if np.iscomplexobj(first):
        return np.where(terms > 0, np.nan, 0)
    balance = with_a_marked_factor(np.isinf, sign)  # +1 for each +Inf, -1 for each -Inf, 0 for each NaN
    return np.where(terms == 0, 0, np.where(np.abs(balance) == terms, np.copysign(np.inf, balance), np.nan))


def _run_pass(op: str, problem: ConvProblem, first: Array, second: Array) -> Array:
    """One unrounded pass over arrays in the problem's normal form."""
    wide = dtypes.widest(dtypes.promote(first.dtype, second.dtype))
    call = Call(op, problem, False, True, False, wide, wide, None, "auto", "full")
    return NUMPY.run(call, first, second, NO_ADDENDS, None)


def _ones(op: str, problem: ConvProblem) -> tuple[Array, Array]:
    first = problem.x_shape if op == "forward" else problem.y_shape
    return np.ones(first), np.ones(problem.x_shape if op == "grad_weight" else problem.w_shape)


@lru_cache(maxsize=8)  # Cases in a row, and a diagnosis, ask about the same problem.
def _term_count(op: str, problem: ConvProblem) -> Array:
    """Channels and images only multiply the count, so one of each is enough to find it."""
    single = replace(problem, batch=1, in_channels=1, out_channels=1, groups=1)
    repeats = {"forward": problem.group_in_channels, "grad_input": problem.group_out_channels}
    return _run_pass(op, single, *_ones(op, single)) * repeats.get(op, problem.batch)


def dy_margins(problem: ConvProblem) -> tuple[int, ...]:
    """How many zeros an input gradient that is written as a convolution may pad each side of dy with."""
    return tuple(
        -(-(span + max(0, -min(amounts))) // stride)
        for span, stride, amounts in zip(problem.span, problem.stride, problem.padding)
    )


def _meets_padding(op: str, problem: ConvProblem, first: Array, second: Array) -> Array:
    """Compare the non-finite terms with those of a problem in which the padding is real data."""
    marked = ~np.isfinite(first if op == "grad_weight" else second)
    if not marked.any() or (op != "grad_input" and problem.padding_mode != "zeros"):
        return np.False_
    if op == "grad_input":
        more = [margin * stride for margin, stride in zip(dy_margins(problem), problem.stride)]
        amounts = tuple((low + extra, high + extra) for (low, high), extra in zip(problem.padding, more))
        filled = replace(problem, padding=amounts)
    else:
        filled = replace(problem, padding_mode="replicate")

    def marked_terms(version: ConvProblem) -> Array:
        a, b = _ones(op, version)
        return _run_pass(op, version, *((a * marked, b) if op == "grad_weight" else (a, b * marked)))

    return marked_terms(filled) > marked_terms(problem)


def of_every_element(
    op: str, problem: ConvProblem, first: Array, second: Array, loss: Loss | None = None
) -> Sums:
    """The sums of a whole pass, for wide operands in the problem's normal form."""
    return summarise(
        lambda a, b: _run_pass(op, problem, a, b),
        first,
        second,
        _term_count(op, problem),
        _meets_padding(op, problem, first, second),
        loss,
    )
