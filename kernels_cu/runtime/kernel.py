"""What to compile and how to launch it, described without reference to a backend."""

from __future__ import annotations

import math
import os
import re
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from kernels_cu.runtime.tensor_map import TensorLayout

_PACKAGE = Path(__file__).resolve().parent.parent
_HEADER_NAME = re.compile(r'["<](?:\./)?(\w+\.cuh)[">]')

Dim3 = tuple[int, int, int]

# CUDA's limits on every supported architecture.
MAX_GRID: Dim3 = (2**31 - 1, 65535, 65535)
MAX_BLOCK: Dim3 = (1024, 1024, 64)
MAX_THREADS = 1024


@dataclass(frozen=True)
class Kernel:
    """One ``__global__`` function of one source file."""

    filename: str
    """The name that compiler messages and emulator reports give the source."""
    entry: str
    """A C++ expression that names the function, with its template arguments."""
    source: str = field(repr=False)
    is_library: bool = True
    """False for a user's own kernel, which the emulator checks by default."""
    is_for_one_arch: bool = False
    """It uses instructions that later GPUs lack, and so is compiled for ``sm_90a`` and not ``sm_90``."""
    folder: str = "include"
    """Where in this package its headers are looked for, before ``include/``."""
    constants: tuple[str, ...] = ()
    """The ``__constant__`` variables that each launch fills."""

    @property
    def name(self) -> str:
        """The function's name without its template arguments."""
        return self.entry.partition("<")[0]

    @property
    def headers(self) -> dict[str, str]:
        """The text of each header that it includes, directly or not, and of the one that describes it."""
        found: dict[str, str] = {}
        available = headers_in("include") | headers_in(self.folder)
        wanted = ["element_code.cuh", *_HEADER_NAME.findall(self.source)]
        while wanted:
            if (name := wanted.pop()) in available and name not in found:
                found[name] = available[name]
                wanted += _HEADER_NAME.findall(found[name])
        return found


@dataclass(frozen=True)
class Launch:
    """A kernel with its grid. CuPy would turn a size of 0 into 1, so sizes are checked here."""

    kernel: Kernel
    grid: Dim3
    block: Dim3
    shared_bytes: int = 0
    """Dynamic shared memory for each block."""
    tensor_maps: tuple[TensorLayout | None, ...] = ()
    """For its first arguments, which are given as arrays and reach it as tensor maps. None is unused."""
    constants: tuple[Any, ...] = ()
    """A value for each of the kernel's ``constants``."""

    @classmethod
    def thread_each(cls, kernel: Kernel, count: int, threads: int = 256) -> Launch:
        """At least ``count`` threads, in a row."""
        return cls(kernel, (-(-count // threads), 1, 1), (threads, 1, 1))

    def __post_init__(self) -> None:
        for name, sizes, limits in (("grid", self.grid, MAX_GRID), ("block", self.block, MAX_BLOCK)):
            if not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True)):
                raise ValueError(
                    f"{self.kernel.name}: {name} is {sizes}; expected sizes from (1, 1, 1) to {limits}"
                )
        if math.prod(self.block) > MAX_THREADS:
            raise ValueError(
                f"{self.kernel.name}: block {self.block} has {math.prod(self.block)} threads; "
                f"the limit is {MAX_THREADS}"
            )
        if self.shared_bytes < 0:
            raise ValueError(f"{self.kernel.name}: shared_bytes is {self.shared_bytes}; expected 0 or more")


class CompileError(RuntimeError):
    """The compiler refused a kernel. The message holds its log."""


class CompileWarning(UserWarning):
    """The compiler accepts a line of a user's kernel, but it is probably a mistake."""


@cache
def headers_in(folder: str) -> dict[str, str]:
    """The text of each header in a folder of this package, by its name."""
    return {path.name: path.read_text("utf-8") for path in (_PACKAGE / folder).glob("*.cuh")}


@cache
def _source(path: str) -> str:
    return (_PACKAGE / path).read_text("utf-8")


def template(name: str, *arguments: str | int) -> str:
    """Spell ``name<arguments>``. Strings are type names from this package, never a user's text."""
    spelled = (str(item).lower() if isinstance(item, bool) else str(item) for item in arguments)
    return f"{name}<{', '.join(spelled)}>" if arguments else name


@lru_cache(maxsize=4096, typed=True)
def library_kernel(path: str, name: str, *arguments: str | int) -> Kernel:
    """The kernel ``name<arguments>`` of the file at ``path`` inside this package."""
    return Kernel(Path(path).name, template(name, *arguments), _source(path), folder=os.path.dirname(path))
