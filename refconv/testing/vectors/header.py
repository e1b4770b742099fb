"""Write cases as one C header, for a target with no file system. ``header.h.in`` is its frame.

Every string in it is a name that refconv has checked against a list, or is made of such names and numbers.
"""

from __future__ import annotations

import math
import string
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import refconv
from refconv import dtypes
from refconv.call import in_layout
from refconv.dtypes import Array, DType
from refconv.testing.generate import generation
from refconv.testing.generate.case import Case
from refconv.testing.judge.bounds import Expected
from refconv.testing.vectors import export
from refconv.testing.vectors.manifest import VectorsError

DEFAULT_BYTES = 2**18

_C_TYPES = {"float16": "uint16_t", "bfloat16": "uint16_t", "float32": "float", "float64": "double"}
_BY_BITS = "(v) & 0x8000 ? -(int32_t)((v) & 0x7fff) : (int32_t)(v)"
"""Orders 16-bit floats by value, with the NaNs beyond the Infs."""
_POINTERS = ("x", "dy", "residual", "w", "bias", "scale", "multiplier", "shift")
_ALIGNMENT = 32
"""The most that a compiler puts between two arrays."""
_SHARES = 12
"""No case takes more than this share of the cap, while others still fit."""


class _Stored(NamedTuple):
    case: Case
    arrays: dict[str, Array]

    @property
    def bytes(self) -> int:
        description = 400 + 32 * len(self.case.x_shape) + len(str(self.case))
        return description + sum(array.nbytes + _ALIGNMENT for array in self.arrays.values())


def _limits(expected: Expected, dtype: DType) -> tuple[Array, Array]:
    """The lowest and the highest value of ``dtype`` that lie within each bound."""
    if dtypes.is_integer(dtype):
        return (expected.value.astype(dtype),) * 2
    limits = []
    for sign in (-1, 1):
        nearest = dtypes.round_once(expected.value + sign * expected.bound, dtype)
        is_outside = np.abs(nearest.astype(float) - expected.value) > expected.bound
        with np.errstate(all="ignore"):
            limits.append(np.where(is_outside, np.nextafter(nearest, dtype.type(-sign * np.inf)), nearest))
    return limits[0], limits[1]


def _stored(case: Case, declared: dict[str, Any]) -> _Stored | None:
    """None if a right result need not be finite."""
    dtype = np.dtype(case.dtype)
    expected = case._expected(dtype, **declared)
    if export.non_finite_bits(expected, dtype).any():
        return None
    lowest, highest = map(case._as_returned, _limits(expected, dtype))
    answers = (
        {"lowest": lowest} if np.array_equal(lowest, highest) else {"lowest": lowest, "highest": highest}
    )
    return _Stored(case, {**export.inputs(case), **answers})


def _choose(cases: Sequence[Case], declared: dict[str, Any], max_bytes: int) -> list[_Stored]:
    """A fair sample that fits. Large cases get what room the small ones leave."""
    order = generation.spread([(case.hazard, case.data) for case in cases], np.random.default_rng(0))
    itemsize = np.dtype(cases[0].dtype).itemsize
    least = [
        itemsize * sum(map(math.prod, (p.x_shape, p.w_shape, p.y_shape)))
        for p in (case._problem for case in cases)
    ]
    chosen, left = {}, max_bytes
    for index in sorted(order, key=lambda index: least[index] > max_bytes // _SHARES):
        if least[index] < left - 500 and (stored := _stored(cases[index], declared)) and stored.bytes <= left:
            chosen[index], left = stored, left - stored.bytes
    if not chosen:
        raise VectorsError(
            f"no case fits in {max_bytes:,} bytes: the smallest has over {min(least):,} in its arrays alone"
        )
    return [chosen[index] for index in sorted(chosen)]


def _c_type(dtype: DType) -> str:
    return _C_TYPES.get(dtype.name, f"{dtype.name}_t")


def _array(name: str, array: Array) -> str:
    c_type = _c_type(array.dtype)
    values = (array.view(np.uint16) if c_type == "uint16_t" else array).ravel()
    literals = ", ".join(f"{value!s}{'f' * (c_type == 'float')}" for value in values)
    return textwrap.fill(
        f"static const {c_type} {name}[] = {{{literals}}};",
        110,
        subsequent_indent="  ",
        break_on_hyphens=False,
    )


def _braced(values: Any) -> str:
    return "{" + ", ".join(map(_braced, values)) + "}" if isinstance(values, (tuple, list)) else str(values)


def _initialiser(prefix: str, stored: _Stored) -> str:
    case, arrays = stored
    problem, is_quantized = case._problem, case.op == "quantized"
    activation = case.activation if isinstance(case.activation, str) else None
    names = (
        str(case),
        case.op,
        case.layout,
        case.weight_layout,
        case.padding_mode,
        activation,
        is_quantized and case.rounding,
    )
    other = problem.x_shape if case.op == "transpose" else problem.y_shape
    shapes = case.x_shape, case.w_shape, in_layout(other, case.layout == "channels_last")
    extra = np.broadcast_to(case.output_padding, problem.rank).tolist()
    *zero_points, low, high = export.integer_parameters(case).tolist() if is_quantized else [0] * 5
    rows: list[list[Any]] = [
        [f'"{name or ""}"' for name in names],
        [problem.rank, case.groups, *shapes, case.stride, case.dilation, extra, case.padding],
        [prefix + name if name in arrays else "NULL" for name in _POINTERS],
        [*zero_points, (low, high), arrays["lowest"].size, f"{prefix}lowest"],
    ]
    rows[-1].append(prefix + ("highest" if "highest" in arrays else "lowest"))
    return "  {" + ",\n   ".join(", ".join(map(_braced, row)) for row in rows) + "},"


def write(path: Path, cases: Sequence[Case], declared: dict[str, Any], max_bytes: int) -> tuple[int, int]:
    """Write as many cases as fit to a new file. Returns their number, and their bytes on the target."""
    if path.exists() or path.is_symlink():
        raise VectorsError(f"{path} already exists, and is never overwritten: name a new file")
    if len({case._dtypes for case in cases}) > 1:
        raise VectorsError("a header holds one dtype: export one header for each")
    chosen = _choose(cases, declared, max_bytes)
    prefixes, total = (
        [f"refconv_{number}_" for number in range(len(chosen))],
        sum(item.bytes for item in chosen),
    )
    x_dtype, w_dtype = cases[0]._dtypes
    text = string.Template(Path(__file__).with_name("header.h.in").read_text("utf-8")).substitute(
        version=refconv.__version__,
        bytes=f"at most {total:,}",
        count=len(chosen),
        rank=max(item.case._problem.rank for item in chosen),
        largest=max(1, *(item.arrays["lowest"].size for item in chosen)),
        x_type=_c_type(x_dtype),
        w_type=_c_type(w_dtype),
        bias_type="int32_t" if cases[0].op == "quantized" else _c_type(x_dtype),
        order=_BY_BITS if _c_type(x_dtype) == "uint16_t" else "v",
        arrays="\n".join(
            _array(prefix + name, array)
            for prefix, item in zip(prefixes, chosen)
            for name, array in item.arrays.items()
        ),
        cases="\n".join(map(_initialiser, prefixes, chosen)),
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            try:
                file.write(text)
                file.flush()
            except BaseException:
                path.unlink()
                raise
    except OSError as error:
        raise VectorsError(f"cannot write {path}: {error.strerror or error}") from None
    return len(chosen), total
