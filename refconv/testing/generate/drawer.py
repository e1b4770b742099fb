"""Turn wishes for a problem into one that the family allows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refconv.arguments import Shape
from refconv.problem import ConvProblem
from refconv.testing.generate.family import Choices, Family, for_rank


@dataclass(frozen=True)
class Drawer:
    """Draws problems of one rank from a family."""

    family: Family
    op: str
    rank: int
    rng: np.random.Generator
    max_work: int
    """Large problems are cut down to this many multiply-adds."""
    max_problems: int | None
    """No more than this many large problems will be used."""

    def some_of(self, values: Sequence[Any], count: int | None = None) -> list[Any]:
        """At most ``count`` of the values, and no more than will be used."""
        count = min(limit for limit in (len(values), count, self.max_problems) if limit is not None)
        return [values[index] for index in sorted(self.rng.permutation(len(values))[:count])]

    def one_of(self, values: Sequence[Any]) -> Any:
        return values[int(self.rng.integers(len(values)))]

    def each_axis(self, values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(self.one_of(values) for _ in range(self.rank))

    def granted(self, wishes: Sequence[int], choices: Choices) -> Shape:
        if choices is None:
            return self.each_axis(wishes)
        allowed = for_rank(choices, self.rank)
        wished = [shape for shape in allowed if max(shape) in wishes]
        return self.one_of(wished or allowed)

    def granted_shape(self, wish: Shape, choices: Choices) -> Shape:
        return (
            wish if choices is None or wish in for_rank(choices, self.rank) else self.granted(wish, choices)
        )

    def channels(self, groups: int | None, ins: int | None, outs: int | None) -> tuple[int, int, int]:
        """The groups, and the channels into and out of each."""
        family, step = self.family, self.family.channel_multiple

        def rounded(count: int | None) -> int:
            return (
                self.one_of((2, 3) if step == 1 else (step, 2 * step))
                if count is None
                else -(-count // step) * step
            )

        if family.multipliers is not None:
            multiplier = outs if outs in family.multipliers else self.one_of(family.multipliers)
            return rounded(groups), 1, multiplier or 1
        if family.groups is not None:
            groups = groups if groups in family.groups else self.one_of(family.groups)
        elif ins == 1 and groups != 1 and groups is not None:
            return rounded(groups), 1, outs or 1
        return groups or 1, rounded(ins), rounded(outs)

    def problem(
        self,
        *,
        taps: Sequence[int] | Shape = (2, 3),
        strides: Sequence[int] = (1,),
        dilations: Sequence[int] = (1,),
        pads: Sequence[int] = (0, 1),
        out: Shape | None = None,
        remainder: bool = False,
        batch: int = 2,
        groups: int | None = None,
        ins: int | None = None,
        outs: int | None = None,
    ) -> ConvProblem:
        """``out`` wishes for the output's size, and ``remainder`` for input that no window reaches."""
        family = self.family
        groups, ins, outs = self.channels(groups, ins, outs)
        draft = ConvProblem(
            batch,
            groups * ins,
            groups * outs,
            groups,
            size=(1,) * self.rank,
            taps=self.granted(taps, family.taps),
            stride=self.granted(strides, family.strides),
            dilation=self.granted(dilations, family.dilations),
            padding=tuple(zip(self.each_axis(pads), self.each_axis(pads))),
        )
        if isinstance(family.paddings, tuple):
            draft = replace(draft, padding=self.one_of(family.allowed_paddings(draft) or ()))
        return self.resized(draft, out or self.each_axis(range(3, 8 if self.rank < 3 else 6)), remainder)

    def resized(self, draft: ConvProblem, out: Shape, remainder: bool = False) -> ConvProblem:
        draft = self.family.with_allowed_padding(draft)
        size = tuple(
            max((count - 1) * stride + span - low - high + (stride - 1) * remainder, 1)
            for count, stride, span, (low, high) in zip(out, draft.stride, draft.span, draft.padding)
        )
        return self.family.with_allowed_padding(replace(draft, size=size))

    def along(self, axis: int, value: int, others: Sequence[int] = (2, 3)) -> Shape:
        return tuple(value if index == axis else other for index, other in enumerate(self.each_axis(others)))
