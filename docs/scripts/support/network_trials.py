"""Each way to run a network, ours and PyTorch's, on the same data and with the results that it must give."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from kernels_cu.bench import network_peers, resnet18
from kernels_cu.bench.backends import Dry
from kernels_cu.bench.workloads import LAYOUTS
from kernels_cu.engine.cuda_engine import CudaEngine
from kernels_cu.runtime.backend import Device
from kernels_cu.runtime.kernel import Kernel
from refconv import core
from refconv.arguments import Shape
from refconv.call import Options
from refconv.dtypes import Array
from support import blocks
from support.blocks import Block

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
        truth = self._without_cudnn(partial(network_peers.published_resnet18, torch, published, exact_x))
        trial = partial(Trial, "ResNet-18", tuple(exact_x.shape), dtype, truth=[truth], limit=_LIMITS[dtype])

        layers, x = resnet18.fold(self.xp, checkpoint, dtype), self.xp.asarray(images.astype(dtype))
        yield trial(OURS, last, lambda: [resnet18.logits(self.package, self.xp, layers, x)])
        if dtype == "float16":
            theirs = {name: (self._tensor(w, last), self._tensor(bias)) for name, (w, bias) in layers.items()}
            run = partial(network_peers.folded_resnet18, torch, theirs, self._tensor(x, last))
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


def kernels(
    checkpoint: Mapping[str, Array],
    inferences: Sequence[tuple[Shape, str]],
    trained: Sequence[Block],
    device: Device,
) -> list[Kernel]:
    """What our trials launch, found without running them. An inference is x's shape and dtype."""
    backend = Dry(device)
    engine = CudaEngine(backend)  # type: ignore[arg-type]

    def dry(function: Callable[..., Any], x: Array, w: Array, bias: Array, **options: Any) -> Any:
        return function(engine, "forward", x, w, bias, options.pop("residual", None), Options(**options))

    package = SimpleNamespace(conv=partial(dry, core.conv), conv_vjp=partial(dry, core.vjp))
    xp = SimpleNamespace(
        add=lambda x, other, out: out,
        maximum=lambda x, other, out=None: np.empty(x.shape, x.dtype),
        mean=lambda x, **options: np.empty((len(x), 1, 1, x.shape[-1]), x.dtype),
    )
    folded = {dtype: resnet18.fold(np, checkpoint, dtype) for dtype in {dtype for _, dtype in inferences}}
    for shape, dtype in inferences:
        resnet18.logits(package, xp, folded[dtype], np.empty(shape, dtype))
    for block in trained:
        shapes = [block.x_shape, block.x_shape, *block.parameter_shapes]
        moved = [(shape[0], *shape[2:], *shape[1:2]) for shape in shapes]
        for layout, placed in zip(LAYOUTS, (shapes, moved)):
            blocks.step(package, xp, block, layout, [np.empty(shape, np.float16) for shape in placed])
    return backend.kernels
