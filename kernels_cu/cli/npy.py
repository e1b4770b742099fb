"""Read the ``--input`` file, or say in one line why it cannot be convolved."""

from __future__ import annotations

from pathlib import Path

from kernels_cu.cli.errors import UsageError
from refconv import npy
from refconv.dtypes import Array


def load(path: Path) -> Array:
    """A numeric array with at least one axis and one element."""
    try:
        array = npy.load(path, allow_trailing=True)
    except npy.NpyError as error:
        raise UsageError(str(error)) from None
    dtype = array.dtype
    if dtype.kind not in "biufc":
        hint = ". If it is bfloat16, save it as float32 and pass --dtype bfloat16" if dtype == "V2" else ""
        raise UsageError(f"{path} has dtype {dtype}; expected numbers or booleans{hint}")
    if not array.shape:
        raise UsageError(f"{path} holds a single number; expected an array with at least one axis")
    if not array.size:
        raise UsageError(f"{path} has shape {array.shape}, with no elements to convolve")
    return array
