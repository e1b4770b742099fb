"""Check what ``set_constant`` was given against the variable's type, as the compiler reported it."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernels_cu.runtime.kernel import Kernel
from kernels_cu.runtime.signature import Parameter


def unknown(kernel: Kernel, name: str) -> ValueError:
    """The error for a name that the compiler does not know as one variable."""
    return ValueError(
        f"set_constant: {kernel.filename} has no single __constant__ variable {name} that is not const"
    )


def encode(name: str, value: Any, element_code: int, size: int) -> bytes:
    """The first bytes of a variable of ``size`` bytes. ``value`` is an array, or a list of numbers."""
    if element_code == 0:
        raise ValueError(f"set_constant: {name} is const, and so keeps the values that it was compiled with")
    element = Parameter(element_code)
    if isinstance(value, list):
        numbers = [element.by_value(number) for number in value]
        if any(number is None for number in numbers):
            raise TypeError(
                f"set_constant: {name} was given {value!r:.60}; expected {element} for each element"
            )
        value = np.array(numbers, element.dtype)
    if element.dtype is not None and value.dtype != element.dtype:
        raise TypeError(
            f"set_constant: {name} was given a {value.dtype} array; expected a {element.dtype} one"
        )
    if value.nbytes > size:
        raise ValueError(f"set_constant: {name} was given {value.nbytes} bytes, but it holds {size}")
    return value.tobytes()
