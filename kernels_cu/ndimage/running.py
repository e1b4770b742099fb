"""Run a request on an array. A repeated call finds its program, and its weights on the GPU, in a cache."""

from __future__ import annotations

import math
import sys
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kernels_cu.engine.cuda_engine import CudaEngine
from kernels_cu.ndimage import arguments, large_filters, planning, programs
from kernels_cu.ndimage.programs import WEIGHTS, Program
from kernels_cu.ndimage.recipes import Recipe, Request
from kernels_cu.plan.placement import Placement
from kernels_cu.runtime import context, foreign
from kernels_cu.runtime.backend import Backend
from refconv import dtypes
from refconv.arguments import Shape, require_unmasked
from refconv.dtypes import Array, DType

_CAPACITY = 256
_NO_WEIGHTS = (None,) * len(WEIGHTS)
_SCALARS = {type(None), bool, int, float, complex, str}


class _Translation(NamedTuple):
    program: Program
    table: Array
    """The weights that came from the host, on the GPU."""
    promotes: bool


_translations: dict[Hashable, _Translation] = {}
_captured: dict[int, Array] = {}
"""The tables that a CUDA graph reads, which must outlive their place in the cache."""


def apply(request: Request, input: Any, output: Any) -> Array:
    backend = context.backend_for((input,))
    input, is_new = _array(backend, "input", input), arguments.names_a_dtype(output)
    if not is_new:
        output = _output(backend, output, input.shape)
    weights = [backend.adopt("weights", each) for each in request.weights]
    stay = _may_stay(backend, weights, input.dtype)
    weights = weights if stay else [on_host(each) for each in weights]
    is_complex = input.dtype.kind == "c" or any(each.dtype.kind == "c" for each in weights)
    dtype = arguments.result_dtype(output, input.dtype, is_complex)

    program, table, promotes = _translation(backend, request, weights, stay, input, dtype)
    if table is not None and _is_capturing(backend):
        _captured[id(table)] = table
    if is_complex:
        arguments.check_promotion(output, promotes)
    output = backend.empty(input.shape, dtype) if is_new else output
    operands = input, *(*(weights if stay else [table]), *_NO_WEIGHTS)[: len(WEIGHTS)]
    engine = CudaEngine(backend)
    if not (is_complex and program.is_magnitude):
        return engine.fill(planning.plan, program, (*operands, output))
    # The kernels see a complex number as two real ones, so they cannot square it.
    alone = (replace(program, terms=(term,), is_magnitude=False) for term in program.terms)
    terms = (
        engine.fill(planning.plan, each, (*operands, backend.empty(input.shape, dtype))) for each in alone
    )
    with np.errstate(all="ignore"):
        output[...] = np.sqrt(sum(term * term for term in terms))
    return output


def _translation(
    backend: Backend, request: Request, weights: list[Array], stay: bool, input: Array, dtype: DType
) -> _Translation:
    """Weights that stay on the GPU count by their placement, and the others by their values."""
    try:
        described = tuple((w.shape, w.dtype, w.strides) for w in weights) if stay else _frozen(weights)
        options = _frozen((*request.options, request.cval))
        key: Hashable = backend, request.recipe, options, described, input.ndim, input.dtype, dtype
    except TypeError:  # An option is not plain, such as a generator.
        key = None
    if known := _translations.get(key):
        return known
    if stay:
        weights = [Placement(name, w.shape, w.dtype, w.strides) for name, w in zip(WEIGHTS, weights)]
    recipe, constant = checked(request, weights, input.ndim, input.dtype)
    program, table = programs.translate(recipe, constant, input.dtype, dtype)
    translation = _Translation(program, _uploaded(backend, table), recipe.promotes)
    if len(_translations) >= _CAPACITY:
        _translations.clear()
    if key:
        _translations[key] = translation
    return translation


def checked(request: Request, weights: Sequence[Any], rank: int, input: DType) -> tuple[Recipe, complex]:
    """The request's recipe and its constant."""
    has_complex_weights = any(each.dtype.kind == "c" for each in weights)
    recipe = request.recipe(rank, *weights, *request.options)
    return recipe, arguments.constant(request.cval, input, has_complex_weights)


def on_host(weights: Any) -> Array:
    """As float64 or complex128. For an array on the GPU, this waits for the work that is queued there."""
    if foreign.is_array(weights):
        weights = context.backend_for((weights,)).array("weights", weights).get()
    require_unmasked("weights", weights)
    array = np.asarray(weights)
    return array.astype(dtypes.COMPLEX128 if array.dtype.kind == "c" else dtypes.FLOAT64, copy=False)


def _uploaded(backend: Backend, table: Array) -> Array:
    if not table.size:
        return None
    uploaded = backend.upload(table)
    if not backend.device.is_emulated:
        uploaded[:1].get()  # Wait until it has arrived, as a later call may read it from another stream.
    return uploaded


def _is_capturing(backend: Backend) -> bool:
    return not backend.device.is_emulated and sys.modules["cupy"].cuda.get_current_stream().is_capturing()


def _may_stay(backend: Backend, weights: Sequence[Any], input: DType) -> bool:
    """Whether the kernels can read the caller's weights where they are, as planning needs no look at them."""
    if not 0 < len(weights) <= len(WEIGHTS):
        return False
    for each in weights:
        is_float = type(each) is backend.array_type and each.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
        if not is_float or each.dtype != weights[0].dtype:
            return False
        backend.array("weights", each)  # It must be on the input's GPU.
        if math.gcd(backend.address(each), *each.strides) % each.itemsize:
            return False
    if input.kind in "iu" and input.itemsize == 2:  # Whether float32 sums are exact depends on the weights.
        return False
    return not large_filters.might_take(weights[0].shape, input)


def _array(backend: Backend, name: str, value: Any) -> Array:
    if isinstance(value, backend.array_type):
        arguments.dtype(name, value.dtype)
    return backend.array(name, value)


def _output(backend: Backend, output: Any, shape: Shape) -> Array:
    output = backend.adopt("out", output)
    if not isinstance(output, backend.array_type):
        kind, expected = type(output), backend.array_type.__module__
        raise TypeError(
            f"output is a {kind.__module__}.{kind.__name__}; expected a dtype, or a {expected} array"
        )
    if not output.dtype.isnative:
        raise RuntimeError(f"output has dtype {output.dtype}; expected the machine's byte order")
    if output.shape != shape:
        raise RuntimeError(f"output has shape {output.shape}; expected {shape}, the input's")
    return output


def _frozen(value: Any) -> Hashable:
    """Equal only for values of the same type, as 1 may be right where 1.0 is an error."""
    kind = type(value)
    if kind in (tuple, list):
        kinds = tuple(map(type, value))
        return kinds, tuple(value if _SCALARS.issuperset(kinds) else map(_frozen, value))
    if kind in _SCALARS or isinstance(value, np.number):
        return value
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.dtype, value.shape, value.tobytes()
    raise TypeError
