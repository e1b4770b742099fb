"""Turn whatever stops a command into one line and an exit status, so that 1 always means a wrong result."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

_FAILED, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141
"""The last two are what a shell reports for SIGINT and SIGPIPE."""


def of(job: Callable[[], int], *expected: type[Exception]) -> int:
    """The status that ``job`` returns, or that of the system's error or the ``expected`` one that ends it."""
    try:
        try:
            return _reported(job, (OSError, *expected))
        finally:
            print(end="", flush=True)
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        status = _PIPE_CLOSED
    except OSError as error:
        print(f"error: cannot write the output: {error}", file=sys.stderr)
        status = _FAILED
    for stream in (1, 2):  # Python flushes them once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    return status


def _reported(job: Callable[[], int], expected: tuple[type[Exception], ...]) -> int:
    try:
        return job()
    except BrokenPipeError:
        raise
    except expected as error:
        print(f"error: {error}", file=sys.stderr)
    except MemoryError as error:
        print(f"error: out of memory. {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return _INTERRUPTED
    return _FAILED
