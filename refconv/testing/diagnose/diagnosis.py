"""Name the cause of a failure, by making the same mistake and getting the same output."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from refconv import dtypes
from refconv.call import channels_first_view
from refconv.dtypes import Array
from refconv.passes import PASSES
from refconv.problem import ConvProblem
from refconv.testing.diagnose import low_precision, quantized_mistakes
from refconv.testing.diagnose.mistakes import Mistake, hypotheses
from refconv.testing.generate import weights
from refconv.testing.generate.case import Case
from refconv.testing.judge import bounds, formats, near_miss, sums
from refconv.testing.judge.comparison import Question

NEAR_MISS = "near miss"


class Evidence:
    """A case, and the output that the code under test gave for it."""

    def __init__(self, case: Case, output: Array, declared: dict[str, Any]) -> None:
        self.case, self.output, self.declared = case, output, declared
        self._verdicts: dict[Hashable, bool] = {}
        self.arithmetic = case._arithmetic(output.dtype, **declared)

    @cached_property
    def question(self) -> Question:
        return self.case._question()

    @property
    def observed(self) -> Array:
        """The output in the problem's normal form."""
        output = self.output.transpose(weights.inverse(self.case._result_axes))
        return channels_first_view(output) if self.question.call.channels_last else output

    def is_near(self) -> bool:
        return near_miss.is_near(self.observed, self.question.expected(self.arithmetic).value)

    def is_whole(self) -> bool:
        """Whether integers gave integers, so that an error looks like a lost term and not like rounding."""
        values = self.observed.astype(complex)
        return self.arithmetic.integer_data and np.array_equal(values, values.round())

    def worst_under(self, declared: near_miss.Declared) -> float:
        verdict = self.case._judge(self.output, **declared)
        return np.inf if isinstance(verdict, str) else verdict

    def is_given_by(self, compute: Callable[[dict[str, Any]], Array]) -> bool:
        """Whether a variant of ``quantized_conv`` gives the output."""
        given = {**self.case._arrays, **self.case.options, "layout": self.case.layout}
        return np.array_equal(compute(given), self.output)

    def wrapped_in_int16(self) -> bool:
        exact = self.question.expected(self.arithmetic).value
        return (
            exact.dtype.kind == "i"
            and self.output.shape == self.case._result_shape
            and (np.array_equal(exact.astype(np.int16), self.observed.astype(np.int64).astype(np.int16)))
        )

    def follows_from(self, mistake: Mistake) -> bool:
        call = self.question.call
        if self.output.ndim != len(call.shape):
            return False
        observed = self.observed
        out_size = observed.shape[2:] if call.op == "forward" else call.problem.out_size
        problem = _with_out_size(mistake.geometry(call.problem), out_size)
        shapes = {"x": problem.x_shape, "w": problem.w_shape, "y": problem.y_shape}
        if observed.shape != shapes[PASSES[call.op].roles[2]] or not observed.size:
            return False
        maps = {}
        for role, index_map in mistake.maps.items():
            own = np.arange(math.prod(shapes[role])).reshape(shapes[role])
            if not np.array_equal(indices := index_map(problem, own).reshape(own.shape), own):
                maps[role] = indices
        # On one problem many mistakes come to the same thing, and most to nothing at all.
        key = problem, *((role, hash(indices.tobytes())) for role, indices in maps.items()), mistake[2:]
        if key not in self._verdicts:
            self._verdicts[key] = self._is_reproduced(mistake, problem, maps)
        return self._verdicts[key]

    def _is_reproduced(self, mistake: Mistake, problem: ConvProblem, maps: dict[str, Array]) -> bool:
        question, call, observed = self.question, self.question.call, self.observed
        # For quantised sums float64 is as exact as int64, and faster.
        wide = dtypes.FLOAT64 if self.case.op == "quantized" else dtypes.widest(call.promoted)
        *operand_roles, result_role = tuple(PASSES[call.op].roles)
        operands = []
        for role, operand in zip(
            operand_roles, call.operand_views(question.first.read(), question.second.read())
        ):
            operand = mistake.operands(operand).astype(wide)
            operands.append(np.append(operand, 0)[maps[role]] if role in maps else operand)
        if mistake.conjugates and question.op.startswith("grad"):
            operands[1] = operands[1].conj()
        totals = sums.of_every_element(call.op, problem, operands[0], operands[1], self.arithmetic.loss)
        if result_role in maps:
            moved = sums.Sums(*(_scatter(part, maps[result_role]) for part in totals))
            totals = moved._replace(peak=totals.peak, largest=totals.largest)
        addends = {name: array for name, array in question.addends().items() if name != mistake.without}
        if "residual" in addends and addends["residual"].shape != observed.shape:
            return False
        late = addends.pop(mistake.late, None)
        arithmetic = replace(self.arithmetic, rounded_to=mistake.rounded_to or self.arithmetic.rounded_to)
        activation = None if mistake.without == "activation" else call.activation
        expected = question.finish(totals, list(addends.values()), activation, arithmetic)
        if late is not None:
            value = expected.value + late
            expected = expected._replace(
                value=value, bound=expected.bound + 2 * formats.half_ulp(np.abs(value), arithmetic.rounded_to)
            )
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


class Cause(NamedTuple):
    name: str
    detail: str
    explains: Callable[[Evidence], bool]


def _known_causes(op: str) -> Iterator[Cause]:
    for name, detail, compute in quantized_mistakes.hypotheses() if op == "quantized" else ():
        yield Cause(name, detail, partial(Evidence.is_given_by, compute=compute))
    for name, detail, mistake in hypotheses():
        yield Cause(name, detail, partial(Evidence.follows_from, mistake=mistake))
    if op != "quantized":
        yield Cause("16-bit accumulation", "the sums wrap around in int16", Evidence.wrapped_in_int16)


def _fits(more: near_miss.Declared, evidence: Evidence) -> bool:
    return evidence.worst_under({**evidence.declared, **more}) <= 1


def diagnose(small: Sequence[Evidence], others: Sequence[Evidence]) -> list[Cause]:
    """Each mistake that reproduces every output, or else the declarations that would excuse them.

    ``small`` is the smallest failing problem with several sets of data, and ``others`` are other failures.
    Many mistakes agree on a tiny problem, and the others tell them apart.
    """
    everything, first = [*small, *others], small[0]
    unchanged = partial(Evidence.follows_from, mistake=Mistake())
    values_fit = all(map(unchanged, everything))
    if values_fit and first.output.shape != first.case._result_shape:
        return [
            Cause("wrong output size", "the values are right, but there are too many or too few", unchanged)
        ]
    causes: dict[str, Cause] = {}
    for cause in () if values_fit else _known_causes(first.case.op):
        if cause.name not in causes and all(map(cause.explains, everything)):
            causes[cause.name] = cause
    if (
        causes
        or first.case.op == "quantized"
        or any(e.output.shape != e.case._result_shape for e in everything)
    ):
        return list(causes.values())
    for dtype in (dtypes.FLOAT16, dtypes.BFLOAT16):
        # Every order of summation rounds differently, so only the short sums can be repeated bit for bit.
        fits = partial(_fits, {"accumulate": dtype})
        if all(map(fits, everything)) and low_precision.sums_repeat(
            [(evidence.question, evidence.observed) for evidence in small], dtype
        ):
            detail = f"the sums are kept in {dtype}. If that is meant, declare accumulate='{dtype}'"
            return [Cause("16-bit accumulation", detail, fits)]
    if not all(evidence.is_near() for evidence in others) or all(evidence.is_whole() for evidence in others):
        return []

    def worst_under(declared: near_miss.Declared) -> float:
        worst = 0.0
        for evidence in everything:
            if (worst := max(worst, evidence.worst_under(declared))) > 1:
                break
        return worst

    fitting = near_miss.fitting(first.declared, worst_under)
    return [
        Cause(NEAR_MISS, near_miss.hint(fitting), lambda e: any(_fits(more, e) for more in fitting))
    ] * bool(fitting)
