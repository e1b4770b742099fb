"""The CUDA engine's side of the ``vjp`` calls: what the forward launch keeps, and how the pullback uses it.

    forward:     y and the activation's slopes, in one launch
    pullback:    dz = dy * slope and db, in one launch; then the passes of dx and dw

A small depthwise filter has one launch for the whole pullback. If that computes the slopes again, the
forward launch keeps only the bias.

That is for a layer whose arrays have one real dtype. Any other follows the chain rule of ``refconv.core``.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any

from kernels_cu.algorithms.sliding_window import backward
from kernels_cu.dispatch import planner
from kernels_cu.engine import fastest
from kernels_cu.engine.cuda_engine import CudaEngine
from kernels_cu.ops import elementwise, grad_epilogue, gradient_parts
from kernels_cu.plan.epilogue import Epilogue, leak_of
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.steps import Plan, Step
from kernels_cu.plan.task import Task, as_given
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.elements import accumulator
from refconv import activations, dtypes
from refconv.call import NO_ADDENDS, Addends, Call, other_pass
from refconv.core import Gradients, Layer
from refconv.dtypes import Array, DType

_SHORT_SUM = 64
"""Two bfloat16 parts hold 16 bits. In a shorter sum, float32's own rounding would not hide the rest."""


@lru_cache(maxsize=4096)
def _keeping(call: Call) -> Call:
    return replace(call, keeps_slopes=True)


@lru_cache(maxsize=4096)
def _gradient_pass(call: Call, op: str, dtype: DType, is_scaled: bool) -> Call:
    return replace(other_pass(call, op, call.promoted, dtype), is_scaled=is_scaled)


def _only_selects(call: Call) -> bool:
    return call.activation is not None and activations.row_of(call.activation).only_selects


@lru_cache(maxsize=4096)
def _in_parts(call: Call, device: Device) -> tuple[int, Call] | None:
    """How many parts of the layer's dtype carry dz, and the call whose result has a channel for each.

    None if an algorithm was asked for that does not take those channels.
    """
    if call.promoted.itemsize > 2 or call.precision == "mixed" or not call.activation or _only_selects(call):
        return 1, call
    problem, field = call.problem, "out_channels" if call.op == "forward" else "in_channels"
    channels = getattr(problem, field)
    dx_terms = channels // problem.groups * math.prod(problem.taps)
    dx_terms //= math.prod(problem.stride) if call.op == "forward" else 1
    shortest = min(dx_terms, problem.batch * math.prod(problem.out_size))
    parts = 3 if call.promoted == dtypes.BFLOAT16 and shortest < _SHORT_SUM else 2
    problem = replace(problem, **{field: channels * parts})
    usable = (
        (*planner.CHOOSERS, *planner.applicable(op, problem, call.promoted, device, transforms=True))
        for op in ("grad_weight", "grad_input" if call.op == "forward" else "forward")
    )
    return (
        (parts, replace(call, problem=problem)) if all(call.algorithm in names for names in usable) else None
    )


def _channels_last(call: Call, data: Placement) -> bool:
    """Whether results are, if they follow ``data``."""
    return call.channels_last or call.data_view(data).is_channels_last


def _dz_plan(
    dy: Placement,
    slopes: Placement | None,
    scales: Placement | None,
    x: Placement,
    call: Call,
    dtype: DType,
    parts: int,
    bias_dtype: DType | None,
    for_residual: bool,
    device: Device,
) -> Plan:
    """Gives dz, then db and the residual's gradient if they are wanted."""
    dy, slopes = call.data_view(dy), slopes and call.data_view(slopes)
    last, (batch, channels, *size) = _channels_last(call, x), dy.shape
    if slopes and not slopes.is_contiguous(last):
        last = not last
    dz = Placement.dense("dz", (batch, channels * parts, *size), dtype, last)
    db = None if bias_dtype is None else Placement.dense("db", (channels,), bias_dtype)
    rounded = Placement.dense("rounded dz", dy.shape, dtype, last) if for_residual and parts > 1 else None
    leak = leak_of(call.activation)
    steps = grad_epilogue.activation_gradient(dy, slopes, scales, leak, dz, rounded, db, device)
    extras = [db] if db else []
    if for_residual:
        written = rounded or dz
        dresidual = Placement.dense("dresidual", dy.shape, dtype, _channels_last(call, x))
        if written.element_strides == dresidual.element_strides:
            dresidual = written
        else:
            steps += elementwise.copy(written, dresidual)
        extras.append(as_given(call, dresidual))
    return Plan(steps, as_given(call, dz), extras=tuple(extras))


@lru_cache(maxsize=4096)
def _has_one_walk(call: Call, device: Device) -> bool:
    """Whether ``sliding_window_backward`` may serve the layer."""
    is_allowed = call.op == "forward" and call.algorithm in (*planner.CHOOSERS, "sliding_window")
    return is_allowed and backward.takes(call.problem, call.promoted, call.channels_last, device)


def _one_walk_plan(
    dy: Placement,
    x: Placement,
    w: Placement,
    kept: Placement | None,
    call: Call,
    bias_dtype: DType | None,
    wanted: frozenset[str],
    device: Device,
) -> Plan:
    """Gives those of dx, dw and db that are wanted."""
    problem, dtype, last = call.problem, x.dtype, _channels_last(call, x) and call.problem.in_channels > 1
    steps: list[Step] = []

    def dense(name: str, array: Placement, last: bool) -> Placement:
        if array.is_aligned and array.is_contiguous(last):
            return array
        copy = Placement.dense(f"copy of {name}", array.shape, array.dtype, last)
        steps.extend(elementwise.copy(array, copy))
        return copy

    dy, x = dense("dy", call.data_view(dy), last), dense("x", call.data_view(x), last)
    if kept and kept.ndim > 1:
        kept = dense("slopes", call.data_view(kept), last)
    taps = dense("w", call.weight_view(w), False)
    dx = Placement.dense("dx", x.shape, dtype, last) if "x" in wanted else None
    dw = Placement.dense("dw", w.shape, dtype) if "w" in wanted else None
    db = (
        Placement.dense("db", w.shape[:1], bias_dtype)
        if bias_dtype is not None and "bias" in wanted
        else None
    )
    sums = dw and Placement.dense("flipped dw" if call.flip else "dw", taps.shape, dtype)
    task = Task("grad_input", problem, dy, taps, x, Epilogue(dtype), device, last)
    steps += backward.steps(task, call.activation, kept, backward.Results(dx, sums, db))
    if sums and dw and call.flip:
        steps += elementwise.copy(sums, call.weight_view(dw))
    first, *others = filter(None, (dx and as_given(call, dx), dw, db))
    return Plan(tuple(steps), first, extras=tuple(others))


def _named(results: Any, names: frozenset[str]) -> dict[str, Array]:
    """A plan's results, which are those of the gradients that ``names`` has, in their order."""
    ordered = (name for name in ("dz", *Gradients._fields) if name in names)
    return dict(zip(ordered, results if isinstance(results, tuple) else (results,), strict=True))


class TrainingEngine(CudaEngine):
    """Implements :class:`refconv.core.Differentiator`. It keeps the slopes, or else the 1D bias."""

    __slots__ = ()

    def run_and_keep(self, call: Call, x: Array, w: Array, addends: Addends) -> tuple[Array, Array]:
        backend, arrays = self.backend, (x, w, *addends, None)

        def make(x: Any, w: Any, bias: Any, residual: Any, _: None) -> Plan:
            problem, placed = call.problem, (x, w, Addends(bias, residual), None)
            assert call.activation
            may_recompute = not residual and _has_one_walk(call, backend.device)
            if may_recompute and backward.recomputes(problem, call.promoted, call.activation):
                plain = fastest.tuned(call, backend, arrays, *placed)
                if plan := backward.keeping_bias(plain, problem.out_channels, call.promoted):
                    return plan
            return fastest.tuned(_keeping(call), backend, arrays, *placed)

        y, kept = self._prepare((call, "keeping"), arrays, make).plan.run(arrays)
        return y, kept

    def _slopes(self, layer: Layer) -> Array:
        call, x, w, _, kept = layer
        if kept is None or kept.ndim > 1:
            return kept
        return self.run(_keeping(call), x, w, Addends(kept), None)[1]

    def activation_gradient(self, layer: Layer, dy: Array) -> Array:
        """A gradient that only selects is exact in dy's own dtype. Any other needs the accumulator's."""
        call, dy = layer.call, dy.real
        dtype = dy.dtype if _only_selects(call) and dtypes.level(dy.dtype) else accumulator(call.promoted)
        return self._dz(layer, dy, dtype, 1, frozenset({"residual"}))["residual"]

    def _dz(
        self, layer: Layer, dy: Array, dtype: DType, parts: int, wanted: frozenset[str], scales: Array = None
    ) -> dict[str, Array]:
        bias_dtype = layer.addend_dtypes.bias if "bias" in wanted else None
        settings = layer.call, dtype, parts, bias_dtype, "residual" in wanted, self.backend.device
        results = self._map(_dz_plan, (dy, self._slopes(layer), scales, layer.x), *settings)
        return _named(results, wanted - {"x", "w"} | {"dz"})

    def fused_gradients(self, layer: Layer, dy: Array, wanted: frozenset[str]) -> Gradients | None:
        call, x, w, (bias_dtype, residual_dtype), kept = layer
        dtype, device = x.dtype, self.backend.device
        is_uniform = dtype == w.dtype == dy.dtype and (residual_dtype is None or residual_dtype == dtype)
        has_real_bias = bias_dtype is None or dtypes.level(bias_dtype) == 1
        if not (is_uniform and has_real_bias and dtypes.level(dtype) == 1):
            return None
        if _has_one_walk(call, device) and len(wanted & {"x", "w"}) >= (1 if call.activation else 2):
            results = self._map(_one_walk_plan, (dy, x, w, kept), call, bias_dtype, wanted, device)
            found = _named(results, wanted - {"residual"})
            if "residual" in wanted:
                found |= self._dz(layer, dy, dtype, 1, wanted & {"residual"})
            return Gradients._make(map(found.get, Gradients._fields))

        split = _in_parts(call, device) if wanted & {"x", "w"} else (1, call)
        if not split or not (call.activation or "residual" in wanted):
            return None
        parts, call = split
        scales = None
        if parts > 1 and dtype == dtypes.FLOAT16:
            scales = self._map(gradient_parts.scales, (dy, w), leak_of(call.activation), device)
        found = self._dz(layer, dy, dtype, parts, wanted, scales)
        axis = 0 if call.op == "forward" else w.ndim - 1 if call.channels_last else 1  # that of dz's channels
        if parts > 1 and "x" in wanted:
            w = self._map(gradient_parts.repeated_weights, (w, scales), axis, parts)
        dx_pass, dw_pass = layer._replace(w=w).passes(found["dz"])
        dx = self._pass(call, *dx_pass, x, dtype, scales) if "x" in wanted else None
        dw = self._pass(call, *dw_pass, x, dtype if parts == 1 else dtypes.FLOAT32) if "w" in wanted else None
        if parts > 1 and dw is not None:
            dw = self._map(gradient_parts.added_parts, (dw, scales), axis, parts, dtype)
        return Gradients(dx, dw, found.get("bias"), found.get("residual"))

    def _pass(
        self, call: Call, op: str, first: Array, second: Array, x: Array, dtype: DType, factor: Array = None
    ) -> Array:
        """dz may be in an algorithm's layout, so the result takes its order in memory from x."""
        call = _gradient_pass(call, op, dtype, factor is not None)
        arrays = first, second, factor, x, None

        def make(first: Any, second: Any, _: Any, x: Any, __: None) -> Plan:
            result = Placement.dense("result", call.shapes[2], dtype, _channels_last(call, x))
            out = as_given(call, result, op != "grad_weight")
            return fastest.tuned(call, self.backend, arrays, first, second, NO_ADDENDS, out)

        return self._prepare((call, "like x"), arrays, make).plan.run(arrays)
