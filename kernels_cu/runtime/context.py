"""Decide where a call runs: on the emulator inside :func:`emulate`, and otherwise on a GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from kernels_cu.runtime import gpu
from kernels_cu.runtime.backend import Backend
from kernels_cu.runtime.emulator import Emulator
from kernels_cu.runtime.emulator.native import Observer

_emulator: ContextVar[Emulator | None] = ContextVar("emulator", default=None)
current_emulator = _emulator.get


@contextmanager
def emulate(arch: str = "sm_80", check: bool | None = None) -> Iterator[None]:
    """Run the same dispatcher and the same CUDA source on the CPU, with NumPy arrays in and out.

    It needs a C++ compiler, and neither a GPU nor CuPy. It holds for the current thread or task only.

    Args:
        arch: The GPU architecture to plan and compile for.
        check: Raise :class:`KernelError` for an out-of-bounds or misaligned access, a race, a use of
            memory that is not ready or a divergent barrier. This is slower. By default,
            your own kernels (:class:`RawKernel`) are checked and the library's are not.

    Example:
        >>> import numpy as np, kernels_cu
        >>> with kernels_cu.emulate():
        ...     kernels_cu.conv(np.float32([[1, 2, 4, 8]]), [[[-1, 1]]])
        array([[1., 2., 4.]], dtype=float32)
    """
    outer = _emulator.get()
    with _using(Emulator(arch, check, outer.observers if outer else ())):
        yield


def emulation() -> tuple[str, bool | None] | None:
    """The arguments of the :func:`emulate` that is in force, to repeat it in another thread or process."""
    emulator = _emulator.get()
    return (emulator.device.arch, emulator.check) if emulator else None


def observe(observer: Observer) -> AbstractContextManager[None]:
    """Run on the emulator, and tell ``observer`` the traffic of each launch."""
    outer = _emulator.get() or Emulator()
    return _using(Emulator(outer.device.arch, outer.check, (*outer.observers, observer)))


@contextmanager
def _using(emulator: Emulator) -> Iterator[None]:
    token = _emulator.set(emulator)
    try:
        yield
    finally:
        _emulator.reset(token)


def backend_for(operands: Sequence[Any]) -> Backend:
    return _emulator.get() or gpu.holding(operands)
