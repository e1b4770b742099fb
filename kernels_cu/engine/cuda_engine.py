"""The CUDA engine: allocate the result, get a plan, make the copies that it asks for, and launch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernels_cu.dispatch import planner as dispatch
from kernels_cu.engine.output import check_out
from kernels_cu.ops import elementwise, reductions
from kernels_cu.plan import abi, placement
from kernels_cu.plan.placement import place
from kernels_cu.plan.task import shapes
from kernels_cu.runtime.backend import Backend
from refconv import dtypes, memory
from refconv.arguments import Shape
from refconv.call import OPERAND_NAMES, Call
from refconv.dtypes import Array, DType

Operand: TypeAlias = Any
"""A CuPy array, another library's GPU array or a list; inside :func:`kernels_cu.emulate`, a NumPy array."""
Precision: TypeAlias = Literal["full", "tf32"]


@lru_cache(maxsize=4096)
def result_order(call: Call, strides: tuple[int, ...], memory_bytes: int) -> tuple[int, ...] | None:
    """The order of the result's axes in memory, given the first operand's strides in normal form.

    None is the usual order. A channels-first view of channels-last memory gets a result of its own kind.
    """
    memory.require_fits("the result", call.shape, call.dtype, memory_bytes)
    if call.channels_last or not placement.is_channels_last(shapes(call.op, call.problem)[0], strides):
        return None
    order = placement.axis_order(call.problem.rank + 2, channels_last=True)
    return order if len(order) == len(call.shape) else tuple(axis - 1 for axis in order[1:])


class CudaEngine:
    """Implements :class:`refconv.core.Engine`."""

    __slots__ = ("backend",)

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def array(self, name: str, value: Any) -> Array:
        return self.backend.array(name, value)

    def upload(self, array: NDArray[Any]) -> Array:
        return self.backend.upload(array)

    def accumulator(self, dtype: DType) -> DType:
        return abi.accumulator(dtype)

    def run(
        self,
        call: Call,
        first: Array,
        second: Array,
        bias: Array,
        residual: Array,
        out: Array,
        plan: dispatch.Plan | None = None,
    ) -> Array:
        """A ``plan`` overrides the dispatcher's. It must be for this call, and for arrays placed as these."""
        backend = self.backend
        device = backend.device
        first, second = call.operand_views(first, second)
        order = result_order(call, first.strides, device.memory_bytes)
        if out is not None:
            operands = zip(
                ("an operand", OPERAND_NAMES[call.op][1], "bias", "residual"), (first, second, bias, residual)
            )
            check_out(backend, out, call.shape, call.dtype, dict(operands))
        elif order is None:
            out = backend.empty(call.shape, call.dtype)
        else:
            out = placement.empty(backend, call.shape, call.dtype, order)
        arrays = (
            first,
            second,
            call.result_view(out),
            bias,
            None if residual is None else call.data_view(residual),
        )
        plan = plan or dispatch.plan(
            call, device, *[None if array is None else place(backend, array) for array in arrays]
        )
        if plan.copies is None:
            plan.schedule.run(backend, *arrays)
        else:
            self._run_on_copies(call, plan, plan.copies, arrays)
        return out

    def _run_on_copies(
        self, call: Call, plan: dispatch.Plan, copies: Sequence[dispatch.Copy | None], arrays: Sequence[Array]
    ) -> None:
        backend, problem = self.backend, call.problem
        result_slot = 2
        used = list(arrays)
        for slot, copy in enumerate(copies):
            if copy is None:
                continue
            order = placement.axis_order(len(copy.shape), copy.channels_last)
            used[slot] = placement.empty(backend, copy.shape, copy.dtype, order)
            if slot != result_slot:
                amounts = problem.padding if copy.padded else ()
                elementwise.copy(backend, arrays[slot], used[slot], amounts, problem.padding_mode)
        plan.schedule.run(backend, *used)
        if (staged := copies[result_slot]) is None:
            return
        if staged.padded:
            elementwise.fold(
                backend, used[result_slot], arrays[result_slot], problem.padding, problem.padding_mode
            )
        else:
            elementwise.copy(backend, used[result_slot], arrays[result_slot])

    def sum_channels(self, dy: Array, dtype: DType, out: Array) -> Array:
        backend = self.backend
        if dy.ndim > abi.AXES:
            raise ValueError(f"dy has {dy.ndim - 2} spatial axes; kernels_cu takes 1 to {abi.SPATIAL_AXES}")
        shape: Shape = dy.shape[1:2]
        if out is not None:
            out = backend.adopt("out", out)
            check_out(backend, out, shape, dtype, {"dy": dy})
        db = out if out is not None and out.flags.c_contiguous else backend.empty(shape, dtype)
        if db.size:
            dy = elementwise.readable(backend, dy, dtypes.promote(dy.dtype, dy.dtype))
            reductions.bias_gradient(dy.shape, place(backend, dy), dtype, backend.device).run(
                backend, (dy,), db
            )
        return db if out is None or db is out else elementwise.copy(backend, db, out)

    def convert(self, array: Array, dtype: DType, conjugate: bool = False) -> Array:
        destination = elementwise.empty_like(self.backend, array, np.dtype(dtype))
        return elementwise.copy(self.backend, array, destination, conjugate=conjugate)

    def activate(self, z: Array, activation: str, dtype: DType) -> Array:
        return elementwise.activate(self.backend, z, activation, dtype)

    def activation_gradient(self, dy: Array, z: Array, activation: str) -> Array:
        return elementwise.activation_gradient(self.backend, dy, z, activation)
