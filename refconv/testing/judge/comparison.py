"""Compare one result with the exact value of its call."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from refconv import arguments, core, dtypes
from refconv.call import Addends, Call, Options, describe
from refconv.dtypes import Array, DType
from refconv.testing.judge import bounds, location, sampling, sums
from refconv.testing.judge.bounds import Arithmetic, Expected
from refconv.testing.judge.foreign import Lazy, LazyArrays


@dataclass(frozen=True)
class Question:
    """A call whose result is to be judged: its description and its operands."""

    op: str
    """A pass, or ``"transpose"``."""
    call: Call
    first: Lazy
    second: Lazy
    bias: Lazy | None
    residual: Lazy | None

    @classmethod
    def ask(
        cls,
        op: str,
        first: Any,
        second: Any,
        options: Options,
        bias: Any = None,
        residual: Any = None,
        result_shape: Any = None,
    ) -> Question:
        first, second, addends = core.operands(LazyArrays(), op, first, second, Addends(bias, residual))
        call = describe(op, first, second, options, addends, result_shape)
        return cls(op, call, first, second, *addends)

    @property
    def normal_shape(self) -> tuple[int, ...]:
        """The result's shape in the problem's normal form."""
        problem = self.call.problem
        return {"forward": problem.y_shape, "grad_input": problem.x_shape}.get(self.call.op, problem.w_shape)

    def expected(self, arithmetic: Arithmetic, points: sampling.Indices | None = None) -> Expected:
        """In the problem's normal form, or at ``points`` of it."""
        call, wide = self.call, dtypes.widest(self.call.promoted)
        if not dtypes.is_integer(arithmetic.rounded_to) and not dtypes.is_integer(arithmetic.accumulator):
            wide = dtypes.promote(wide, dtypes.FLOAT64)  # Integers must not wrap around.
        conjugate = self.op.startswith("grad") and dtypes.is_complex(wide)
        addends = []
        if points is None:
            a, b = call.operand_views(self.first.read().astype(wide), self.second.read().astype(wide))
            totals = sums.of_every_element(call.op, call.problem, a, b.conj() if conjugate else b)
            if self.bias is not None:
                addends.append(self.bias.read().reshape(-1, *[1] * call.problem.rank))
            if self.residual is not None:
                addends.append(call.data_view(self.residual.read()))
        else:
            totals = sampling.sums_at(call, self.first, self.second, points, wide, conjugate)
            if self.bias is not None:
                addends.append(self.bias.read()[points[:, 1]])
            if self.residual is not None:
                addends.append(sampling.Reader(self.residual, call, is_weight=False).elements(points))
        return bounds.expected(
            totals, [addend.astype(wide) for addend in addends], call.activation, arithmetic
        )


@dataclass(frozen=True)
class Comparison:
    """A result beside what was expected, in the problem's normal form or at sampled points of it."""

    call: Call
    shape: tuple[int, ...]
    points: sampling.Indices | None
    result: Array
    expected: Expected
    rounded_to: DType

    @cached_property
    def ratio(self) -> Array:
        return bounds.error_ratio(self.result, self.expected, self.rounded_to)

    @property
    def worst(self) -> float:
        """The largest error as a multiple of its bound. The result is right if this is at most 1."""
        return float(self.ratio.max(initial=0))

    @property
    def zeros_would_pass(self) -> bool:
        """True if the bounds are so wide that they tell nothing about a result that is not all zero."""
        value, bound, _ = self.expected
        size = np.abs(value * 1.0)
        return bool((size <= bound).all() and dtypes.round_once(size, self.rounded_to).any())

    def failure(self, name: str) -> str:
        """The worst element, and where the errors lie."""
        wrong = self.ratio > 1
        worst = np.unravel_index(self.ratio.argmax(), self.ratio.shape)
        places = np.argwhere(wrong) if self.points is None else self.points[wrong]
        point = worst if self.points is None else self.points[worst]
        got, value, bound = self.result[worst], self.expected.value[worst], self.expected.bound[worst]
        excess = ""
        if math.isfinite(self.worst):
            excess = f": the error is {self.worst:.3g} times its bound of {bound:.3g}"
        is_bias = name == "db"
        index = self._callers_index(point)[: 1 if is_bias else None]
        checked = "elements" if self.points is None else "sampled elements"
        return (
            f"{name} is wrong in {len(places):,} of {wrong.size:,} {checked}.\n"
            f"  worst: {name}{index} is {self._show(got)}, expected {self._show(value)}{excess}\n"
            f"  where: {location.describe(self.call, self.shape, places, wrong.size, is_bias)}"
        )

    def _show(self, number: np.generic) -> str:
        """With enough digits to tell apart any two values of the result's dtype."""
        if dtypes.is_integer(number.dtype):
            return str(number)
        is_short = self.rounded_to in (dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32, dtypes.COMPLEX64)
        return f"{number.item():.{9 if is_short else 17}g}"

    def _callers_index(self, point: Any) -> list[int]:
        call, (outer, channel, *spatial) = self.call, map(int, point)
        if call.op == "grad_weight" and call.flip:
            spatial = [size - 1 - tap for size, tap in zip(call.problem.taps, spatial)]
        index = [outer, *spatial, channel] if call.channels_last else [outer, channel, *spatial]
        return index if call.batched or call.op == "grad_weight" else index[1:]


def compare(question: Question, result: Lazy, arithmetic: Arithmetic, sample: Any = None) -> Comparison:
    """Judge a result that has the right shape, in every element or in ``sample`` of them."""
    call, shape = question.call, question.normal_shape
    points = None
    if sample is not None and arguments.positive("sample", sample) < math.prod(shape):
        points = sampling.choose(call.op, shape, int(sample))
        values = sampling.Reader(result, call, is_weight=call.op == "grad_weight").elements(points)
    else:
        values = call.result_view(result.read())
    return Comparison(
        call, shape, points, values, question.expected(arithmetic, points), arithmetic.rounded_to
    )
