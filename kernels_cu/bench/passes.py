"""For each pass, the name of its public call, that call's arguments, and the assert that judges it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from refconv import testing
from refconv.dtypes import Array

CALLS = {"forward": "conv", "grad_input": "conv_grad_input", "grad_weight": "conv_grad_weight"}
ASSERTS: dict[str, Callable[..., float]] = {
    "forward": testing.assert_conv,
    "grad_input": testing.assert_grad_input,
    "grad_weight": testing.assert_grad_weight,
}


def arguments(op: str, x: Array, w: Array, dy: Array) -> tuple[Any, ...]:
    """The positional ones of the call, and of its assert after the result."""
    return {"forward": (x, w), "grad_input": (dy, w, x.shape), "grad_weight": (dy, x, w.shape)}[op]
