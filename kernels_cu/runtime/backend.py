"""The small interface that the GPU and the emulator both implement."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.gemm import Gemm
from kernels_cu.runtime.kernel import Launch
from refconv.dtypes import Array

VECTOR_BYTES = 16
"""The widest load or store, and so the largest alignment that a plan can depend on."""

Run = Callable[[Sequence[Any]], None]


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
    def identify(self, arrays: Sequence[Any]) -> tuple[Hashable, ...] | None:
        """All that a plan can depend on in these arrays, or None unless each is None or this backend's."""

    @abstractmethod
    def bind(self, launch: Launch, arguments: Sequence[Any], array_type: type[Any]) -> tuple[Run, list[Any]]:
        """Compile the kernel if need be and check the arguments. Returns a function, and what to pass it.

        An array is an ``array_type``. It needs only a dtype here, and the real one takes its place later.
        """

    def launch(self, launch: Launch, *arguments: Any) -> None:
        """Run a kernel on the current stream."""
        run, bound = self.bind(launch, arguments, self.array_type)
        run(bound)

    @abstractmethod
    def bind_gemm(self, gemm: Gemm) -> Run:
        """A function of the arrays ``[a, b, c]``."""

    def gemm(self, gemm: Gemm, a: Array, b: Array, c: Array) -> None:
        """Multiply on the current stream, with sums and a result in float32 or wider."""
        self.bind_gemm(gemm)([a, b, c])
