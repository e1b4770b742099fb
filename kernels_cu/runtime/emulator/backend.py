"""The emulator as a backend: NumPy arrays are its device memory."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from kernels_cu.runtime import dialect
from kernels_cu.runtime.backend import VECTOR_BYTES, Backend, Run
from kernels_cu.runtime.devices import ARCHITECTURES, Device
from kernels_cu.runtime.elements import accumulator
from kernels_cu.runtime.emulator import native
from kernels_cu.runtime.gemm import Gemm, Stored
from kernels_cu.runtime.kernel import Launch
from refconv.dtypes import Array, DType
from refconv.engine import NUMPY
from refconv.memory import physical_bytes

# Plans size their grids by this, and blocks run one after another, so more would only be slower.
_MULTIPROCESSORS = 2


class Emulator(Backend):
    """Runs kernels on the CPU as if on a GPU of architecture ``arch``.

    With ``check=True``, bad memory accesses, races and divergent barriers raise ``KernelError``. Each of
    ``observers`` is told the traffic of every launch, which is then checked whatever ``check`` says.
    """

    array_type: type[Any] = np.ndarray

    def __init__(
        self, arch: str = "sm_80", check: bool | None = None, observers: Sequence[native.Observer] = ()
    ) -> None:
        if not isinstance(arch, str):
            raise TypeError(f'arch is {arch!r}; expected a string such as "sm_80"')
        if arch not in ARCHITECTURES:
            raise ValueError(f"arch is {arch!r}; expected one of {', '.join(ARCHITECTURES)}")
        if not isinstance(check, bool | np.bool_ | None):
            raise TypeError(f"check is {check!r}; expected True, False or None")
        self.check = check
        self.observers = tuple(observers)
        self.device = Device("emulator", arch, _MULTIPROCESSORS, physical_bytes(), is_emulated=True)

    def array(self, name: str, value: Any) -> Array:
        """Anything that NumPy takes as an array."""
        if hasattr(value, "__cuda_array_interface__"):
            raise TypeError(f"{name} is on the GPU, but emulate() takes NumPy arrays: copy it to the host")
        return NUMPY.array(name, value)

    def upload(self, array: np.ndarray[Any, Any]) -> Array:
        """A contiguous, aligned copy, as a GPU would hold."""
        copy = self.empty(array.shape, array.dtype)
        copy[...] = array
        return copy

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """An aligned array of 0xFF bytes, so that an element that no thread wrote shows as NaN or -1."""
        return np.ndarray(shape, dtype, buffer=native.allocate(math.prod(shape) * np.dtype(dtype).itemsize))

    def view(self, array: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
        return as_strided(as_strided(array, (2,), (offset,))[1:], shape, strides)

    def address(self, array: Array) -> int:
        """The address of the element at index (0, ..., 0)."""
        return array.ctypes.data

    def identify(self, arrays: Sequence[Any]) -> tuple[Hashable, ...] | None:
        # A remembered call would keep the observers, and all that they have gathered, alive.
        if self.observers or any(array is not None and type(array) is not np.ndarray for array in arrays):
            return None
        return tuple(
            a
            if a is None
            else (a.shape, a.strides, a.dtype, self.address(a) % VECTOR_BYTES, a.flags.writeable)
            for a in arrays
        )

    def bind(self, launch: Launch, arguments: Sequence[Any], array_type: type[Any]) -> tuple[Run, list[Any]]:
        """The function runs the kernel to its end."""
        arch = self.device.arch
        shared_limit = self.device.shared_bytes
        if launch.shared_bytes > shared_limit:
            raise ValueError(
                f"{launch.kernel.name}: shared_bytes is {launch.shared_bytes}; "
                f"the limit on {arch} is {shared_limit}"
            )
        check = not launch.kernel.is_library if self.check is None else bool(self.check)
        kernel = native.load(launch.kernel, arch, check or bool(self.observers))
        dialect.warn(kernel.warnings)
        run = partial(kernel.run, launch, shared_limit, self.observers)
        return run, list(kernel.signature.bind(arguments, array_type))

    def bind_gemm(self, gemm: Gemm) -> Run:
        """NumPy multiplies the very elements that cuBLAS would address. It never rounds to TF32."""
        wide = accumulator(gemm.dtype)
        stored, types = (gemm.a, gemm.b, gemm.c), (gemm.dtype, gemm.dtype, wide)

        def run(arrays: Sequence[Any]) -> None:
            a, b, c = map(_matrices, "abc", arrays, stored, gemm.shapes, types)
            with np.errstate(all="ignore"):
                # Not matmul: a BLAS may skip a zero factor, and so lose the NaN of 0 * Inf.
                product = np.einsum("bmk,bkn->bmn", a.astype(wide), b.astype(wide))
                c[...] = c + product if gemm.accumulate else product

        return run


def _matrices(name: str, array: Array, stored: Stored, shape: tuple[int, ...], dtype: DType) -> Array:
    """The view of ``array``'s memory that one argument of a gemm describes."""
    if array.dtype != dtype or array.ctypes.data % dtype.itemsize:
        raise TypeError(f"gemm: {name} is a {array.dtype} array; expected an aligned {dtype} one")
    first = as_strided(array, (2,), (stored.offset * dtype.itemsize,))[1:]
    view = as_strided(first, shape, [step * dtype.itemsize for step in stored.strides])
    (low, high), (begin, end) = byte_bounds(view), byte_bounds(array)
    if low < begin or high > end:
        raise ValueError(f"gemm: {name}, of shape {shape} and {stored}, reaches outside its array")
    return view
