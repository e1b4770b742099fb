"""Describe an array to Hopper's tensor memory accelerator: the host's side of ``tma.cuh``.

A tensor map holds its array's address. So a launch carries only the :class:`TensorLayout`, and the GPU
backend encodes the map when it is given the array.
"""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from kernels_cu.runtime.elements import ELEMENTS

_MAP = np.dtype([("words", np.uint64, (16,))])


class PixelRun(NamedTuple):
    """For im2col mode: the positions that pixels start from, along each spatial axis."""

    first: tuple[int, ...]
    beyond: tuple[int, ...]
    """The last of them, less the array's last position."""
    steps: tuple[int, ...]


class TensorLayout(NamedTuple):
    """A contiguous array, with its contiguous axis first. A box has swizzled lines of 128 bytes."""

    dtype: np.dtype[Any]
    sizes: tuple[int, ...]
    box: tuple[int, ...]
    """Its sizes. In im2col mode: its channels and its pixels."""
    run: PixelRun | None = None
    line_stride: int | None = None
    """In elements, if the first axis's lines overlap."""
    is_operand: bool = True
    """If so, float32 is rounded to TF32 on the way."""

    @property
    def strides(self) -> list[int]:
        """In bytes, of all axes but the first."""
        first = self.dtype.itemsize * (self.line_stride or self.sizes[0])
        # Lines that overlap start at fewer positions than there are in memory.
        line = self.sizes[1] + self.sizes[0] // (self.line_stride or self.sizes[0]) - 1
        return np.cumprod((first, line, *self.sizes[2:-1]), dtype=np.int64).tolist()


UNUSED: np.void = np.zeros(1, _MAP)[0]
"""For a map that the kernel will not read."""


def encode(layout: TensorLayout, address: int) -> np.void:
    """The map, as a kernel's argument. The array's device must be the current one."""
    from cuda.bindings import driver

    def narrow(values: Any) -> list[Any]:
        return [driver.cuuint32_t(value) for value in values]

    name = (
        "TFLOAT32"
        if layout.is_operand and layout.dtype.itemsize == 4
        else ELEMENTS[layout.dtype].tensor_map_type
    )
    array = (
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{name}"),
        len(layout.sizes),
        address,
        *([driver.cuuint64_t(value) for value in values] for values in (layout.sizes, layout.strides)),
    )
    manner = (
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if run := layout.run:
        corners, steps = (list(run.first), list(run.beyond)), narrow((1, *run.steps, 1))
        status, encoded = driver.cuTensorMapEncodeIm2col(*array, *corners, *layout.box, steps, *manner)
    else:
        steps = narrow([1] * len(layout.sizes))
        status, encoded = driver.cuTensorMapEncodeTiled(*array, narrow(layout.box), steps, *manner)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the driver refused a tensor map ({status.name}): {layout}")
    return np.frombuffer(ctypes.string_at(encoded.getPtr(), _MAP.itemsize), _MAP).copy()[0]
