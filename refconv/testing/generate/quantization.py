"""The data of a quantised case: operands, zero points, and scales that spread y over its range."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from refconv import dtypes
from refconv.arguments import Shape
from refconv.dtypes import Array, DType
from refconv.testing.generate import data

FEATURES = ("per_channel", "x_zero_point", "w_zero_point", "y_zero_point", "clamp")
USUAL = FEATURES[:4]

_TYPICAL_RESULT = 48
"""In steps from y's zero point. A few results then saturate, and most do not."""


def _middle(dtype: DType) -> int:
    return 128 if dtype.kind == "u" else 0


def _zero_point(rng: np.random.Generator, dtype: DType, spread: int) -> int:
    return _middle(dtype) + int(rng.integers(-spread, spread))


def _operand(rng: np.random.Generator, kind: str, shape: Shape, dtype: DType, zero_point: int) -> Array:
    """Small integers lie around the zero point, so that one lost term still shows after scaling."""
    if kind not in data.SMALL_INTEGERS:
        return data.draw(rng, kind, shape, dtype, 1)
    steps = data.draw(rng, kind, shape, dtypes.INT64, 1)
    info = np.iinfo(dtype)
    is_inside = (zero_point + steps >= info.min) & (zero_point + steps <= info.max)
    return (zero_point + np.where(is_inside, steps, -steps)).astype(dtype)


def draw(
    rng: np.random.Generator,
    kind: str,
    shapes: tuple[Shape, Shape],
    types: tuple[DType, DType],
    features: Collection[str],
) -> tuple[dict[str, Array], dict[str, Any]]:
    """x, w and the bias, and the keywords of ``quantized_conv`` that ``features`` allows."""
    lowest = int(np.iinfo(types[0]).min)
    after_relu = rng.random() < 0.25
    drawn = {
        "x_zero_point": lowest if after_relu else _zero_point(rng, types[0], 128),
        "w_zero_point": _zero_point(rng, types[1], 16),
        "y_zero_point": _zero_point(rng, types[0], 64),
    }
    keywords: dict[str, Any] = {name: value for name, value in drawn.items() if name in features}
    x_zero, w_zero, y_zero = (keywords.get(name, 0) for name in drawn)
    x, w = (_operand(rng, kind, *operand) for operand in zip(shapes, types, (x_zero, w_zero)))

    inputs, filters = x.astype(float) - x_zero, w.reshape(len(w), -1).astype(float) - w_zero
    mean, deviation = (inputs.mean(), inputs.std()) if x.size else (0, 0)
    typical = np.hypot(mean * filters.sum(axis=1), deviation * np.linalg.norm(filters, axis=1)) + 1
    bias = np.rint(rng.uniform(-1, 1, len(w)) * np.minimum(typical + 2, 2**24)).astype(np.int32)
    if "per_channel" not in features:
        typical = typical.max(keepdims=True)
    scale = np.minimum(_TYPICAL_RESULT / typical, 1.5) * rng.uniform(0.5, 1.25, len(typical))
    # Powers of two give exact ties, on which the conventions of rounding differ.
    scale = np.where(rng.random(len(scale)) < 0.3, np.exp2(np.floor(np.log2(scale))), scale).astype(
        np.float32
    )
    keywords["scale"] = scale if "per_channel" in features else float(scale[0])
    if "clamp" in features:
        limits = (lowest, lowest + 255), (y_zero, lowest + 255), (y_zero, y_zero + _TYPICAL_RESULT)
        keywords["clamp"] = limits[rng.integers(3)]
    return {"x": x, "w": w, "bias": bias}, keywords
