"""Say what a call would run, and why, without running it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from numpy.typing import DTypeLike

from kernels_cu.dispatch import planner as dispatch
from kernels_cu.engine.cuda_engine import CudaEngine, Operand, Precision, result_order
from kernels_cu.plan import roofline
from kernels_cu.plan.placement import Placement, order_of, place
from kernels_cu.plan.task import shapes
from kernels_cu.runtime import context
from kernels_cu.runtime.backend import Device
from refconv import arguments, core, dtypes, memory
from refconv.arguments import Activation, Ints, Layout, Padding, PaddingMode
from refconv.call import OPERAND_NAMES, PASSES, Call, Options, describe, other_pass


class KernelLaunch(NamedTuple):
    """One launch of an :class:`Explanation`."""

    kernel: str
    """The CUDA function, with its template arguments."""
    grid: tuple[int, int, int]
    block: tuple[int, int, int]


@dataclass(frozen=True)
class Explanation:
    """What :func:`explain` returns. Print it. The wording and the kernels' names may change."""

    algorithm: str
    """A value for ``algorithm=``."""
    reason: str
    tile: str
    """Which thread does what."""
    launches: tuple[KernelLaunch, ...]
    """The algorithm's launches, in order. Each of ``copies`` adds one more."""
    copies: tuple[str, ...]
    """The arrays that are converted, conjugated, padded or made contiguous on the way."""
    workspace_bytes: int
    """The memory needed beyond the operands and the result, copies included."""
    bound: roofline.Bound | None = None
    """``"memory"`` or ``"arithmetic"``: which of the two takes longer at the GPU's peak rates."""
    floor_us: float | None = None
    """That longer time, in microseconds."""
    bytes: int = 0
    """One read of each operand, bias and residual included, and one write of the result. No copies."""
    flops: int = 0
    """A multiplication and an addition for each term."""
    rates: str = ""
    """Whose rates the floor uses. For the emulator or an unknown GPU, they are a stand-in's."""

    def __str__(self) -> str:
        rows = [
            ("algorithm", f"{self.algorithm}, because {self.reason}"),
            ("tile", self.tile),
            *(("launch", f"{kernel} <<<{grid}, {block}>>>") for kernel, grid, block in self.launches),
            ("copies", ", ".join(self.copies) or "none"),
            ("workspace", memory.format_bytes(self.workspace_bytes)),
        ]
        if self.bound:
            work = f"{memory.format_bytes(self.bytes)} and {self.flops:,} FLOPs"
            rows += [
                ("floor", f"{self.floor_us:,.2f} us, bound by {self.bound}: {work}"),
                ("rates", self.rates),
            ]
        return "\n".join(f"{label:<10} {text}" for label, text in rows)


def explain(
    x: Operand,
    w: Operand,
    op: str = "forward",
    *,
    bias: Operand | None = None,
    residual: Operand | None = None,
    activation: Activation = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    flip: bool = False,
    layout: Layout = "channels_first",
    algorithm: str = "auto",
    dtype: DTypeLike | None = None,
    precision: Precision = "full",
) -> Explanation:
    """The kernel, tile and launch that a pass would use, why, and its floor. Nothing is compiled or launched.

    Args:
        x: The forward call's input, whichever pass is explained.
        w: The forward call's weight. The keywords are those of :func:`conv`.
        op: ``"forward"``, ``"grad_input"`` or ``"grad_weight"``. For a gradient, dy is taken to have the
            dtype and memory order that the forward result has by default.
    """
    op = arguments.choice("op", op, PASSES)
    engine = CudaEngine(context.backend_for((x, w)))
    backend, device = engine.backend, engine.backend.device
    x, w, bias, residual = core.operands(engine, "forward", x, w, bias, residual)
    options = Options(
        stride, padding, dilation, groups, padding_mode, flip, layout, algorithm, dtype, precision, activation
    )
    call = describe("forward", x, w, options, bias, residual)
    x, w = call.operand_views(x, w)
    copies: dict[str, int] = {}  # and their sizes in bytes
    if op == "forward":
        first, second = place(backend, x), place(backend, w)
        addends = bias, None if residual is None else call.data_view(residual)
    else:
        first = _new_result(
            other_pass(call, "forward", call.promoted, call.promoted), place(backend, x), device
        )
        call, addends = other_pass(call, op, call.promoted, call.dtype), (None, None)
        other = w if op == "grad_input" else x
        second = place(backend, other)
        if dtypes.is_complex(other.dtype) and other.size:
            copies[f"the conjugate of {OPERAND_NAMES[op][1]}"] = other.nbytes
            second = Placement.ordered(other.shape, other.dtype, order_of(other))
            second = _as_weight(call, second) if op == "grad_input" else second
    placed = (None if addend is None else place(backend, addend) for addend in addends)
    plan = dispatch.plan(call, device, first, second, _new_result(call, first, device), *placed)

    names = (*OPERAND_NAMES[op], "the result", "bias", "residual")
    copies |= {name: copy.nbytes for name, copy in zip(names, plan.copies or ()) if copy}
    sizes = zip(shapes(op, call.problem), (first.dtype, second.dtype, call.dtype))
    traffic = sum(math.prod(shape) * kind.itemsize for shape, kind in sizes)
    traffic += sum(addend.nbytes for addend in addends if addend is not None)
    flops = roofline.flops(call.problem, call.promoted)
    peaks, whose = roofline.peaks_for(device.name)
    floor_us, bound = roofline.floor(
        traffic, flops, peaks.memory, peaks.arithmetic(call.promoted, call.precision)
    )
    return Explanation(
        algorithm=plan.algorithm,
        reason=plan.reason,
        tile=plan.schedule.tile,
        launches=tuple(
            KernelLaunch(item.kernel.entry, item.grid, item.block) for item in plan.schedule.launches
        ),
        copies=tuple(copies),
        workspace_bytes=plan.schedule.workspace_bytes + sum(copies.values()),
        bound=bound,
        floor_us=floor_us,
        bytes=traffic,
        flops=flops,
        rates=whose,
    )


def _new_result(call: Call, first: Placement, device: Device) -> Placement:
    """Where the result that the engine would allocate lies, in normal form."""
    channels_last = result_order(call, first.strides, device.memory_bytes) is not None or call.channels_last
    result = Placement.dense(shapes(call.op, call.problem)[2], call.dtype, channels_last)
    return _as_weight(call, result) if call.op == "grad_weight" else result


def _as_weight(call: Call, array: Placement) -> Placement:
    return array.flipped(call.problem.w_shape) if call.flip else array
