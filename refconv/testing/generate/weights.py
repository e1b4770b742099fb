"""Orders of a filter's axes, such as HWIO. O and I are the first and second axis of a channels-first w."""

from __future__ import annotations

import re
from typing import Any

from refconv.arguments import Shape

_TAPS = re.compile("DHW|HW|W")


def axes(weight_layout: Any, layout: str, rank: int) -> Shape:
    """The transposition from w as ``layout`` has it to ``weight_layout``. A name serves for every rank."""
    if weight_layout is None:
        return tuple(range(rank + 2))
    order = _TAPS.sub("*", weight_layout) if isinstance(weight_layout, str) else ""
    if sorted(order) != ["*", "I", "O"] or "*" in weight_layout:
        raise ValueError(
            f"weight_layout is {weight_layout!r}; expected O, I and one of W, HW and DHW in any order, "
            "such as 'HWIO', 'OHWI' or 'IHWO'"
        )
    channel = rank + 1 if layout == "channels_last" else 1
    places = {"O": [0], "I": [channel], "*": [axis for axis in range(1, rank + 2) if axis != channel]}
    return tuple(axis for letter in order for axis in places[letter])


def inverse(order: Shape) -> Shape:
    return tuple(map(order.index, range(len(order))))


def permuted(shape: Shape, order: Shape) -> Shape:
    return tuple(shape[axis] for axis in order)
