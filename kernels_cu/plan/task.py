"""What an algorithm is asked to do, and the candidates that it answers with."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kernels_cu.plan.epilogue import Epilogue
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.steps import Step
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.elements import type_name
from refconv.dtypes import DType
from refconv.passes import PASSES
from refconv.problem import ConvProblem


@dataclass(frozen=True)
class Task:
    """One pass in its simplest form: aligned operands of one dtype, and zero padding unless it takes modes.

    Unless the algorithm takes any strides, the arrays are dense, and all but the weights are in the one
    layout that ``channels_last`` names. The bias is contiguous. So are w and dw, in the algorithm's
    ``layout`` if it has one.
    """

    op: str
    problem: ConvProblem
    first: Placement
    second: Placement
    result: Placement
    epilogue: Epilogue
    device: Device
    channels_last: bool
    precision: str = "full"
    has_copies: bool = False
    """Whether some of these arrays are copies, whose kernels count among the call's compilations."""

    @property
    def dtype(self) -> DType:
        return self.first.dtype

    @property
    def arrays(self) -> tuple[Placement, Placement, Placement]:
        return self.first, self.second, self.result

    @property
    def x_w_y(self) -> tuple[Placement, Placement, Placement]:
        """The arrays that have the shapes of x, w and y, whichever of them is the result."""
        return PASSES[self.op].by_role(*self.arrays)

    @property
    def type_names(self) -> tuple[str, str]:
        """The template arguments ``T`` and ``Out``."""
        return type_name(self.dtype), type_name(self.result.dtype)


class Candidate(NamedTuple):
    """One way to carry out a task."""

    tile: str
    """In words, which thread does what."""
    steps: tuple[Step, ...]


class Algorithm(NamedTuple):
    """The protocol between an algorithm and the dispatcher. Each folder of ``algorithms/`` defines one."""

    candidates: Callable[[Task], Iterator[Candidate]]
    """Every way that it has for a task, the best first. The task is not refused, and has a batch."""
    refusal: Callable[[str, ConvProblem, DType, Device], str | None] = lambda *_: None
    """Why it does not apply to a pass, or None if it does."""
    layout: str | None = None
    """The one layout that it takes, or None for both. Arrays in the other are transposed on the way."""
    takes_any_strides: bool = False
    takes_padding_modes: bool = False
    """If not, it gets a padded copy."""
