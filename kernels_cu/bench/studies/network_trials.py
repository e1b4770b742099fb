"""Each way to run a network, ours and PyTorch's, on the same data and with the results that it must give."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from kernels_cu.bench import resnet18
from kernels_cu.bench.peers import networks
from kernels_cu.bench.studies import blocks
from kernels_cu.bench.studies.blocks import Block
from kernels_cu.bench.workloads import LAYOUTS, Case
from refconv.arguments import Shape
from refconv.dtypes import Array
from refconv.passes import PASSES

OURS, PEER = "kernels_cu", "PyTorch"

_LIMITS = {"float16": 1e-2, "float32": 1e-4}
_STEP_LIMIT = 0.1
"""Rounding moves a few inputs of each ReLU across zero, which changes their gradients wholly."""


class Trial(NamedTuple):
    network: str
    x_shape: Shape
    dtype: str
    side: str
    route: str
    call: Callable[[], Sequence[Any]]
    truth: Sequence[Any]
    """PyTorch's results in float32, with the axes of the call's."""
    limit: float
    """On the norm of a result's error, over the norm of the truth."""


def _in_layout(tensor: Any, layout: str) -> Any:
    return tensor.movedim(1, -1) if layout == "channels_last" and tensor.ndim > 2 else tensor


@dataclass(frozen=True)
class Trials:
    """``package`` and ``xp`` are ``kernels_cu`` and CuPy, or stand-ins for them on the CPU."""

    package: Any
    xp: Any
    torch: Any

    def _array(self, tensor: Any, layout: str) -> Array:
        """A contiguous copy of a tensor that has a channels-first shape."""
        tensor = _in_layout(tensor, layout)
        array = self.xp.empty(tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
        self.torch.from_dlpack(array).copy_(tensor)
        return array

    def _tensor(self, array: Array, layout: str = "channels_first") -> Any:
        """The same memory, with a channels-first shape."""
        tensor = self.torch.from_dlpack(self.xp.asarray(array))
        return tensor.movedim(-1, 1) if layout == "channels_last" and tensor.ndim > 2 else tensor

    def _random(self, shapes: Sequence[Shape]) -> list[Any]:
        device = self._tensor(np.zeros(1, np.float32)).device
        generator = self.torch.Generator(device).manual_seed(0)
        return [self.torch.randn(shape, generator=generator, device=device) for shape in shapes]

    def _without_cudnn(self, function: Callable[[], Any]) -> Any:
        """PyTorch's own kernels use no TF32, and no transforms."""
        cudnn = self.torch.backends.cudnn
        before, cudnn.enabled = cudnn.enabled, False
        try:
            return function()
        finally:
            cudnn.enabled = before

    def inference(self, checkpoint: Mapping[str, Array], images: Array, dtype: str) -> Iterator[Trial]:
        """``images`` are normalised, in float32."""
        torch, last = self.torch, "channels_last"
        published = {name: self._tensor(array) for name, array in checkpoint.items() if array.ndim}
        exact_x = self._tensor(images, last).contiguous()
        truth = self._without_cudnn(partial(networks.published_resnet18, torch, published, exact_x))
        trial = partial(Trial, "ResNet-18", tuple(exact_x.shape), dtype, truth=[truth], limit=_LIMITS[dtype])

        layers, x = resnet18.fold(self.xp, checkpoint, dtype), self.xp.asarray(images.astype(dtype))
        yield trial(OURS, last, lambda: [resnet18.logits(self.package, self.xp, layers, x)])
        if dtype == "float16":
            theirs = {name: (self._tensor(w, last), self._tensor(bias)) for name, (w, bias) in layers.items()}
            run = partial(networks.folded_resnet18, torch, theirs, self._tensor(x, last))
            yield trial(PEER, last, lambda: [run(fused=False)])
            if exact_x.is_cuda:
                yield trial(PEER, "cudnn_fused", lambda: [run(fused=True)])

    def pooling(self, x_shape: Shape) -> Iterator[Trial]:
        last, pool = "channels_last", partial(self.torch.nn.functional.max_pool2d, kernel_size=3, stride=2)
        x = self._array(self._random([x_shape])[0].half(), last)
        tensor = self._tensor(x, last)
        truth = pool(tensor.float(), padding=1)
        trial = partial(Trial, "its max pool alone", x_shape, "float16", limit=0)
        yield trial(OURS, last, lambda: [resnet18.max_pool(self.xp, x)], [_in_layout(truth, last)])
        yield trial(PEER, last, lambda: [pool(tensor, padding=1)], [truth])

    def training(self, block: Block) -> Iterator[Trial]:
        def peer_step(tensors: Sequence[Any], by_fft: bool = False) -> Callable[[], list[Any]]:
            leaves = [tensor.detach().requires_grad_(place != 1) for place, tensor in enumerate(tensors)]
            return partial(blocks.peer_step, self.torch, block, leaves, by_fft)

        x, dy, *parameters = self._random([block.x_shape, block.x_shape, *block.parameter_shapes])
        scaled = (tensor / math.sqrt(math.prod(tensor.shape[1:])) for tensor in parameters)
        tensors = [tensor.half() for tensor in (x, dy, *scaled)]
        truth = self._without_cudnn(peer_step([tensor.float() for tensor in tensors]))
        trial = partial(Trial, block.name, block.x_shape, "float16", limit=_STEP_LIMIT)

        arrays = {layout: [self._array(tensor, layout) for tensor in tensors] for layout in LAYOUTS}
        for layout in LAYOUTS:
            call = partial(blocks.step, self.package, self.xp, block, layout, arrays[layout])
            yield trial(OURS, layout, call, [_in_layout(tensor, layout) for tensor in truth])
        for route in block.peer_routes:
            layout = route if route in LAYOUTS else "channels_first"
            views = [self._tensor(array, layout) for array in arrays[layout]]
            yield trial(PEER, route, peer_step(views, by_fft=route == "fft"), truth)


def layers(
    checkpoint: Mapping[str, Array], inferences: Sequence[tuple[Shape, str]], trained: Sequence[Block]
) -> list[tuple[Case, str]]:
    """Our trials' convolutions with their layouts, to compile ahead. An inference is x's shape and dtype."""
    found = []

    def conv(x: Array, w: Array, bias: Array, layout: str, **options: Any) -> Array:
        residual, activation = options.pop("residual", None), options.pop("activation", None)
        epilogue = tuple(filter(None, ("bias", "" if residual is None else "residual", activation)))
        x_shape, w_shape = (np.moveaxis(array, -1, 1).shape for array in (x, w))
        case = Case("", "", "forward", x.dtype.name, x_shape, w_shape, options, epilogue=epilogue)
        found.append((case, layout))
        return np.empty(case.shape("result", layout), x.dtype)

    shapes_only = SimpleNamespace(
        conv=conv,
        maximum=lambda x, other, out=None: x,
        mean=lambda x, **options: x[:, :1, :1],
    )
    for shape, dtype in inferences:
        resnet18.logits(
            shapes_only, shapes_only, resnet18.fold(np, checkpoint, dtype), np.empty(shape, dtype)
        )
    for block in trained:
        for layer, op in itertools.product(block.layers, PASSES):
            x_shape = (block.x_shape[0], layer.w_shape[1] * layer.groups, *block.x_shape[2:])
            case = Case(
                "", "", op, "float16", x_shape, layer.w_shape, {"padding": "same", "groups": layer.groups}
            )
            if op == "forward":
                steps = ("bias", "residual" if layer is block.layers[-1] else "", layer.activation)
                case = replace(case, epilogue=tuple(filter(None, steps)))
            found += [(case, layout) for layout in LAYOUTS]
    return found
