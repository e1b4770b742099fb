"""Turn the engine's report of a fault into an exception that points into the source."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from kernels_cu.runtime.emulator.compiler import scratch, source_files
from kernels_cu.runtime.kernel import Kernel

_TRACE = re.compile(r"<trace((?: 0x[0-9a-f]+)*)>")
_LOCATION = re.compile(r"([^/\n]+?):([1-9]\d*)\b.*$", re.MULTILINE)
_ADDRESS = re.compile(r"^0x[0-9a-f]+$", re.MULTILINE)
_SYMBOLIZERS = (
    ("addr2line", "-a", "-i", "-e"),
    ("llvm-symbolizer", "--addresses", "--functions=none", "--obj"),
)


class KernelError(RuntimeError):
    """A kernel did something that is an error, or undefined, on a GPU."""


class SourceLine(NamedTuple):
    file: str
    number: int
    code: str

    def __str__(self) -> str:
        return f"{self.file}:{self.number}: {self.code}"


def kernel_error(kernel: Kernel, library: bytes, report: str) -> KernelError:
    """The exception for ``report``, whose traces are lists of offsets into ``library``."""

    def quote(trace: re.Match[str]) -> str:
        (lines,) = source_lines(kernel, library, [[int(offset, 16) for offset in trace[1].split()]])
        return "".join(f"\n    {'from' if depth else 'at'} {line}" for depth, line in enumerate(lines))

    return KernelError(f"{kernel.entry}: {_TRACE.sub(quote, report)}")


def source_lines(kernel: Kernel, library: bytes, traces: Sequence[Sequence[int]]) -> list[list[SourceLine]]:
    """The calls of each trace, innermost first, leaving out those in the emulator's own headers."""
    files = {name: text.split("\n") for name, text in source_files(kernel).items()}
    offsets = sorted({offset for trace in traces for offset in trace})
    # Each answer starts with its address, and has a further line for each call that was inlined.
    answers = _ADDRESS.split(_symbolize(library, list(map(hex, offsets))) if offsets else "")[1:]
    lines = {
        offset: [
            SourceLine(name, int(number), "".join(files[name][int(number) - 1 : int(number)]).strip())
            for name, number in _LOCATION.findall(answer)
            if name in files
        ]
        for offset, answer in zip(offsets, answers)
    }
    return [
        list(dict.fromkeys(line for offset in trace for line in lines.get(offset, []))) for trace in traces
    ]


def _symbolize(library: bytes, offsets: list[str]) -> str:
    """A ``file:line`` for each offset, or nothing if no tool for that is installed."""
    with scratch() as folder:
        path = folder / "kernel.so"
        path.write_bytes(library)
        for program, *options in _SYMBOLIZERS:
            if shutil.which(program):
                command = [program, *options, str(path), *offsets]
                done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
                if _LOCATION.search(done.stdout):
                    return done.stdout
    return ""
