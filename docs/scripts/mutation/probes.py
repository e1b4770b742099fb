"""Random problems that owe nothing to the cases of ``check``. They show whether a mutant changes a result."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from refconv.call import in_layout
from refconv.padding import MODES
from refconv.testing import Case

_MAX_WORK, _MAX_ELEMENTS = 3_000_000, 30_000


def probes(op: str, family: dict[str, Any]) -> Iterator[Case]:
    """Endless. Every size is drawn evenly from a logarithmic scale."""
    rng, rank = np.random.default_rng(12345), family["ranks"]

    def up_to(most: int) -> int:
        return int(math.exp(rng.uniform(0, math.log(most + 1))))

    def each_axis(name: str, most: int) -> tuple[int, ...]:
        return tuple(family.get(name) or up_to(most) for _ in range(rank))

    while True:
        step, batch = family.get("channel_multiple", 1), up_to(4)
        groups, ins, outs = family.get("groups") or up_to(3), *(step * up_to(300 // step) for _ in "ck")
        if groups == "depthwise":
            groups, ins, outs = up_to(5), 1, 1
        taps, stride, dilation = each_axis("taps", 6), each_axis("strides", 3), each_axis("dilations", 2)
        padding = tuple(zip(*(each_axis("paddings", 4) for _ in "lh")))
        if "paddings" not in family:
            padding = tuple((low - 1, high - 1) for low, high in padding)
        size = (*(up_to(12) for _ in range(rank - 2)), up_to(150), up_to(150))
        elements = batch * groups * max(ins, outs) * math.prod(size)
        if elements > _MAX_ELEMENTS or elements * min(ins, outs) * math.prod(taps) > _MAX_WORK:
            continue
        if op == "grad_weight" and groups * ins * outs * math.prod(taps) > 500:  # A block for each is slow.
            continue
        layout = family.get("layout", "channels_first")
        has_features = "include" in family and rng.random() < 0.3
        try:
            yield Case(
                op,
                x_shape=in_layout((batch, groups * ins, *size), layout == "channels_last"),
                w_shape=in_layout((groups * outs, ins, *taps), layout == "channels_last"),
                stride=stride,
                padding=padding,
                dilation=dilation,
                groups=groups,
                padding_mode=MODES[rng.integers(len(MODES))] if has_features else "zeros",
                bias=has_features and op == "forward",
                layout=layout,
                dtype=family.get("dtypes", "float32"),
                seed=int(rng.integers(10**6)),
                hazard="probe",
            )
        except ValueError:  # The filter is larger than the padded input.
            continue
