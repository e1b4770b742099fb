"""Which dtypes work, how they combine, and how a wide value is rounded to one of them."""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A NumPy array or, in ``kernels_cu``, a CuPy array."""
DType: TypeAlias = np.dtype[Any]

FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128, INT64 = (
    np.dtype(scalar)
    for scalar in (
        np.float16,
        ml_dtypes.bfloat16,
        np.float32,
        np.float64,
        np.complex64,
        np.complex128,
        np.int64,
    )
)
_FLOATING = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128)


def is_integer(dtype: DType) -> bool:
    """Booleans count as integers."""
    return dtype.kind in "biu"


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def level(dtype: DType) -> int:
    """Integer, real or complex as 0, 1 or 2. Going down a level would lose part of a value."""
    return 0 if is_integer(dtype) else 2 if is_complex(dtype) else 1


def check(name: str, dtype: DType, verb: str = "has dtype") -> DType:
    """``dtype`` in the machine's byte order, if it is one that works."""
    native = dtype if dtype.isnative else dtype.newbyteorder("=")
    if not is_integer(native) and native not in _FLOATING:
        listed = ", ".join(map(str, _FLOATING))
        raise TypeError(f"{name} {verb} {dtype}; expected {listed}, an integer type or bool")
    return native


def parse(name: str, value: Any) -> DType:
    """The dtype that a user named."""
    try:
        dtype = np.dtype(value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} is {value!r}; expected a NumPy dtype, such as 'float32'") from None
    return check(name, dtype, "is")


def promote(first: DType, second: DType) -> DType:
    """NumPy's promotion, except that integers give int64 and that bfloat16 has a place in it."""
    if is_integer(first) and is_integer(second):
        return INT64
    if BFLOAT16 not in (first, second):
        return np.promote_types(first, second)
    other = second if first == BFLOAT16 else first
    if other == BFLOAT16 or other.itemsize == 1:
        return BFLOAT16
    return np.promote_types(FLOAT32, other)


def result(requested: Any, promoted: DType) -> DType:
    """The result's dtype: the one asked for with ``dtype=``, or else the operands'."""
    if requested is None:
        return promoted
    dtype = parse("dtype", requested)
    if level(dtype) < level(promoted) or dtype.kind == "b":
        raise TypeError(f"dtype is {dtype}, which cannot hold sums of {promoted} products")
    return dtype


def widest(dtype: DType) -> DType:
    """int64, float64 or complex128: what the reference accumulates ``dtype`` in."""
    return (INT64, FLOAT64, COMPLEX128)[level(dtype)]


def round_once(values: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """``values`` rounded to nearest, ties to even. Overflow gives Inf without a warning."""
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype == BFLOAT16 and values.dtype.itemsize > 2 and values.dtype != FLOAT32:
            values = _round_to_odd_float32(values.astype(FLOAT64, copy=False))
        return values.astype(dtype, copy=False)


def _round_to_odd_float32(values: NDArray[np.float64]) -> NDArray[np.float32]:
    """ml_dtypes reaches bfloat16 through float32, where a near-tie can become a tie and then round the
    wrong way. Setting the last bit of every inexact float32 keeps it off the tie."""
    narrow = values.astype(np.float32)
    inexact = np.isfinite(narrow) & (narrow != values)
    bits = narrow.view(np.uint32)
    bits -= inexact & (np.abs(narrow) > np.abs(values))  # towards zero
    bits |= inexact
    return narrow
