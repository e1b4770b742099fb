"""The three passes: the public call of each, and which of x, w and y it reads and writes."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

_T = TypeVar("_T")


class Pass(NamedTuple):
    function: str
    """The name of its public call, in both packages."""
    operands: tuple[str, str]
    result: str

    @property
    def roles(self) -> str:
        """For each operand and the result, which of x, w and y it is shaped like, such as ``"ywx"``."""
        return "".join(name[-1] for name in (*self.operands, self.result))

    def in_order(self, x: _T, w: _T, y: _T) -> tuple[_T, _T, _T]:
        """What belongs to x, w and y, in the order of the two operands and the result."""
        first, second, result = ({"x": x, "w": w, "y": y}[role] for role in self.roles)
        return first, second, result

    def by_role(self, first: _T, second: _T, result: _T) -> tuple[_T, _T, _T]:
        """The inverse of :meth:`in_order`."""
        x, w, y = ((first, second, result)[self.roles.index(role)] for role in "xwy")
        return x, w, y


PASSES = {
    "forward": Pass("conv", ("x", "w"), "y"),
    "grad_input": Pass("conv_grad_input", ("dy", "w"), "dx"),
    "grad_weight": Pass("conv_grad_weight", ("dy", "x"), "dw"),
}
CALLS = {**PASSES, "transpose": Pass("conv_transpose", ("x", "w"), "y")}
"""A transposed convolution has a call of its own, although it runs as a ``"grad_input"`` pass."""
