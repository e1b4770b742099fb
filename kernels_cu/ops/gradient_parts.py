"""The steps of ``gradient_parts.cu``: the scales of a dz in parts, and the weights that go with it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernels_cu.ops import elementwise
from kernels_cu.plan.indexing import WARP, ceil_div
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.steps import Plan, Step
from kernels_cu.plan.structs import struct
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.elements import accumulator, type_name
from kernels_cu.runtime.kernel import MAX_THREADS, Launch, library_kernel
from refconv.dtypes import FLOAT32, DType

_SOURCE = "ops/gradient_parts.cu"
_STEEPEST = 2.0
"""No activation has a larger slope, unless that is its leak."""
_ELEMENTS_PER_THREAD = 32


def _dense(name: str, array: Placement) -> tuple[Placement, tuple[Step, ...]]:
    """The array with no gaps, in its own order of axes, and the steps that make it so."""
    dense = array.like(f"copy of {name}", array.dtype)
    if dense.element_strides == array.element_strides and array.is_aligned:
        return array, ()
    return dense, elementwise.copy(array, dense)


def scales(dy: Placement, w: Placement, leak: float, device: Device) -> Plan:
    """The C++ ``PartScales``, for float16."""
    (dy, dy_steps), (w, w_steps) = _dense("dy", dy.without_broadcast), _dense("w", w)
    threads = ceil_div(max(dy.size, w.size, 1), _ELEMENTS_PER_THREAD)
    warps = min(ceil_div(threads, WARP), MAX_THREADS // WARP)
    blocks = min(ceil_div(threads, warps * WARP), device.multiprocessors)
    peaks, result = Placement.dense("peaks", (2, blocks), FLOAT32), Placement.dense("scales", (3,), FLOAT32)
    find = Launch(library_kernel(_SOURCE, "find_peaks"), (blocks, 2, 1), (warps * WARP, 1, 1))
    choose = Launch.thread_each(library_kernel(_SOURCE, "choose_scales"), WARP, WARP)
    steps = (
        Step(find, (dy, w, peaks, dy.size, w.size)),
        Step(choose, (peaks, result, blocks, max(abs(leak), _STEEPEST))),
    )
    return Plan((*dy_steps, *w_steps, *steps), result)


def _resized(array: Placement, axis: int, size: int, dtype: DType) -> Placement:
    shape = *array.shape[:axis], size, *array.shape[axis + 1 :]
    return replace(array, shape=shape).like("result", dtype)


def _weights_step(
    name: str, source: Placement, scales: Placement | None, result: Placement, axis: int, parts: int
) -> Step:
    count, inner = min(source.size, result.size), result.strides[axis] // result.dtype.itemsize
    launch = Launch.thread_each(library_kernel(_SOURCE, name, type_name(result.dtype)), count)
    return Step(launch, (source, scales, result, struct(np.int64, count=count, inner=inner, parts=parts)))


def repeated_weights(w: Placement, scales: Placement | None, axis: int, parts: int) -> Plan:
    """Each of w's channels along ``axis``, once for each part of dz."""
    repeated, (dense, steps) = _resized(w, axis, w.shape[axis] * parts, w.dtype), _dense("w", w)
    return Plan((*steps, _weights_step("repeat_weights", dense, scales, repeated, axis, parts)), repeated)


def added_parts(sums: Placement, scales: Placement | None, axis: int, parts: int, dtype: DType) -> Plan:
    """dw, from the dense and unrounded weight gradient of a dz in parts."""
    assert sums.dtype == accumulator(dtype)
    dw = _resized(sums, axis, sums.shape[axis] // parts, dtype)
    return Plan((_weights_step("add_parts", sums, scales, dw, axis, parts),), dw)
