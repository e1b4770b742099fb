"""A batch of matrix products, described as BLAS takes it and without reference to a backend."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from kernels_cu.runtime.elements import ELEMENTS
from refconv.dtypes import DType

MAX_SIZE = 2**31 - 1
"""cuBLAS takes sizes and leading dimensions as ``int``."""


class Stored(NamedTuple):
    """Where a batch of column-major matrices lies in an array, in elements from the array's first."""

    offset: int
    leading: int
    """From one stored column to the next."""
    batch_stride: int
    transposed: bool = False
    """What is stored is the factor's transpose."""

    @classmethod
    def of(cls, offset: int, batch_stride: int, shape: tuple[int, int], strides: tuple[int, int]) -> Stored:
        """A matrix with one stride of 1. The stride of an axis of size 1 may be anything."""
        (rows, columns), (down, across) = shape, strides
        if (down == 1 or rows == 1) and (across >= rows or columns == 1):
            return cls(offset, max(across, rows), batch_stride)
        if across != 1 and columns > 1:
            raise ValueError(f"a {shape} matrix has strides {strides}; expected one of them to be 1")
        return cls(offset, down, batch_stride, transposed=True)

    @property
    def strides(self) -> tuple[int, int, int]:
        """Those of the factor: to the next matrix, row and column."""
        down, across = (self.leading, 1) if self.transposed else (1, self.leading)
        return self.batch_stride, down, across


@dataclass(frozen=True)
class Gemm:
    """``c = a @ b`` for ``batch`` matrices of shapes (m, n), (m, k) and (k, n)."""

    dtype: DType
    """That of a and b."""
    batch: int
    m: int
    n: int
    k: int
    a: Stored
    b: Stored
    c: Stored
    accumulate: bool = False
    """Add the product to c. Otherwise c is not read."""
    tf32: bool = False
    """float32 factors may be rounded to TF32."""

    def __post_init__(self) -> None:
        """Refuse what cuBLAS would, so that the emulator does too."""
        if ELEMENTS[self.dtype].library_type is None:
            raise TypeError(f"gemm: dtype is {self.dtype}; expected a floating-point one")
        if not all(1 <= size <= MAX_SIZE for size in (self.batch, self.m, self.n, self.k)):
            raise ValueError(f"expected sizes from 1 to {MAX_SIZE} in {self}")
        if self.c.transposed:
            raise ValueError("gemm: c is transposed; multiply the transposes in the other order instead")
        for name, stored, shape in zip("abc", (self.a, self.b, self.c), self.shapes):
            if not shape[1 + stored.transposed] <= stored.leading <= MAX_SIZE:
                raise ValueError(f"the leading dimension of {name} is out of range in {self}")

    @property
    def shapes(self) -> tuple[tuple[int, int, int], ...]:
        """Those of a, b and c."""
        return (self.batch, self.m, self.k), (self.batch, self.k, self.n), (self.batch, self.m, self.n)
