"""Keep integer sums from wrapping around when a floating result was asked for.

Both packages sum integers in int64, which is exact, but only modulo 2^64. A float64 sum never wraps, but
loses the small difference of two large terms. Together they give the answer: the float64 sum says how many
times the int64 sum went round, and the int64 sum has the low bits.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refconv import dtypes
from refconv.call import Addends, Call
from refconv.dtypes import Array, DType

_TURN = 2.0**64

Size = Callable[[Array], int]
"""Gives a bound on the absolute values of an integer array."""


def size_by_dtype(array: Array) -> int:
    return 1 if array.dtype.kind == "b" else 2 ** (8 * array.dtype.itemsize - (array.dtype.kind == "i"))


def size_by_values(array: Array) -> int:
    """On a GPU, looking at the values would make the host wait, so there the dtype has to do."""
    if not isinstance(array, np.ndarray):
        return size_by_dtype(array)
    return max(int(array.max(initial=0)), -int(array.min(initial=0)))


def threatens(call: Call, first: Array, second: Array, addends: Addends, size: Size = size_by_dtype) -> bool:
    """Whether a sum of this pass could leave int64 on its way to a floating result."""
    if not dtypes.is_integer(call.promoted) or dtypes.is_integer(call.dtype):
        return False
    problem = call.problem
    taps, outputs = math.prod(problem.taps), math.prod(problem.out_size)
    folds = 1 if problem.padding_mode == "zeros" else outputs  # Every output may read the same element.
    terms = {
        "forward": problem.group_in_channels * taps,
        "grad_input": problem.group_out_channels * taps * folds,
        "grad_weight": problem.batch * outputs,
    }[call.op]
    added = sum(size(addend) for addend in addends if addend is not None)
    return terms * size(first) * size(second) + added >= 2**63


def threatens_bias_gradient(dy: Array, dtype: DType) -> bool:
    """The same for the sum of ``(N, K, *size)`` to ``(K,)``."""
    if not dtypes.is_integer(dy.dtype) or dtypes.is_integer(dtype):
        return False
    terms = dy.shape[0] * math.prod(dy.shape[2:])
    return all(terms * size(dy) >= 2**63 for size in (size_by_dtype, size_by_values))


def repair(result: Array, wrapped: Array, rough: Array, convert: Callable[[Array, DType], Array]) -> Array:
    """Correct the elements of ``result`` whose int64 sums, ``wrapped``, are far from their float64 sums."""
    device: Any = contextlib.nullcontext() if isinstance(result, np.ndarray) else result.device
    with device:  # NumPy hands these functions to CuPy for its arrays.
        turns = np.rint((rough - wrapped) / _TURN)
        np.copyto(result, convert(wrapped + turns * _TURN, result.dtype), where=turns != 0)
    return result
