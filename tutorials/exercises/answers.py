"""Load an answer from its file."""

from __future__ import annotations

import re
import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from catalogue import Exercise, MistakeError

import kernels_cu

# Each of these has a convolution of its own.
LIBRARIES = {
    "refconv",
    "kernels_cu",
    "scipy",
    "skimage",
    "cv2",
    "torch",
    "jax",
    "tensorflow",
    "mlx",
    "cupy",
    "cupyx",
}


def load(exercise: Exercise, path: Path) -> Any:
    """The answer in ``path``: a kernel, or the functions of a Python file."""
    return kernel_of(exercise, path, source_in(path)) if exercise.suffix == ".cu" else Functions(path)


def source_in(path: Path) -> str:
    """Some editors start a file with a byte-order mark. Bytes that are not UTF-8 can only be in comments."""
    return path.read_text("utf-8-sig", errors="replace")


def kernel_of(exercise: Exercise, path: Path, source: str) -> kernels_cu.RawKernel:
    filename = re.sub(r"\W", "_", path.stem, flags=re.ASCII) + ".cu"
    return kernels_cu.RawKernel(source, exercise.name, filename=filename)


class Functions:
    """The functions of a Python file, as attributes."""

    def __init__(self, path: Path) -> None:
        self._found = runpy.run_path(str(path))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not callable(self._found.get(name)):
            raise MistakeError(f"{name} is not written yet: the file has no function of that name.")
        return partial(self._call, name)

    def _call(self, name: str, *arguments: Any) -> Any:
        def refuse_libraries(frame: FrameType, event: str, function: Any) -> None:
            module = function.__module__ if event == "c_call" else frame.f_globals.get("__name__")
            if (package := str(module).partition(".")[0]) in LIBRARIES:
                raise MistakeError(
                    f"{name} calls {package}. The exercise is to write it yourself, with NumPy."
                )

        outer = sys.getprofile()
        sys.setprofile(refuse_libraries)
        try:
            return self._found[name](*arguments)
        except NotImplementedError:  # To `check` that skips a case, but an answer must take them all.
            raise MistakeError(f"{name} is not written yet: it raises NotImplementedError.") from None
        finally:
            sys.setprofile(outer)
