"""Cut an image into blocks for each kernel, within the GPU's shared memory."""

from __future__ import annotations

from typing import NamedTuple

from kernels_cu.plan.indexing import WARP, ceil_div, even_part
from kernels_cu.runtime.devices import Device
from refconv.dtypes import DType

PATCH = 8
"""``kPatch`` of ``rows.cu``."""
_FUSED_THREADS, _THREADS = 384, 256
"""The kernels' launch bounds."""
_INDEX_BYTES = 8
TUNE: dict[str, int] = {}


def chunk(sums: DType) -> int:
    """``kChunk`` of ``slide.cuh``."""
    return 64 // sums.itemsize


def filter_bytes(taps: int, sums: DType) -> int:
    """Of one 1D filter in shared memory."""
    return 16 * (1 + ceil_div((taps - 1) * sums.itemsize, 16))


def _whole_warps(threads: int) -> int:
    return ceil_div(threads, WARP) * WARP


class Tile(NamedTuple):
    """One block's results."""

    rows: int
    columns: int
    """Each is one channel of a pixel."""
    threads: int
    shared_bytes: int
    pitch: int = 0
    """Between the rows of ``rows.cu``'s tile."""


def strip(
    shape: tuple[int, int, int], channels: int, taps: tuple[int, int], sums: DType, device: Device
) -> Tile | None:
    """For ``fused.cu`` on ``(images, rows, pixels)``, or None if the halo would be most of a block's work."""
    (images, rows, pixels), run = shape, chunk(sums)
    halo, segment = (taps[1] - 1) * channels, run * channels
    filters = filter_bytes(taps[0], sums) + filter_bytes(taps[1], sums)
    column_bytes = (ceil_div(taps[0] - 1, run) + 1) * (run + 1) * sums.itemsize
    most = min(TUNE.get("threads", 288), (device.shared_bytes - filters) // column_bytes // WARP * WARP)
    widest = (most - halo) // segment
    if widest * segment < max(halo // 2, 1):
        return None
    width = even_part(ceil_div(pixels, run), widest) * segment
    threads = _whole_warps(width + halo)
    strips = images * ceil_div(pixels * channels, width)
    parts = ceil_div(8 * device.multiprocessors, strips)
    height = ceil_div(ceil_div(rows, parts), run) * run
    return Tile(TUNE.get("height", height), width, threads, filters + threads * column_bytes)


def column_runs(rows: int, taps: int, sums: DType, device: Device) -> Tile | None:
    """For ``columns.cu``, or None if the filter does not fit."""
    runs = min(TUNE.get("runs", 4), 1 << (ceil_div(rows, chunk(sums)) - 1).bit_length())
    threads = TUNE.get("cthreads", _THREADS)
    tile = Tile(runs * chunk(sums), threads // runs, threads, filter_bytes(taps, sums))
    return tile if tile.shared_bytes <= device.shared_bytes else None


def row_runs(
    shape: tuple[int, int], channels: int, taps: tuple[int, int], sums: DType, device: Device
) -> Tile | None:
    """For ``rows.cu`` on ``(rows, pixels)``, or None if the filter does not fit."""
    (rows, pixels), run = shape, chunk(sums) + 1
    lanes = 128 // sums.itemsize  # That are served at once, each from its own bank.
    threads = TUNE.get("rthreads", _THREADS)

    def tile(runs: int) -> Tile:
        across = runs * channels
        height = even_part(rows, threads // across)
        span, loaded = (runs * run + taps[1] - 1) * channels, height + taps[0] - 1
        pitch = span + (across * run - span) % lanes  # The next row's lanes go on through the banks.
        memory = taps[0] * filter_bytes(taps[1], sums) + (loaded + 1) * _INDEX_BYTES
        memory += loaded * pitch * sums.itemsize
        return Tile(height, across * run, _whole_warps(height * across), memory, pitch)

    def work(tile: Tile) -> float:
        """Roughly, the instructions for the whole image: a value takes about eight to load."""
        loads = (tile.rows + taps[0] - 1) * (tile.columns + (taps[1] - 1) * channels + WARP)
        blocks = ceil_div(rows, tile.rows) * ceil_div(pixels * channels, tile.columns)
        return blocks * (8 * loads * (1 + (tile.rows < PATCH)) + tile.threads * run * (taps[0] * taps[1] + 8))

    most = min(threads // channels, ceil_div(pixels, run))
    counts = {most, *(1 << power for power in range(most.bit_length()))}
    if "across" in TUNE:
        counts = {TUNE["across"]}
    fitting = [each for each in map(tile, sorted(counts)) if each.shared_bytes <= device.shared_bytes]
    return min(fitting, key=work, default=None)
