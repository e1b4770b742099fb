"""The suite ``ndimage``, for the guide to image filters."""

from __future__ import annotations

from pathlib import Path

from kernels_cu.bench.studies.ndimage import FORMAT, table
from sections import download, machine

RECORDED = Path("results/filters/ndimage.json")


def section(docs: Path) -> str:
    recording = FORMAT.load(docs / RECORDED)
    absent = "" if "cucim" in recording["versions"] else " cuCIM was not installed, so the peer is CuPy."
    return (
        f"{len(recording['cases'])} of {recording['planned']} jobs were measured, on {machine(recording)}."
        f"{absent} {download(RECORDED)}.\n\n{table(recording).markdown()}\n\n"
        f"A warm `gaussian_filter` of 256x256 takes {recording['host_us']} us on the host."
    )
