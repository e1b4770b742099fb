"""The least time that a pass can take: that of moving its bytes or of doing its arithmetic, if longer."""

from __future__ import annotations

import math
from typing import Literal

from refconv.dtypes import DType
from refconv.problem import ConvProblem

Bound = Literal["memory", "arithmetic"]


def flops(problem: ConvProblem, dtype: DType) -> int:
    """Any pass's: a multiplication and an addition for each term, padding included; eight if complex."""
    terms = math.prod(problem.y_shape) * math.prod(problem.w_shape[1:])
    return terms * (8 if dtype.kind == "c" else 2)


def floor(traffic: int, operations: int, byte_rate: float, operation_rate: float) -> tuple[float, Bound]:
    """The microseconds, and what sets them."""
    moving, computing = 1e6 * traffic / byte_rate, 1e6 * operations / operation_rate
    return (moving, "memory") if moving >= computing else (computing, "arithmetic")
