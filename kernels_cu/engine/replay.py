"""Make a repeated call cheap on the host.

Checking arguments and planning take longer than a small kernel runs. But they depend only on the options
and on where the arrays lie, and all that comes of them is some allocations and launches. So the first
call of a kind is recorded, and later ones replay the recording on their own arrays.
"""

from __future__ import annotations

import itertools
import marshal
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernels_cu.engine.cuda_engine import CudaEngine
from kernels_cu.engine.output import share_memory
from kernels_cu.engine.recording import Recorder, Recording
from kernels_cu.runtime import context
from kernels_cu.runtime.backend import Backend
from refconv import core
from refconv.call import OPERAND_NAMES, Call, Options
from refconv.dtypes import Array, DType

_CAPACITY = 4096
COMMON_OPTIONS = Options._fields.index("activation")
"""How many fields of :class:`Options` every call takes."""
_BY_VALUE = 2
"""The last version of marshal's format whose bytes do not depend on which equal objects are the same."""

recordings: dict[tuple[Any, ...], Recording | None] = {}
"""None marks a kind of call that cannot be replayed."""


def call(
    op: str,
    arrays: tuple[Any, ...],
    options: tuple[Any, ...],
    activation: Any = None,
    output_padding: Any = 0,
    rank: int | None = None,
    shape: Any = None,
) -> Array:
    """:func:`refconv.core.conv` or :func:`refconv.core.gradient` on CUDA.

    Args:
        op: A pass, or ``"transpose"``.
        arrays: The two operands, the bias, the residual and ``out``.
        options: The common fields of :class:`Options`, as a plain tuple, which is much quicker to make.
        shape: A gradient's.
    """
    backend = context.backend_for(arrays)
    settings = op, options, activation, output_padding, rank, shape
    try:
        recording = recordings.get(_key(backend, settings, arrays))
    except (TypeError, ValueError):  # A setting cannot be hashed or marshalled.
        recording = None
    if recording is not None and (result := recording.play(backend, arrays)) is not None:
        return result
    return _unfamiliar(backend, settings, arrays)


def _key(backend: Backend, settings: tuple[Any, ...], arrays: Sequence[Any]) -> tuple[Any, ...]:
    """Unlike the numbers themselves, their bytes tell 1 from 1.0 and True, and can be made of a list."""
    op, options, activation, output_padding, rank, shape = settings
    stride, padding, dilation, groups, padding_mode, flip, layout, algorithm, dtype, precision = options
    first, second, bias, residual, out = arrays
    identify = backend.identify
    numbers = marshal.dumps((stride, padding, dilation, groups, flip, output_padding, shape), _BY_VALUE)
    return (
        backend,
        op,
        padding_mode,
        layout,
        algorithm,
        dtype,
        precision,
        activation,
        rank,
        numbers,
        identify(first),
        identify(second),
        bias is None or identify(bias),
        residual is None or identify(residual),
        out is None or identify(out),
    )


def _unfamiliar(backend: Backend, settings: tuple[Any, ...], given: Sequence[Any]) -> Array:
    """Look again with the arguments in their plainest form, and failing that, take the full path."""
    op, common, activation, output_padding, rank, shape = settings
    names = (*OPERAND_NAMES[op], "bias", "residual", "out")
    arrays = [array if array is None else backend.adopt(name, array) for name, array in zip(names, given)]
    first, second, bias, residual, out = arrays

    def compute(on: Any) -> Array:
        options = Options._make((*common, activation, output_padding, rank))
        if op in ("forward", "transpose"):
            return core.conv(CudaEngine(on), op, first, second, bias, residual, options, out)
        return core.gradient(CudaEngine(on), op, first, second, shape, options, out)

    try:
        key = _key(backend, _plain(settings), arrays)
        hash(key)
    except (TypeError, ValueError):  # No key could say all that there is to say about the call.
        return compute(backend)
    return _replay_or_record(backend, key, arrays, compute)


def _replay_or_record(
    backend: Backend, key: tuple[Any, ...], arrays: Sequence[Any], compute: Callable[[Any], Array]
) -> Array:
    """``key`` ends with what the backend makes of each array. ``compute`` takes a backend."""
    if None in key[-len(arrays) :]:
        return compute(backend)
    # One array in two roles, as in conv(x, w, residual=x), gives a recording that suits only such calls.
    places = [(place, array) for place, array in enumerate(arrays) if array is not None]
    key = (*key, *((i, j) for (i, one), (j, other) in itertools.combinations(places, 2) if one is other))
    recording = recordings.get(key)
    if recording is not None and (result := recording.play(backend, arrays)) is not None:
        return result
    if key in recordings:
        return compute(backend)

    recorder = Recorder(backend)
    result = compute(recorder)
    # A recording tells arrays apart by their addresses, so operands that overlap could be confused.
    pairs = itertools.combinations([array for _, array in places], 2)
    if not any(one is not other and share_memory(backend, one, other) for one, other in pairs):
        if len(recordings) >= _CAPACITY:
            recordings.clear()
        recordings[key] = recorder.finish(arrays, result)
    return result


def _plain(value: Any) -> Any:
    """The same with Python's integers. marshal would give only the raw bytes of a NumPy scalar or array."""
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    if value is None or type(value) in (int, bool, str) or isinstance(value, (type, np.dtype)):
        return value
    if isinstance(value, np.integer) and not isinstance(value, np.timedelta64):
        return int(value)
    raise ValueError(f"{type(value).__name__} has no plain form")


class ReplayingEngine:
    """A :class:`refconv.core.Engine` for calls of several steps, such as a pullback. It replays each."""

    __slots__ = ("accumulator", "array", "backend", "upload")

    def __init__(self, *operands: Any) -> None:
        plain = CudaEngine(context.backend_for(operands))
        self.backend, self.accumulator = plain.backend, plain.accumulator
        self.array, self.upload = plain.array, plain.upload

    def _step(
        self, kind: tuple[Any, ...], arrays: tuple[Any, ...], do: Callable[[CudaEngine], Array]
    ) -> Array:
        backend = self.backend
        key = backend, kind, *[array is None or backend.identify(array) for array in arrays]
        return _replay_or_record(backend, key, arrays, lambda on: do(CudaEngine(on)))

    def run(self, call: Call, first: Array, second: Array, bias: Array, residual: Array, out: Array) -> Array:
        arrays = first, second, bias, residual, out
        return self._step(("run", call), arrays, lambda engine: engine.run(call, *arrays))

    def sum_channels(self, dy: Array, dtype: DType, out: Array) -> Array:
        arrays = dy, None, None, None, out
        return self._step(("sum", dtype), arrays, lambda engine: engine.sum_channels(dy, dtype, out))

    def convert(self, array: Array, dtype: DType, conjugate: bool = False) -> Array:
        kind, arrays = ("convert", dtype, conjugate), (array, None, None, None, None)
        return self._step(kind, arrays, lambda engine: engine.convert(array, dtype, conjugate))

    def activate(self, z: Array, activation: str, dtype: DType) -> Array:
        kind, arrays = ("activate", activation, dtype), (z, None, None, None, None)
        return self._step(kind, arrays, lambda engine: engine.activate(z, activation, dtype))

    def activation_gradient(self, dy: Array, z: Array, activation: str) -> Array:
        kind, arrays = ("slope", activation), (dy, z, None, None, None)
        return self._step(kind, arrays, lambda engine: engine.activation_gradient(dy, z, activation))
