"""Call a function in a child process, so that its crashes and hangs can be reported."""

from __future__ import annotations

import contextlib
import multiprocessing
import pickle
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any


class EndedError(Exception):
    """The child gave no answer. The message says what it did instead."""


class HungError(EndedError):
    pass


def origin(error: BaseException) -> str:
    """Its type and the line that raised it, which tell one fault from another."""
    if hasattr(error, "_refconv_origin"):  # A traceback does not cross between processes.
        return error._refconv_origin
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {frame.filename}:{frame.lineno}"


def _portable(error: Exception) -> Exception:
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:  # Such as one of a local class.
        kind = NotImplementedError if isinstance(error, NotImplementedError) else RuntimeError
        copy = kind(f"{type(error).__name__}: {error}")
    copy._refconv_origin = origin(error)
    copy.add_note("".join(["In the child process:\n", *traceback.format_tb(error.__traceback__)]))
    return copy


def _serve(function: Callable[[Any], Any], pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()  # Otherwise the child would outlive a parent that is killed.
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        pipe.send(None)
        while True:
            argument = pipe.recv()
            try:
                answer = function(argument)
            except Exception as error:
                answer = _portable(error)
            pipe.send(answer)


class Child:
    """One process serves every call, until one fails: that may have left a device in a bad state."""

    def __init__(self, function: Callable[[Any], Any], start_method: str, timeout: float | None) -> None:
        self._function, self._timeout = function, timeout
        self._context: Any = multiprocessing.get_context(start_method)
        self._process: Any = None

    def start(self) -> None:
        self._pipe, childs_end = self._context.Pipe()
        process = self._context.Process(target=_serve, args=(self._function, childs_end, self._pipe))
        process.start()
        self._process = process
        childs_end.close()
        self._receive(None)  # Its start does not count against the timeout.

    def __call__(self, argument: Any) -> Any:
        if self._process is None:
            self.start()
        with contextlib.suppress(OSError):  # If the child has died since, receiving says how.
            self._pipe.send(argument)
        answer = self._receive(self._timeout)
        if isinstance(answer, Exception):
            if not isinstance(answer, NotImplementedError):
                self.close()
            raise answer
        return answer

    def _receive(self, timeout: float | None) -> Any:
        if not self._pipe.poll(timeout):
            self.close(patience=0)
            raise HungError(f"it did not return within {timeout:g} s")
        try:
            return self._pipe.recv()
        except (EOFError, OSError):
            status = self.close()
        how = (
            f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        )
        raise EndedError(f"its process {how}")

    def close(self, patience: float = 1) -> int:
        """End the process, and return its exit status."""
        process, self._process = self._process, None
        if process is None:
            return 0
        self._pipe.close()
        process.join(patience)
        process.kill()
        process.join()
        return process.exitcode
