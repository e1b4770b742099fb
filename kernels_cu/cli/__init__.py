"""The command line. ``docs/command-line.md`` is its manual."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from kernels_cu.cli import bench, compare
from kernels_cu.cli.errors import UsageError
from kernels_cu.runtime.kernel import CompileError


def main(arguments: Sequence[str]) -> int:
    """The exit status: 0 if all is well, 1 for a wrong result, 2 if the job could not be done."""
    try:
        if arguments and arguments[0] == "bench":
            return bench.main(arguments[1:])
        return compare.main(arguments)
    except (UsageError, CompileError) as error:
        print(f"error: {error}", file=sys.stderr)
    except MemoryError as error:
        print(f"error: out of memory. {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 2
