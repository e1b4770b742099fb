"""What the lesson on the Hopper kernel shows: its layers, its choices of tile, and excerpts of its source."""

from __future__ import annotations

import textwrap
from pathlib import Path

from kernels_cu.algorithms.implicit_gemm import hopper_gemm
from kernels_cu.bench.studies.dense_layers import LAYERS, tilings
from kernels_cu.runtime import devices
from kernels_cu.runtime.devices import Device

__all__ = ["H100", "LAYERS", "excerpt", "tilings"]

H100 = Device(devices.H100, "sm_90", 132, 80 << 30)
"""Enough to plan for one on any machine."""


def excerpt(mark: str, path: str = "hopper_gemm.cu") -> str:
    """The first definition, at any depth, whose first line has ``mark``, with the comment above it."""
    lines = (Path(hopper_gemm.__file__).with_name(Path(path).name)).read_text(encoding="utf-8").splitlines()
    first = next((number for number, line in enumerate(lines) if mark in line), None)
    if first is None:
        raise ValueError(f"{path} does not contain {mark!r}")
    closing = " " * (len(lines[first]) - len(lines[first].lstrip())) + "}"
    last = next(number for number in range(first, len(lines)) if lines[number].startswith(closing))
    while lines[first - 1].lstrip().startswith(("//", "template")):
        first -= 1
    return textwrap.dedent("\n".join(lines[first : last + 1]))
