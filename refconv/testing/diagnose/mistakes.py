"""The mistakes that a diagnosis tries.

Most are a correct convolution of the wrong geometry, or of rearranged arrays. A rearrangement of x, w or y
is given as an index map. It gathers that array if the pass reads it, and scatters it if the pass writes it,
so one description serves all three passes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refconv import dtypes, padding
from refconv.call import channels_first_view
from refconv.dtypes import Array, DType
from refconv.problem import ConvProblem
from refconv.testing.diagnose import low_precision

_DROPPED = -1
_BLOCKS = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)

IndexMap = Callable[[ConvProblem, Array], Array]
"""From the flat indices of an array, in its own shape, to those that are really used in their places."""


class Mistake(NamedTuple):
    """How a computation departs from the definition."""

    geometry: Callable[[ConvProblem], ConvProblem] = lambda problem: problem
    maps: Mapping[str, IndexMap] = {}
    operands: Callable[[Array], Array] = lambda operand: operand
    rounded_to: DType | None = None
    without: str = ""
    """The step of the epilogue that is left out."""
    late: str = ""
    """The addend that is added only after the activation."""
    conjugates: bool = True


class Hypothesis(NamedTuple):
    cause: str
    detail: str
    mistake: Mistake


def _hypothesis(cause: str, detail: str, **mistake: Any) -> Hypothesis:
    return Hypothesis(cause, detail, Mistake(**mistake))


def _changed(**changes: Callable[[ConvProblem], Any]) -> Callable[[ConvProblem], ConvProblem]:
    return lambda problem: replace(problem, **{name: change(problem) for name, change in changes.items()})


def _filter_order() -> Iterator[Hypothesis]:
    def flip(axis: int | None, problem: ConvProblem, w: Array) -> Array:
        spatial = tuple(range(-problem.rank, 0))
        return np.flip(w, spatial if axis is None else tuple(set(spatial) & {axis}))

    yield _hypothesis(
        "flipped filter", "the taps are reversed, as in true convolution", maps={"w": partial(flip, None)}
    )
    for axis in (-1, -2, -3):
        yield _hypothesis(
            "flipped filter",
            f"the taps are reversed along spatial axis {axis}",
            maps={"w": partial(flip, axis)},
        )

    def misread(
        pair: Callable[[int], tuple[int, int]], inverse: bool, problem: ConvProblem, w: Array
    ) -> Array:
        grouped, axes = w.reshape(problem.grouped_w_shape), pair(problem.rank)
        swapped = grouped.swapaxes(*axes)
        return swapped if inverse else grouped.reshape(swapped.shape).swapaxes(*axes)

    swaps: dict[str, Callable[[int], tuple[int, int]]] = {
        "the filter's last two spatial axes": lambda rank: (-1, -min(rank, 2)),
        "the filter's first and last spatial axes": lambda rank: (-1, -rank),
        "the filter's input and output channels": lambda rank: (1, 2),
    }
    for (what, pair), inverse in itertools.product(swaps.items(), (False, True)):
        yield _hypothesis(
            "swapped axes", f"{what} are exchanged", maps={"w": partial(misread, pair, inverse)}
        )
    yield _hypothesis(
        "swapped axes",
        "the filter's memory is read as if its channels came last",
        maps={"w": lambda problem, w: channels_first_view(w.reshape(len(w), *problem.taps, -1))},
    )


def _geometry() -> Iterator[Hypothesis]:
    def backwards(name: str, problem: ConvProblem) -> Any:
        return getattr(problem, name)[::-1]

    for names in (("stride",), ("padding",), ("dilation",), ("stride", "padding", "dilation")):
        geometry = _changed(**{name: partial(backwards, name) for name in names})
        yield _hypothesis(
            "swapped axes", f"the entries of {', '.join(names)} are taken in reverse order", geometry=geometry
        )

    def padded(rule: Callable[[int, int], int], problem: ConvProblem) -> Any:
        return tuple((rule(*pair), 0) for pair in problem.padding)

    rules: dict[str, Callable[[int, int], int]] = {
        "the low and high amounts are exchanged": lambda low, high: high,
        "all of it is on the high side": lambda low, high: 0,
        "all of it is on the low side": lambda low, high: low + high,
        "it is split evenly, with the odd one high": lambda low, high: (low + high) // 2,
        "it is split evenly, with the odd one low": lambda low, high: (low + high + 1) // 2,
    }
    for detail, rule in rules.items():
        yield _hypothesis(
            "padding on the wrong side", detail, geometry=_changed(padding=partial(padded, rule))
        )
    for mode in padding.MODES:
        yield _hypothesis(
            "wrong padding mode", f"the padding is {mode!r}", geometry=partial(replace, padding_mode=mode)
        )
    yield _hypothesis(
        "ignored dilation", "the taps are adjacent", geometry=_changed(dilation=lambda p: (1,) * p.rank)
    )
    yield _hypothesis(
        "ignored stride", "the windows are adjacent", geometry=_changed(stride=lambda p: (1,) * p.rank)
    )


def _groups() -> Iterator[Hypothesis]:
    def dealt(axis: int, problem: ConvProblem, array: Array) -> Array:
        return array.take(np.arange(array.shape[axis]).reshape(-1, problem.groups).T.ravel(), axis)

    def first_group(problem: ConvProblem, x: Array) -> Array:
        return x[:, np.arange(problem.in_channels) % problem.group_in_channels]

    cause = "wrong group mapping"
    yield _hypothesis(
        cause, "filter k is given to group k % groups", maps={"w": partial(dealt, 0), "y": partial(dealt, 1)}
    )
    yield _hypothesis(cause, "input channel c is given to group c % groups", maps={"x": partial(dealt, 1)})
    yield _hypothesis(cause, "the groups' output channels are interleaved", maps={"y": partial(dealt, 1)})
    yield _hypothesis(cause, "every group uses the first group's input channels", maps={"x": first_group})


def _tails() -> Iterator[Hypothesis]:
    def last_axis(array: Array, axis: int, problem: ConvProblem) -> Array:
        return np.moveaxis(array, axis, -1) if -axis <= problem.rank else array[..., :0]

    # Each gives the indices with the axis whose tail is dropped last.
    lines: dict[str, tuple[str, Callable[[ConvProblem, Array], Array]]] = {
        "input channels": ("w", lambda p, w: np.moveaxis(w, 1, -1)),
        "output channels": ("y", lambda p, y: np.moveaxis(y.reshape(p.grouped_y_shape), 2, -1)),
        "images": ("y", lambda p, y: np.moveaxis(y, 0, -1)),
        "groups": ("y", lambda p, y: np.moveaxis(y.reshape(p.grouped_y_shape), 1, -1)),
        "terms, in (channel, tap) order": ("w", lambda p, w: w.reshape(len(w), -1)),
        "terms, in (tap, channel) order": ("w", lambda p, w: np.moveaxis(w, 1, -1).reshape(len(w), -1)),
        "taps": ("w", lambda p, w: w.reshape(*w.shape[:2], -1)),
        "outputs of each image": ("y", lambda p, y: y.reshape(*y.shape[:2], -1)),
        "outputs of the whole batch": ("y", lambda p, y: y.swapaxes(0, 1).reshape(y.shape[1], -1)),
    }
    for (role, what), axis in itertools.product(
        (("y", "outputs"), ("w", "taps"), ("x", "inputs")), (-1, -2, -3)
    ):
        lines[f"{what} along spatial axis {axis}"] = (
            role,
            partial(lambda axis, p, array: last_axis(array, axis, p), axis),
        )

    def drop(
        line: Callable[[ConvProblem, Array], Array], block: int | None, problem: ConvProblem, array: Array
    ) -> Array:
        along = line(problem, array)
        tail = along[..., along.shape[-1] - (1 if block is None else along.shape[-1] % block) :]
        kept = array.flatten()
        kept[tail.ravel()] = _DROPPED
        return kept

    for (what, (role, line)), block in itertools.product(lines.items(), (None, *_BLOCKS)):
        which = (
            "the last of the" if block is None else f"after the last whole block of {block}, the remaining"
        )
        yield _hypothesis(
            "dropped tail", f"{which} {what}: left out", maps={role: partial(drop, line, block)}
        )


def _read_as(dtype: str, operand: Array) -> Array:
    return operand.view(dtype) if operand.dtype.name in ("int8", "uint8") else operand


def _rounding() -> Iterator[Hypothesis]:
    for how in low_precision.TF32_WAYS:
        detail = f"the operands are {how} to 11 bits. If that is meant, declare precision='tf32'"
        yield _hypothesis("silent TF32", detail, operands=partial(low_precision.to_tf32, how=how))
    detail = "they are rounded to bfloat16. If that is meant, declare precision='bfloat16'"
    yield _hypothesis("16-bit operands", detail, operands=low_precision.to_bfloat16)
    for name in ("int8", "uint8"):
        yield _hypothesis(
            "wrong signedness", f"the operands are read as {name}", operands=partial(_read_as, name)
        )
    for dtype in (dtypes.FLOAT16, dtypes.BFLOAT16):
        yield _hypothesis("16-bit result", f"if that is meant, declare dtype='{dtype}'", rounded_to=dtype)


def hypotheses() -> Iterator[Hypothesis]:
    """Within a cause, the plainest variant comes first."""
    yield from itertools.chain(_filter_order(), _geometry(), _groups(), _tails(), _rounding())
    for step in ("bias", "residual", "activation"):
        yield _hypothesis(f"ignored {step}", "the result is right without it", without=step)
    for addend in ("bias", "residual"):
        yield _hypothesis(
            "wrong order in the epilogue", f"the {addend} is added after the activation", late=addend
        )
    yield _hypothesis(
        "missing conjugate", "a complex gradient conjugates the other operand", conjugates=False
    )
