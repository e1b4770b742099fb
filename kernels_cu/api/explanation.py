"""Say what a call would run, and why, without running it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from numpy.typing import DTypeLike

from kernels_cu.api.functional import Operand, Precision
from kernels_cu.dispatch import planner
from kernels_cu.engine import fastest
from kernels_cu.engine.bound_plan import place
from kernels_cu.plan import roofline
from kernels_cu.runtime import context, devices
from refconv import arguments, core, dtypes, memory
from refconv.arguments import Activation, Ints, Layout, Padding, PaddingMode
from refconv.call import NO_ADDENDS, Addends, other_pass
from refconv.passes import CALLS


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
    """Whose rates the floor uses. For the emulator, they are a stand-in's."""
    simplified: str = ""
    """How the problem was restated by views of its arrays, if it was."""
    price_us: float | None = None
    """The modelled time of the call, copies included, by which ``"auto"`` chooses."""

    def __str__(self) -> str:
        rows = [
            ("algorithm", f"{self.algorithm}, because {self.reason}"),
            *[("simplified", self.simplified)] * bool(self.simplified),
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
    output_padding: Ints = 0,
) -> Explanation:
    """The kernel, tile and launch that a pass would use, why, and its floor. Nothing is compiled or launched.

    Args:
        x: The forward call's input, whichever pass is explained.
        w: The forward call's weight. The keywords are those of :func:`conv`.
        op: ``"forward"``, ``"grad_input"`` or ``"grad_weight"``. For a gradient, dy is taken to have the
            dtype and memory order that the forward result has by default. ``"transpose"`` explains
            :func:`conv_transpose` of x and w.
        output_padding: That of :func:`conv_transpose`.
    """
    backend = context.backend_for((x, w))
    op, device = arguments.choice("op", op, CALLS), backend.device
    if op != "transpose" and arguments.integers("output_padding", output_padding) != 0:
        raise ValueError(f"output_padding is for op='transpose', and op is {op!r}")
    call, x, w, given = core.checked(backend, op if op == "transpose" else "forward", locals())
    first, second, *rest, _ = place(backend, (x, w, *given, None))
    addends = Addends(*rest)
    if op.startswith("grad"):
        dy = planner.new_result(
            other_pass(call, "forward", call.promoted, call.promoted), device, first, "first"
        )
        first, second, addends = (
            dy,
            replace(second if op == "grad_input" else first, buffer="second"),
            NO_ADDENDS,
        )
        call = other_pass(call, op, call.promoted, call.dtype, 1 if dtypes.is_complex(second.dtype) else None)
    plan = fastest.remembered(call, device, first, second, addends)
    own = replace(plan, steps=tuple(plan.steps[index] for index in plan.own_steps))
    traffic = sum(array.nbytes for array in (first, second, *addends, plan.result) if array)
    flops = roofline.flops(call.problem, call.promoted)
    peaks, whose = devices.peaks_for(device)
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
        simplified=plan.simplified,
        price_us=plan.price,
    )
