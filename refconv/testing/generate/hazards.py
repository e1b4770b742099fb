"""The geometries on which convolutions go wrong, grouped by what each is there to catch.

A hazard wishes for some values and leaves the rest to chance. The family has the last word, and a problem
that has thereby lost its point is dropped.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from refconv import padding
from refconv.arguments import Shape
from refconv.problem import ConvProblem
from refconv.testing.generate.case import terms_of
from refconv.testing.generate.family import Choices, Family, for_rank

_TILE_SIZES = (32, 64, 128)
_LONG_SUMS = (600, 5_000, 100_000)
_PAST_16_BITS = 65_541


class Drawer:
    """Draws small problems of one rank from a family."""

    def __init__(self, family: Family, op: str, rank: int, rng: np.random.Generator) -> None:
        self.family, self.op, self.rank, self.rng = family, op, rank, rng

    def one_of(self, values: Sequence[Any]) -> Any:
        return values[int(self.rng.integers(len(values)))]

    def each_axis(self, values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(self.one_of(values) for _ in range(self.rank))

    def _granted(self, wishes: Sequence[int], choices: Choices) -> Shape:
        if choices is None:
            return self.each_axis(wishes)
        allowed = for_rank(choices, self.rank)
        wished = [shape for shape in allowed if max(shape) in wishes]
        return self.one_of(wished or allowed)

    def _channels(self, groups: int | None, ins: int | None, outs: int | None) -> tuple[int, int, int]:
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
        groups, ins, outs = self._channels(groups, ins, outs)
        draft = ConvProblem(
            batch,
            groups * ins,
            groups * outs,
            groups,
            size=(1,) * self.rank,
            taps=self._granted(taps, family.taps),
            stride=self._granted(strides, family.strides),
            dilation=self._granted(dilations, family.dilations),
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


def _plain(draw: Drawer) -> Iterator[ConvProblem]:
    for taps in ((3,), (2, 3), (1,), (5,)):
        yield draw.problem(taps=taps, pads=(max(taps) // 2,))
    yield draw.problem(pads=(0,), strides=(2,))


def _stride_remainder(draw: Drawer) -> Iterator[ConvProblem]:
    for taps, strides in (((3,), (2,)), ((2, 3), (2, 3)), ((1, 2), (3, 4)), ((3,), (1, 2))):
        yield draw.problem(taps=taps, strides=strides, remainder=True)


def _uneven_padding(draw: Drawer) -> Iterator[ConvProblem]:
    for strides in ((1,), (1,), (2,), (1, 2)):
        yield draw.problem(taps=(3, 4), pads=(0, 1, 2), strides=strides, remainder=True)


def _wide_padding(draw: Drawer) -> Iterator[ConvProblem]:
    for strides in ((1,), (2,)):
        draft = draw.problem(taps=(1, 2, 3), strides=strides)
        amounts = tuple((span + draw.one_of((0, 1)), span + draw.one_of((0, 2))) for span in draft.span)
        yield draw.family.with_allowed_padding(replace(draft, size=draw.each_axis((2, 3)), padding=amounts))


def _even_filter(draw: Drawer) -> Iterator[ConvProblem]:
    for taps, strides in (((2,), (1,)), ((4,), (2,)), ((2, 4, 6), (1,))):
        yield draw.problem(taps=taps, strides=strides, pads=(0, 1, 2))


def _large_filter(draw: Drawer) -> Iterator[ConvProblem]:
    for taps in ((7,), (7, 8, 9)) if draw.rank > 2 else ((7,), (11, 13), (31,)):
        yield draw.problem(taps=taps, pads=(0, min(taps) // 2), batch=1)
    if draw.family.taps is None:
        for axis in range(draw.rank):
            draft = replace(draw.problem(batch=1), taps=draw.along(axis, draw.one_of((32, 33, 65))))
            yield draw.resized(draft, draw.each_axis((3, 4)))


def _dilation(draw: Drawer) -> Iterator[ConvProblem]:
    for strides, dilations in (((1,), (2,)), ((2,), (2,)), ((2,), (3,)), ((1, 3), (1, 2, 4))):
        yield draw.problem(strides=strides, dilations=dilations, pads=(0, 1, 2))


def _groups(draw: Drawer) -> Iterator[ConvProblem]:
    for groups, ins, outs in ((2, 3, 2), (3, 2, 4), (4, 1, 1), (3, 1, 2), (2, 1, 3), (3, 2, 1), (33, 1, 1)):
        yield draw.problem(groups=groups, ins=ins, outs=outs, strides=(1, 1, 2))


def _unit_axes(draw: Drawer) -> Iterator[ConvProblem]:
    yield draw.problem(batch=1, groups=1, ins=1)
    yield draw.problem(groups=1, outs=1)
    yield draw.problem(out=(1,) * draw.rank, pads=(0,))
    for axis in range(draw.rank):
        yield draw.problem(taps=(3,), pads=(1,), out=draw.along(axis, 1))
    yield draw.problem(taps=(1,), pads=(0,), out=(1,) * draw.rank, batch=1, groups=1, ins=1, outs=1)


def _equal_axes(draw: Drawer) -> Iterator[ConvProblem]:
    for count in (3, 4, 8):
        groups = 1 if draw.family.multipliers is None else count
        draft = draw.problem(taps=(3,), pads=(1,), groups=groups, ins=count, outs=count, batch=min(count, 4))
        if draft.in_channels <= 16:
            yield draw.family.with_allowed_padding(replace(draft, size=(draft.in_channels,) * draw.rank))


def _with_long_axis(draw: Drawer, axis: int, count: int) -> ConvProblem:
    """``axis`` counts the batch, the input channels, the output channels and then the spatial axes."""
    wishes: dict[str, Any] = {"out": draw.along(axis - 3, count), "batch": count if axis == 0 else 1}
    if axis in (1, 2):
        wishes["groups" if draw.family.multipliers else ("ins", "outs")[axis - 1]] = count
    return draw.problem(taps=(3,), pads=(1,), strides=(1, 1, 2)[: 3 if axis > 2 else 1], **wishes)


def _tile_edges(draw: Drawer) -> Iterator[ConvProblem]:
    for axis in range(3 + draw.rank):
        step = draw.family.channel_multiple if axis in (1, 2) else 1
        for size in _TILE_SIZES:
            for count in (size - step, size, size + step):
                yield _with_long_axis(draw, axis, max(count, 1))
    if draw.rank > 1:  # Several tiles on two axes at once.
        yield draw.problem(taps=(3,), pads=(1,), out=(*(2,) * (draw.rank - 2), 35, 67), batch=1)


def _long_reduction(draw: Drawer) -> Iterator[ConvProblem]:
    for terms in _LONG_SUMS:
        if draw.op == "grad_weight":
            side = math.ceil((terms / 3) ** (1 / draw.rank))
            yield draw.problem(taps=(2,), batch=3, out=(side,) * draw.rank, groups=1, ins=1, outs=2)
        elif draw.family.multipliers is None:
            draft = draw.problem(
                taps=(2,), pads=(0,), out=draw.along(0, 2, (1,)), batch=2, groups=1, ins=1, outs=1
            )
            step, reduced = (
                draw.family.channel_multiple,
                "in_channels" if draw.op == "forward" else "out_channels",
            )
            # In an input gradient, one output sends each input a single tap.
            taps = math.prod(draft.taps) if draw.op == "forward" else 1
            channels: dict[str, Any] = {reduced: draft.groups * step * math.ceil(terms / taps / step)}
            yield replace(draft, **channels)


def _negative_padding(draw: Drawer) -> Iterator[ConvProblem]:
    for pads, strides in (((-1,), (1,)), ((-2, -1, 1), (1,)), ((-2, -1, 2), (2,))):
        yield draw.problem(pads=pads, strides=strides)


def _padding_modes(draw: Drawer) -> Iterator[ConvProblem]:
    for mode in padding.MODES[1:] if draw.op != "transpose" else ():
        yield replace(
            draw.problem(pads=(1, 2), strides=(1, 2), out=draw.each_axis((6, 7))), padding_mode=mode
        )
        yield replace(draw.problem(taps=(5,), pads=(3, 4), out=draw.each_axis((5, 6))), padding_mode=mode)


def _mixed(draw: Drawer) -> Iterator[ConvProblem]:
    for groups, ins in ((1, None), (2, None), (3, 1), (1, None)):
        yield draw.problem(
            groups=groups, ins=ins, strides=(1, 2), dilations=(1, 1, 2), pads=(0, 1, 2), remainder=True
        )


def _empty_batch(draw: Drawer) -> Iterator[ConvProblem]:
    yield draw.problem(batch=0)


def _large_outputs(draw: Drawer) -> Iterator[ConvProblem]:
    for axis in (0, 2, 2 + draw.rank):
        draft = _with_long_axis(draw, axis, _PAST_16_BITS)
        yield draw.resized(draft, tuple(count if count > 3 else 1 for count in draft.out_size))


class Hazard(NamedTuple):
    problems: Callable[[Drawer], Iterator[ConvProblem]]
    is_present: Callable[[str, ConvProblem], bool] = lambda op, problem: True


def _amounts(problem: ConvProblem) -> list[int]:
    return [amount for pair in problem.padding for amount in pair]


def _has_remainder(op: str, problem: ConvProblem) -> bool:
    return any(
        (size - span) % step for size, span, step in zip(problem.padded_size, problem.span, problem.stride)
    )


ALWAYS = {
    "plain": Hazard(_plain),
    "uneven_padding": Hazard(_uneven_padding, lambda op, p: any(low != high for low, high in p.padding)),
    "stride_remainder": Hazard(_stride_remainder, _has_remainder),
    "wide_padding": Hazard(_wide_padding, lambda op, p: max(p.padding[-1]) >= p.span[-1]),
    "even_filter": Hazard(_even_filter, lambda op, p: any(taps % 2 == 0 for taps in p.taps)),
    "large_filter": Hazard(_large_filter, lambda op, p: max(p.taps) >= 7),
    "dilation": Hazard(_dilation, lambda op, p: p.span != p.taps),
    "groups": Hazard(_groups, lambda op, p: p.groups > 1),
    "unit_axes": Hazard(_unit_axes, lambda op, p: 1 in (*p.x_shape, *p.y_shape)),
    "equal_axes": Hazard(_equal_axes),
    "tile_edges": Hazard(_tile_edges),
    "long_reduction": Hazard(_long_reduction, lambda op, p: terms_of(op, p) >= _LONG_SUMS[0]),
    "mixed": Hazard(_mixed),
}
OPT_IN = {
    "negative_padding": Hazard(_negative_padding, lambda op, p: min(_amounts(p)) < 0),
    "padding_modes": Hazard(_padding_modes, lambda op, p: max(_amounts(p)) > 0),
    "strided_views": Hazard(_mixed),
    "bias": Hazard(_mixed, lambda op, p: not op.startswith("grad")),
    "empty_batch": Hazard(_empty_batch),
    "non_finite": Hazard(_mixed),
    "large_outputs": Hazard(_large_outputs),
}
