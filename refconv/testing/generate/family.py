"""The problems that a kernel says it takes. Cases are made, and shrunk, inside them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from refconv import arguments, padding
from refconv.arguments import Pairs, Shape
from refconv.problem import ConvProblem

Choices = tuple[Any, ...] | None
"""Allowed values, each an int for all axes or a tuple with one entry for each. None allows any."""


def _choices(name: str, given: Any, minimum: int = 1) -> Choices:
    if given is None:
        return None
    values = arguments.integers(name, sorted(given) if isinstance(given, (set, frozenset)) else given)
    values = (values,) if isinstance(values, int) else values
    if not values:
        raise ValueError(f"{name} is empty; expected at least one value")
    # Nobody lists a choice twice, so (3, 3) and (1, 2, 2) can only be one value for each axis.
    if all(isinstance(value, int) for value in values) and len(set(values)) < len(values):
        values = (values,)
    for value in values:
        arguments.per_axis(name, value, 1 if isinstance(value, int) else len(value) or 1, minimum)
    return values


def _counts(name: str, given: Any) -> tuple[int, ...]:
    values = _choices(name, given) or ()
    if not values or not all(isinstance(value, int) for value in values):
        raise ValueError(f"{name} is {given!r}; expected an integer, or several different ones")
    return values


def for_rank(choices: Choices, rank: int) -> list[Shape]:
    """The allowed values that fit ``rank``, with one entry for each axis."""
    shapes = [(value,) * rank if isinstance(value, int) else value for value in choices or ()]
    return [shape for shape in shapes if len(shape) == rank]


@dataclass(frozen=True)
class Family:
    ranks: tuple[int, ...]
    layout: str
    taps: Choices
    strides: Choices
    dilations: Choices
    paddings: Choices | str
    symmetric_padding: bool
    groups: tuple[int, ...] | None
    multipliers: tuple[int, ...] | None
    """Not None for a family of depthwise problems."""
    channel_multiple: int

    @classmethod
    def declare(
        cls,
        ranks: Any,
        layout: Any,
        taps: Any,
        strides: Any,
        dilations: Any,
        paddings: Any,
        symmetric_padding: Any,
        groups: Any,
        multipliers: Any,
        channel_multiple: Any,
    ) -> Family:
        is_depthwise = isinstance(groups, str) and bool(arguments.choice("groups", groups, ["depthwise"]))
        if multipliers is not None and not is_depthwise:
            raise ValueError(f"multipliers is {multipliers!r}, which needs groups='depthwise'")
        is_named = isinstance(paddings, str)
        family = cls(
            ranks=_counts("ranks", ranks),
            layout=arguments.choice("layout", layout, arguments.LAYOUTS),
            taps=_choices("taps", taps),
            strides=_choices("strides", strides),
            dilations=_choices("dilations", dilations),
            paddings=arguments.choice("paddings", paddings, padding.NAMES)
            if is_named
            else _choices("paddings", paddings, 0),
            symmetric_padding=arguments.flag("symmetric_padding", symmetric_padding),
            groups=None if groups is None or is_depthwise else _counts("groups", groups),
            multipliers=_counts("multipliers", 1 if multipliers is None else multipliers)
            if is_depthwise
            else None,
            channel_multiple=arguments.positive("channel_multiple", channel_multiple),
        )
        limits = [family.taps, family.strides, family.dilations, family.paddings]
        listed = [limit for limit in limits if isinstance(limit, tuple)]
        fitting = tuple(rank for rank in family.ranks if all(for_rank(limit, rank) for limit in listed))
        if not fitting:
            raise ValueError(
                f"ranks is {family.ranks}, but no such rank fits all of {', '.join(map(str, listed))}"
            )
        return replace(family, ranks=fitting)

    def allowed_paddings(self, problem: ConvProblem) -> list[Pairs] | None:
        """None if any will do."""
        if isinstance(self.paddings, str):
            axes = zip(problem.size, problem.span, problem.stride)
            return [tuple(padding.named_amounts(self.paddings, *axis) for axis in axes)]
        if self.paddings is None:
            return None
        return [tuple(zip(amounts, amounts)) for amounts in for_rank(self.paddings, problem.rank)]

    def with_allowed_padding(self, problem: ConvProblem) -> ConvProblem:
        allowed = self.allowed_paddings(problem)
        if allowed is not None:
            return (
                problem if problem.padding in allowed or not allowed else replace(problem, padding=allowed[0])
            )
        if self.symmetric_padding:
            return replace(problem, padding=tuple((max(pair, key=abs),) * 2 for pair in problem.padding))
        return problem

    def allows(self, problem: ConvProblem) -> bool:
        """Whether ``problem`` is a valid one, and in the family."""
        sizes = (problem.groups, problem.in_channels, problem.out_channels, *problem.size, *problem.taps)
        if problem.rank not in self.ranks or min(*sizes, *problem.stride, *problem.dilation) < 1:
            return False
        limits: Sequence[tuple[Shape, Choices]] = (
            (problem.taps, self.taps),
            (problem.stride, self.strides),
            (problem.dilation, self.dilations),
        )
        paddings = self.allowed_paddings(problem)
        return (
            min(problem.out_size) >= 1
            and all(choices is None or value in for_rank(choices, problem.rank) for value, choices in limits)
            and (paddings is None or problem.padding in paddings)
            and not (self.symmetric_padding and any(low != high for low, high in problem.padding))
            and self._allows_channels(problem)
        )

    def _allows_channels(self, problem: ConvProblem) -> bool:
        step = self.channel_multiple
        if self.multipliers is not None:
            is_listed = problem.group_out_channels in self.multipliers
            return problem.is_depthwise and is_listed and problem.groups % step == 0
        if self.groups is not None and problem.groups not in self.groups:
            return False
        if problem.is_depthwise:
            return problem.groups % step == 0
        return problem.group_in_channels % step == 0 and problem.group_out_channels % step == 0
