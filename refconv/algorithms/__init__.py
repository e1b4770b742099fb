"""The NumPy algorithms. Each is a module with ``forward``, ``grad_input`` and ``grad_weight``.

An algorithm sees the simplest problem: already padded, with contiguous arrays of one wide dtype, and
with the groups on an axis of their own.

    x, dx   (batch, group, c, *size)      c: an input channel of the group
    w, dw   (group, k, c, *taps)          k: an output channel of the group
    y, dy   (batch, group, k, *out)

The gradients are plain transposes. The caller conjugates complex operands.
"""

from __future__ import annotations

from typing import Protocol

from refconv import arguments
from refconv.algorithms import direct, im2col, implicit_gemm
from refconv.dtypes import Array
from refconv.problem import ConvProblem


class Algorithm(Protocol):
    def forward(self, problem: ConvProblem, x: Array, w: Array) -> Array: ...
    def grad_input(self, problem: ConvProblem, dy: Array, w: Array) -> Array: ...
    def grad_weight(self, problem: ConvProblem, dy: Array, x: Array) -> Array: ...


ALGORITHMS: dict[str, Algorithm] = {"direct": direct, "im2col": im2col, "implicit_gemm": implicit_gemm}


def choose(name: str, op: str, problem: ConvProblem) -> Algorithm:
    """The algorithm that ``algorithm=name`` means for this pass and problem."""
    if arguments.choice("algorithm", name, ("auto", *ALGORITHMS)) != "auto":
        return ALGORITHMS[name]
    # With one channel in and one out, the matrix product has nothing to reuse and cannot repay its copy.
    return direct if problem.group_in_channels == problem.group_out_channels == 1 else im2col
