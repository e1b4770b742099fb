"""Problems that reach a kernel's fast paths, which start only when several conditions hold at once.

A wish gives the geometry, and for the batch, the channels and the map a list of sizes that would all serve.
It starts from random ones, and steps down the lists until the problem is cheap enough.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from refconv import arguments
from refconv.arguments import Shape
from refconv.problem import ConvProblem
from refconv.testing.generate import covering
from refconv.testing.generate.drawer import Drawer
from refconv.testing.generate.layers import LAYERS, Layer

# Each size is short, or several tiles long without a tail, or several tiles long with one.
# The map has two more levels: several large tiles on each axis, and one position, as after pooling.
_BATCH = ((1, 1, 2), (4, 8, 16, 32), (3, 5, 9, 17, 33))
_CHANNELS = ((1, 3, 4, 8, 16), (32, 64, 128, 256), (17, 24, 36, 67, 72, 130, 136, 264))
_LENGTH = ((3, 4, 7), (64, 128, 256, 1024), (67, 131, 260, 1030), (2051, 4100), (1,))
_COLUMNS = ((2, 3, 4, 7), (16, 32, 64, 128), (17, 19, 36, 67, 70, 131), (67, 70, 131), (1,))
_ROWS = ((2, 3, 5, 7), (8, 16, 32, 64), (9, 11, 19, 35, 67), (35, 67), (1,))
_PLANES = ((1, 2, 3), (2, 4, 8), (3, 5, 9), (5, 9), (1,))
_REAL_MAP = (2, 4, 7, 14, 28, 56)

_GROUPINGS = ("dense", "grouped", "depthwise", "multiplier")
_PATHS = (
    # The taps, stride, dilation and padding that kernels have code of their own for, and in which groupings.
    (1, 1, 1, "none", _GROUPINGS[:2]),
    (1, 2, 1, "none", _GROUPINGS[:1]),
    (2, 2, 1, "none", _GROUPINGS[:1]),
    (3, 1, 1, "half", _GROUPINGS),
    (3, 1, 1, "none", _GROUPINGS[:1]),
    (3, 2, 1, "half", _GROUPINGS[::2]),
    (3, 1, 2, "half", _GROUPINGS[::2]),
    (5, 1, 1, "half", _GROUPINGS[::2]),
    (7, 1, 1, "half", _GROUPINGS[2:3]),
)
_COMMONEST = ((1, 1, 1, "none", "dense"), (3, 1, 1, "half", "dense"))
"""On these paths any three sizes meet at all their levels."""
_EXTRA_LEVELS = ((0, 1, 1, 1), (0, 2, 2, 2), (0, 0, 0, 3), (2, 2, 2, 4))
"""Of the batch, C, K and the map: every path also gets all sizes long, a large map, and a single position."""


class _Wish(NamedTuple):
    taps: Shape
    stride: Shape
    dilation: Shape
    padding: str
    sizes: Sequence[Sequence[int]]
    """Rising lists for the batch, the groups, each group's input and output channels, and each axis of y."""


def work(problem: ConvProblem) -> int:
    """The multiply-adds of any pass, padding included."""
    return math.prod(problem.y_shape) * math.prod(problem.w_shape[1:])


def _amounts(draw: Drawer, name: str, span: int, stride: int) -> tuple[int, int]:
    if name == "uneven":
        return draw.one_of(((0, 1), (1, 0), (2, 1), (0, span // 2 + 1), (span, 1)))
    if name == "even":
        return (max(span // 2, 1),) * 2
    same, half = max(span - stride, 0), (span - 1) // 2
    return {"none": (0, 0), "half": (half, half), "causal": (span - 1, 0)}.get(
        name, (same // 2, -(-same // 2))
    )


def _is_cheap(draw: Drawer, draft: ConvProblem, sizes: Sequence[int]) -> bool:
    """Judging and storing a case cost by the element, so the arrays are limited too."""
    batch, groups, ins, outs, *out = sizes
    weights, outputs = groups * ins * outs * math.prod(draft.taps), math.prod(out)
    inputs = math.prod((count - 1) * step + span for count, step, span in zip(out, draft.stride, draft.span))
    elements = batch * groups * (ins * inputs + outs * outputs)
    return (
        batch * weights * outputs <= draw.max_work
        and max(elements, weights // 12) ** 2 <= 256 * draw.max_work
    )


def _cut_down(draw: Drawer, draft: ConvProblem, lists: list[list[int]]) -> list[int]:
    """The last size of each list, after dropping as many as need be. Then sizes are halved."""
    family, step = draw.family, draw.family.channel_multiple
    is_depthwise = family.multipliers is not None or lists[2] == [1]
    units = [1, step, 1, 1] if is_depthwise else [1, 1, step, step]
    units += [1] * draw.rank
    is_fixed = {1: family.groups is not None, 3: family.multipliers is not None}
    while not _is_cheap(draw, draft, sizes := [options[-1] for options in lists]):
        if longer := [options for options in lists if len(options) > 1]:
            draw.one_of(longer).pop()
            continue
        free = [axis for axis, size in enumerate(sizes) if size > units[axis] and not is_fixed.get(axis)]
        if not free:
            break
        axis = 0 if sizes[0] > 2 else max(free, key=sizes.__getitem__)
        lists[axis] = [-(-sizes[axis] // (2 * units[axis])) * units[axis]]
    return sizes


def _granted(draw: Drawer, wish: _Wish) -> ConvProblem:
    family = draw.family
    taps, stride, dilation = map(
        draw.granted_shape, wish[:3], (family.taps, family.strides, family.dilations)
    )
    draft = ConvProblem(1, 1, 1, 1, taps, taps, stride, dilation, padding=((0, 0),) * draw.rank)
    amounts = tuple(_amounts(draw, wish.padding, *axis) for axis in zip(draft.span, stride))
    if isinstance(family.paddings, tuple) and amounts not in (
        allowed := family.allowed_paddings(draft) or ()
    ):
        amounts = draw.one_of(allowed)
    batch, groups, ins, outs, *out = (
        list(sizes[: int(draw.rng.integers(len(sizes))) + 1]) for sizes in wish.sizes
    )
    if family.multipliers is not None:
        groups, ins, outs = max(groups, ins, key=max), [1], [draw.one_of(family.multipliers)]
    elif family.groups is not None:
        if ins == [1]:  # The channels that the groups were to hold.
            ins = outs = list(groups)
        groups = groups[-1:] if groups[-1] in family.groups else [draw.one_of(family.groups)]
    step = family.channel_multiple
    is_depthwise = family.multipliers is not None or (family.groups is None and ins == [1] and groups != [1])
    for sizes in [groups] if is_depthwise else [ins, outs]:
        sizes[:] = [-(-size // step) * step for size in sizes]
    n, g, c, k, *size = _cut_down(draw, draft, [batch, groups, list(ins), list(outs), *out])
    draft = replace(draft, batch=n, groups=g, in_channels=g * c, out_channels=g * k, padding=amounts)
    return draw.resized(draft, tuple(size), remainder=draw.one_of((True, True, False)))


def _sizes(rank: int, grouping: str, batch: int, ins: int, outs: int, out: int) -> list[Sequence[int]]:
    """The lists of sizes for these levels."""
    many = [count for count in _CHANNELS[ins] if count > 1]
    channels: dict[str, list[Sequence[int]]] = {
        "dense": [[1], _CHANNELS[ins], _CHANNELS[outs]],
        "grouped": [(2, 3, 4, 8), many, _CHANNELS[outs]],
        "depthwise": [many, [1], [1]],
        "multiplier": [many, [1], ((2,), (4, 8), (3, 5))[outs]],
    }
    axes = [_LENGTH] if rank == 1 else [*[_PLANES] * (rank - 2), _ROWS, _COLUMNS]
    return [_BATCH[batch], *channels[grouping], *(axis[out] for axis in axes)]


def _problems(draw: Drawer, wishes: Sequence[_Wish], count: int | None = None) -> list[ConvProblem]:
    return sorted((_granted(draw, wish) for wish in draw.some_of(wishes, count)), key=work)


def on_paths(draw: Drawer, count: int | None = None) -> list[ConvProblem]:
    """Each usual fast path, with every pair of sizes at every pair of levels."""

    def levels_of(taps: int, stride: int, dilation: int, padding: str, grouping: str) -> list[Shape]:
        if (taps, stride, dilation, padding, grouping) in _COMMONEST:
            return [((c + k + out + 1) % 3, c, k, out) for c, k, out in itertools.product(range(3), repeat=3)]
        turn = int(draw.rng.integers(3))
        return [
            (a, b, (a + b + turn) % 3, (a + 2 * b + 1) % 3) for a, b in itertools.product(range(3), repeat=2)
        ]

    wishes = [
        _Wish(
            (taps,) * draw.rank,
            (stride,) * draw.rank,
            (dilation,) * draw.rank,
            padding,
            _sizes(draw.rank, grouping, *levels),
        )
        for taps, stride, dilation, padding, groupings in _PATHS
        for grouping in groupings
        for levels in dict.fromkeys([*levels_of(taps, stride, dilation, padding, grouping), *_EXTRA_LEVELS])
    ]
    return _problems(draw, wishes, count)


def combinations(draw: Drawer) -> list[ConvProblem]:
    """Any three of the nine features meet, at every combination of their levels."""

    def shape(value: int | Shape) -> Shape:
        """A tuple gives different values to neighbouring axes."""
        if isinstance(value, int):
            return (value,) * draw.rank
        return tuple(itertools.islice(itertools.cycle(draw.rng.permutation(value).tolist()), draw.rank))

    taps, strides = (1, 3, 5, 7, (1, 2, 3, 4)), (1, 2, (1, 2, 3))
    dilations, paddings = (1, 2, (1, 2, 3)), ("none", "even", "uneven")
    levels = (*map(len, (taps, strides, dilations, paddings, _GROUPINGS)), 3, 3, 3, 3)
    wishes = [
        _Wish(
            shape(taps[t]),
            shape(strides[s]),
            shape(dilations[d]),
            paddings[p],
            _sizes(draw.rank, _GROUPINGS[g], *sizes),
        )
        for t, s, d, p, g, *sizes in draw.some_of(covering.design(levels, 3))
    ]
    return _problems(draw, wishes)


def real_layers(draw: Drawer) -> list[ConvProblem]:
    """They keep their channels for as long as the map and the batch can shrink instead."""

    def wish(layer: Layer) -> _Wish:
        taps, stride, dilation = (arguments.per_axis("", value, draw.rank) for value in layer[2:5])
        channels = layer.groups, layer.in_channels // layer.groups, layer.out_channels // layer.groups
        maps = [(16, 50, 128, 500)] if draw.rank == 1 else [_REAL_MAP] * draw.rank
        return _Wish(taps, stride, dilation, layer.padding, [(1, 2), *([count] for count in channels), *maps])

    return _problems(draw, [wish(layer) for layer in LAYERS.get(draw.rank, ())])
