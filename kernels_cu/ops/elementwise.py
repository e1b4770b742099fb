"""Launch the kernels of ``elementwise.cu``.

CuPy could do some of this, but its kernels flush float32 subnormals to zero, and the emulator
should run the code that the GPU runs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from kernels_cu.ops import transpose
from kernels_cu.plan import abi, placement
from kernels_cu.runtime.backend import Backend
from kernels_cu.runtime.kernel import Launch, library_kernel
from refconv import dtypes, padding
from refconv.arguments import Pairs, Shape
from refconv.dtypes import Array, DType


@lru_cache(maxsize=4096)
def _prepare(
    name: str,
    template: tuple[str | bool, ...],
    destination: tuple[Shape, Shape],
    source: tuple[Shape, Shape],
    amounts: Pairs,
    mode: str,
    conjugate: bool,
) -> tuple[Launch, np.void]:
    """The launch and the ``Mapping`` for arrays given as (shape, strides)."""
    shape, strides = destination
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
    low = (0,) * (len(shape) - len(amounts)) + tuple(low for low, _ in amounts)

    def axes(values: Sequence[int], fill: int) -> list[int]:
        return [fill] * (abi.AXES - len(order)) + [values[axis] for axis in order]

    count = math.prod(shape)
    periods = (2 * size for size in (*shape, *source[0]))
    index = abi.index_type(count, abi.reach(*destination), abi.reach(*source), *map(abs, low), *periods)
    fields = axes(shape, 1), axes(strides, 0), axes(source[0], 1), axes(source[1], 0), axes(low, 0)
    mapping = abi.struct(index, *fields, count, padding.MODES.index(mode), conjugate)
    kernel = library_kernel("ops/elementwise.cu", name, *template, abi.type_name(index))
    return Launch.thread_each(kernel, count), mapping


def _layout(array: Array, unit: int | None = None) -> tuple[Shape, Shape]:
    """The shape, and the strides in elements or in ``unit`` bytes."""
    unit = unit or array.itemsize
    return array.shape, tuple(
        step // unit if size > 1 else 0 for size, step in zip(array.shape, array.strides)
    )


def _types(*arrays: Array) -> tuple[str, ...]:
    return tuple(abi.type_name(array.dtype) for array in arrays)


def copy(
    backend: Backend,
    source: Array,
    destination: Array,
    amounts: Pairs = (),
    mode: str = "zeros",
    conjugate: bool = False,
) -> Array:
    """Fill and return ``destination``: ``source`` in its dtype, with the last axes padded by ``amounts``.

    A change of layout and nothing else goes to the faster kernel of ``transpose.cu``.
    """
    if not destination.size:
        return destination
    placed = placement.place(backend, source)
    only_moves = not any(map(any, amounts)) and not (conjugate and source.dtype.kind == "c")
    if only_moves and (tiled := transpose.plan(source.shape, placed, placement.place(backend, destination))):
        backend.launch(tiled[0], source, destination, *tiled[1:])
    else:
        template = (*_types(source, destination), placed.is_aligned(source.shape))
        launch, mapping = _prepare(
            "copy", template, _layout(destination), _layout(source, unit=1), amounts, mode, conjugate
        )
        backend.launch(launch, source, destination, mapping)
    return destination


def fold(backend: Backend, padded: Array, destination: Array, amounts: Pairs, mode: str) -> None:
    """The adjoint of :func:`copy` with padding. The sums are taken in ``padded``'s dtype."""
    if destination.size:
        launch, mapping = _prepare(
            "fold", _types(padded, destination), _layout(destination), _layout(padded), amounts, mode, False
        )
        backend.launch(launch, padded, destination, mapping)


def empty_like(backend: Backend, array: Array, dtype: DType) -> Array:
    """A new array with the same order of axes in memory."""
    return placement.empty(backend, array.shape, dtype, placement.order_of(array))


def readable(backend: Backend, array: Array, dtype: DType) -> Array:
    """``array`` if a kernel can read it as ``dtype``, and otherwise a copy that it can."""
    if array.dtype == dtype and placement.place(backend, array).is_aligned(array.shape):
        return array
    return copy(backend, array, empty_like(backend, array, dtype))


def activate(backend: Backend, z: Array, activation: str, dtype: DType) -> Array:
    """``z`` is dense, in any order of axes, and so is the result."""
    y = empty_like(backend, z, dtype)
    if y.size:
        launch, mapping = _prepare(
            "apply_activation", _types(z, y), _layout(y), _layout(z), (), "zeros", False
        )
        backend.launch(launch, z, y, abi.ACTIVATIONS[activation], mapping)
    return y


def activation_gradient(backend: Backend, dy: Array, z: Array, activation: str) -> Array:
    """ReLU only selects, so its gradient is exact in dy's own dtype. SiLU's needs the accumulator's."""
    dy = readable(backend, dy.real, dy.real.dtype if dtypes.level(dy.real.dtype) else z.dtype)
    dz = empty_like(backend, z, dy.dtype if activation == "relu" else z.dtype)
    if dz.size:
        launch, mapping = _prepare(
            "activation_gradient", _types(dy, z, dz), _layout(dz), _layout(dy), (), "zeros", False
        )
        backend.launch(launch, dy, z, dz, abi.ACTIVATIONS[activation], mapping)
    return dz
