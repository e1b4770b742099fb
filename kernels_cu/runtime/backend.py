"""The small interface that the GPU and the emulator both implement."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernels_cu.runtime.gemm import Gemm
from kernels_cu.runtime.kernel import Launch
from refconv.dtypes import Array

VECTOR_BYTES = 16
"""The widest load or store, and so the largest alignment that a plan can depend on."""

SHARED_KIB = {
    "sm_75": 64,
    "sm_80": 163,
    "sm_86": 99,
    "sm_87": 163,
    "sm_89": 99,
    "sm_90": 227,
    "sm_90a": 227,
    "sm_100": 227,
    "sm_100a": 227,
    "sm_103": 227,
    "sm_110": 227,
    "sm_120": 99,
    "sm_120a": 99,
    "sm_121": 99,
}
"""The most shared memory that one block can ask for."""

Run = Callable[[Sequence[Any]], None]


class Device(NamedTuple):
    """All that planning may know about the hardware."""

    name: str
    arch: str
    """Such as ``"sm_80"``."""
    multiprocessors: int
    memory_bytes: int
    is_emulated: bool = False

    @property
    def has_wgmma(self) -> bool:
        """And the tensor memory accelerator. The emulator has twins of neither."""
        return self.capability == 90 and not self.is_emulated

    @property
    def capability(self) -> int:
        """Such as 80."""
        return int(self.arch.removeprefix("sm_").rstrip("a"))

    @property
    def shared_bytes(self) -> int:
        """The most for one block. A GPU that is newer than the table gets what all since sm_80 have."""
        return 1024 * SHARED_KIB.get(self.arch, SHARED_KIB["sm_86"])


class Backend(ABC):
    """Somewhere to allocate arrays, launch kernels and multiply matrices."""

    array_type: type[Any]
    device: Device
    empty: Callable[[tuple[int, ...], np.dtype[Any]], Array]
    """Makes a C-contiguous array of a shape and a dtype, which starts on a 256-byte boundary."""

    @abstractmethod
    def array(self, name: str, value: Any) -> Array:
        """The argument ``name`` as this backend's array, or an error that says how to get one."""

    def adopt(self, name: str, value: Any) -> Any:
        """A view of another library's array as this backend's own. Anything else is returned as it is."""
        return value

    @abstractmethod
    def upload(self, array: np.ndarray[Any, Any]) -> Array:
        """A host array as this backend's array."""

    @abstractmethod
    def view(self, array: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
        """Other axes over the same memory, starting ``offset`` bytes from the array's address."""

    @abstractmethod
    def address(self, array: Array) -> int:
        """The address of the element at index (0, ..., 0)."""

    @abstractmethod
    def identify(self, value: Any) -> Hashable:
        """All that a plan can depend on in an array, or None if ``value`` is not plainly this backend's."""

    @abstractmethod
    def bind(self, launch: Launch, arguments: Sequence[Any]) -> tuple[Run, list[Any]]:
        """Compile the kernel if need be and check the arguments. Returns a function, and what to pass it."""

    def launch(self, launch: Launch, *arguments: Any) -> None:
        """Run a kernel on the current stream."""
        run, bound = self.bind(launch, arguments)
        run(bound)

    @abstractmethod
    def bind_gemm(self, gemm: Gemm) -> Run:
        """A function of the arrays ``[a, b, c]``."""

    def gemm(self, gemm: Gemm, a: Array, b: Array, c: Array) -> None:
        """Multiply on the current stream, with sums and a result in float32 or wider."""
        self.bind_gemm(gemm)([a, b, c])
