"""Time a call on the GPU: device time with a cold L2, and apart from it the host's time."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kernels_cu.runtime import gpu
from kernels_cu.runtime.kernel import Launch, library_kernel

_FLUSH_OVER_L2 = 3
_CYCLES_PER_SECOND = 2e9
"""At least a GPU's clock rate, near enough. It only sizes the stall."""
_QUEUEING_SECONDS = 30e-6
"""Generously, the host's time to queue a flush and two events."""


class DeviceTimer:
    """Times whatever a function queues on CuPy's current stream."""

    def __init__(self, repeats: int = 25, budget_seconds: float = 0.05) -> None:
        import cupy

        self._cuda = cupy.cuda
        self._repeats, self._budget_seconds = repeats, budget_seconds
        l2_bytes = cupy.cuda.Device().attributes["L2CacheSize"]
        self._flush = cupy.empty(_FLUSH_OVER_L2 * l2_bytes, cupy.uint8)
        self._stall = Launch(library_kernel("runtime/timer.cu", "stall"), (1, 1, 1), (1, 1, 1))

    def microseconds(self, function: Callable[[], object]) -> float:
        """The median over repeated calls. A slow call is repeated less, but at least three times."""
        function()  # Compiling and autotuning happen here.
        (estimate,), host_seconds = self._measure(function, 1, 0.0)
        repeats = max(3, min(self._repeats, int(self._budget_seconds / (estimate * 1e-6))))
        return statistics.median(self._measure(function, repeats, host_seconds)[0])

    def one_call_microseconds(self, function: Callable[[], object]) -> float:
        """With no call before it, for one that is too long to repeat."""
        return self._measure(function, 1, 0.0)[0][0]

    def _measure(
        self, function: Callable[[], object], repeats: int, host_seconds: float
    ) -> tuple[list[float], float]:
        stream = self._cuda.get_current_stream()
        events = [(self._cuda.Event(), self._cuda.Event()) for _ in range(repeats)]
        stream.synchronize()
        # With every launch queued before the first one starts, no gap of the host's is counted.
        head_start = min(repeats * (host_seconds + _QUEUEING_SECONDS), self._budget_seconds)
        gpu.current().launch(self._stall, int(head_start * _CYCLES_PER_SECOND))
        began = time.perf_counter()
        for start, stop in events:
            self._flush.data.memset_async(0, self._flush.nbytes, stream)
            start.record()
            function()
            stop.record()
        queueing = (time.perf_counter() - began) / repeats
        stream.synchronize()
        return [1e3 * self._cuda.get_elapsed_time(start, stop) for start, stop in events], queueing


@contextmanager
def tuning(array: Any) -> Iterator[DeviceTimer]:
    """A quick timer for the GPU that holds ``array``, and that GPU as the current one."""
    import cupy

    with array.device:
        if cupy.cuda.get_current_stream().is_capturing():
            raise RuntimeError(
                "algorithm 'fastest' cannot time a new problem while a CUDA graph is being captured: "
                "make the same call once before the capture"
            )
        yield DeviceTimer(repeats=7, budget_seconds=0.01)


def host_microseconds(function: Callable[[], object], calls: int = 200, rounds: int = 15) -> float:
    """The median host time of a warm call. A round is too short to fill the launch queue and block."""
    import cupy

    function()
    times = []
    for _ in range(rounds):
        cupy.cuda.get_current_stream().synchronize()
        began = time.perf_counter()
        for _ in range(calls):
            function()
        times.append((time.perf_counter() - began) / calls)
    return 1e6 * statistics.median(times)
