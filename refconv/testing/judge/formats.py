"""Floating-point formats: their spacing, FP8, and the precisions that cut operands before they multiply."""

from __future__ import annotations

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from refconv import dtypes
from refconv.dtypes import Array, DType

FP8 = tuple(
    np.dtype(getattr(ml_dtypes, f"float8_{name}")) for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")
)
"""The oracle reads these as bfloat16, which holds all their values."""


class Cut(NamedTuple):
    """What a precision does to each product. Operands may be rounded or truncated."""

    error: float
    """Relative to the product."""
    holds: tuple[DType, ...]
    """The dtypes that it leaves as they are."""
    products: int = 1
    """How many products are summed for each term."""
    range: DType = dtypes.FLOAT32
    """The dtype whose exponents it has."""


def _once(bits: int) -> float:
    """Both operands keep this many significant bits."""
    return (1 + 2.0 ** (1 - bits)) ** 2 - 1


def _split(bits: int) -> float:
    """Each operand is a high and a low part. Both low parts are cut, and their product is left out."""
    return 3 * 4.0 ** (1 - bits)


CUTS = {
    "tf32": Cut(_once(11), (dtypes.FLOAT16, dtypes.BFLOAT16)),
    "float16": Cut(_once(11), (dtypes.FLOAT16,), range=dtypes.FLOAT16),
    "bfloat16": Cut(_once(8), (dtypes.BFLOAT16,)),
    "3xtf32": Cut(_split(11), (dtypes.FLOAT16, dtypes.BFLOAT16), products=3),
    "3xbf16": Cut(_split(8), (dtypes.BFLOAT16,), products=3),
}


def parse(name: str, value: Any) -> DType:
    """A dtype that a result may have been rounded to."""
    is_fp8 = isinstance(value, (str, type, np.dtype)) and any(
        value in (d.name, d.type) or value is d for d in FP8
    )
    return np.dtype(value) if is_fp8 else dtypes.parse(name, value)


def unit(dtype: DType) -> float:
    """The unit roundoff."""
    return float(ml_dtypes.finfo(dtype).eps) / 2


def largest(dtype: DType) -> float:
    return float((np.iinfo(dtype) if dtypes.is_integer(dtype) else ml_dtypes.finfo(dtype)).max)


def smallest_normal(dtype: DType) -> float:
    return 0 if dtypes.is_integer(dtype) else float(ml_dtypes.finfo(dtype).smallest_normal)


def half_ulp(magnitude: Array, dtype: DType) -> Array:
    """The largest error of rounding a real value of this size to ``dtype``."""
    if dtypes.is_integer(dtype):
        return np.zeros_like(magnitude)
    _, exponent = np.frexp(np.clip(magnitude, smallest_normal(dtype), largest(dtype)))
    return np.ldexp(unit(dtype), exponent - 1)
