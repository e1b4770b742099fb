"""The host's side of ``include/``: C++ names for dtypes, and the structs that kernels take by value."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from refconv import dtypes
from refconv.dtypes import DType

WARP = 32
SPATIAL_AXES = 3
AXES = 2 + SPATIAL_AXES

ACTIVATIONS = {None: 0, "relu": 1, "silu": 2}

INT_LIMIT = 2**30
"""Sizes and offsets below this are computed in ``int``. The spare bit lets a kernel add two of them."""

_NAMES = {
    dtypes.FLOAT16: "__half",
    dtypes.BFLOAT16: "__nv_bfloat16",
    dtypes.FLOAT32: "float",
    dtypes.FLOAT64: "double",
    dtypes.COMPLEX64: "Complex<float>",
    dtypes.COMPLEX128: "Complex<double>",
    np.dtype(bool): "bool",
    **{
        np.dtype(f"{kind}{size}"): f"{sign}{name}"
        for size, name in ((1, "char"), (2, "short"), (4, "int"), (8, "long long"))
        for kind, sign in (("i", "signed "), ("u", "unsigned "))
    },
}


def type_name(dtype: DType) -> str:
    return _NAMES[dtype]


def accumulator(dtype: DType) -> DType:
    """The twin of ``Accumulator<T>``."""
    if dtypes.is_integer(dtype):
        return dtypes.INT64
    return dtypes.FLOAT32 if dtype.itemsize == 2 else dtype


def index_type(*magnitudes: int) -> DType:
    """The narrowest index type that holds all of these."""
    return np.dtype(np.int32 if max(magnitudes) < INT_LIMIT else np.int64)


def reach(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The largest distance between two elements."""
    return sum(max(size - 1, 0) * abs(stride) for size, stride in zip(shape, strides))


def three_axes(spatial: Sequence[int], fill: int) -> tuple[int, ...]:
    """With ``fill`` for the leading axes that a lower rank lacks."""
    return (*[fill] * (SPATIAL_AXES - len(spatial)), *spatial)


def five_axes(values: Sequence[int], fill: int) -> tuple[int, ...]:
    """``(N, C, *spatial)`` as an ``Axes``."""
    return (*values[:2], *three_axes(values[2:], fill))


def struct(dtype: DType | type[np.integer], *fields: int | Iterable[int]) -> np.void:
    """A struct whose fields are all integers of one type, or arrays of them, so it has no padding."""
    flat = [item for field in fields for item in ([field] if isinstance(field, int) else field)]
    words = np.array(flat, dtype)
    return words.view(np.dtype([("words", words.dtype, words.shape)]))[0]


def divisor(value: int) -> tuple[int, int, int]:
    """The fields of a ``Divisor``, as signed words."""
    shift = (value - 1).bit_length()
    reciprocal = ((2**shift - value) << 32) // value + 1
    return value, reciprocal - (reciprocal >> 31 << 32), shift


def int64_words(value: int) -> list[int]:
    """An ``Int64`` field of a struct of 32-bit words. It must start on an even word."""
    return np.array([value], np.int64).view(np.int32).tolist()


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def even_part(total: int, most: int) -> int:
    """The size of the fewest equal parts of at most ``most`` that cover ``total``."""
    return ceil_div(total, ceil_div(total, most))
