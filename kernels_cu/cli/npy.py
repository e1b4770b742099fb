"""Read a ``.npy`` file, or say in one line what is wrong with it. Nothing is ever unpickled."""

from __future__ import annotations

import math
import tokenize
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np

from kernels_cu.cli.errors import UsageError
from refconv.arguments import Shape
from refconv.dtypes import Array, DType

_MAGIC = np.lib.format.MAGIC_PREFIX
_SAVE = "Save one array with numpy.save"


def load(path: Path) -> Array:
    """A numeric array with at least one axis and one element."""
    try:
        with path.open("rb") as file:
            return _read(file)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None
    except UsageError as error:
        raise UsageError(f"{path} {error}") from None


def _read(file: BinaryIO) -> Array:
    shape, fortran_order, dtype = _header(file)
    if dtype.hasobject:
        raise UsageError("holds pickled Python objects, which are never loaded. Save an array of numbers")
    if dtype.kind not in "biufc":
        hint = ". If it is bfloat16, save it as float32 and pass --dtype bfloat16" if dtype == "V2" else ""
        raise UsageError(f"has dtype {dtype}; expected numbers or booleans{hint}")
    if not shape:
        raise UsageError("holds a single number; expected an array with at least one axis")
    if min(shape) < 1:
        raise UsageError(f"has shape {shape}, with no elements to convolve")
    count, data = math.prod(shape), file.read()
    if len(data) < count * dtype.itemsize:
        raise UsageError(
            f"is truncated: shape {shape} needs {count * dtype.itemsize:,} bytes, and it has {len(data):,}"
        )
    return np.frombuffer(data, dtype, count).reshape(shape, order="F" if fortran_order else "C")


def _header(file: BinaryIO) -> tuple[Shape, bool, DType]:
    start = file.read(len(_MAGIC) + 2)
    if not start:
        raise UsageError(f"is empty. {_SAVE}")
    if start.startswith(b"PK"):
        raise UsageError(f"is a .npz or zip archive; expected a .npy file. {_SAVE}")
    if start.startswith(b"\x80"):
        raise UsageError(f"looks like a pickle, which is never loaded. {_SAVE}")
    if not _MAGIC.startswith(start[: len(_MAGIC)]):
        raise UsageError(f"is not a .npy file. {_SAVE}")
    # Version 3 differs from 2 only in how it encodes field names, which arrays of numbers do not have.
    first_version = start[len(_MAGIC) :].startswith(b"\x01")
    read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):  # about files from Python 2
            return read(file)
    except (ValueError, TypeError, IndexError, SyntaxError, tokenize.TokenError):
        raise UsageError("has a truncated or damaged header") from None
