"""The few tiles of ``strided_gemm.cu`` that a layer may use, whatever the size of its images.

They follow from the channels and the taps alone, so that a run over many sizes compiles few kernels. An
operand that runs along its pixels needs a kernel for each width of vector, so minor tiles take fewer widths.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kernels_cu.algorithms.strided_gemm.matrices import Product
from kernels_cu.plan.indexing import ceil_div
from kernels_cu.runtime.devices import Device

_ALL, _HALF, _NONE = (8, 4), (4,), ()
"""The vectors of pixels that a tile takes. It gathers what none of them suits."""
_LONG_SUM = 640
"""From this many terms on, a cluster's blocks share a small problem better than one block's warps do."""


class Tile(NamedTuple):
    """The first arguments of the C++ template."""

    rows: int
    columns: int
    depth: int
    warps_down: int
    warps_across: int
    warps_deep: int
    stages: int
    uses_wgmma: bool = False
    cluster: int = 1

    @property
    def warps(self) -> int:
        return self.warps_down * self.warps_across * self.warps_deep

    def turned(self, transposes: bool) -> Tile:
        if not transposes:
            return self
        return self._replace(
            rows=self.columns, columns=self.rows, warps_down=self.warps_across, warps_across=self.warps_down
        )


def _width(size: int, widths: tuple[int, ...], overhead: int = 24) -> int:
    """The one that covers ``size`` with the least work, if a tile costs ``overhead`` more than its width."""
    return min(widths, key=lambda width: ceil_div(size, width) * (width + overhead))


def _square(rows: int, columns: int, parts: int, device: Device, cluster: int = 1) -> Tile:
    """With sides of 64 or 128. A cluster's blocks often run alone, and so need more copies under way."""
    depth, stages = (64, 3 + (columns == 64) + (cluster > 1)) if parts == 1 else (32, 2)
    if device.has_wgmma:
        return Tile(rows, columns, depth, rows // 16, 1, 1, stages, True, cluster)
    return Tile(rows, columns, depth, rows // 32, 2, 1, stages)


def _deep(length: int, width: int, parts: int, device: Device) -> Tile:
    """A small tile, whose warps share out the terms."""
    down = length // 32
    deep = (8 if parts == 1 and device.shared_bytes > 96 << 10 else 4) // down
    return Tile(length, width, 32 * deep, down, 1, deep, 4 if parts == 1 else 2)


def _for_data(product: Product, parts: int, device: Device) -> Iterator[tuple[Tile, tuple[int, ...]]]:
    """The forward pass and the input gradient, whose one side is pixels."""
    turned, terms = product.has_channels_in_rows, product.terms
    channels = product.rows if turned else product.columns
    width = _width(channels, (16, 32, 48, 64, 80, 96) if parts == 1 else (16, 32, 48, 64))
    is_long = terms >= _LONG_SUM and device.has_wgmma and channels > 32
    is_narrow = channels <= 32 or terms <= 32 or (channels <= 96 and width != 64 and not is_long)
    if is_narrow:
        depth = 16 if terms <= 16 else 64 if width <= 32 and terms > 64 and parts == 1 else 32
        stages = 2 if parts > 1 else 3 if depth == 64 else 4
        yield Tile(128, width, depth, 4, 1, 1, stages).turned(turned), _ALL
    elif channels <= 64:
        yield _square(*((64, 128) if turned else (128, 64)), parts, device), _ALL
    else:  # A larger tile reads less, and a smaller one hides more of a short sum's start and end.
        is_large = parts == 1 and (terms > 256 or product.has_taps or product.gathers)
        yield _square(128 if is_large else 64, 128, parts, device), _ALL
    patient = _square(64, 64, parts, device)._replace(stages=6 if parts == 1 else 2)
    if is_long:
        yield _square(64, 64, parts, device, 4), _HALF
        yield (_square(64, 64, parts, device, 8), _HALF) if product.has_taps else (patient, _ALL)
        return
    if channels > 32 and terms > 32:
        yield patient if terms > 256 and device.has_wgmma else _square(64, 64, parts, device), _HALF
    if terms > 64:
        yield _deep(32, min(width, 32), parts, device).turned(turned), _HALF


def _for_weights(product: Product, parts: int, device: Device) -> Iterator[tuple[Tile, tuple[int, ...]]]:
    """The weight gradient, whose terms are pixels."""
    turned = product.rows < product.columns
    short, long = sorted((product.rows, product.columns))
    if short <= 32:
        width = _width(short, (16, 32))
        length = _width(long, (32, 64, 128), width + 16)
        wide = Tile(128, width, 64, 4, 1, 1, 3) if parts == 1 else Tile(128, width, 32, 4, 1, 1, 2)
        main = small = (wide if length == 128 else _deep(length, width, parts, device)).turned(turned)
    else:
        is_large = short > 64 and (product.has_taps or product.gathers or short * long >= 128 * 1024)
        sides = 128 if long > (64 if short > 64 else 256) else 64, 128 if is_large else 64
        main = _square(*(sides[::-1] if turned else sides), parts, device)
        small = _square(64, 64, parts, device, 8)
    yield main, _ALL[:1] if product.has_taps and parts == 1 else _ALL
    tiles = product.groups * ceil_div(product.rows, small.rows) * ceil_div(product.columns, small.columns)
    if device.has_wgmma and tiles <= device.multiprocessors // 2:
        cluster = 8 if tiles <= device.multiprocessors // 5 else 4
        yield small._replace(cluster=cluster), _NONE if product.has_taps else _HALF


def tiles_for(op: str, product: Product, parts: int, device: Device) -> list[tuple[Tile, tuple[int, ...]]]:
    """Each with the vectors of pixels that it takes."""
    return list((_for_weights if op == "grad_weight" else _for_data)(product, parts, device))
