"""The small interface that the GPU and the emulator both implement."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from kernels_cu.runtime.kernel import Launch
from refconv.dtypes import Array


class Device(NamedTuple):
    """All that planning may know about the hardware."""

    name: str
    arch: str
    """Such as ``"sm_80"``."""
    multiprocessors: int
    memory_bytes: int


class Backend(Protocol):
    """Somewhere to allocate arrays and launch kernels."""

    array_type: type[Any]

    @property
    def device(self) -> Device:
        """The device that allocations and launches go to."""

    def array(self, name: str, value: Any) -> Array:
        """The argument ``name`` as this backend's array, or an error that says how to get one."""

    def upload(self, array: np.ndarray[Any, Any]) -> Array:
        """A host array as this backend's array."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """A C-contiguous array that starts on a 256-byte boundary."""

    def address(self, array: Array) -> int:
        """The address of the element at index (0, ..., 0)."""

    def launch(self, launch: Launch, *arguments: Any) -> None:
        """Compile the kernel if need be, check the arguments, and run it on the current stream."""
