"""A golden oracle for convolutions, with no tolerance to guess.

It needs no GPU, no CuPy and no pytest, and takes NumPy, CuPy, PyTorch, JAX and MLX arrays.
"""

from refconv.testing.diagnose.conformance import Report, WeakCheckWarning, check
from refconv.testing.generate.case import Case
from refconv.testing.generate.generation import cases
from refconv.testing.judge.asserts import (
    WeakBoundWarning,
    assert_conv,
    assert_conv_transpose,
    assert_grad_bias,
    assert_grad_input,
    assert_grad_weight,
    assert_quantized_conv,
)

__all__ = [
    "Case",
    "Report",
    "WeakBoundWarning",
    "WeakCheckWarning",
    "assert_conv",
    "assert_conv_transpose",
    "assert_grad_bias",
    "assert_grad_input",
    "assert_grad_weight",
    "assert_quantized_conv",
    "cases",
    "check",
]
