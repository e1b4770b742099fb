"""Convolution as a linear map from ``x.ravel()`` to ``y.ravel()``.

The matrix has a row for each output and an entry for each of that output's terms. To find the entries'
columns, number the elements of x and pass the numbers through the padding and the windows in place of
the values.

SciPy takes long to import, so it is imported by the calls that need it.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from refconv import algorithms, arguments, core, dtypes, memory, windows, wrapping
from refconv.arguments import Ints, Layout, Padding, PaddingMode, Shape
from refconv.call import Call, Options, describe
from refconv.dtypes import Array, DType
from refconv.engine import NUMPY

if TYPE_CHECKING:
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import LinearOperator

_BYTES_PER_TERM = 80
"""Room for a term's row, column and value, for their copy without the padding, and for the result."""


def as_matrix(
    w: ArrayLike,
    x_shape: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    flip: bool = False,
    layout: Layout = "channels_first",
    dtype: DTypeLike | None = None,
) -> csr_array:
    """The SciPy sparse array ``M`` for which ``M @ x.ravel()`` is ``conv(x, w).ravel()``.

    The options are those of :func:`conv`. A weight of zero is stored, so the pattern depends on the shapes
    alone. Zero padding has no entries. Taps that another padding mode sends to the same input share one
    entry, their sum.

    Args:
        w: The weights, as :func:`conv` takes them.
        x_shape: The shape of x in the given layout, with or without a batch axis.
        dtype: The entries' dtype: by default w's, or int64 for integers. SciPy has no 16-bit floats, so
            those give float32.

    Raises:
        MemoryError: If building the matrix would take more than the machine's memory.

    Example:
        >>> as_matrix([[[-1, 1]]], (1, 4)).toarray()
        array([[-1,  1,  0,  0],
               [ 0, -1,  1,  0],
               [ 0,  0, -1,  1]])
    """
    from scipy.sparse import coo_array

    options = Options.of(locals())
    call, weights = _describe(w, x_shape, options)
    stored = _scipy_dtype(call.dtype, requested=dtype is not None)
    _require_memory(call)
    rows, columns, values = _terms(call, weights)
    inside = columns >= 0
    matrix = coo_array((values[inside], (rows[inside], columns[inside])), shape=_matrix_shape(call)).tocsr()
    matrix.data = dtypes.round_once(matrix.data, stored)
    return matrix


def as_operator(
    w: ArrayLike,
    x_shape: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    flip: bool = False,
    layout: Layout = "channels_first",
    algorithm: str = "auto",
    dtype: DTypeLike | None = None,
) -> LinearOperator:
    """The map of :func:`as_matrix` as a SciPy ``LinearOperator``, which builds no matrix.

    Its product is :func:`conv`, and its adjoint's is :func:`conv_grad_input`. It keeps a copy of w, in the
    dtype that :func:`as_matrix` would have. A product's dtype is the promotion of that and the vector's.

    Example:
        >>> difference = as_operator([[[-1.0, 1.0]]], (1, 4))
        >>> difference @ [1.0, 2.0, 4.0, 8.0], difference.H @ [1.0, 1.0, 1.0]
        (array([1., 2., 4.]), array([-1.,  0.,  0.,  1.]))
    """
    from scipy.sparse.linalg import LinearOperator

    options = Options.of(locals())
    call, weights = _describe(w, x_shape, options)
    # Refuse a bad algorithm now, not at the first product.
    algorithms.choose(call.algorithm, call.problem, dtypes.widest(call.dtype))
    weights = NUMPY.convert(weights, _scipy_dtype(call.dtype, requested=dtype is not None))
    shape = call.data_shape(call.problem.x_shape)
    given = {**options._replace(dtype=None)._asdict(), "w": weights, "x_shape": shape}

    def forward(x: Array) -> Array:
        return core.run(NUMPY, "forward", {**given, "x": NUMPY.array("x", x).reshape(shape)}).ravel()

    def adjoint(dy: Array) -> Array:
        return core.run(
            NUMPY, "grad_input", {**given, "dy": NUMPY.array("dy", dy).reshape(call.shape)}
        ).ravel()

    return LinearOperator(_matrix_shape(call), matvec=forward, rmatvec=adjoint, dtype=weights.dtype)


class _Unknown(NamedTuple):
    """An array of which only the description exists."""

    shape: Shape
    dtype: DType


def _describe(w: ArrayLike, x_shape: Ints, options: Options) -> tuple[Call, Array]:
    """The forward call on an x of this shape and of w's dtype, and w as an array."""
    weights = core.operand(NUMPY, "w", w)
    x = _Unknown(arguments.shape("x_shape", x_shape), weights.dtype)
    return describe("forward", x, weights, options), weights


def _scipy_dtype(dtype: DType, requested: bool) -> DType:
    if dtype not in (dtypes.FLOAT16, dtypes.BFLOAT16):
        return dtype
    if requested:
        raise TypeError(f"dtype is {dtype}, which SciPy does not compute in; expected float32 or wider")
    return dtypes.FLOAT32


def _matrix_shape(call: Call) -> tuple[int, int]:
    return math.prod(call.problem.y_shape), math.prod(call.problem.x_shape)


def _require_memory(call: Call) -> None:
    problem, available = call.problem, memory.physical_bytes()
    terms = math.prod(problem.y_shape) * math.prod(problem.w_shape[1:])
    numbered = math.prod(problem.x_shape) + math.prod(windows.inner(problem).x_shape)
    needed = terms * _BYTES_PER_TERM + numbered * dtypes.INT64.itemsize
    if needed > available:
        raise MemoryError(
            f"the matrix has shape {_matrix_shape(call)} and up to {terms:,} entries, and building it needs "
            f"{memory.format_bytes(needed)}, but there is only {memory.format_bytes(available)} of memory: "
            "as_operator builds no matrix"
        )


def _terms(call: Call, w: Array) -> tuple[Array, ...]:
    """The row, column and weight of every product. One with zero padding has the column -1."""
    problem = call.problem

    def numbers(shape: Shape, start: int) -> Array:
        """Each element's place in the caller's raveled array, as (N, C, *size)."""
        return call.data_view(np.arange(start, start + math.prod(shape)).reshape(call.data_shape(shape)))

    x, inner = (
        windows.gather(problem, numbers(problem.x_shape, start=1), dtypes.INT64),
        windows.inner(problem),
    )
    met = np.stack([x[..., *inner.window(tap)] for tap in np.ndindex(problem.taps)], axis=3) - 1
    batch, groups, k, outputs = *problem.grouped_y_shape[:3], math.prod(problem.out_size)
    terms, sums = math.prod(problem.w_shape[1:]), dtypes.widest(w.dtype)
    if dtypes.is_integer(sums) and terms * wrapping.size_by_values(w) >= 2**63:
        sums = dtypes.widest(call.dtype)  # The taps that meet one input are added up.
    return np.broadcast_arrays(
        numbers(problem.y_shape, start=0).reshape(batch, groups, k, 1, outputs),
        met.reshape(batch, groups, 1, terms, outputs),
        call.weight_view(w).astype(sums).reshape(groups, k, terms, 1),
    )
