"""Check arguments. Each error is of the kind that SciPy raises, which is often a ``RuntimeError``."""

from __future__ import annotations

import numbers
import operator
import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kernels_cu.algorithms.separable.passes import Reach
from refconv import dtypes
from refconv.dtypes import DType

_MODES = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "replicate",
    "wrap": "circular",
    "constant": "zeros",
    "grid-mirror": "symmetric",
    "grid-wrap": "circular",
    "grid-constant": "zeros",
}
"""From SciPy's names to ``padding_mode``'s. Both have a "reflect", and they differ."""


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; expected an integer") from None


def axis(value: Any, rank: int) -> int:
    return normalize_axis_index(integer("axis", value), rank)


def axes(value: Any, rank: int) -> tuple[int, ...]:
    if value is None:
        return tuple(range(rank))
    if not (np.isscalar(value) or np.iterable(value)):
        raise ValueError(f"axes is {value!r}; expected an integer, a sequence of integers or None")
    chosen = tuple(axis(item, rank) for item in (value if np.iterable(value) else [value]))
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"axes is {value!r}; expected each axis at most once")
    return chosen


def for_each(name: str, value: Any, count: int) -> list[Any]:
    """One value for all of ``count`` axes, or a sequence with one for each."""
    if isinstance(value, str) or not np.iterable(value):
        return [value] * count
    if len(values := list(value)) != count:
        raise RuntimeError(f"{name} has {len(values)} values; expected {count}, one for each filtered axis")
    return values


def reach(axis: int, taps: int, mode: Any, origin: Any = 0, is_reversed: bool = False) -> Reach:
    """Where a filter lies. Reversing it also reverses its origin."""
    low = taps // 2 + integer("origin", origin)
    if not 0 <= low < taps:
        raise ValueError(
            f"origin is {origin} on axis {axis}; expected {-(taps // 2)} to {(taps - 1) // 2}, "
            f"as the filter has {taps} taps"
        )
    if not isinstance(mode, str) or mode not in _MODES:
        raise RuntimeError(f"mode is {mode!r}; expected one of {', '.join(map(repr, _MODES))}")
    return Reach(axis, taps, taps - 1 - low if is_reversed else low, _MODES[mode])


def constant(cval: Any, input: DType, has_complex_weights: bool) -> complex:
    value = cval.item() if getattr(cval, "shape", None) == () else cval
    if not isinstance(value, numbers.Complex):
        raise TypeError(f"cval is {cval!r}; expected a number")
    if not isinstance(value, numbers.Real) and input.kind != "c":
        kind = ValueError if has_complex_weights else TypeError
        raise kind(f"cval is {cval!r}; expected a real number, as the input is real")
    return complex(value)


def dtype(name: str, value: DType) -> DType:
    try:
        return dtypes.check(name, value)
    except TypeError as error:
        raise RuntimeError(error) from None


def names_a_dtype(output: Any) -> bool:
    return output is None or isinstance(output, type | np.dtype | str)


def result_dtype(output: Any, input: DType, is_complex: bool) -> DType:
    """``output`` is None, a dtype or an array."""
    result = input if output is None else _dtype_of(output)
    if result.kind == "c" and not is_complex:
        raise RuntimeError(f"output has dtype {result}; expected a real one, as the result is real")
    return dtypes.promote(result, dtypes.COMPLEX64) if is_complex else result


def check_promotion(output: Any, promotes: bool) -> None:
    """For a complex result. With ``promotes``, a real dtype may stand for its complex twin."""
    if output is None or (real := _dtype_of(output)).kind == "c":
        return
    if not (promotes and isinstance(output, type | np.dtype)):
        raise RuntimeError(f"output has dtype {real}; expected a complex one, as the result is complex")
    warnings.warn(f"promoting the output dtype {real} to complex", stacklevel=5)


def _dtype_of(output: Any) -> DType:
    return dtype("output", np.dtype(output) if names_a_dtype(output) else output.dtype)
