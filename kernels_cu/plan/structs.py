"""Pack the structs that kernels take by value. Fields are given by name, in the order of the C++ struct."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from refconv.dtypes import DType

_SEQUENCES = list, tuple
_INT = np.dtype(np.int32)


def struct(integer: DType | type[np.integer] = _INT, /, **fields: Any) -> np.void:
    """A struct with the gaps that a C++ compiler would leave.

    A field is a Python int, which becomes an ``integer``; a NumPy scalar or another struct, which keeps its
    type; or a sequence of one of these, which becomes an array.
    """
    packed = np.zeros(1, _layout(tuple((name, *_type_of(value, integer)) for name, value in fields.items())))
    packed[0] = tuple(list(value) if isinstance(value, _SEQUENCES) else value for value in fields.values())
    return packed[0]


def _type_of(value: Any, integer: Any) -> tuple[Any, tuple[int, ...]]:
    if isinstance(value, _SEQUENCES):
        return _type_of(value[0], integer)[0], (len(value),)
    return value.dtype if isinstance(value, np.generic) else integer, ()


@lru_cache(maxsize=256)
def _layout(fields: tuple[tuple[str, Any, tuple[int, ...]], ...]) -> DType:
    return np.dtype(list(fields), align=True)


@lru_cache(maxsize=4096)
def divisor(value: int) -> np.void:
    """The ``Divisor`` of ``axes.cuh``."""
    shift = (value - 1).bit_length()
    return struct(np.uint32, value=value, reciprocal=((2**shift - value) << 32) // value + 1, shift=shift)


def divisors(**values: int) -> dict[str, np.void]:
    """Several fields that are each a ``Divisor``."""
    return {name: divisor(value) for name, value in values.items()}
