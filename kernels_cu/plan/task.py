"""What an algorithm is asked to do, and the schedule that it answers with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kernels_cu.ops.reductions import SplitSum
from kernels_cu.plan import abi
from kernels_cu.plan.placement import Placement
from kernels_cu.runtime.backend import Backend, Device
from kernels_cu.runtime.kernel import Launch
from refconv.arguments import Shape
from refconv.dtypes import Array, DType
from refconv.problem import ConvProblem


def shapes(op: str, problem: ConvProblem) -> tuple[Shape, Shape, Shape]:
    """The shapes of a pass's two operands and of its result."""
    x, w, y = problem.x_shape, problem.w_shape, problem.y_shape
    return {"forward": (x, w, y), "grad_input": (y, w, x), "grad_weight": (y, x, w)}[op]


@dataclass(frozen=True)
class Task:
    """One pass in its simplest form: aligned operands of one dtype, and zero padding unless it takes modes.

    Unless the algorithm takes any strides, the arrays are dense, and all but the weights are in the one
    layout that ``channels_last`` names. The bias is contiguous. So are w and dw, in the algorithm's
    ``LAYOUT`` if it has one.
    """

    op: str
    problem: ConvProblem
    first: Placement
    second: Placement
    result: Placement
    bias: Placement | None
    residual: Placement | None
    activation: str | None
    device: Device
    channels_last: bool
    precision: str = "full"
    has_copies: bool = False
    """Whether some of these arrays are copies, whose kernels count among the call's compilations."""

    @property
    def dtype(self) -> DType:
        return self.first.dtype

    @property
    def x_w_y(self) -> tuple[Placement, Placement, Placement]:
        """The arrays that have the shapes of x, w and y, whichever of them is the result."""
        first, second, result = self.first, self.second, self.result
        by_pass = {"forward": (first, second, result), "grad_input": (result, second, first)}
        return by_pass.get(self.op, (second, result, first))

    @property
    def type_names(self) -> tuple[str, str]:
        """The template arguments ``T`` and ``Out``."""
        return abi.type_name(self.dtype), abi.type_name(self.result.dtype)

    @property
    def epilogue_flags(self) -> np.void:
        wide = (addend is not None and addend.dtype != self.dtype for addend in (self.bias, self.residual))
        return abi.struct(np.int32, abi.ACTIVATIONS[self.activation], wide)


class Schedule(Protocol):
    """The launches that carry out a task."""

    @property
    def tile(self) -> str:
        """In words, which thread does what."""

    @property
    def launches(self) -> tuple[Launch, ...]: ...

    @property
    def workspace_bytes(self) -> int: ...

    def run(
        self, backend: Backend, first: Array, second: Array, result: Array, bias: Array, residual: Array
    ) -> None: ...


@dataclass(frozen=True)
class FusedSchedule:
    """One kernel ``(first, second, result, bias, residual, structs...)``, or none for an empty result."""

    tile: str
    launches: tuple[Launch, ...]
    structs: tuple[np.void, ...] = ()
    workspace_bytes: int = 0

    def run(
        self, backend: Backend, first: Array, second: Array, result: Array, bias: Array, residual: Array
    ) -> None:
        for launch in self.launches:
            backend.launch(launch, first, second, result, bias, residual, *self.structs)


@dataclass(frozen=True)
class SplitSchedule:
    """A weight gradient, as a sum that is split over blocks."""

    tile: str
    sum: SplitSum

    @property
    def launches(self) -> tuple[Launch, ...]:
        return self.sum.launches

    @property
    def workspace_bytes(self) -> int:
        return self.sum.workspace_bytes

    def run(
        self, backend: Backend, first: Array, second: Array, result: Array, bias: Array, residual: Array
    ) -> None:
        self.sum.run(backend, (first, second), result)


@dataclass(frozen=True)
class Chain:
    """Schedules that run on the same arrays, one after another."""

    parts: tuple[Schedule, ...]

    @property
    def tile(self) -> str:
        return "; then ".join(part.tile for part in self.parts)

    @property
    def launches(self) -> tuple[Launch, ...]:
        return tuple(launch for part in self.parts for launch in part.launches)

    @property
    def workspace_bytes(self) -> int:
        return max(part.workspace_bytes for part in self.parts)

    def run(
        self, backend: Backend, first: Array, second: Array, result: Array, bias: Array, residual: Array
    ) -> None:
        for part in self.parts:
            part.run(backend, first, second, result, bias, residual)


class Algorithm(Protocol):
    """What a module of this package provides.

    One that chooses among tiles may also define ``alternatives(task) -> Iterator[Schedule]``, with every
    schedule that it could use. ``python -m kernels_cu bench --sweep`` times them.
    """

    ANY_STRIDES: bool
    LAYOUT: str | None
    """The one layout that it takes, or None for both. Arrays in the other are transposed on the way."""
    PADDING_MODES: bool
    """Whether it applies them itself. If not, it gets a padded copy."""

    def refusal(self, op: str, problem: ConvProblem, dtype: DType, device: Device) -> str | None:
        """Why it does not apply, or None if it does."""

    def schedule(self, task: Task) -> Schedule:
        """For a task that it does not refuse, with a batch that is not empty."""
