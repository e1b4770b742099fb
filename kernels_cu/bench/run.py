"""Measure one case: verify each layout's result, time it, and time the peer."""

from __future__ import annotations

import math
import platform
import warnings
from collections.abc import Callable, Sequence

import numpy as np

import kernels_cu
from kernels_cu.bench import peer_times, peers, precompile, recording, sobel
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.passes import ASSERTS
from kernels_cu.bench.results import CaseResult, OurTime, PeerTime, Rates, Results
from kernels_cu.bench.rig import Rig
from kernels_cu.bench.workloads import Case
from kernels_cu.plan import roofline
from refconv import memory
from refconv.dtypes import Array
from refconv.testing import WeakBoundWarning


def _rates(peaks: roofline.Peaks) -> Rates:
    names = ("float16", "bfloat16", "float32", "float64", "complex64")
    by_dtype = {name: peaks.arithmetic(np.dtype(name), "tf32") for name in names}
    return Rates(peaks.memory, by_dtype, {"float32": peaks.float32})


RATES = {gpu: _rates(peaks) for gpu, peaks in roofline.PEAKS.items()}
"""As a file records them."""

Compute = Callable[[Operands], Array]

_SAMPLES = {"forward": 32, "grad_input": 32, "grad_weight": 3}
"""Each element of dw brings two whole channels to the host."""
_LONG_SUM = 2**20
"""With more terms than this, each element of dw takes the host tenths of a second, so fewer are checked."""


def begin(rig: Rig, peer: peers.Torch | None) -> Results:
    """A record with no cases yet."""
    versions = {
        "refconv": kernels_cu.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        **rig.versions(),
        **(peer.versions() if peer else {}),
    }
    return Results(
        date=recording.now(),
        gpu=rig.device.name,
        arch=rig.device.arch,
        versions=versions,
        rates=RATES.get(rig.device.name),
        overheads=None,
        complete=False,
        cases=[],
    )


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
        suite=case.suite,
        name=case.name,
        op=case.op,
        dtype=case.dtype,
        precision=case.precision,
        x_shape=list(case.x_shape),
        w_shape=list(case.w_shape),
        options=case.options,
        bytes=case.bytes,
        flops=case.flops,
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
        if case.suite == sobel.SUITE and "channels_first" in layouts:
            result.spatial_gradient_us = _time_sobel("spatial_gradient", sobel.public_call, case, rig)
        result.ours = ours
    except MemoryError:
        result.skipped = too_big
    except AssertionError as failure:
        result.failure = str(failure)
    rig.release()
    if peer and result.ours:
        peer_times.add(result, case, layouts, rig, peer, earlier, all_peers)
        peer.release()
        if case.suite == sobel.SUITE and case.op == "forward":
            _time_ndimage(case, rig, result)
        rig.release()
    return result


def _ours(case: Case, layout: str, rig: Rig) -> OurTime:
    operands = Operands.random(rig.xp, case, layout)
    try:
        error = checker(operands)(Operands.result)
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


def checker(operands: Operands) -> Callable[[Compute], float]:
    """Every check that a way to compute the case must pass before it is timed. It returns the worst error."""
    case = operands.case
    if case.op != "grad_weight" or case.is_complex:  # The exact check is for real sums.
        return lambda compute: verify(operands, None, compute)
    is_long = math.prod(case.problem.y_shape) // case.problem.out_channels > _LONG_SUM
    integers = Operands.random(operands.xp, case, operands.layout, integers=True)

    def check(compute: Compute) -> float:
        verify_exactly(integers, 2 if is_long else None, compute)
        return verify(operands, 1 if is_long else None, compute)

    return check


def verify(operands: Operands, sample: int | None = None, compute: Compute = Operands.result) -> float:
    """The worst error among ``sample`` elements of the call's result, as a multiple of its bound."""
    op = operands.case.op
    sample = sample or _SAMPLES[op]
    with warnings.catch_warnings():
        if op == "grad_weight" and not operands.case.is_complex:
            warnings.simplefilter("ignore", WeakBoundWarning)  # The exact check makes up for it.
        return ASSERTS[op](compute(operands), *operands.arguments, **operands.options, sample=sample)


def verify_exactly(integers: Operands, sample: int | None = None, compute: Compute = Operands.result) -> None:
    """Small integers add up exactly in any order, so only the final rounding may differ."""
    case = integers.case
    result = compute(integers.integers_as(case.dtype))
    options = {**integers.options, "precision": "full", "accumulate": "int64"}
    ASSERTS[case.op](result, *integers.arguments, **options, sample=sample or _SAMPLES[case.op])


def _time_sobel(name: str, prepare: Callable[..., Callable[[], Array]], case: Case, rig: Rig) -> float:
    operands = sobel.operands(rig.xp, case)
    call = prepare(rig.xp, operands)
    try:
        result = call().reshape(case.shape("result"))
        ASSERTS[case.op](result, *operands.arguments, **operands.options, sample=_SAMPLES[case.op])
    except AssertionError as failure:
        raise AssertionError(f"{name}: {failure}") from None
    return round(rig.microseconds(call), 2)


def _time_ndimage(case: Case, rig: Rig, result: CaseResult) -> None:
    try:
        us = _time_sobel("ndimage", sobel.ndimage_call, case, rig)
    except (AssertionError, ImportError, RuntimeError, MemoryError) as error:
        result.missing_peers.append(f"ndimage (it failed: {peer_times.cause(error)})")
    else:
        result.peers.append(PeerTime("ndimage", "channels_first", us))
