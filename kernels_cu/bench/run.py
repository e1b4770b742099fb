"""Measure one case of a suite: verify each layout's result, time it, and time the peer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from kernels_cu.bench import harness, peers, precompile, spatial_gradient
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.passes import ASSERTS
from kernels_cu.bench.peers import timing
from kernels_cu.bench.results import CaseResult, OurTime, PeerTime, Rates, Results
from kernels_cu.bench.rig import Rig
from kernels_cu.bench.workloads import Case
from kernels_cu.runtime import devices
from refconv import memory
from refconv.dtypes import Array


def _rates(peaks: devices.Peaks) -> Rates:
    names = ("float16", "bfloat16", "float32", "float64", "complex64")
    by_dtype = {name: peaks.arithmetic(np.dtype(name), "tf32") for name in names}
    return Rates(peaks.memory, by_dtype, {"float32": peaks.float32})


RATES = {gpu: _rates(peaks) for gpu, peaks in devices.PEAKS.items()}
"""As a file records them."""


def begin(rig: Rig, peer: peers.Torch | None) -> Results:
    """A record with no cases yet."""
    head = harness.heading(rig, **(peer.versions() if peer else {}))
    rates = RATES.get(rig.device.name)
    return Results(**head, arch=rig.device.arch, rates=rates, overheads=None, complete=False, cases=[])


def measure(
    case: Case,
    layouts: Sequence[str],
    rig: Rig,
    peer: peers.Torch | None,
    earlier: Sequence[CaseResult] = (),
    all_peers: bool = False,
) -> CaseResult:
    """A case that is wrong, or that does not fit, gets a reason and no times."""
    result = CaseResult(
        **harness.described(case, "suite", "name", "op", "dtype", "precision", "options", "bytes", "flops"),
        x_shape=list(case.x_shape),
        w_shape=list(case.w_shape),
        ours=[],
        peers=[],
        missing_peers=[],
        skipped=None,
        failure=None,
        count=case.count,
    )
    too_big = f"too big for this GPU: its arrays alone take {memory.format_bytes(case.bytes)}"
    if case.bytes > rig.device.memory_bytes:
        result.skipped = too_big
        return result
    try:
        ours = [_ours(case, layout, rig) for layout in layouts]
        if case.suite == spatial_gradient.SUITE and "channels_first" in layouts:
            result.spatial_gradient_us = _time_sobel(
                "spatial_gradient", spatial_gradient.public_call, case, rig
            )
        result.ours = ours
    except MemoryError:
        result.skipped = too_big
    except AssertionError as failure:
        result.failure = str(failure)
    rig.release()
    if peer and result.ours:
        timing.add(result, case, layouts, rig, peer, earlier, all_peers)
        peer.release()
        if case.suite == spatial_gradient.SUITE and case.op == "forward":
            _time_ndimage(case, rig, result)
        rig.release()
    return result


def _ours(case: Case, layout: str, rig: Rig) -> OurTime:
    operands = Operands.random(rig.xp, case, layout)
    try:
        error = harness.checker(operands)(Operands.result)
    except AssertionError as failure:
        raise AssertionError(f"{layout}: {failure}") from None
    call = operands.call()
    return OurTime(
        layout=layout,
        algorithm=precompile.plan(case, layout, rig.device).algorithm,
        us=round(rig.microseconds(call), 2),
        extra_bytes=rig.extra_bytes(call),
        error=round(error, 4),
    )


def _time_sobel(name: str, prepare: Callable[..., Callable[[], Array]], case: Case, rig: Rig) -> float:
    operands = spatial_gradient.operands(rig.xp, case)
    call = prepare(rig.xp, operands)
    try:
        result = call().reshape(case.shape("result"))
        ASSERTS[case.op](result, *operands.arguments, **operands.options, sample=harness.SAMPLES[case.op])
    except AssertionError as failure:
        raise AssertionError(f"{name}: {failure}") from None
    return round(rig.microseconds(call), 2)


def _time_ndimage(case: Case, rig: Rig, result: CaseResult) -> None:
    try:
        us = _time_sobel("ndimage", spatial_gradient.ndimage_call, case, rig)
    except (AssertionError, ImportError, RuntimeError, MemoryError) as error:
        result.missing_peers.append(f"ndimage (it failed: {timing.cause(error)})")
    else:
        result.peers.append(PeerTime("ndimage", "channels_first", us))
