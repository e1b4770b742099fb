"""Say where in a result the wrong elements lie, which is often enough to find the fault."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from refconv.arguments import Shape
from refconv.call import Call


def _axis_names(call: Call, is_bias: bool) -> list[str]:
    rank = call.problem.rank
    spatial = {1: ["position"], 2: ["row", "column"], 3: ["plane", "row", "column"]}.get(rank)
    spatial = spatial or [f"axis-{axis} position" for axis in range(rank)]
    if call.op == "grad_weight":
        return ["channel" if is_bias else "filter", "channel", *(f"tap {name}" for name in spatial)]
    return ["image", "channel", *spatial]


def _part_of_axis(name: str, indices: NDArray[np.intp], size: int) -> str | None:
    """None if the errors are spread over the axis."""
    hit = np.unique(indices)
    low, high = int(hit[0]), int(hit[-1])
    if len(hit) == size:
        return None
    if low == high:
        return f"the first {name}" if low == 0 else f"the last {name}" if low == size - 1 else f"{name} {low}"
    # A few errors fall in some range by chance; name it only if chance is an unlikely reason.
    if (len(hit) / size) ** len(indices) > 0.01:
        return None
    if len(hit) == high - low + 1:
        return f"{name}s {low} to {high} of {size}"
    steps = np.unique(np.diff(hit))
    return f"one {name} in {steps[0]}, from {low}" if len(steps) == 1 and len(hit) > 2 else None


def _border_width(call: Call, shape: Shape, places: NDArray[np.intp]) -> int | None:
    """The width of the border that holds every error, if the filter could explain one that wide."""
    sizes = np.array(shape[2:])
    axes = sizes > 2
    if call.op == "grad_weight" or not axes.any():
        return None
    inset = np.minimum(places[:, 2:], sizes - 1 - places[:, 2:])[:, axes]
    width = int(inset.min(axis=1).max()) + 1
    share = 1 - np.prod(np.maximum(sizes[axes] - 2 * width, 0) / sizes[axes])
    return width if width <= max(call.problem.span) and share ** len(places) < 0.01 else None


def describe(call: Call, shape: Shape, places: NDArray[np.intp], checked: int, is_bias: bool) -> str:
    """``places`` has one row for each wrong element, out of ``checked`` elements of ``shape``."""
    names = _axis_names(call, is_bias)
    if call.op == "grad_weight" and call.flip:
        places = np.column_stack([places[:, :2], np.array(shape[2:]) - 1 - places[:, 2:]])
    parts = [_part_of_axis(name, places[:, axis], shape[axis]) for axis, name in enumerate(names)]
    if not any(parts[2:]) and (width := _border_width(call, shape, places)):
        parts.append(f"the border, {width} wide")
    if any(parts):
        return "only in " + ", ".join(filter(None, parts))
    return "everywhere" if len(places) > checked / 2 else "scattered"
