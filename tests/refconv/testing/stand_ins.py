"""Arrays that behave like other libraries', as far as the oracle can tell."""

import numpy as np


class _Sliceable:
    def __init__(self, values, copied=None):
        self._values, self.shape, self.size = values, values.shape, values.size
        self.copied = [] if copied is None else copied
        """The size of each part that was copied to the host."""

    def __getitem__(self, box):
        return type(self)(self._values[box], self.copied)

    def _copy(self):
        self.copied.append(self.size)
        return self._values.copy()


class CupyArray(_Sliceable):
    __module__ = "cupy"
    __cuda_array_interface__ = None

    def get(self):
        return self._copy()


class JaxArray(_Sliceable):
    __module__ = "jaxlib._jax"

    def __array__(self, dtype=None, copy=None):
        return self._copy()


class MlxArray(_Sliceable):
    __module__ = "mlx.core"

    @property
    def dtype(self):
        return f"mlx.core.{self._values.dtype}"

    def astype(self, dtype):
        return MlxArray(self._values.astype(dtype), self.copied)

    def __array__(self, dtype=None, copy=None):
        if self._values.dtype == np.dtype("bfloat16"):
            raise RuntimeError("NumPy has no buffer format for bfloat16")
        return self._copy()


class HasNumpyMethod:
    def __init__(self, values):
        self.numpy = lambda: values
