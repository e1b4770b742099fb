"""Judge the results in a directory of golden vectors.

A verdict depends on the stored files alone. Nothing here may use the case generator or the bound, as
vectors must keep their meaning when those change.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from refconv import dtypes, npy
from refconv.dtypes import Array
from refconv.testing.generate.case import OPS
from refconv.testing.judge import location
from refconv.testing.vectors.manifest import NON_FINITE_BITS, STORED_AS, Entry, VectorsError


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["right", "wrong", "unreadable", "missing"]
    message: str = ""
    worst: float = 0
    """The largest error as a multiple of its bound."""


def judge(root: Path, entry: Entry) -> Verdict:
    """A fault in the result is a verdict. One in the vectors themselves raises VectorsError."""
    directory = root / entry.directory
    try:
        expected = _load(directory / "expected.npy", entry, "float64")
        bound = _load(directory / "bound.npy", entry, "float64")
        non_finite = _load(directory / "non_finite.npy", entry, "uint8")
    except npy.NpyError as error:
        raise VectorsError(f"the vectors are damaged: {error}") from None
    if not (np.isfinite(bound) & (bound >= 0)).all():
        raise VectorsError(f"the vectors are damaged: {directory / 'bound.npy'} holds an impossible bound")
    path = directory / "result.npy"
    if not path.exists():
        return Verdict("missing", f"{path} is missing")
    try:
        result = _load(path, entry, entry.dtype)
    except npy.NpyError as error:
        return Verdict("unreadable", str(error))
    ratio = _error_ratio(result, expected, bound, non_finite)
    worst = float(ratio.max(initial=0))
    if worst <= 1:
        return Verdict("right", worst=worst)
    return Verdict("wrong", _failure(entry, result, expected, bound, ratio), worst)


def _load(path: Path, entry: Entry, dtype: str) -> Array:
    array = npy.load(path)
    found, wanted = array.dtype.newbyteorder("="), np.dtype(STORED_AS.get(dtype, dtype)).newbyteorder("=")
    if dtype == "bfloat16" and found == "V2":  # as numpy.save writes it
        array = array.view("<u2")
    elif found != wanted:
        meaning = ", the bits of bfloat16" if dtype == "bfloat16" else ""
        raise npy.NpyError(f"{path} has dtype {found}; expected {wanted}{meaning}")
    shape = tuple(entry.result_shape)
    if array.shape != shape:
        hint = ""
        if array.shape == shape[::-1]:
            hint = ". The axes are reversed: a column-major writer must set fortran_order instead"
        raise npy.NpyError(f"{path} has shape {array.shape}; expected {shape}{hint}")
    return array.astype(wanted).view(dtypes.BFLOAT16 if dtype == "bfloat16" else wanted)


def _error_ratio(result: Array, expected: Array, bound: Array, non_finite: Array) -> Array:
    """The rule of every version. A NaN or an Inf is 0 where it is accepted, and infinite elsewhere."""
    with np.errstate(all="ignore"):
        result = result.astype(np.float64)
        ratio = np.where(result == expected, 0, np.abs(result - expected) / bound)
    ratio[np.isnan(ratio) | ~np.isfinite(result)] = np.inf
    for bit, value in NON_FINITE_BITS.items():
        is_value = np.isnan(result) if np.isnan(value) else result == value
        ratio[is_value & (non_finite & bit != 0)] = 0
    return ratio


def _failure(entry: Entry, result: Array, expected: Array, bound: Array, ratio: Array) -> str:
    name, call = OPS[entry.op].result, entry.call()
    plain = ratio.transpose(entry.to_plain(call.problem.rank)) if entry.op == "grad_weight" else ratio
    wrong = call.result_view(plain > 1)
    places = np.argwhere(wrong)
    index = np.unravel_index(ratio.argmax(), ratio.shape)
    digits = 17 if entry.dtype == "float64" else 9
    values = f"is {float(result[index]):.{digits}g}, expected {expected[index]:.{digits}g}"
    if np.isfinite(ratio[index]):
        values += f": the error is {ratio[index]:.3g} times its bound of {bound[index]:.3g}"
    return (
        f"{name} is wrong in {len(places):,} of {wrong.size:,} elements.\n"
        f"  worst: {name}{list(map(int, index))} {values}\n"
        f"  where: {location.describe(call, wrong.shape, places, wrong.size, False)}"
    )
