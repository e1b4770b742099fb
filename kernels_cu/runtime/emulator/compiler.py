"""Build the engine and the kernels into shared libraries, with the host's C++ compiler."""

from __future__ import annotations

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path

from kernels_cu.runtime import cache as disk
from kernels_cu.runtime import dialect
from kernels_cu.runtime.emulator import clang_copies, diagnostics, rewrite
from kernels_cu.runtime.kernel import CompileError, Kernel

_HERE = Path(__file__).resolve().parent
_INCLUDE, _ENGINE = _HERE / "include", _HERE / "engine"
_IS_MACOS = sys.platform == "darwin"
_ANY_ENTRY = "__emulator_any_entry"

_COMMON_FLAGS = (
    *("-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-omit-frame-pointer"),
    "-fno-threadsafe-statics",
)
# The fortified longjmp refuses to leave a fiber's stack.
_ENGINE_FLAGS = (*_COMMON_FLAGS, "-O2", "-U_FORTIFY_SOURCE", "-fno-optimize-sibling-calls")
_KERNEL_FLAGS = (
    *_COMMON_FLAGS,
    "-fno-rtti",
    "-fno-stack-protector",
    # Kernels reinterpret memory freely, and a GPU's integers wrap.
    "-fno-strict-aliasing",
    "-fwrapv",
    # The same results on x86-64 and Arm.
    "-fsigned-char",
    "-ffp-contract=off",
)
# -Og would compile a fifth faster, but float32 kernels would run at half the speed.
_FAST_FLAGS = ("-O1", "-fno-math-errno")
# See engine/hooks.cpp. An optimiser would split vector accesses, and merge or drop others.
_CHECK_FLAGS = (
    *("-O0", "-gdwarf-4", "-g1", "-fsanitize=thread,alignment,integer-divide-by-zero"),
    "-fno-plt",  # Every access calls the engine, and this saves each call a jump.
)
_GCC_CHECK_FLAGS = (
    "-fsanitize=bounds-strict",
    "-fsanitize-coverage=trace-pc",
    "--param=tsan-instrument-func-entry-exit=0",
    "--param=tsan-distinguish-volatile=1",
    # Otherwise a struct that goes straight from memory into a call, as in `f(x[i])`, is not seen.
    "-fno-elide-constructors",
)
_CLANG_CHECK_FLAGS = (
    "-fsanitize=array-bounds",
    "-fsanitize-coverage=bb,no-prune,trace-pc",
    *("-mllvm", "-tsan-instrument-func-entry-exit=0"),
    *("-mllvm", "-tsan-distinguish-volatile"),
    *("-mllvm", "-tsan-instrument-memintrinsics=0"),  # clang_copies.py sees to these.
    *("-mllvm", "-tsan-instrument-read-before-write"),  # Otherwise `sum[i] += x` is only a write.
)


def _probe_flag() -> str:
    """Makes a large frame touch each of its pages in turn, so that it cannot step over the stack's guard."""
    return "-fstack-check" if _IS_MACOS else "-fstack-clash-protection"


def _link_flags() -> tuple[str, ...]:
    """A kernel finds the engine when it loads. Not reading libstdc++ makes linking several times faster."""
    return ("-undefined", "dynamic_lookup") if _IS_MACOS else ("-nodefaultlibs", "-lm", "-lgcc")


@dataclass(frozen=True)
class Compiler:
    """A C++ compiler that takes g++'s options."""

    command: tuple[str, ...]

    def run(self, *arguments: str, folder: Path | None = None, log: bool = False) -> str:
        """Return what the compiler writes to its standard output or, for ``log``, to its standard error."""
        try:
            done = subprocess.run(
                [*self.command, *arguments],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise CompileError(f"cannot run {shlex.join(self.command)}: {error}") from error
        if done.returncode != 0:
            raise CompileError(f"{shlex.join(self.command)} failed:\n{done.stderr}")
        return done.stderr if log else done.stdout


def find_compiler() -> Compiler | None:
    """``$CXX`` if that is set, else the first of c++, g++ and clang++. None if it is not installed."""
    chosen = _words_of(os.environ.get("CXX", "").strip())
    for program, *options in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if path := shutil.which(program):
            return Compiler((os.path.abspath(path), *options))
    return None


def _words_of(command: str) -> list[str]:
    """A program's path as it stands, or else a command as a shell would split it."""
    if shutil.which(command):
        return [command]
    try:
        return shlex.split(command)
    except ValueError:  # An apostrophe that quotes nothing is part of a name.
        return command.split()


def require_compiler() -> Compiler:
    """The compiler, or an error that says how to get one."""
    if compiler := find_compiler():
        return compiler
    chosen = os.environ.get("CXX", "").strip()
    missing = f"$CXX is {chosen!r}, which was not found" if chosen else "found none of c++, g++ and clang++"
    raise RuntimeError(
        f"the emulator needs a C++ compiler, but {missing}. Install one (Debian, Ubuntu or WSL: "
        "`sudo apt install g++`; macOS: `xcode-select --install`), or set CXX to its path."
    )


@contextmanager
def scratch() -> Iterator[Path]:
    """An empty folder, for the length of a ``with`` block."""
    with tempfile.TemporaryDirectory(prefix="refconv-") as name:
        yield Path(name)


@cache
def _version(compiler: Compiler) -> str:
    return compiler.run("--version")


def _is_clang(compiler: Compiler) -> bool:
    return "clang" in _version(compiler)


@cache
def _own_sources() -> dict[str, str]:
    """Everything here that shapes a library, which includes the flags in this file."""
    paths = [*_INCLUDE.rglob("*.h"), *_ENGINE.glob("*.h"), *_ENGINE.glob("*.cpp")]
    modules = ("compiler", "rewrite", "tokens", "inline_ptx", "clang_copies", "diagnostics")
    paths += [_HERE / f"{name}.py" for name in modules]
    paths.append(Path(dialect.__file__))
    return {os.path.relpath(path, _HERE): path.read_text("utf-8") for path in paths}


def _toolchain(compiler: Compiler) -> dict[str, object]:
    return {
        "emulator": _own_sources(),
        "compiler": [*compiler.command, _version(compiler)],
        "machine": [sys.platform, platform.machine(), *platform.libc_ver()],
    }


def engine_library(compiler: Compiler) -> bytes:
    """The scheduler and the checker, which all kernels share."""

    def build() -> bytes:
        with scratch() as folder:
            # As one translation unit, the files parse the standard headers once and inline each other.
            unit = "".join(f'#include "{path.name}"\n' for path in sorted(_ENGINE.glob("*.cpp")))
            (folder / "engine.cpp").write_text(unit, "utf-8")
            includes = ("-iquote", str(_INCLUDE), "-iquote", str(_ENGINE))
            inputs = ("engine.cpp", "-pthread", "-ldl")
            compiler.run(*_ENGINE_FLAGS, *includes, "-shared", *inputs, "-o", "engine.so", folder=folder)
            return (folder / "engine.so").read_bytes()

    return disk.fetch({**_toolchain(compiler), "library": "engine"}, build)


def kernel_library(compiler: Compiler, kernel: Kernel, arch: str, check: bool) -> bytes:
    """One kernel, with the exports of ``include/entry.h``."""
    return _built(compiler, kernel, arch, check).partition(b"\n")[2]


def warnings_about(compiler: Compiler, kernel: Kernel, arch: str, check: bool) -> list[str]:
    """What the compiler doubts in a user's own file."""
    return [] if kernel.is_library else json.loads(_built(compiler, kernel, arch, check).partition(b"\n")[0])


def _built(compiler: Compiler, kernel: Kernel, arch: str, check: bool) -> bytes:
    """One line of JSON, with the warnings, and then the library."""

    def build() -> bytes:
        with scratch() as folder:
            try:
                (folder / "unit.ii").write_text(_host_source(compiler, kernel, arch, check), "utf-8")
                _write_sources(kernel, folder)  # g++ quotes them in its errors.
                log = _compile(compiler, kernel, check, folder)
                compiler.run("-shared", "unit.o", *_link_flags(), "-o", "unit.so", folder=folder)
            except CompileError as error:
                log = diagnostics.explain(kernel, main_file(kernel), str(error))
                raise CompileError(f"cannot compile {kernel.entry} of {kernel.filename}: {log}") from None
            warnings = [] if kernel.is_library else diagnostics.warnings_in(kernel, main_file(kernel), log)
            return json.dumps(warnings).encode() + b"\n" + (folder / "unit.so").read_bytes()

    inputs = {"files": source_files(kernel), "entry": kernel.entry, "arch": arch, "check": check}
    return disk.fetch({**_toolchain(compiler), **inputs}, build)


def main_file(kernel: Kernel) -> str:
    """The name under which the compiler sees the kernel's source."""
    name = re.sub(r"[^\w.-]", "_", Path(kernel.filename).name)
    return name if name.endswith(".cu") else f"{name}.cu"


def source_files(kernel: Kernel) -> dict[str, str]:
    """The kernel's own file and the headers that it may include, by the names that the compiler sees."""
    return {**kernel.headers, **dialect.headers(kernel), main_file(kernel): kernel.source}


def _write_sources(kernel: Kernel, folder: Path) -> None:
    for name, text in source_files(kernel).items():
        (folder / name).write_text(text, "utf-8")


def _host_source(compiler: Compiler, kernel: Kernel, arch: str, check: bool) -> str:
    """The kernel as plain C++."""
    if not kernel.is_library:  # A user's entry may need the source's macros.
        return _preprocess(compiler, kernel, arch, check)
    # The variants of a file differ only in their entry, so they share one run of the preprocessor.
    any_variant = replace(kernel, entry=_ANY_ENTRY)
    return _preprocess(compiler, any_variant, arch, check).replace(_ANY_ENTRY, kernel.entry)


@lru_cache(maxsize=64)
def _preprocess(compiler: Compiler, kernel: Kernel, arch: str, check: bool) -> str:
    unit = [
        '#include "cuda_runtime.h"',
        *(f'#include "{name}"' for name in ("ptx_instructions.h", dialect.PRELUDE) if not kernel.is_library),
        f'#include "{main_file(kernel)}"',
        f"constexpr auto emulator_entry = &{kernel.entry};",
        '#include "entry.h"',
    ]
    number = int(arch.removeprefix("sm_").rstrip("a"))
    macros = [
        "-DREFCONV_EMULATOR=1",
        "-D__CUDACC__=1",
        "-D__CUDACC_RTC__=1",
        f"-D__CUDA_ARCH__={number * 10}",
    ]
    if not kernel.is_library:
        macros.append("-DREFCONV_USERS_KERNEL=1")
    if check:
        macros.append("-DREFCONV_EMULATOR_CHECK=1")
    # NVRTC has no standard library either.
    includes = ("-nostdinc", "-I", str(_INCLUDE), "-I", ".")
    with scratch() as folder:
        _write_sources(kernel, folder)
        (folder / "unit.cpp").write_text("\n".join(unit) + "\n", "utf-8")
        expanded = compiler.run(*_KERNEL_FLAGS, "-w", *macros, *includes, "-E", "unit.cpp", folder=folder)
    return rewrite.to_host_cpp(expanded)


def _compile(compiler: Compiler, kernel: Kernel, check: bool, folder: Path) -> str:
    """Turn ``unit.ii`` into ``unit.o``, and return the log."""
    run = partial(compiler.run, *_KERNEL_FLAGS, _probe_flag(), folder=folder, log=True)
    warn = ("-w",) if kernel.is_library else diagnostics.WARNING_FLAGS
    if not check:
        return run(*warn, *_FAST_FLAGS, "-c", "unit.ii", "-o", "unit.o")
    if _is_clang(compiler):
        flags = (*_CHECK_FLAGS, *_CLANG_CHECK_FLAGS)
        log = run(
            *warn, *flags, "-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "unit.ii", "-o", "raw.ll"
        )
        (folder / "unit.ll").write_text(clang_copies.observe((folder / "raw.ll").read_text("utf-8")), "utf-8")
        return log + run("-w", *flags, "-c", "unit.ll", "-o", "unit.o")
    log = run(*warn, *_CHECK_FLAGS, *_GCC_CHECK_FLAGS, "-c", "unit.ii", "-o", "unit.o")
    # g++ follows an uninitialised sum round a loop only when it optimises, which a checked build must not.
    if not kernel.is_library and diagnostics.updates_a_bare_variable(kernel.source):
        return run(*warn, *_FAST_FLAGS, "-S", "unit.ii")
    return log
