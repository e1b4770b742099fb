"""A script's recorded file: its format, its header, and how the performance page cites it."""

from __future__ import annotations

import argparse
import os
import platform
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import refconv
from kernels_cu.bench import peers, run
from kernels_cu.bench.recording import listed, now, read_versioned, write_versioned
from kernels_cu.bench.rig import Rig

Record = dict[str, Any]


class Format(NamedTuple):
    """``docs/recordings.md`` describes each one."""

    name: str
    version: int

    def write(self, file: Path, head: Record, cases: Iterable[Record]) -> None:
        write_versioned(file, self.name, self.version, head, cases)

    def load(self, file: Path) -> Record:
        """A file of this version or an earlier one."""
        return read_versioned(file, self.name, self.version)


def parser(description: str | None, recorded: Path) -> argparse.ArgumentParser:
    """A command line that names the file to write. ``recorded`` is the page's own, under ``docs``."""
    result = argparse.ArgumentParser(description=description)
    result.add_argument("file", type=Path, help=f"the JSON to write, such as docs/{recorded}")
    return result


def gpu_head(rig: Rig, peer: peers.Torch | None) -> Record:
    begun = run.begin(rig, peer)
    return {"date": begun.date, "gpu": begun.gpu, "versions": begun.versions}


def cpu_head(**peer_versions: str) -> Record:
    versions = {"Python": platform.python_version(), "NumPy": np.__version__, **peer_versions}
    return {
        "date": now(),
        "cpu": _processor_name(),
        "cores": os.cpu_count(),
        "versions": versions | {"refconv": refconv.__version__},
    }


def _processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "model name" not in fields:
        return platform.processor() or platform.machine()
    return (
        f"{fields['model name']} (family {fields.get('cpu family', '?')}, model {fields.get('model', '?')})"
    )


def machine(recording: Record) -> str:
    """Either header, for a sentence."""
    name = recording["gpu"] if "gpu" in recording else recording["cpu"]
    return f"{name} on {recording['date'][:10]}, with {listed(recording['versions'])}"


def download(recorded: Path) -> str:
    """The page's link to a file under ``docs``."""
    return f"{{download}}`The recorded file </{recorded.as_posix()}>`"
