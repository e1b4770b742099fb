"""Turn the engine's report of a fault into an exception that points into the source."""

from __future__ import annotations

import re
import shutil
import subprocess

from kernels_cu.runtime.emulator.compiler import scratch, source_files
from kernels_cu.runtime.kernel import Kernel

_TRACE = re.compile(r"<trace((?: 0x[0-9a-f]+)*)>")
_LOCATION = re.compile(r"([^/\n]+?):([1-9]\d*)\b.*$", re.MULTILINE)
_SYMBOLIZERS = (("addr2line", "-i", "-e"), ("llvm-symbolizer", "--functions=none", "--obj"))


class KernelError(RuntimeError):
    """A kernel did something that is an error, or undefined, on a GPU."""


def kernel_error(kernel: Kernel, library: bytes, report: str) -> KernelError:
    """The exception for ``report``, whose traces are lists of offsets into ``library``."""
    described = _TRACE.sub(lambda trace: _source_lines(kernel, library, trace[1].split()), report)
    return KernelError(f"{kernel.entry}: {described}")


def _source_lines(kernel: Kernel, library: bytes, offsets: list[str]) -> str:
    """Quote the calls of a trace, innermost first, leaving out those in the emulator's own headers."""
    files = source_files(kernel)
    quoted: list[str] = []
    for name, number in _LOCATION.findall(_symbolize(library, offsets) if offsets else ""):
        if name in files:
            code = "".join(files[name].split("\n")[int(number) - 1 : int(number)]).strip()
            quoted.append(f"{name}:{number}: {code}")
    return "".join(
        f"\n    {'from' if depth else 'at'} {line}" for depth, line in enumerate(dict.fromkeys(quoted))
    )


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
