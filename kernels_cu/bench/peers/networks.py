"""ResNet-18 in plain PyTorch, the peer of ``resnet18.py``. Tensors have channels-first shapes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kernels_cu.bench import resnet18


def published_resnet18(torch: Any, checkpoint: Mapping[str, Any], x: Any) -> Any:
    """The model as it was trained, with its batch norms: the truth for the folded ones."""
    functional = torch.nn.functional

    def layer(conv: str, norm: str, x: Any, stride: int, padding: int) -> Any:
        statistics = (
            checkpoint[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")
        )
        y = functional.conv2d(x, checkpoint[f"{conv}.weight"], None, stride, padding)
        return functional.batch_norm(y, *statistics)

    x = functional.max_pool2d(layer("conv1", "bn1", x, 2, 3).relu(), 3, 2, 1)
    for stage in (1, 2, 3, 4):
        for block in (0, 1):
            name, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
            y = layer(f"{name}.conv1", f"{name}.bn1", x, stride, 1).relu()
            if stride == 2:
                x = layer(f"{name}.downsample.0", f"{name}.downsample.1", x, 2, 0)
            x = (layer(f"{name}.conv2", f"{name}.bn2", y, 1, 1) + x).relu()
    return functional.linear(x.mean((2, 3)), checkpoint["fc.weight"], checkpoint["fc.bias"])


def folded_resnet18(torch: Any, layers: resnet18.Layers, x: Any, fused: bool) -> Any:
    """With ``fused``, cuDNN applies the epilogues."""
    functional = torch.nn.functional

    def conv_relu(name: str, x: Any, stride: int, residual: Any = None) -> Any:
        w, bias = layers[name]
        geometry = [stride] * 2, [w.shape[-1] // 2] * 2, [1, 1], 1
        if not fused:
            y = functional.conv2d(x, w, bias, *geometry)
            return (y if residual is None else y.add_(residual)).relu_()
        if residual is None:
            return torch.cudnn_convolution_relu(x, w, bias, *geometry)
        return torch.cudnn_convolution_add_relu(x, w, residual, 1.0, bias, *geometry)

    x = functional.max_pool2d(conv_relu("conv1", x, 2), 3, 2, 1)
    for block in resnet18.BLOCKS:
        projection = layers.get(f"{block}.downsample.0")
        shortcut = functional.conv2d(x, *projection, 2) if projection else x
        x = conv_relu(f"{block}.conv2", conv_relu(f"{block}.conv1", x, 2 if projection else 1), 1, shortcut)
    w, bias = layers["fc"]
    return functional.linear(x.mean((2, 3)), w.flatten(1), bias)
