"""Read other libraries' arrays, whole or a box at a time, without importing those libraries."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from refconv import dtypes
from refconv.dtypes import Array
from refconv.engine import NUMPY
from refconv.testing.judge.formats import FP8


def _library(value: Any) -> str | None:
    """The array library that ``value``, or a class that it derives from, belongs to."""
    roots = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    return next((name for name in ("cupy", "torch", "jax", "jaxlib", "mlx") if name in roots), None)


def to_numpy(value: Any) -> Any:
    """``value`` on the host, in its own dtype. Anything that is no known array passes through."""
    library = _library(value)
    if library == "cupy":
        return value.get()
    if library == "torch":
        tensor = value.detach().cpu().resolve_conj().resolve_neg()
        name, torch = str(tensor.dtype).removeprefix("torch."), sys.modules["torch"]
        for dtype in (dtypes.BFLOAT16, *FP8):  # NumPy itself has none of these, so they travel as bits.
            if name == dtype.name:
                return tensor.view(torch.int16 if dtype.itemsize == 2 else torch.int8).numpy().view(dtype)
        return tensor.numpy()
    if library == "mlx" and str(value.dtype).endswith("bfloat16"):
        return np.asarray(value.astype(sys.modules["mlx.core"].float32)).astype(dtypes.BFLOAT16)
    if library is not None:
        return np.asarray(value)
    return value.numpy() if callable(getattr(value, "numpy", None)) else value


def _is_fp8(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in FP8


class Lazy:
    """An array that stays where it is until a part of it is read."""

    def __init__(self, name: str, value: Any) -> None:
        self._name, self._array = name, value
        if not _library(value):
            host = to_numpy(value)
            self._array = host if _is_fp8(host) else NUMPY.array(name, host)
        self.shape = tuple(int(size) for size in self._array.shape)
        self.stored = self.read_as_stored((slice(0, 0),) * len(self.shape)).dtype
        self.dtype = dtypes.BFLOAT16 if self.stored in FP8 else self.stored

    def read_as_stored(self, box: tuple[slice, ...] = ()) -> Array:
        host = to_numpy(self._array[box] if box else self._array)
        return host if _is_fp8(host) else NUMPY.array(self._name, host)

    def read(self, box: tuple[slice, ...] = ()) -> Array:
        """A box of the array, or all of it, as a NumPy array."""
        host = self.read_as_stored(box)
        return NUMPY.array(self._name, host.astype(np.float32).astype(self.dtype)) if _is_fp8(host) else host


class LazyArrays:
    """Implements :class:`refconv.core.Arrays`."""

    def array(self, name: str, value: Any) -> Lazy:
        return Lazy(name, value)

    def upload(self, array: Array) -> Lazy:
        return Lazy("a list", array)
