"""What a call costs apart from its kernels. Run as a program, this prints its first call's seconds."""

from __future__ import annotations

import statistics
import time
from typing import Any

import numpy as np

from kernels_cu.bench.operands import Operands
from kernels_cu.bench.peers import Torch
from kernels_cu.bench.results import Overheads
from kernels_cu.bench.rig import Rig
from kernels_cu.bench.workloads import Case

SMALL = Case("", "", "forward", "float16", (1, 16, 8, 28, 28), (16, 1, 3, 3, 3), {"padding": 1, "groups": 16})
_TURNS = 7


def _operands(xp: Any) -> Operands:
    """Plain uploads, so that nothing is compiled before the call."""
    arrays = {name: xp.asarray(np.ones(SMALL.shape(name), SMALL.dtype)) for name in SMALL.operand_names}
    return Operands(SMALL, "channels_first", arrays)


def measure(rig: Rig, peer: Torch | None) -> Overheads:
    operands = _operands(rig.xp)
    calls = [operands.call(), *([peer.plain_forward(operands)] if peer else [])]
    # A host's speed drifts, so the two sides take turns.
    turns = [[rig.host_microseconds(call) for call in calls] for _ in range(_TURNS)]
    ours, *theirs = map(statistics.median, zip(*turns))
    return Overheads(
        problem=f"forward, depthwise, {SMALL.dtype}, x {SMALL.x_shape}, w {SMALL.w_shape}",
        first_call_seconds=rig.first_call_seconds(),
        host_us=ours,
        peer_host_us=theirs[0] if peer else None,
    )


def first_call_seconds(xp: Any) -> float:
    """On the host: planning, compiling, loading and launching. The GPU's context exists beforehand."""
    call = _operands(xp).call()
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


if __name__ == "__main__":
    import cupy

    print(first_call_seconds(cupy))
