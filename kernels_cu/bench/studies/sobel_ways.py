"""Verify and time ways to write a Sobel gradient. The course hands its ways to this study."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from kernels_cu.bench.storage import Format
from refconv.arguments import Shape
from refconv.dtypes import FLOAT32, Array
from refconv.filters import Filter
from refconv.testing import assert_conv, assert_grad_input

FORMAT = Format("refconv-sobel", 1)
SOBEL = Filter("sobel", 1, True).weights(FLOAT32)
"""``(2, 1, 3, 3)``."""

Passes: TypeAlias = tuple[Callable[[], Array], Callable[[Array], Array]]
Ways: TypeAlias = Mapping[str, Callable[[Any, Any, Array], Passes]]
Times: TypeAlias = dict[str, dict[str, float]]
"""Microseconds, by way and then by ``"forward"`` or ``"backward"``."""


def _operands(xp: Any, shape: Shape) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    x, dy = (rng.standard_normal(size, np.float32) for size in (shape, (*shape[:2], 2, *shape[2:])))
    return xp.asarray(x), xp.asarray(dy)


def verify(ways: Ways, package: Any, xp: Any, shape: Shape) -> None:
    """Check both passes of each way with the oracle, on sampled elements."""
    n, channels, *size = shape
    x, dy = _operands(xp, shape)
    w, y_shape = xp.asarray(np.tile(SOBEL, (channels, 1, 1, 1))), (n, 2 * channels, *size)
    options: dict[str, Any] = {"padding": 1, "padding_mode": "replicate", "groups": channels, "sample": 32}
    for way in ways.values():
        forward, backward = way(package, xp, x)
        assert_conv(forward().reshape(y_shape), x, w, **options)
        assert_grad_input(backward(dy), dy.reshape(y_shape), w, shape, **options)


def measure(ways: Ways, package: Any, xp: Any, microseconds: Callable[[Any], Any], shape: Shape) -> Times:
    """Time both passes of each way with the clock ``microseconds``."""
    x, dy = _operands(xp, shape)
    times = {}
    for name, way in ways.items():
        forward, backward = way(package, xp, x)
        times[name] = {
            "forward": round(microseconds(forward), 1),
            "backward": round(microseconds(partial(backward, dy)), 1),
        }
    return times
