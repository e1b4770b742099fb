"""All that the benchmark asks of the GPU: arrays, clocks, memory and a description."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from kernels_cu.runtime import gpu, nvrtc, timer
from kernels_cu.runtime.devices import Device
from refconv.dtypes import Array


class Rig(Protocol):
    xp: Any
    """The array module."""
    device: Device

    def versions(self) -> dict[str, str]: ...

    def microseconds(self, function: Callable[[], object]) -> float:
        """The device's time for a call."""

    def one_call_microseconds(self, function: Callable[[], object]) -> float:
        """The same from a single call, with no warm-up."""

    def host_microseconds(self, function: Callable[[], object]) -> float: ...

    def first_call_seconds(self) -> float | None:
        """For ``overheads.SMALL`` in a new process with an empty cache. None if that process fails."""

    def extra_bytes(self, function: Callable[[], Array]) -> int:
        """The memory that a call allocates besides its result."""

    def release(self) -> None:
        """Give unused memory back to the driver."""


class GpuRig:
    """Implements :class:`Rig` on CuPy's current GPU."""

    def __init__(self, repeats: int = 25) -> None:
        import cupy

        self.xp = cupy
        self.device = gpu.current().device
        self._timer = timer.DeviceTimer(repeats)

    def versions(self) -> dict[str, str]:
        runtime = self.xp.cuda.runtime
        drivers = _output(["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"])
        return {
            "driver": drivers.split()[0] if drivers else "unknown",
            "cuda_driver": _dotted(runtime.driverGetVersion()),
            "cuda_runtime": _dotted(runtime.runtimeGetVersion()),
            "nvrtc": ".".join(map(str, nvrtc.version())),
            "cupy": self.xp.__version__,
        }

    def microseconds(self, function: Callable[[], object]) -> float:
        return self._timer.microseconds(function)

    def one_call_microseconds(self, function: Callable[[], object]) -> float:
        return self._timer.one_call_microseconds(function)

    def host_microseconds(self, function: Callable[[], object]) -> float:
        return timer.host_microseconds(function)

    def first_call_seconds(self) -> float | None:
        with tempfile.TemporaryDirectory() as folder:
            # Recent releases of NVRTC also keep results in the driver's cache.
            environment = {**os.environ, "REFCONV_CACHE_DIR": folder, "CUDA_CACHE_DISABLE": "1"}
            command = [sys.executable, "-m", "kernels_cu.bench.overheads"]
            printed = _output(command, env=environment, cwd=Path(__file__).parents[2])
        return float(printed.split()[-1]) if printed else None

    def extra_bytes(self, function: Callable[[], Array]) -> int:
        # A pool keeps what is freed, so a new one grows to at least the call's peak.
        pool = self.xp.cuda.MemoryPool()
        with self.xp.cuda.using_allocator(pool.malloc):
            result = function()
        self.xp.cuda.get_current_stream().synchronize()
        extra = pool.total_bytes() - result.data.mem.size
        del result
        pool.free_all_blocks()
        return int(extra)

    def release(self) -> None:
        self.xp.cuda.Device().synchronize()
        self.xp.get_default_memory_pool().free_all_blocks()


def _dotted(cuda_version: int) -> str:
    return f"{cuda_version // 1000}.{cuda_version % 1000 // 10}"


def _output(command: list[str], **options: Any) -> str:
    """What the command prints, or nothing if it fails. Its own errors go to the terminal."""
    try:
        return subprocess.check_output(command, text=True, timeout=120, **options).strip()
    except (OSError, subprocess.SubprocessError):
        return ""
