"""Four ways to write a Sobel gradient. ``python -m kernels_cu.course.sobel FILE`` times them on this GPU.

A way takes a package, its array module and x. It prepares its filters, and returns its two passes. The
forward pass gives ``(N, C, 2, H, W)``, and the backward pass takes a ``dy`` of that shape.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import kernels_cu
from kernels_cu.bench.recording import read_versioned
from kernels_cu.bench.rig import GpuRig
from kernels_cu.course import measuring
from kernels_cu.course.machine import Machine
from refconv.arguments import Shape
from refconv.dtypes import FLOAT32, Array
from refconv.filters import Filter
from refconv.testing import assert_conv, assert_grad_input

FORMAT, VERSION = "refconv-sobel", 1
SHIPPED = Path(__file__).with_name("sobel.json")
SHAPE = (4, 8, 512, 512)
SOBEL = Filter("sobel", 1, True).weights(FLOAT32)
"""``(2, 1, 3, 3)``."""

Passes: TypeAlias = tuple[Callable[[], Array], Callable[[Array], Array]]
Times: TypeAlias = dict[str, dict[str, float]]
"""Microseconds, by way and then by ``"forward"`` or ``"backward"``."""


def per_component(package: Any, xp: Any, x: Array) -> Passes:
    channels = x.shape[1]
    filters = [xp.asarray(np.tile(w, (channels, 1, 1, 1))) for w in SOBEL]
    options = {"padding": 1, "padding_mode": "replicate", "groups": channels}

    def forward() -> Array:
        return xp.stack([package.conv(x, w, **options) for w in filters], axis=2)

    def backward(dy: Array) -> Array:
        parts = [package.conv_grad_input(dy[:, :, k], filters[k], x.shape, **options) for k in (0, 1)]
        return parts[0] + parts[1]

    return forward, backward


def reshaped_3d(package: Any, xp: Any, x: Array) -> Passes:
    n, channels, height, width = x.shape
    volumes = x.reshape(n * channels, 1, 1, height, width)
    w = xp.asarray(SOBEL.reshape(2, 1, 1, 3, 3))
    options = {"padding": (0, 1, 1), "padding_mode": "replicate"}

    def forward() -> Array:
        return package.conv(volumes, w, **options).reshape(n, channels, 2, height, width)

    def backward(dy: Array) -> Array:
        dy = dy.reshape(n * channels, 2, 1, height, width)
        return package.conv_grad_input(dy, w, volumes.shape, **options).reshape(x.shape)

    return forward, backward


def grouped_3d(package: Any, xp: Any, x: Array) -> Passes:
    n, channels, height, width = x.shape
    volumes = x.reshape(n, channels, 1, height, width)
    w = xp.asarray(np.tile(SOBEL.reshape(2, 1, 1, 3, 3), (channels, 1, 1, 1, 1)))
    options = {"padding": (0, 1, 1), "padding_mode": "replicate", "groups": channels}

    def forward() -> Array:
        return package.conv(volumes, w, **options).reshape(n, channels, 2, height, width)

    def backward(dy: Array) -> Array:
        dy = dy.reshape(n, 2 * channels, 1, height, width)
        return package.conv_grad_input(dy, w, volumes.shape, **options).reshape(x.shape)

    return forward, backward


def fused(package: Any, xp: Any, x: Array) -> Passes:
    _, pullback = package.spatial_gradient_vjp(x)
    return partial(package.spatial_gradient, x), pullback


WAYS = {way.__name__: way for way in (per_component, reshaped_3d, grouped_3d, fused)}


def _operands(xp: Any, shape: Shape) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    x, dy = (rng.standard_normal(size, np.float32) for size in (shape, (*shape[:2], 2, *shape[2:])))
    return xp.asarray(x), xp.asarray(dy)


def verify(package: Any, xp: Any, shape: Shape) -> None:
    """Check both passes of each way with the oracle, on sampled elements."""
    n, channels, *size = shape
    x, dy = _operands(xp, shape)
    w, y_shape = xp.asarray(np.tile(SOBEL, (channels, 1, 1, 1))), (n, 2 * channels, *size)
    options: dict[str, Any] = {"padding": 1, "padding_mode": "replicate", "groups": channels, "sample": 32}
    for way in WAYS.values():
        forward, backward = way(package, xp, x)
        assert_conv(forward().reshape(y_shape), x, w, **options)
        assert_grad_input(backward(dy), dy.reshape(y_shape), w, shape, **options)


def measure(package: Any, xp: Any, microseconds: Callable[[Any], Any], shape: Shape) -> Times:
    """Time both passes of each way with the clock ``microseconds``."""
    x, dy = _operands(xp, shape)
    times = {}
    for name, way in WAYS.items():
        forward, backward = way(package, xp, x)
        times[name] = {
            "forward": round(microseconds(forward), 1),
            "backward": round(microseconds(partial(backward, dy)), 1),
        }
    return times


def measure_on_gpu(machine: Machine) -> Times:
    """:func:`verify` and :func:`measure` for ``kernels_cu``, with the device's clock."""
    verify(kernels_cu, machine.array_module, SHAPE)
    return measure(kernels_cu, machine.array_module, machine.microseconds, SHAPE)


class Recording(NamedTuple):
    gpu: str
    microseconds: Times


def write(file: Path, recording: Recording, versions: Mapping[str, str]) -> None:
    contents = measuring.heading(FORMAT, VERSION, recording.gpu, versions)
    contents.update(x_shape=list(SHAPE), dtype="float32", microseconds=recording.microseconds)
    measuring.save(file, contents)


def read(file: Path = SHIPPED) -> Recording:
    contents = read_versioned(file, FORMAT, VERSION)
    return Recording(contents["gpu"], contents["microseconds"])


def main(arguments: Sequence[str] | None = None) -> None:
    file, machine = measuring.file_and_gpu("sobel", __doc__, SHIPPED, arguments)
    write(file, Recording(repr(machine), measure_on_gpu(machine)), GpuRig().versions())
    print(file.read_text(encoding="utf-8"))


if __name__ == "__main__":
    main()
