"""The performance page's sections. Each module turns recordings into Markdown, and measures nothing.

``section(docs)`` gives a module's part of the page. ``text(recording)`` gives its tables for a terminal.
"""

from __future__ import annotations

from pathlib import Path

from kernels_cu.bench.report import listed
from kernels_cu.bench.storage import Record


def machine(recording: Record) -> str:
    """Where and when a recording was made, for a sentence."""
    name = recording["gpu"] if "gpu" in recording else recording["cpu"]
    return f"{name} on {recording['date'][:10]}, with {listed(recording['versions'])}"


def download(recorded: Path) -> str:
    """The page's link to a file under ``docs``."""
    return f"{{download}}`The recorded file </{recorded.as_posix()}>`"
