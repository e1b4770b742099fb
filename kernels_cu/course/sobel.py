"""Four ways to write a Sobel gradient. ``python -m kernels_cu.course.sobel FILE`` times them on this GPU.

A way takes a package, its array module and x. It prepares its filters, and returns its two passes. The
forward pass gives ``(N, C, 2, H, W)``, and the backward pass takes a ``dy`` of that shape.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import kernels_cu
from kernels_cu.bench import harness
from kernels_cu.bench.studies import sobel_ways
from kernels_cu.bench.studies.sobel_ways import FORMAT, SOBEL, Passes
from kernels_cu.course.machine import Machine
from refconv.dtypes import Array

SHIPPED = Path(__file__).with_name("sobel.json")
SHAPE = (4, 8, 512, 512)
Times: TypeAlias = sobel_ways.Times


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
verify, measure = partial(sobel_ways.verify, WAYS), partial(sobel_ways.measure, WAYS)


def measure_on_gpu(machine: Machine) -> Times:
    """:func:`verify` and :func:`measure` for ``kernels_cu``, with the device's clock."""
    verify(kernels_cu, machine.array_module, SHAPE)
    return measure(kernels_cu, machine.array_module, machine.microseconds, SHAPE)


class Recording(NamedTuple):
    gpu: str
    microseconds: Times


def read(file: Path = SHIPPED) -> Recording:
    contents = FORMAT.load(file)
    return Recording(contents["gpu"], contents["microseconds"])


def main(arguments: Sequence[str] | None = None) -> None:
    file, rig = harness.start(harness.command_line(__doc__), arguments)
    verify(kernels_cu, rig.xp, SHAPE)
    times = measure(kernels_cu, rig.xp, rig.microseconds, SHAPE)
    FORMAT.write(file, harness.heading(rig) | {"x_shape": SHAPE, "dtype": "float32", "microseconds": times})
    print(file.read_text(encoding="utf-8"))


if __name__ == "__main__":
    main()
