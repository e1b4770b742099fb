"""Matrix products by cuBLAS, called through ctypes on a handle of our own.

CuPy's wrappers do not serve. They refuse to run while a stream is being captured, and their handle's math
mode and pointer mode belong to whoever set them last.
"""

from __future__ import annotations

import ctypes
import threading
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np

from kernels_cu.runtime.elements import ELEMENTS, accumulator
from kernels_cu.runtime.gemm import Gemm
from refconv import dtypes

SCRATCH_BYTES = 32 << 20
"""What NVIDIA recommends for an H100. With scratch memory of its own, a product picks the same kernel, and
so gives the same bits, whatever other streams are doing."""

# From cublas_api.h.
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_DEFAULT_ALGORITHM = -1

_HEAD = (c_void_p, c_int, c_int, c_int, c_int, c_int, c_void_p)  # handle, transposes, m, n, k, alpha
_MATRIX = (c_void_p, c_int, c_int)  # address, type, leading dimension
_BATCH = (*_MATRIX, c_longlong)
_PARAMETERS = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmEx": (*_HEAD, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int),
    "cublasGemmStridedBatchedEx": (*_HEAD, *_BATCH, *_BATCH, c_void_p, *_BATCH, c_int, c_int, c_int),
}


@cache
def _library() -> ctypes.CDLL:
    """The copy that CuPy would load."""
    try:
        from cuda import pathfinder

        library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise ImportError(
            "algorithm 'im2col' needs cuBLAS, which could not be loaded. It comes with the CUDA Toolkit, and "
            "with `pip install 'cupy-cuda13x[ctk]'` (or cupy-cuda12x). The other algorithms work without it"
        ) from error
    for name, parameters in _PARAMETERS.items():
        getattr(library, name).argtypes = parameters
    library.cublasGetStatusString.restype = ctypes.c_char_p
    return library


@cache
def is_installed() -> bool:
    try:
        _library()
    except ImportError:
        return False
    return True


def _call(name: str, *arguments: Any) -> None:
    library = _library()
    if status := getattr(library, name)(*arguments):
        raise RuntimeError(f"{name} failed: {library.cublasGetStatusString(status).decode()}")


def _compute_type(gemm: Gemm) -> int:
    if gemm.dtype in (dtypes.FLOAT64, dtypes.COMPLEX128):
        return _COMPUTE_64F
    return _COMPUTE_32F_FAST_TF32 if gemm.tf32 and gemm.dtype == dtypes.FLOAT32 else _COMPUTE_32F


_ZERO_AND_ONE = {dtype: np.array([0, 1], dtype) for dtype in ELEMENTS}


class Handle:
    """For the device that is current when it is made, which must also be current when it is used."""

    def __init__(self) -> None:
        self._handle = c_void_p()
        self._lock = threading.Lock()  # The stream and the scratch memory are the handle's state.
        _call("cublasCreate_v2", ctypes.byref(self._handle))
        _call("cublasSetMathMode", self._handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)

    def multiply(self, gemm: Gemm, addresses: list[int], stream: int, scratch: int) -> None:
        """Queue the product of the arrays a, b and c that start at ``addresses``."""
        wide, batched = accumulator(gemm.dtype), gemm.batch > 1
        a, b, c = (
            (address + stored.offset * dtype.itemsize, ELEMENTS[dtype].library_type, stored.leading)
            + ((stored.batch_stride,) if batched else ())
            for address, stored, dtype in zip(
                addresses, (gemm.a, gemm.b, gemm.c), (gemm.dtype, gemm.dtype, wide)
            )
        )
        zero = _ZERO_AND_ONE[wide].ctypes.data
        one = zero + wide.itemsize
        sizes = int(gemm.a.transposed), int(gemm.b.transposed), gemm.m, gemm.n, gemm.k
        arguments = (self._handle, *sizes, one, *a, *b, one if gemm.accumulate else zero, *c)
        method = _compute_type(gemm), _DEFAULT_ALGORITHM
        with self._lock:
            _call("cublasSetStream_v2", self._handle, stream)  # This forgets the scratch memory.
            _call("cublasSetWorkspace_v2", self._handle, scratch, SCRATCH_BYTES)
            if batched:
                _call("cublasGemmStridedBatchedEx", *arguments, gemm.batch, *method)
            else:
                _call("cublasGemmEx", *arguments, *method)
