"""The NumPy engine: widen and pad, run an algorithm, apply the epilogue, round once.

It takes the batch a few images at a time, so the float64 copies stay small and near the cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from refconv import activations, algorithms, dtypes, memory, padding
from refconv.call import Call
from refconv.dtypes import Array, DType
from refconv.problem import ConvProblem

BATCH_BYTES = 8 << 20
"""The size of the widened images that are worked on at once, unless a single image is larger."""


class NumPyEngine:
    """Implements :class:`refconv.core.Engine`."""

    def array(self, name: str, value: Any) -> Array:
        if hasattr(value, "__cuda_array_interface__"):
            raise TypeError(f"{name} is on the GPU: call kernels_cu, or copy it to the host first")
        if value is None:
            raise TypeError(f"{name} is None; expected an array")
        if type(value) is not np.ndarray and np.ma.is_masked(value):
            raise TypeError(f"{name} has masked elements: say what they count as, with {name}.filled(0)")
        array = np.asarray(value)
        return array.astype(dtypes.check(name, array.dtype), copy=False)

    def upload(self, array: Array) -> Array:
        return array

    def accumulator(self, dtype: DType) -> DType:
        return dtypes.widest(dtype)

    def run(
        self, call: Call, first: Array, second: Array, bias: Array | None, residual: Array | None, out: None
    ) -> Array:
        algorithm = algorithms.choose(call.algorithm, call.op, call.problem)
        _require_memory(call)
        result = np.empty(call.shape, call.dtype)
        target = call.result_view(result)
        first, second = call.operand_views(first, second)
        with np.errstate(all="ignore"):  # Inf and NaN are data here, not accidents.
            if call.op == "grad_weight":
                target[...] = dtypes.round_once(_grad_weight(algorithm, call, first, second), call.dtype)
                return result
            wide = dtypes.widest(call.promoted)
            w = np.ascontiguousarray(second, wide).reshape(call.problem.grouped_w_shape)
            run_pass = _forward if call.op == "forward" else _grad_input
            for images, problem in _batches(call.problem, wide):
                z = run_pass(algorithm, problem, first[images], w)
                if bias is not None:
                    z += bias.astype(wide).reshape(-1, *[1] * problem.rank)
                if residual is not None:
                    z += call.data_view(residual)[images].astype(wide)
                target[images] = dtypes.round_once(activations.activate(z, call.activation), call.dtype)
        return result

    def sum_channels(self, dy: Array, dtype: DType, out: None) -> Array:
        with np.errstate(all="ignore"):
            total = dy.sum(axis=(0, *range(2, dy.ndim)), dtype=dtypes.widest(dy.dtype))
        return dtypes.round_once(total, dtype)

    def convert(self, array: Array, dtype: DType, conjugate: bool = False) -> Array:
        return dtypes.round_once(array.conj() if conjugate else array.copy(), dtype)

    def activate(self, z: Array, activation: str, dtype: DType) -> Array:
        with np.errstate(all="ignore"):
            return dtypes.round_once(activations.activate(z, activation), dtype)

    def activation_gradient(self, dy: Array, z: Array, activation: str) -> Array:
        with np.errstate(all="ignore"):
            return activations.gradient(dy.real.astype(z.dtype), z, activation)


NUMPY = NumPyEngine()


def _require_memory(call: Call) -> None:
    available, wide = memory.physical_bytes(), dtypes.widest(call.promoted)
    memory.require_fits("the result", call.shape, call.dtype, available)
    problem = call.problem
    if problem.batch:
        memory.require_fits("one padded image", problem.after_padding().x_shape[1:], wide, available)
        memory.require_fits("one image's output", problem.y_shape[1:], wide, available)


def _batches(problem: ConvProblem, wide: DType) -> Iterator[tuple[slice, ConvProblem]]:
    """Pieces of the batch, each with its own problem."""
    elements = math.prod(problem.after_padding().x_shape[1:]) + math.prod(problem.y_shape[1:])
    for images in memory.spans(problem.batch, max(1, BATCH_BYTES // (elements * wide.itemsize))):
        yield images, replace(problem, batch=images.stop - images.start)


def _padded_x(problem: ConvProblem, x: Array, wide: DType) -> Array:
    padded = padding.pad(x, problem.padding, problem.padding_mode, wide)
    return padded.reshape(problem.after_padding().grouped_x_shape)


def _grouped_dy(problem: ConvProblem, dy: Array, wide: DType) -> Array:
    return np.ascontiguousarray(dy, wide).reshape(problem.grouped_y_shape)


def _forward(algorithm: algorithms.Algorithm, problem: ConvProblem, x: Array, w: Array) -> Array:
    y = algorithm.forward(problem.after_padding(), _padded_x(problem, x, w.dtype), w)
    return y.reshape(problem.y_shape)


def _grad_input(algorithm: algorithms.Algorithm, problem: ConvProblem, dy: Array, w: Array) -> Array:
    inner = problem.after_padding()
    dx = algorithm.grad_input(inner, _grouped_dy(problem, dy, w.dtype), w).reshape(inner.x_shape)
    return padding.fold(dx, problem.size, problem.padding, problem.padding_mode)


def _grad_weight(algorithm: algorithms.Algorithm, call: Call, dy: Array, x: Array) -> Array:
    wide = dtypes.widest(call.promoted)
    dw = np.zeros(call.problem.grouped_w_shape, wide)
    for images, problem in _batches(call.problem, wide):
        dw += algorithm.grad_weight(
            problem.after_padding(),
            _grouped_dy(problem, dy[images], wide),
            _padded_x(problem, x[images], wide),
        )
    return dw.reshape(call.problem.w_shape)
