"""The definition of convolution, one tap at a time.

    y[n, g, k, o] = sum over c and tap of  x[n, g, c, o * stride + tap * dilation] * w[g, k, c, tap]

For a fixed tap, the positions ``o * stride + tap * dilation`` are a strided slice of x, so the loop
over outputs disappears into NumPy. The gradients sum the same products over other indices.
"""

from __future__ import annotations

import numpy as np

from refconv.dtypes import Array
from refconv.problem import ConvProblem


def forward(problem: ConvProblem, x: Array, w: Array) -> Array:
    """Add up, for each tap, the input shifted by that tap times the tap's weights."""
    y = np.zeros(problem.grouped_y_shape, x.dtype)
    for tap in np.ndindex(problem.taps):
        shifted = x[..., *problem.window(tap)]  # (batch, group, c, *out)
        y += np.einsum("ngc...,gkc->ngk...", shifted, w[..., *tap])
    return y


def grad_input(problem: ConvProblem, dy: Array, w: Array) -> Array:
    """Send each output's gradient back to the inputs that it read."""
    dx: Array = np.zeros(problem.grouped_x_shape, dy.dtype)
    for tap in np.ndindex(problem.taps):
        dx[..., *problem.window(tap)] += np.einsum("ngk...,gkc->ngc...", dy, w[..., *tap])
    return dx


def grad_weight(problem: ConvProblem, dy: Array, x: Array) -> Array:
    """Sum, for each tap, dy times the input that the tap met, over the batch and all outputs."""
    dw = np.empty(problem.grouped_w_shape, dy.dtype)
    dy = dy.reshape(*dy.shape[:3], -1)  # (batch, group, k, output)
    for tap in np.ndindex(problem.taps):
        shifted = x[..., *problem.window(tap)].reshape(*x.shape[:3], -1)  # (batch, group, c, output)
        dw[..., *tap] = np.einsum("ngko,ngco->gkc", dy, shifted)
    return dw
