"""Compile and launch CUDA source of your own, on a GPU or on the emulator."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernels_cu.runtime import constants, context, foreign, gpu
from kernels_cu.runtime.kernel import Dim3, Kernel, Launch
from refconv import arguments

_ENTRY = re.compile(r"[A-Za-z_][\w:]*(<[\w:<>, -]*>)?", re.ASCII)
_VARIABLE = re.compile(r"([A-Za-z_]\w*::)*(?P<last>[A-Za-z_]\w*)", re.ASCII)
_FILENAME = re.compile(r"\w[\w.-]*\.cu", re.ASCII)


class RawKernel:
    """Like ``cupy.RawKernel``, but it also runs inside :func:`emulate`, and it checks its arguments.

    On the emulator it is checked unless ``emulate(check=False)`` says otherwise, so a bad index or a race
    raises :class:`KernelError` with the source line. A line that the compiler doubts gets a warning.

    Args:
        code: CUDA C++ source. It needs no ``extern "C"``.
        name: The ``__global__`` function, with its template arguments if it has any.
        filename: What error messages call the source.

    Example:
        >>> import numpy as np, kernels_cu
        >>> twice = RawKernel("__global__ void twice(float* x) { x[threadIdx.x] *= 2; }", "twice")
        >>> x = np.float32([1, 2, 3])
        >>> with kernels_cu.emulate():
        ...     twice((1,), (3,), (x,))
        >>> x
        array([2., 4., 6.], dtype=float32)
    """

    def __init__(self, code: str, name: str, *, filename: str = "kernel.cu") -> None:
        for label, value in (("code", code), ("name", name), ("filename", filename)):
            if not isinstance(value, str):
                raise TypeError(f"{label} is a {type(value).__name__}; expected a string")
        if not _ENTRY.fullmatch(name):
            raise ValueError(
                f"name is {name!r}; expected a function's name, such as 'scale' or 'scale<float, 4>'"
            )
        if not _FILENAME.fullmatch(filename):
            raise ValueError(f"filename is {filename!r}; expected a plain name that ends in .cu")
        self._kernel = Kernel(filename, name, code, is_library=False)
        self._constants: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"<RawKernel {self._kernel.entry} of {self._kernel.filename}>"

    def set_constant(self, name: str, array: Any) -> None:
        """Fill a ``__constant__`` variable for this object's later launches, on a GPU and on the emulator.

        It does the job of ``cudaMemcpyToSymbol``. The values are copied now, and checked against the
        variable's type and size at the next launch.

        Args:
            name: The variable.
            array: A NumPy or GPU array of the variable's dtype, which is read in C order, or Python numbers,
                which are converted. It may be shorter than the variable.
        """
        if not isinstance(name, str):
            raise TypeError(f"name is a {type(name).__name__}; expected a string")
        if not (parts := _VARIABLE.fullmatch(name)):
            raise ValueError(f"name is {name!r}; expected a variable's name, such as 'weights'")
        source = self._kernel.source
        if "__constant__" not in source or not re.search(rf"\b{parts['last']}\b", source):
            raise constants.unknown(self._kernel, name)
        self._constants = dict(sorted({**self._constants, name: _snapshot(array)}.items()))

    def __call__(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        args: Sequence[Any],
        *,
        shared_mem: int = 0,
    ) -> None:
        """Launch on the current stream, compiling first if need be.

        Args:
            grid: The blocks, along up to three axes.
            block: The threads of each block, likewise.
            args: A C-contiguous array for each pointer (None for null), and a number for each scalar.
                Numbers are converted to the parameter's type, and an array of another dtype is refused.
            shared_mem: Bytes of dynamic shared memory for each block.
        """
        if not isinstance(args, (tuple, list)):
            raise TypeError(f"args is a {type(args).__name__}; expected a tuple, such as (x,)")
        shared_bytes = arguments.integers("shared_mem", shared_mem)
        if not isinstance(shared_bytes, int):
            raise TypeError(f"shared_mem is {shared_mem!r}; expected one integer")
        # Objects with one source share a compiled kernel only if they set the same variables.
        settings = self._constants
        kernel = replace(self._kernel, constants=tuple(settings)) if settings else self._kernel
        sizes = _dim3("grid", grid), _dim3("block", block)
        launch = Launch(kernel, *sizes, shared_bytes, constants=tuple(settings.values()))
        backend = context.backend_for(args)
        args = [backend.adopt(f"argument {index}", value) for index, value in enumerate(args)]
        for index, value in enumerate(args):
            if isinstance(value, np.ndarray) or hasattr(type(value), "__cuda_array_interface__"):
                backend.array(f"argument {index}", value)
                if not value.flags.c_contiguous:
                    raise ValueError(
                        f"{self._kernel.name}: argument {index} is not contiguous, and a kernel gets only a "
                        "pointer, without the strides: pass ascontiguousarray(...), or the array that it is "
                        "a view of"
                    )
        backend.launch(launch, *args)


def _snapshot(array: Any) -> Any:
    """A copy on the host: an array or, for Python's numbers, which have no dtype yet, a flat list."""
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(
            "array is a masked array, and a kernel would not see its mask: pass array.filled(...)"
        )
    if isinstance(array, np.ndarray | np.generic):
        copy = np.array(array, array.dtype.newbyteorder("=") if not array.dtype.isnative else None)
    elif foreign.is_array(array):
        copy = gpu.holding([array]).array("array", array).get()
    else:
        copy = np.array(array)
    if copy.dtype.kind in "OSUMm" or not copy.size:
        raise TypeError(f"array is {array!r:.60}; expected one or more numbers")
    return copy if hasattr(array, "dtype") else copy.ravel().tolist()


def _dim3(name: str, value: Any) -> Dim3:
    sizes = arguments.integers(name, value)
    sizes = (sizes,) if isinstance(sizes, int) else sizes
    if not 1 <= len(sizes) <= 3 or not all(isinstance(size, int) for size in sizes):
        raise ValueError(f"{name} is {value!r}; expected one to three sizes")
    padded = [*sizes, 1, 1]
    return padded[0], padded[1], padded[2]
