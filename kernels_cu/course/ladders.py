"""Ladders: one problem, solved by kernels that each add one optimisation to the last."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kernels_cu.course import depthwise
from kernels_cu.course.stage import Stage
from refconv.arguments import Shape


class Definition(NamedTuple):
    """A ladder's stages, and the float32 problem that they are timed on. ``y`` has the shape of ``x``."""

    op: str
    stages: tuple[Stage, ...]
    x_shape: Shape
    w_shape: Shape
    padding: int
    groups: int


_DEPTHWISE = (8, 64, 32, 56, 56), (64, 1, 3, 3, 3), 1, 64
LADDERS = {
    "depthwise_forward": Definition("forward", depthwise.FORWARD, *_DEPTHWISE),
    "depthwise_grad_weight": Definition("grad_weight", depthwise.GRAD_WEIGHT, *_DEPTHWISE),
}


class Ladder(Mapping[str, Stage]):
    """The stages of a ladder by name, from the simplest to the library's own kernel."""

    def __init__(self, name: str) -> None:
        if name not in LADDERS:
            raise ValueError(f"name is {name!r}; expected one of {', '.join(LADDERS)}")
        self._name = name
        self._stages = {stage.name: stage for stage in LADDERS[name].stages}

    def __getitem__(self, name: str) -> Stage:
        return self._stages[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._stages)

    def __len__(self) -> int:
        return len(self._stages)
