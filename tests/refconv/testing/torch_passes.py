"""PyTorch's three passes in the form that ``check`` calls."""

from contextlib import contextmanager

import numpy as np
from ml_dtypes import bfloat16

from tests.peers import import_torch


def tensor_maker(device):
    torch = import_torch()

    def to_device(array):
        if array.dtype == bfloat16:
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
        return torch.from_numpy(array).to(device)

    return to_device


def torch_pass(op, channels_last_memory=False):
    """For symmetric padding. PyTorch has no other."""
    torch = import_torch()

    def run(first, second, shape=None, *, stride, padding, dilation, groups):
        rank = first.ndim - 2
        if channels_last_memory:
            first, second = (item.movedim(1, -1).contiguous().movedim(-1, 1) for item in (first, second))
        geometry = stride, [low for low, _ in padding], dilation, groups
        if op == "forward":
            return getattr(torch.nn.functional, f"conv{rank}d")(first, second, None, *geometry)
        if op == "grad_input":
            return getattr(torch.nn.grad, f"conv{rank}d_input")(shape, second, first, *geometry)
        return getattr(torch.nn.grad, f"conv{rank}d_weight")(second, shape, first, *geometry)

    return run


@contextmanager
def switches(cudnn=True, tf32=False, autotune=False, mkldnn=True):
    backends = import_torch().backends
    wanted = [
        (backends.cudnn, "enabled", cudnn),
        (backends.cudnn, "allow_tf32", tf32),
        (backends.cudnn, "benchmark", autotune),
        (backends.cuda.matmul, "allow_tf32", tf32),
        (backends.mkldnn, "enabled", mkldnn),
    ]
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in wanted]
    try:
        for setting in wanted:
            setattr(*setting)
        yield
    finally:
        for setting in before:
            setattr(*setting)
