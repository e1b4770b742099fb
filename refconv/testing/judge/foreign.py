"""Read other libraries' arrays, whole or a box at a time, without importing those libraries."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from refconv import dtypes
from refconv.dtypes import Array
from refconv.engine import NUMPY


def _library(value: Any) -> str | None:
    """The array library that ``value``, or a class that it derives from, belongs to."""
    roots = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    return next((name for name in ("cupy", "torch", "jax", "jaxlib", "mlx") if name in roots), None)


def _to_numpy(value: Any) -> Any:
    """``value`` on the host, in its own dtype. Anything that is no known array passes through."""
    library = _library(value)
    if library == "cupy":
        return value.get()
    if library == "torch":
        tensor = value.detach().cpu().resolve_conj().resolve_neg()
        if str(tensor.dtype) == "torch.bfloat16":
            return tensor.view(sys.modules["torch"].int16).numpy().view(dtypes.BFLOAT16)
        return tensor.numpy()
    if library == "mlx" and str(value.dtype).endswith("bfloat16"):
        return np.asarray(value.astype(sys.modules["mlx.core"].float32)).astype(dtypes.BFLOAT16)
    if library is not None:
        return np.asarray(value)
    return value.numpy() if callable(getattr(value, "numpy", None)) else value


class Lazy:
    """An array that stays where it is until a part of it is read."""

    def __init__(self, name: str, value: Any) -> None:
        self._name = name
        self._array = value if _library(value) else NUMPY.array(name, _to_numpy(value))
        self.shape = tuple(int(size) for size in self._array.shape)
        self.dtype = self.read((slice(0, 0),) * len(self.shape)).dtype

    def read(self, box: tuple[slice, ...] = ()) -> Array:
        """A box of the array, or all of it, as a NumPy array."""
        return NUMPY.array(self._name, _to_numpy(self._array[box] if box else self._array))


class LazyArrays:
    """Implements :class:`refconv.core.Arrays`."""

    def array(self, name: str, value: Any) -> Lazy:
        return Lazy(name, value)

    def upload(self, array: Array) -> Lazy:
        return Lazy("a list", array)
