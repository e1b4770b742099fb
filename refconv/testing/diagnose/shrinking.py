"""Reduce a failing case, one simplification at a time, for as long as it still fails."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from refconv.problem import ConvProblem
from refconv.testing.generate.case import Case
from refconv.testing.generate.family import Family, for_rank

_MAX_TRIALS = 400
_PER_AXIS = ("size", "taps", "stride", "dilation", "padding")


def _towards(value: int, least: int) -> list[int]:
    """Values between ``least`` and ``value``, the boldest first: a binary search without its bookkeeping."""
    distance = value - least
    return [value - int(distance / 2**power) for power in range(abs(distance).bit_length())]


def _with_axis(problem: ConvProblem, axis: int, **values: Any) -> ConvProblem:
    changed: dict[str, Any] = {
        name: (*getattr(problem, name)[:axis], value, *getattr(problem, name)[axis + 1 :])
        for name, value in values.items()
    }
    return replace(problem, **changed)


def _fewer_channels(problem: ConvProblem, step: int) -> Iterator[list[ConvProblem]]:
    counts = [problem.groups, problem.group_in_channels, problem.group_out_channels]
    for index, count in enumerate(counts):
        unit = step if count % step == 0 else 1
        smaller = (
            [*counts[:index], fewer * unit, *counts[index + 1 :]] for fewer in _towards(count // unit, 1)
        )
        yield [
            replace(problem, groups=g, in_channels=g * ins, out_channels=g * outs) for g, ins, outs in smaller
        ]


def _simpler(problem: ConvProblem, family: Family) -> Iterator[list[ConvProblem]]:
    """For each thing that could be simplified, the ways to do it."""
    axes = range(problem.rank)
    yield [replace(problem, padding_mode="zeros")]
    without: list[dict[str, Any]] = [
        {name: getattr(problem, name)[:axis] + getattr(problem, name)[axis + 1 :] for name in _PER_AXIS}
        for axis in axes
    ]
    yield [replace(problem, **fields) for fields in without]
    yield [replace(problem, batch=batch) for batch in _towards(problem.batch, min(problem.batch, 1))]
    yield from _fewer_channels(problem, family.channel_multiple)
    for name, choices in (("dilation", family.dilations), ("stride", family.strides), ("taps", family.taps)):
        own = getattr(problem, name)
        listed: list[dict[str, Any]] = [
            {name: value}
            for value in sorted(for_rank(choices, problem.rank))
            if math.prod(value) < math.prod(own)
        ]
        yield [replace(problem, **fields) for fields in listed]
        for axis in axes:
            yield [_with_axis(problem, axis, **{name: value}) for value in _towards(own[axis], 1)]
    for axis, (low, high) in enumerate(problem.padding):
        pairs = [
            (0, 0),
            *((less, high) for less in _towards(low, 0)),
            *((low, less) for less in _towards(high, 0)),
        ]
        pairs += [(less, less) for less in _towards(low, 0) if low == high]
        yield [_with_axis(problem, axis, padding=pair) for pair in pairs]
        yield [_with_axis(problem, axis, size=size) for size in _towards(problem.size[axis], 1)]


def shrink(case: Case, family: Family | None, fails: Callable[[Case], bool]) -> Case:
    """A case in ``family`` that ``fails``, and that no single simplification of still does.

    Without a family the shapes stay, and only what a feature added is taken away.
    """
    tried = {case}

    def accepts(candidate: Case) -> bool:
        if candidate in tried or len(tried) > _MAX_TRIALS:
            return False
        tried.add(candidate)
        return fails(candidate)

    def candidates(family: Family, problems: list[ConvProblem]) -> Iterator[Case]:
        for problem in problems:
            problem = family.with_allowed_padding(problem) if isinstance(family.paddings, str) else problem
            if family.allows(problem):
                yield case._with_problem(problem)

    plainers: list[dict[str, Any]] = [{"view": None}]
    if case.hazard == "bias" and case.addend_dtype is None:
        plainers.append({"bias": False})
    for plainer in plainers:
        if accepts(candidate := replace(case, **plainer)):
            case = candidate
    while family is not None:
        # A success changes the problem, so the list is made again, and taken up where it was left.
        start, index = case, 0
        while index < len(options := list(_simpler(case._problem, family))):
            found = next(filter(accepts, candidates(family, options[index])), None)
            case, index = (case, index + 1) if found is None else (found, index)
        if case == start:
            break
    return case
