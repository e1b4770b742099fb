"""Find somewhere to run the kernels: a GPU, else the emulator, else nowhere."""

from __future__ import annotations

from typing import NamedTuple

from kernels_cu.cli.errors import UsageError
from kernels_cu.runtime import gpu
from kernels_cu.runtime.emulator.compiler import require_compiler

NAMES = ("auto", "gpu", "emulator", "numpy")


class Choice(NamedTuple):
    name: str
    description: str


def require_gpu() -> str:
    """The GPU's name, if kernels can be compiled for it."""
    try:
        return gpu.current().device.name
    except (ImportError, RuntimeError) as error:
        raise UsageError(_cause(error)) from None


def choose(requested: str) -> Choice:
    """The backend, and in words why. One that was asked for by name is never replaced by another."""
    reasons = [] if requested == "auto" else ["it was asked for"]
    if requested in ("auto", "gpu"):
        try:
            return Choice("gpu", f"the GPU ({require_gpu()})")
        except UsageError as error:
            if requested == "gpu":
                raise
            reasons.append(str(error))
    if requested in ("auto", "emulator"):
        try:
            require_compiler()
            return Choice("emulator", f"the emulator, on the CPU, because {reasons[0]}")
        except RuntimeError as error:
            if requested == "emulator":
                raise UsageError(str(error)) from None
            reasons.append(str(error))
    return Choice("numpy", "NumPy alone, with no kernels, because " + "; and ".join(reasons))


def _cause(error: Exception) -> str:
    """The message on one line, without its advice to callers of the Python interface."""
    return " ".join(str(error).partition(". Without a GPU")[0].split())
