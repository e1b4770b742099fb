"""Time large depthwise filters against the map's width and the filter's size, beside PyTorch and an FFT."""

from __future__ import annotations

import math
from collections.abc import Sequence

from kernels_cu.bench import harness, peers, precompile
from kernels_cu.bench.rig import Rig
from kernels_cu.bench.storage import Format, Record
from kernels_cu.bench.workloads import Case
from kernels_cu.runtime.devices import Device
from refconv.arguments import Shape
from refconv.passes import PASSES

FORMAT = Format("refconv-large-filters", 1)

_LAYOUT = "channels_first"
_WIDTHS = (7, 14, 31, 56, 112, 200, 256, 512)
_FILTER_SIZES = (3, 5, 7, 9, 11, 13, 17, 21, 31, 41, 51, 63)
_FILTER_SWEEP_X = (64, 128, 56, 56)
_WIDTH_SWEEP_CHANNELS, _WIDTH_SWEEP_HEIGHT, _WIDTH_SWEEP_FILTER = 64, 256, 31
_MAX_WINDOW_TAPS = 13 * 13
"""Beyond this, ``sliding_window`` compiles slowly."""


def passes(sweep: str, x_shape: Shape, size: int) -> list[Case]:
    """One point of a sweep, with a square filter. The cases' suite names the sweep."""
    channels = x_shape[1]
    geometry = {"padding": size // 2, "groups": channels}
    return [Case(sweep, "", op, "float16", x_shape, (channels, 1, size, size), geometry) for op in PASSES]


def all_cases() -> list[Case]:
    """The batch keeps the width sweep near the other's number of pixels."""
    cases = []
    for width in _WIDTHS:
        image = _WIDTH_SWEEP_CHANNELS, _WIDTH_SWEEP_HEIGHT, width
        batch = round(math.prod(_FILTER_SWEEP_X) / math.prod(image))
        cases += passes("width", (batch, *image), _WIDTH_SWEEP_FILTER)
    return cases + [case for size in _FILTER_SIZES for case in passes("filter", _FILTER_SWEEP_X, size)]


def _variants(case: Case, device: Device) -> list[Case]:
    names = {"auto", "toeplitz"}
    if math.prod(case.problem.taps) <= _MAX_WINDOW_TAPS:
        names.add("sliding_window")
    return [variant for variant in harness.variants(case, device) if variant.algorithm in names]


def measure(case: Case, rig: Rig, peer: peers.Torch) -> Record:
    times = harness.compare(_variants(case, rig.device), _LAYOUT, ("fft", "native"), rig, peer)
    return {"sweep": case.suite, **times}


def main(arguments: Sequence[str] | None = None) -> Record:
    file, rig = harness.start(harness.command_line(__doc__), arguments, with_peer=True)
    cases, peer = all_cases(), peers.Torch.on_gpu()
    precompile.compile_all(
        [(one, _LAYOUT) for case in cases for one in _variants(case, rig.device)], rig.device
    )
    head = harness.heading(rig, **peer.versions()) | {"planned": len(cases)}
    return harness.keep(FORMAT, file, head, (measure(case, rig, peer) for case in cases))
