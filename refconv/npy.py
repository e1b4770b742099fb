"""Read a ``.npy`` file, or say in one line what is wrong with it. Nothing is ever unpickled."""

from __future__ import annotations

import math
import tokenize
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np

from refconv.arguments import Shape
from refconv.dtypes import Array, DType

_MAGIC = np.lib.format.MAGIC_PREFIX
_SAVE = "Save one array with numpy.save"


class NpyError(Exception):
    """The message names the file and its fault."""


def load(path: Path, *, allow_trailing: bool = False) -> Array:
    """A read-only array, in the file's own dtype, byte order and memory order."""
    try:
        with path.open("rb") as file:
            return _read(file, allow_trailing)
    except OSError as error:
        raise NpyError(f"cannot read {path}: {error.strerror or error}") from None
    except NpyError as error:
        raise NpyError(f"{path} {error}") from None


def _read(file: BinaryIO, allow_trailing: bool) -> Array:
    shape, fortran_order, dtype = _header(file)
    if dtype.hasobject:
        raise NpyError("holds pickled Python objects, which are never loaded. Save an array of numbers")
    count, data = math.prod(shape), file.read()
    sizes = f"shape {shape} needs {count * dtype.itemsize:,} bytes, and it has {len(data):,}"
    if len(data) < count * dtype.itemsize:
        raise NpyError(f"is truncated: {sizes}")
    if min(shape, default=0) < 0:
        raise NpyError(f"has a damaged header, with shape {shape}")
    if len(data) > count * dtype.itemsize and not allow_trailing:
        raise NpyError(f"is too long for {dtype}: {sizes}")
    try:
        return np.frombuffer(data, dtype, count).reshape(shape, order="F" if fortran_order else "C")
    except (ValueError, OverflowError):
        raise NpyError(f"has dtype {dtype} and shape {shape}; expected an array of numbers") from None


def _header(file: BinaryIO) -> tuple[Shape, bool, DType]:
    start = file.read(len(_MAGIC) + 2)
    if not start:
        raise NpyError(f"is empty. {_SAVE}")
    if start.startswith(b"PK"):
        raise NpyError(f"is a .npz or zip archive; expected a .npy file. {_SAVE}")
    if start.startswith(b"\x80"):
        raise NpyError(f"looks like a pickle, which is never loaded. {_SAVE}")
    if not _MAGIC.startswith(start[: len(_MAGIC)]):
        raise NpyError(f"is not a .npy file. {_SAVE}")
    major = start[len(_MAGIC) :][:1]
    if major not in (b"", b"\x01", b"\x02", b"\x03"):
        raise NpyError(f"has .npy format version {major[0]}; expected 1, 2 or 3")
    # Version 3 differs from 2 only in how it encodes field names, which arrays of numbers do not have.
    read = np.lib.format.read_array_header_1_0 if major == b"\x01" else np.lib.format.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):  # about files from Python 2
            return read(file)
    except (ValueError, TypeError, IndexError, SyntaxError, tokenize.TokenError):
        raise NpyError("has a truncated or damaged header") from None
