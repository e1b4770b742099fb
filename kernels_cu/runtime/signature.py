"""Check launch arguments against the parameter types that the compiler reported.

CUDA copies each argument's bytes without looking: a Python int passed for a ``float``, or a float64
array for a ``float*``, gives garbage and no error. ``include/signature.cuh`` produces the codes.
"""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

_POINTER, _CONST = 1, 2
_OTHER, _VOID, _BOOL, _SIGNED, _UNSIGNED, _FLOAT, _BFLOAT, _COMPLEX = range(8)
_NUMPY_KINDS = {_BOOL: "b", _SIGNED: "i", _UNSIGNED: "u", _FLOAT: "f", _COMPLEX: "c"}
_NULL = np.uintp(0)


class Parameter:
    """One parameter of a kernel."""

    def __init__(self, code: int) -> None:
        kind = code >> 2 & 63
        self.is_pointer = bool(code & _POINTER)
        self.is_const = bool(code & _CONST)
        self.size = code >> 8
        """The size in bytes of the value, or of what the pointer points to."""
        self.dtype: np.dtype[Any] | None = None
        """None for ``void`` and for structs, such as ``float4``."""
        if kind == _BFLOAT:
            self.dtype = np.dtype(ml_dtypes.bfloat16)
        elif kind in _NUMPY_KINDS:
            self.dtype = np.dtype(f"{_NUMPY_KINDS[kind]}{self.size}")

    def __str__(self) -> str:
        if self.is_pointer:
            return "an array" if self.dtype is None else f"a {self.dtype} array"
        if self.dtype is None:
            return f"a struct of {self.size} bytes (a NumPy structured scalar)"
        return f"a number that fits {self.dtype}"

    def by_value(self, value: Any) -> np.generic | None:
        """``value`` as a NumPy scalar of exactly this type, or None if it is not one."""
        if self.dtype is None:
            return value if isinstance(value, np.void) and value.itemsize == self.size else None
        if isinstance(value, np.generic):
            if value.dtype == self.dtype:
                return value
            value = value.item()
        if self.dtype.kind in "biu":
            if not isinstance(value, int):
                return None
            low, high = (0, 1) if self.dtype.kind == "b" else _limits(self.dtype)
            return self.dtype.type(value) if low <= value <= high else None
        accepted = numbers.Complex if self.dtype.kind == "c" else numbers.Real
        return self.dtype.type(value) if isinstance(value, accepted) else None


def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    info = np.iinfo(dtype)
    return info.min, info.max


class Signature:
    """The parameters of one compiled kernel."""

    def __init__(self, name: str, codes: Sequence[int]) -> None:
        self.name = name
        self.parameters = tuple(map(Parameter, codes))
        self.structs = [
            i for i, item in enumerate(self.parameters) if item.dtype is None and not item.is_pointer
        ]
        """The positions of the structs that are passed by value."""

    def bind(self, arguments: Sequence[Any], array_type: type[Any]) -> tuple[Any, ...]:
        """Return an ``array_type`` or a NumPy scalar of the right size for each parameter.

        None stands for a null pointer.
        """
        if len(arguments) != len(self.parameters):
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments but got {len(arguments)}")
        bound: list[Any] = []
        for parameter, value in zip(self.parameters, arguments):
            if not parameter.is_pointer:
                checked = parameter.by_value(value)
            elif value is None:
                checked = _NULL
            elif isinstance(value, array_type) and (
                parameter.dtype is None or value.dtype == parameter.dtype
            ):
                checked = value
            else:
                checked = None
            if checked is None:
                raise TypeError(
                    f"{self.name}: argument {len(bound)} is {_describe(value)}; expected {parameter}"
                    + (f" from {array_type.__module__}" if parameter.is_pointer else "")
                )
            bound.append(checked)
        return tuple(bound)


def _describe(value: Any) -> str:
    if isinstance(value, np.void):
        return f"a struct of {value.itemsize} bytes"
    if hasattr(value, "shape") and not isinstance(value, np.generic):
        return f"a {value.dtype} array from {type(value).__module__}"
    return repr(value)
