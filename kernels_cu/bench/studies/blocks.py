"""Residual blocks of two networks, and a training step on them. A bias stands in for each batch norm."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from kernels_cu.bench.peers import fft
from refconv.arguments import Shape
from refconv.dtypes import Array
from refconv.problem import ConvProblem


class Layer(NamedTuple):
    w_shape: Shape
    groups: int
    activation: str | None


class Block(NamedTuple):
    """Every layer keeps the map's size, and the last one adds x. Shapes are channels-first."""

    name: str
    x_shape: Shape
    layers: tuple[Layer, ...]
    peer_routes: tuple[str, ...]

    @property
    def parameter_shapes(self) -> list[Shape]:
        """Those of w and the bias of the first layer, then of the second, and so on."""
        return [shape for layer in self.layers for shape in (layer.w_shape, layer.w_shape[:1])]


def x3d(x_shape: Shape = (8, 48, 16, 28, 28), inner: int = 108) -> Block:
    """By default, one of X3D-M's second stage that has no squeeze-and-excitation."""
    layers = (
        Layer((inner, x_shape[1], 1, 1, 1), 1, "relu"),
        Layer((inner, 1, 3, 3, 3), inner, "silu"),
        Layer((x_shape[1], inner, 1, 1, 1), 1, "relu"),
    )
    return Block("X3D block", x_shape, layers, ("channels_first", "channels_last"))


def replknet(x_shape: Shape = (64, 128, 56, 56), taps: int = 31) -> Block:
    """By default, one of RepLKNet-31B's first stage, with its small filter merged into the large one."""
    channels = x_shape[1]
    layers = (
        Layer((channels, channels, 1, 1), 1, "relu"),
        Layer((channels, 1, taps, taps), channels, "relu"),
        Layer((channels, channels, 1, 1), 1, None),
    )
    return Block("RepLKNet block", x_shape, layers, ("channels_first", "fft"))


def step(package: Any, xp: Any, block: Block, layout: str, arrays: Sequence[Array]) -> list[Array]:
    """From x, dy and the parameters to y, dx and the parameters' gradients."""
    x, dy, *parameters = arrays
    y, pullbacks = x, []
    for layer, w, bias in zip(block.layers, parameters[::2], parameters[1::2]):
        options = {"padding": "same", "groups": layer.groups, "activation": layer.activation}
        residual = x if layer is block.layers[-1] else None
        y, pullback = package.conv_vjp(y, w, bias, residual=residual, layout=layout, **options)
        pullbacks.append(pullback)
    dx, dw, dbias, through_shortcut = pullbacks.pop()(dy)
    gradients = [dw, dbias]
    while pullbacks:
        dx, dw, dbias, _ = pullbacks.pop()(dx)
        gradients = [dw, dbias, *gradients]
    return [y, xp.add(dx, through_shortcut, out=dx), *gradients]


def peer_step(torch: Any, block: Block, tensors: Sequence[Any], by_fft: bool = False) -> list[Any]:
    """The same by PyTorch's autograd, with channels-first shapes. All tensors but dy require gradients."""
    x, dy, *parameters = tensors
    functional, y = torch.nn.functional, x
    convolve = getattr(functional, f"conv{x.ndim - 2}d")
    for layer, w, bias in zip(block.layers, parameters[::2], parameters[1::2]):
        padding = w.shape[-1] // 2
        if by_fft and layer.groups > 1:
            problem = ConvProblem.from_shapes(
                tuple(y.shape), layer.w_shape, padding=padding, groups=layer.groups
            )
            y = _fft_convolution(torch)(y, w, problem) + bias.view(-1, *[1] * problem.rank)
        else:
            y = convolve(y, w, bias, padding=padding, groups=layer.groups)
        if layer is block.layers[-1]:
            y += x
        if layer.activation:
            y = functional.relu_(y) if layer.activation == "relu" else functional.silu(y)
    return [y.detach(), *torch.autograd.grad(y, [x, *parameters], dy)]


@cache
def _fft_convolution(torch: Any) -> Callable[..., Any]:
    """The three passes of the route ``"fft"``, for autograd."""

    class Convolution(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, x: Any, w: Any, problem: ConvProblem) -> Any:
            context.save_for_backward(x, w)
            context.problem = problem
            return fft.function(torch, "forward", problem, {"x": x, "w": w}, autotune=False)()

        @staticmethod
        def backward(context: Any, dy: Any) -> tuple[Any, Any, None]:
            tensors = dict(zip(("x", "w"), context.saved_tensors), dy=dy)
            dx, dw = (
                fft.function(torch, op, context.problem, tensors, autotune=False)()
                for op in ("grad_input", "grad_weight")
            )
            return dx, dw, None

    return Convolution.apply
