"""Ladders: one problem, solved by kernels that each add one optimisation to the last."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from kernels_cu.course import depthwise, recorded
from kernels_cu.course.stage import Stage
from refconv.arguments import Shape

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    """The stages of a ladder by name, from the simplest to the library's own kernel.

    Args:
        name: ``"depthwise_forward"`` or ``"depthwise_grad_weight"``. Both take a 3x3x3 filter with stride 1
            and padding 1, and contiguous float32 arrays with channels first.

    Example:
        >>> import numpy as np, kernels_cu
        >>> ladder = Ladder("depthwise_forward")
        >>> list(ladder)
        ['naive', 'coalesced', 'shared_tile', 'sliding', 'no_barriers', 'patch', 'library']
        >>> x, w = np.ones((1, 1, 1, 1, 3), np.float32), np.ones((1, 1, 3, 3, 3), np.float32)
        >>> with kernels_cu.emulate():
        ...     ladder["coalesced"](x, w).ravel()
        array([2., 3., 2.], dtype=float32)
    """

    def __init__(self, name: str) -> None:
        if name not in LADDERS:
            raise ValueError(f"name is {name!r}; expected one of {', '.join(LADDERS)}")
        self._name = name
        self._stages = {stage.name: stage for stage in LADDERS[name].stages}

    def __repr__(self) -> str:
        return f"<Ladder {self._name}: {', '.join(self)}>"

    def __getitem__(self, name: str) -> Stage:
        if name not in self._stages:
            raise KeyError(f"{self._name} has no stage {name!r}; it has {', '.join(self)}")
        return self._stages[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._stages)

    def __len__(self) -> int:
        return len(self._stages)

    @property
    def recorded_microseconds(self) -> dict[str, float]:
        """Each stage's time in the recording that ships with the package. :meth:`plot` names its GPU."""
        return recorded.read(recorded.SHIPPED, self._name).microseconds

    def plot(self, *names: str) -> Figure:
        """Draw the recorded times of these stages, or of all, beside the memory floor. Needs Matplotlib."""
        chosen = [self[name].name for name in names or self]
        return recorded.plot(recorded.read(recorded.SHIPPED, self._name), chosen)
