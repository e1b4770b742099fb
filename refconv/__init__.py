"""Convolution in readable NumPy: the ground truth for every other implementation.

The public interface is ``__all__`` here and in :mod:`refconv.testing`. The submodules are there to be
read, and may change between releases.
"""

from refconv.core import Gradients
from refconv.filters import spatial_gradient, spatial_gradient_vjp
from refconv.fixed_rank import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from refconv.functional import (
    conv,
    conv_grad_bias,
    conv_grad_input,
    conv_grad_weight,
    conv_transpose,
    conv_transpose_vjp,
    conv_vjp,
)
from refconv.matrix import as_matrix, as_operator
from refconv.quantized import quantized_conv

__version__ = "0.1.0"

__all__ = [
    "Gradients",
    "as_matrix",
    "as_operator",
    "conv",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_grad_bias",
    "conv_grad_input",
    "conv_grad_weight",
    "conv_transpose",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "conv_transpose_vjp",
    "conv_vjp",
    "quantized_conv",
    "spatial_gradient",
    "spatial_gradient_vjp",
]
