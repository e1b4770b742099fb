"""Check PyTorch's 2D convolution and its weight gradient."""

from typing import Any

import torch
import torch.nn.functional as F

from refconv.testing import check


def conv(x: torch.Tensor, w: torch.Tensor, padding: Any, **geometry: Any) -> torch.Tensor:
    (top, bottom), (left, right) = padding
    return F.conv2d(F.pad(x, (left, right, top, bottom)), w, **geometry)


def grad_weight(dy: torch.Tensor, x: torch.Tensor, w_shape: Any, **geometry: Any) -> torch.Tensor:
    w = x.new_zeros(w_shape, requires_grad=True)
    return torch.autograd.grad(conv(x, w, **geometry), w, dy)[0]


if __name__ == "__main__":
    print(check(conv, ranks=2, to_device=torch.tensor, max_cases=60))
    print(check(grad_weight, "grad_weight", ranks=2, to_device=torch.tensor, max_cases=60))
