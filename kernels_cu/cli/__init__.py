"""The command line. ``docs/command-line.md`` is its manual."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from kernels_cu.cli import bench, compare
from kernels_cu.cli.errors import UsageError
from refconv import exit_status


def main(arguments: Sequence[str]) -> int:
    """The exit status: 0 if all is well, 1 for a wrong result, 2 if the job could not be done."""
    is_bench = bool(arguments) and arguments[0] == "bench"
    job = partial(bench.main, arguments[1:]) if is_bench else partial(compare.main, arguments)
    # Compilers and drivers fail with a RuntimeError, and a missing CUDA library with an ImportError.
    return exit_status.of(job, UsageError, RuntimeError, ImportError)
