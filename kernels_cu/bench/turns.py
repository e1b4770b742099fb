"""Measure many cases on one GPU: processes plan and compile side by side, and take turns to time."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from kernels_cu.bench.rig import GpuRig, Rig
from kernels_cu.plan.steps import Plan
from kernels_cu.runtime import nvrtc

_Work = TypeVar("_Work")
_Result = TypeVar("_Result")
_MAX_PROCESSES, _KEPT_BYTES = 16, 2 << 30
_process: dict[str, Any] = {}


def _start(lock: Any, repeats: int) -> None:
    with lock:
        _process.update(lock=lock, rig=GpuRig(repeats=repeats))


def each(function: Callable[[_Work], _Result], work: Iterable[_Work], repeats: int) -> Iterator[_Result]:
    """Like ``map``. ``function`` may use :func:`rig`, and must keep its GPU work inside :func:`turn`."""
    spawning = multiprocessing.get_context("spawn")  # A process that has used CUDA must not fork.
    processes = min(os.cpu_count() or 1, _MAX_PROCESSES)
    with ProcessPoolExecutor(processes, spawning, _start, (spawning.Lock(), repeats)) as pool:
        yield from pool.map(function, work)


def rig() -> Rig:
    return _process["rig"]


@contextmanager
def turn(plans: Iterable[Plan]) -> Iterator[None]:
    """Compile the plans' kernels, and then have the GPU alone."""
    for kernel in {launch.kernel for plan in plans for launch in plan.launches}:
        nvrtc.compile_kernel(kernel, rig().device.arch)
    with _process["lock"]:
        if rig().xp.get_default_memory_pool().total_bytes() > _KEPT_BYTES:
            rig().release()
        yield
        rig().xp.cuda.Device().synchronize()
