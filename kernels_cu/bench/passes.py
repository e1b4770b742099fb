"""For each pass, the name of its public call and the assert that judges it."""

from __future__ import annotations

from collections.abc import Callable

from refconv import testing

CALLS = {"forward": "conv", "grad_input": "conv_grad_input", "grad_weight": "conv_grad_weight"}
ASSERTS: dict[str, Callable[..., float]] = {
    "forward": testing.assert_conv,
    "grad_input": testing.assert_grad_input,
    "grad_weight": testing.assert_grad_weight,
}
