"""Check an ``out=`` array before anything is written to it."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernels_cu.plan.placement import place
from kernels_cu.runtime.backend import Backend
from refconv.arguments import Shape
from refconv.dtypes import Array, DType

_OVERLAP_EFFORT = 10_000
"""Exact overlap is a hard problem in general. Views that NumPy cannot settle quickly count as overlapping."""


def check_out(backend: Backend, out: Any, shape: Shape, dtype: DType, operands: Mapping[str, Array]) -> None:
    if not isinstance(out, backend.array_type):
        kind = backend.array_type.__module__
        raise TypeError(
            f"out is a {type(out).__module__}.{type(out).__name__}; expected an array from {kind}"
        )
    backend.array("out", out)  # It must be on the operands' device.
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}; expected {shape}, the result's")
    if out.dtype != dtype:
        raise TypeError(
            f"out has dtype {out.dtype}; expected {dtype}, the result's. Pass dtype= to change that"
        )
    if not getattr(out.flags, "writeable", True):
        raise ValueError("out is read-only")
    if not place(backend, out).is_aligned(shape):
        raise ValueError(f"out is misaligned; expected each element at a multiple of {dtype.itemsize} bytes")
    if out.size and _overlaps_itself(out):
        raise ValueError(f"out has strides {out.strides}, under which its elements overlap")
    for name, operand in operands.items():
        if operand is not None and share_memory(backend, out, operand):
            raise ValueError(f"out overlaps {name}, which would be overwritten while it is read")


def _overlaps_itself(array: Array) -> bool:
    """True unless each axis steps over everything that the faster axes cover."""
    covered = array.itemsize
    for stride, size in sorted(
        (abs(stride), size) for stride, size in zip(array.strides, array.shape) if size > 1
    ):
        if stride < covered:
            return True
        covered += stride * (size - 1)
    return False


def share_memory(backend: Backend, first: Array, second: Array) -> bool:
    """Whether the arrays have a byte in common, or may have."""
    if not (first.size and second.size):
        return False
    try:
        return bool(np.shares_memory(_outline(backend, first), _outline(backend, second), _OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _outline(backend: Backend, array: Array) -> Array:
    """A NumPy array at the same addresses, so that NumPy can reason about them. It must never be read."""
    interface = {
        "version": 3,
        "data": (backend.address(array), True),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": f"|V{array.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
