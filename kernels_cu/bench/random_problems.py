"""The suite ``random``: problems that nobody tuned for, drawn afresh from each seed."""

from __future__ import annotations

import math
import random
from typing import Any

from kernels_cu.bench.storage import Format
from refconv.passes import PASSES
from refconv.problem import ConvProblem

SUITE, SEED, COUNT = "random", 2027, 100
EARLIER_FORMAT = Format("refconv-random-depthwise", 1)
"""The first release recorded random depthwise problems in a study of their own. Its files still open."""

# By rank, the most for one axis.
_TAPS, _STRIDE, _DILATION = {1: 300, 2: 16, 3: 7}, {1: 64, 2: 16, 3: 6}, {1: 128, 2: 12, 3: 4}
_SIDES = {1: (300, 400_000), 2: (14, 1000), 3: (8, 128)}
_ELEMENTS, _MOST_TERMS = (1_000_000, 30_000_000), 10**10
"""The first bounds the larger of x and y."""


def _spread(rng: random.Random, low: int, high: int) -> int:
    """Each doubling is as likely as any other."""
    return int(low * ((high + 1) / low) ** rng.random())


def _channels(rng: random.Random) -> tuple[int, int, int]:
    """The groups, and the inputs and outputs of each."""
    kind = rng.choice(["dense", "grouped", "depthwise", "one in", "few out"])
    if kind == "dense":
        return 1, _spread(rng, 2, 256), _spread(rng, 4, 512)
    if kind == "grouped":
        return _spread(rng, 2, 32), _spread(rng, 2, 48), _spread(rng, 2, 48)
    if kind == "depthwise":
        return _spread(rng, 8, 300), 1, rng.choice([1, 1, 1, 2])
    return (1, 1, _spread(rng, 1, 256)) if kind == "one in" else (1, _spread(rng, 2, 150), rng.randint(1, 3))


def _draw(rng: random.Random) -> dict[str, Any]:
    rank, (groups, inputs, outputs) = rng.choice([1, 1, 2, 2, 3]), _channels(rng)

    def each_axis(most: int) -> list[int]:
        values = [_spread(rng, 1, most) for _ in range(rank)]
        return values if rng.random() < 0.3 else values[:1] * rank

    taps, ones, spacing = each_axis(_TAPS[rank]), [1] * rank, rng.random()
    stride = each_axis(_STRIDE[rank]) if spacing < 0.35 else ones
    dilation = [_spread(rng, 2, _DILATION[rank])] * rank if spacing > 0.82 else ones
    padding = [(count - 1) * step // 2 for count, step in zip(taps, dilation)]
    geometry: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    w_shape = groups * outputs, inputs, *taps
    for _ in range(50):
        sides = (max(_spread(rng, *_SIDES[rank]), 2 * low + 2) for low in padding)
        x_shape = _spread(rng, 1, 64), groups * inputs, *sides
        y_size = math.prod(ConvProblem.from_shapes(x_shape, w_shape, **geometry).y_shape)
        is_sized = _ELEMENTS[0] <= max(math.prod(x_shape), y_size) <= _ELEMENTS[1]
        if is_sized and y_size * math.prod(w_shape[1:]) <= _MOST_TERMS:
            dtype = "float16" if rng.random() < 0.25 else "float32"
            return {"x_shape": x_shape, "w_shape": w_shape, **geometry, "dtypes": [dtype]}
    return _draw(rng)


def entries(seed: int, count: int = COUNT) -> list[dict[str, Any]]:
    """As ``workloads.json`` would hold them."""
    rng, shared = random.Random(seed), {"suite": SUITE, "precision": "full", "passes": list(PASSES)}
    return [{**shared, "name": f"seed{seed}_{number}", **_draw(rng)} for number in range(count)]
