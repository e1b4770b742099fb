"""Say what a call would run, and why, without running it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from numpy.typing import DTypeLike

from kernels_cu.api.functional import Operand, Precision
from kernels_cu.dispatch import planner
from kernels_cu.engine.bound_plan import place
from kernels_cu.plan import roofline
from kernels_cu.runtime import context, devices
from refconv import arguments, core, dtypes, memory
from refconv.arguments import Activation, Ints, Layout, Padding, PaddingMode
from refconv.call import NO_ADDENDS, Addends, other_pass
from refconv.passes import PASSES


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
    backend = context.backend_for((x, w))
    op, device = arguments.choice("op", op, PASSES), backend.device
    call, x, w, given = core.checked(backend, "forward", locals())
    first, second, *rest, _ = place(backend, (x, w, *given, None))
    addends = Addends(*rest)
    if op != "forward":
        dy = planner.new_result(
            other_pass(call, "forward", call.promoted, call.promoted), device, first, "first"
        )
        first, second, addends = (
            dy,
            replace(second if op == "grad_input" else first, buffer="second"),
            NO_ADDENDS,
        )
        call = other_pass(call, op, call.promoted, call.dtype, 1 if dtypes.is_complex(second.dtype) else None)
    route = planner.route(call, device, first, second, addends)
    plan = route.plan(next(route.candidates()))
    own = replace(plan, steps=plan.steps[len(route.before) : len(plan.steps) - len(route.after)])
    traffic = sum(array.nbytes for array in (first, second, *addends, plan.result) if array)
    flops = roofline.flops(call.problem, call.promoted)
    peaks, whose = devices.peaks_for(device.name)
    floor_us, bound = roofline.floor(
        traffic, flops, peaks.memory, peaks.arithmetic(call.promoted, call.precision)
    )
    return Explanation(
        algorithm=plan.algorithm,
        reason=plan.reason,
        tile=plan.tile,
        launches=tuple(KernelLaunch(item.kernel.entry, item.grid, item.block) for item in own.launches),
        copies=plan.copies,
        workspace_bytes=plan.workspace_bytes,
        bound=bound,
        floor_us=floor_us,
        bytes=traffic,
        flops=flops,
        rates=whose,
    )
