"""The geometries on which convolutions go wrong, grouped by what each is there to catch.

A hazard wishes for some values and leaves the rest to chance. The family has the last word, and a problem
that has thereby lost its point is dropped.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from refconv import padding
from refconv.problem import ConvProblem
from refconv.testing.generate import fast_paths
from refconv.testing.generate.case import terms_of
from refconv.testing.generate.drawer import Drawer

_TILE_SIZES = (32, 64, 128)
_LONG_SUMS = (600, 5_000, 100_000)
_PAST_16_BITS = 65_541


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
    is_forward = draw.op in ("forward", "quantized")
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
                "in_channels" if is_forward else "out_channels",
            )
            # In an input gradient, one output sends each input a single tap.
            taps = math.prod(draft.taps) if is_forward else 1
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
    for mode in padding.MODES[1:] if draw.op != "transpose" else ():
        yield from (replace(problem, padding_mode=mode) for problem in fast_paths.on_paths(draw, 4))


def _mixed(draw: Drawer) -> Iterator[ConvProblem]:
    for groups, ins in ((1, None), (2, None), (3, 1), (1, None)):
        yield draw.problem(
            groups=groups, ins=ins, strides=(1, 2), dilations=(1, 1, 2), pads=(0, 1, 2), remainder=True
        )


def _mixed_and_fast(draw: Drawer) -> Iterator[ConvProblem]:
    yield from _mixed(draw)
    yield from fast_paths.on_paths(draw, 12)


def _repeated_shapes(draw: Drawer) -> Iterator[ConvProblem]:
    """Runs of calls with the same shapes of x and w, for a kernel that remembers too much about a shape."""
    for groups, ins, outs in ((1, 3, 2), (1, 16, 16), (8, 1, 1)):
        first = draw.problem(
            taps=(3,), pads=(1,), out=draw.each_axis((6, 8)), batch=1, groups=groups, ins=ins, outs=outs
        )
        yield first
        changes: list[dict[str, Any]] = [
            {"padding": ((2, 0),) * draw.rank},  # The first two keep the shape of y as well.
            {"padding": ((2, 2),) * draw.rank, "dilation": (2,) * draw.rank},
            {"padding": ((0, 0),) * draw.rank},
            {"stride": (2,) * draw.rank},
        ]
        yield from (draw.family.with_allowed_padding(replace(first, **change)) for change in changes)


def _empty_batch(draw: Drawer) -> Iterator[ConvProblem]:
    yield draw.problem(batch=0)


def _large_outputs(draw: Drawer) -> Iterator[ConvProblem]:
    for axis in (0, 2, 2 + draw.rank):
        draft = _with_long_axis(draw, axis, _PAST_16_BITS)
        yield draw.resized(draft, tuple(count if count > 3 else 1 for count in draft.out_size))


class Hazard(NamedTuple):
    problems: Callable[[Drawer], Iterable[ConvProblem]]
    is_present: Callable[[str, ConvProblem], bool] = lambda op, problem: True
    data: Callable[[int], Iterable[str]] | None = None
    """The kinds of data for its nth problem, if not the usual ones."""


def _in_turn(number: int) -> tuple[str, str]:
    """A large problem runs twice: on data that adds exactly, and on data that shows lost precision."""
    return ("integers", "integers", "sparse")[number % 3], ("normal", "large", "normal", "positive")[
        number % 4
    ]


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
    "special_values": Hazard(_mixed, data=lambda number: ("sparse", "large")),
    "repeated_shapes": Hazard(_repeated_shapes, data=lambda number: ("integers", "normal")),
    "real_layers": Hazard(fast_paths.real_layers, data=_in_turn),
    "fast_paths": Hazard(fast_paths.on_paths, data=_in_turn),
    "combinations": Hazard(fast_paths.combinations, data=_in_turn),
}
OPT_IN = {
    "negative_padding": Hazard(_negative_padding, lambda op, p: min(_amounts(p)) < 0),
    "padding_modes": Hazard(_padding_modes, lambda op, p: max(_amounts(p)) > 0),
    "strided_views": Hazard(_mixed_and_fast),
    "bias": Hazard(_mixed_and_fast, lambda op, p: not op.startswith("grad")),
    "empty_batch": Hazard(_empty_batch, data=lambda number: ["integers"]),
    "non_finite": Hazard(_mixed, data=lambda number: ["non_finite"] * 6),
    "large_outputs": Hazard(_large_outputs, data=lambda number: ["integers"]),
}
