"""Name the cause of a failure, by making the same mistake and getting the same output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from refconv import dtypes
from refconv.call import channels_first_view
from refconv.dtypes import Array, DType
from refconv.passes import PASSES
from refconv.problem import ConvProblem
from refconv.testing.diagnose import low_precision
from refconv.testing.diagnose.mistakes import Mistake, hypotheses
from refconv.testing.generate.case import Case
from refconv.testing.judge import bounds, sums
from refconv.testing.judge.comparison import Question

"""Which arrays a pass's two operands and its result are shaped like."""


class Evidence:
    """A case, and the output that the code under test gave for it."""

    def __init__(self, case: Case, output: Array, declared: dict[str, Any]) -> None:
        self.case, self.output = case, output
        self.arithmetic = case._arithmetic(output.dtype, **declared)

    @cached_property
    def question(self) -> Question:
        return self.case._question()

    @property
    def observed(self) -> Array:
        """The output in the problem's normal form."""
        return channels_first_view(self.output) if self.question.call.channels_last else self.output

    def follows_from(self, mistake: Mistake) -> bool:
        question, call = self.question, self.question.call
        if self.output.ndim != len(call.shape):
            return False
        observed, wide = self.observed, dtypes.widest(call.promoted)
        out_size = observed.shape[2:] if call.op == "forward" else call.problem.out_size
        problem = _with_out_size(mistake.geometry(call.problem), out_size)
        shapes = {"x": problem.x_shape, "w": problem.w_shape, "y": problem.y_shape}
        *operand_roles, result_role = tuple(PASSES[call.op].roles)
        if observed.shape != shapes[result_role] or not observed.size:
            return False

        def indices(role: str) -> Array:
            own = np.arange(np.prod(shapes[role])).reshape(shapes[role])
            return mistake.maps[role](problem, own).reshape(own.shape)

        operands = []
        for role, operand in zip(
            operand_roles, call.operand_views(question.first.read(), question.second.read())
        ):
            operand = mistake.operands(operand).astype(wide)
            operands.append(np.append(operand, 0)[indices(role)] if role in mistake.maps else operand)
        if mistake.conjugates and question.op.startswith("grad"):
            operands[1] = operands[1].conj()
        totals = sums.of_every_element(call.op, problem, *operands)
        if result_role in mistake.maps:
            totals = sums.Sums(*(_scatter(part, indices(result_role)) for part in totals))
        biases = [question.bias.read().astype(wide).reshape(-1, *[1] * problem.rank)] if question.bias else []
        arithmetic = replace(self.arithmetic, rounded_to=mistake.rounded_to or self.arithmetic.rounded_to)
        expected = bounds.expected(totals, biases if mistake.with_bias else [], None, arithmetic)
        if mistake.rounded_to is not None and not low_precision.holds(mistake.rounded_to, observed):
            return False
        return bool((bounds.error_ratio(observed, expected, arithmetic.rounded_to) <= 1).all())


def _with_out_size(problem: ConvProblem, out_size: Sequence[int]) -> ConvProblem:
    """Change the high padding, as code does that computes its output's size apart from its indices."""
    amounts = tuple(
        (low, (count - 1) * stride + span - size - low)
        for count, stride, span, size, (low, _) in zip(
            out_size, problem.stride, problem.span, problem.size, problem.padding
        )
    )
    return replace(problem, padding=amounts)


def _scatter(values: Array, indices: Array) -> Array:
    values = np.broadcast_to(values, indices.shape)
    result = np.zeros(indices.size + 1, values.dtype)  # The last element takes what is dropped.
    np.add.at(result, indices.ravel(), values.ravel())
    return result[:-1].reshape(indices.shape)


def diagnose(small: Sequence[Evidence], others: Sequence[Evidence]) -> list[tuple[str, str]]:
    """The (cause, detail) of each mistake that reproduces every output.

    ``small`` is the smallest failing problem with several sets of data, and ``others`` are other failures.
    Many mistakes agree on a tiny problem, and the others tell them apart.
    """
    everything = [*small, *others]
    if all(evidence.follows_from(Mistake()) for evidence in everything):
        return [("wrong output size", "the values are right, but there are too many or too few")]
    causes: dict[str, str] = {}
    for cause, detail, mistake in hypotheses():
        if cause not in causes and all(evidence.follows_from(mistake) for evidence in everything):
            causes[cause] = detail
    for dtype in () if causes else (dtypes.FLOAT16, dtypes.BFLOAT16):
        # Every order of summation rounds differently, so only the short sums can be repeated bit for bit.
        if all(_is_within(evidence, dtype) for evidence in everything) and low_precision.sums_repeat(
            [(evidence.question, evidence.observed) for evidence in small], dtype
        ):
            return [
                (
                    "16-bit accumulation",
                    f"the sums are kept in {dtype}. If that is meant, declare accumulate='{dtype}'",
                )
            ]
    return list(causes.items())


def _is_within(evidence: Evidence, accumulator: DType) -> bool:
    return not isinstance(evidence.case._judge(evidence.output, accumulate=accumulator), str)
