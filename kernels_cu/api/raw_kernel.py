"""Compile and launch CUDA source of your own, on a GPU or on the emulator."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernels_cu.runtime import context
from kernels_cu.runtime.kernel import Dim3, Kernel, Launch
from refconv import arguments

_ENTRY = re.compile(r"[A-Za-z_][\w:]*(<[\w:<>, -]*>)?", re.ASCII)
_FILENAME = re.compile(r"\w[\w.-]*\.cu", re.ASCII)


class RawKernel:
    """Like ``cupy.RawKernel``, but it also runs inside :func:`emulate`, and it checks its arguments.

    On the emulator it is checked unless ``emulate(check=False)`` says otherwise, so a bad index or a race
    raises :class:`KernelError` with the source line.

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

    def __repr__(self) -> str:
        return f"<RawKernel {self._kernel.entry} of {self._kernel.filename}>"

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
        launch = Launch(self._kernel, _dim3("grid", grid), _dim3("block", block), shared_bytes)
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


def _dim3(name: str, value: Any) -> Dim3:
    sizes = arguments.integers(name, value)
    sizes = (sizes,) if isinstance(sizes, int) else sizes
    if not 1 <= len(sizes) <= 3 or not all(isinstance(size, int) for size in sizes):
        raise ValueError(f"{name} is {value!r}; expected one to three sizes")
    padded = [*sizes, 1, 1]
    return padded[0], padded[1], padded[2]
