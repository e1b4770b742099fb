"""Time PyTorch's routes for a case, without spending minutes on those that cannot be the fastest.

On large filters a direct route takes up to seconds a call, and cuDNN's autotuning most of a minute. So in
that suite the FFT goes first, and ``docs/performance.md`` gives the rules by which the rest are cut short.
On dense problems ``native`` is a loop of im2col over the images, which cannot keep up with tensor cores.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from kernels_cu.bench.operands import Operands
from kernels_cu.bench.peers.pytorch import Torch
from kernels_cu.bench.results import CaseResult, PeerTime
from kernels_cu.bench.rig import Rig
from kernels_cu.bench.workloads import LARGE_KERNEL, LAYOUTS, Case

_OUTRUN = 4
"""A route that takes this many times as long as another is out of the race."""
_LONG_CALL_US = 50_000
"""A shorter call is cheap to repeat, and one stall on the host could be most of its time."""
_LONG_FILTER, _LONG_PASS = 900, 6e10
"""From this many taps and FLOPs on, cuDNN's autotuning takes minutes, and is left off."""


def cause(error: Exception) -> str:
    return str(error).partition("\n")[0][:200] or type(error).__name__


def add(
    result: CaseResult,
    case: Case,
    layouts: Sequence[str],
    rig: Rig,
    peer: Torch,
    earlier: Sequence[CaseResult],
    all_peers: bool,
) -> None:
    """Enter each route in ``result``, as timed, failed or left out. ``earlier`` is the run so far."""
    is_brief = case.suite == LARGE_KERNEL and not all_peers
    left_out = {"cudnn", *_outrun_routes(case, earlier)} if is_brief else set()
    if not all_peers and not _native_may_win(case):
        left_out.add("native")
    # The routes that large_kernel times are all channels-first.
    wanted = LAYOUTS if all_peers or is_brief else layouts
    for layout in LAYOUTS:
        for route in peer.routes(case, layout):
            if route in left_out or layout not in wanted:
                result.untimed_peers.append(f"{route} in {layout}")
                continue
            best = min((time.us for time in result.peers), default=None) if is_brief else None
            try:
                result.peers.append(_time(route, case, layout, rig, peer, best))
            except (RuntimeError, MemoryError) as error:
                result.missing_peers.append(f"{route} in {layout} (it failed: {cause(error)})")


def _native_may_win(case: Case) -> bool:
    """It has depthwise kernels of its own. Without tensor cores, its one large GEMM is a match for cuDNN."""
    on_tensor_cores = np.dtype(case.dtype).itemsize == 2 or case.precision == "tf32"
    return case.problem.is_depthwise or not (on_tensor_cores or case.problem.groups > 1)


def _outrun_routes(case: Case, earlier: Sequence[CaseResult]) -> Iterable[str]:
    """Those that lost by far on the same pass of the same problem, with elements of the same size."""
    for twin in earlier:
        if (twin.suite, twin.name, twin.op) != (case.suite, case.name, case.op):
            continue
        if twin.peers and np.dtype(twin.dtype).itemsize == np.dtype(case.dtype).itemsize:
            best = min(time.us for time in twin.peers)
            yield from (time.route for time in twin.peers if time.us > _OUTRUN * best)


def _time(route: str, case: Case, layout: str, rig: Rig, peer: Torch, best_us: float | None) -> PeerTime:
    """Given a time to beat, stop after one call that is long and far behind it."""
    if best_us is not None:
        one_image = replace(case, x_shape=(1, *case.x_shape[1:]))
        with peer.prepared(route, Operands.random(rig.xp, one_image, layout)) as function:
            function()  # This loads the route's kernels, which the single call must not pay for.
    autotune = math.prod(case.problem.taps) < _LONG_FILTER or case.flops < _LONG_PASS or route != "cudnn"
    with peer.prepared(
        route, Operands.random(rig.xp, case, layout), autotune or case.suite == LARGE_KERNEL
    ) as function:
        if best_us is not None:
            us = rig.one_call_microseconds(function)
            if us > max(_OUTRUN * best_us, _LONG_CALL_US):
                return PeerTime(route, layout, round(us, 2), single_call=True)
        return PeerTime(route, layout, round(rig.microseconds(function), 2))
