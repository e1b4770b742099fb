"""For each pass, the arguments of its public call and the assert that judges it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from refconv import testing
from refconv.dtypes import Array
from refconv.passes import PASSES

ASSERTS: dict[str, Callable[..., float]] = {
    "forward": testing.assert_conv,
    "grad_input": testing.assert_grad_input,
    "grad_weight": testing.assert_grad_weight,
}


def arguments(op: str, x: Array, w: Array, dy: Array) -> tuple[Any, ...]:
    """The positional arguments of the call. Its assert takes the result, and then the same."""
    first, second, like_result = PASSES[op].in_order(x, w, dy)
    return (first, second) if op == "forward" else (first, second, like_result.shape)
