"""Compile a kernel to a cubin with NVRTC. This needs no GPU and no CuPy.

CuPy's own compile path flushes float32 subnormals to zero, with no option to keep them, and its cache
does not notice changed headers.
"""

from __future__ import annotations

import hashlib
import importlib.util
import json
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from kernels_cu.runtime import cache as disk_cache
from kernels_cu.runtime import constants, dialect
from kernels_cu.runtime.kernel import CompileError, Kernel

INSTALL_HINT = (
    "In the refconv checkout, run `pip install '.[cuda13]'`, "
    "or `pip install '.[cuda12]'` for a CUDA 12 driver"
)
# A division by zero, no effect, = for ==, a variable that is not set, and a missing return.
_LIKELY_BUGS = ("39", "174", "187", "549", "940")
_MMA_HINT = (
    "<mma.h> needs CUDA's crt headers: `pip install 'nvidia-cuda-crt==13.*'`, or for CUDA 12 "
    "`pip install nvidia-cuda-nvcc-cu12`"
)


class Cubin(NamedTuple):
    image: bytes
    """Machine code or, for a GPU that NVRTC does not know, PTX."""
    symbol: str
    """The kernel's mangled name."""
    parameter_codes: list[int]
    log: str = ""
    """The compiler's warnings."""
    constants: Sequence[tuple[str, int, int]] = ()
    """For each of the kernel's, the mangled name, the code of an element and the bytes."""


@cache
def _api() -> Any:
    try:
        from cuda.bindings import nvrtc
    except ImportError as error:
        raise ImportError(
            f"kernels_cu compiles with NVRTC, which needs the cuda-bindings package. {INSTALL_HINT}. Beside "
            "an installed CuPy, `pip install 'cuda-bindings==13.*'` (or 12.*, to match it) is enough"
        ) from error
    return nvrtc


def _checked(answer: tuple[Any, ...]) -> Any:
    status, *values = answer
    if status != _api().nvrtcResult.NVRTC_SUCCESS:
        raise CompileError(f"NVRTC failed with {status.name}")
    return values[0] if len(values) == 1 else values


@cache
def version() -> tuple[int, int]:
    major, minor = _checked(_api().nvrtcVersion())
    return major, minor


def require_driver(driver_version: int) -> None:
    """A driver loads the cubins of its own major version of CUDA, and of earlier ones. 12040 means 12.4."""
    (major, minor), driver_major = version(), driver_version // 1000
    if major > driver_major:
        raise RuntimeError(
            f"NVRTC is {major}.{minor}, but the driver supports only CUDA {driver_major}."
            f"{driver_version % 1000 // 10}, and cannot load what it compiles. Update the driver, or use "
            f"CUDA {driver_major}'s NVRTC alone: `pip uninstall nvidia-cuda-nvrtc nvidia-cuda-runtime`, and "
            f"then `pip install '.[cuda{driver_major}]'` in the refconv checkout"
        )


@cache
def _capabilities() -> list[int]:
    """Those that NVRTC compiles for. CUDA 13 renumbered 101 as 110, so its PTX is no base for later GPUs."""
    return [number for number in _checked(_api().nvrtcGetSupportedArchs()) if number != 101]


def _target(arch: str) -> str:
    """``arch``, or if NVRTC is too old for it, the latest PTX before it, which the driver then compiles."""
    capability = int(arch.removeprefix("sm_").rstrip("a"))
    known = max((number for number in _capabilities() if number <= capability), default=capability)
    return arch if known == capability else f"compute_{known}"


@cache
def _toolkit() -> tuple[str, str]:
    """The folder of CUDA's own headers, and a digest of those that kernels include."""
    from cuda import pathfinder

    folder = pathfinder.find_nvidia_header_directory("cudart")
    if folder is None:
        raise ImportError(f"kernels_cu cannot find CUDA's headers, such as cuda_fp16.h. {INSTALL_HINT}")
    names = ("cuda_fp16.h", "cuda_fp16.hpp", "cuda_bf16.h", "cuda_bf16.hpp")
    return folder, hashlib.sha256(b"".join(Path(folder, name).read_bytes() for name in names)).hexdigest()


@cache
def _further_folders() -> list[str]:
    """Where pip puts what ``<mma.h>`` and cooperative groups include. CuPy has its own copy of the latter."""
    from cuda import pathfinder

    folders = [pathfinder.find_nvidia_header_directory(name) for name in ("nvcc", "cccl")]
    if (cupy := importlib.util.find_spec("cupy")) and cupy.origin:
        folders.append(str(Path(cupy.origin).parent / "_core/include/cupy/_cccl/libcudacxx"))
    return [folder for folder in folders if folder]


def compile_kernel(kernel: Kernel, arch: str) -> Cubin:
    """The kernel for ``arch``, such as ``"sm_90"``, from the disk cache if it is there."""
    compiler = version()
    arch = f"{arch.rstrip('a')}a" if kernel.is_for_one_arch else arch
    folder, toolkit_digest = _toolkit()
    options = [f"--gpu-architecture={_target(arch)}", "--std=c++17", "--generate-line-info"]
    folders = [folder]
    if not kernel.is_library:
        options.append(f"--pre-include={dialect.PRELUDE}")
        folders += _further_folders()
    inputs = {
        "compiler": ["nvrtc", *compiler, toolkit_digest],
        "options": options,
        "fields": Cubin._fields,
        "kernel": [kernel.filename, kernel.entry, kernel.source, *kernel.constants],
        "headers": kernel.headers | dialect.headers(kernel),
    }
    paths = [f"--include-path={path}" for path in folders]
    entry = disk_cache.fetch(inputs, lambda: _build(kernel, [*options, *paths]))
    description, _, image = entry.partition(b"\n")
    return Cubin(image, *json.loads(description))


def _build(kernel: Kernel, options: list[str]) -> bytes:
    """One line of JSON, with the symbol, the codes, the log and the constants, and then the image."""
    api, included = _api(), kernel.headers | dialect.headers(kernel)
    source = f'{kernel.source}\n#include "element_code.cuh"\n'
    names = [
        kernel.entry.encode(),
        f"signature::report<signature::Of<decltype(&{kernel.entry})>::List>".encode(),
    ]
    for variable in kernel.constants:
        described = f"signature::List<signature::kElementCode<decltype({variable})>, sizeof({variable})>"
        names += f"&{variable}".encode(), f"signature::report<{described}>".encode()
    program = _checked(
        api.nvrtcCreateProgram(
            source.encode(),
            kernel.filename.encode(),
            len(included),
            [text.encode() for text in included.values()],
            [name.encode() for name in included],
        )
    )
    try:
        for name in names:
            _checked(api.nvrtcAddNameExpression(program, name))
        (status,) = api.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        raw_log = _read(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog)
        log = raw_log.rstrip(b"\0").decode(errors="replace")
        if status != api.nvrtcResult.NVRTC_SUCCESS:
            raise _failure(kernel, log)
        symbol, report, *rest = (_checked(api.nvrtcGetLoweredName(program, name)).decode() for name in names)
        if any("=compute_" in option for option in options):
            image = _read(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)
        else:
            image = _read(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
    finally:
        api.nvrtcDestroyProgram(program)
    variables = [(name, *_numbers_in(described)) for name, described in zip(rest[::2], rest[1::2])]
    return json.dumps([symbol, _numbers_in(report), log, variables]).encode() + b"\n" + image


def warnings_in(kernel: Kernel, log: str) -> list[str]:
    """Those about a user's own file that nearly always mean a bug."""
    pattern = rf"^{re.escape(kernel.filename)}\((\d+)\): warning #(?:{'|'.join(_LIKELY_BUGS)})-D: (.*)"
    return [] if kernel.is_library else dialect.warnings_at(kernel, re.findall(pattern, log, re.MULTILINE))


def _numbers_in(mangled_name: str) -> list[int]:
    return [int(number) for number in re.findall(r"Li(\d+)E", mangled_name)]


def _failure(kernel: Kernel, log: str) -> Exception:
    """One line if the cause is a known one, and otherwise the log."""
    first = re.search(r"^(.+?)\((\d+)\): (?:catastrophic )?error.*", log, re.MULTILINE)
    if first and first[1] == kernel.filename and (line := dialect.refusal(kernel, int(first[2]), False)):
        return CompileError(line)
    if first and '"crt/mma.h"' in first[0]:
        return CompileError(_MMA_HINT)
    for name in kernel.constants:
        if first and "name_map" in first[1] and f'"{name.rpartition(":")[2]}"' in first[0]:
            return constants.unknown(kernel, name)
    return CompileError(f"NVRTC could not compile {kernel.entry}:\n{log}")


def _read(program: Any, get_size: Any, get_contents: Any) -> bytes:
    buffer = bytearray(_checked(get_size(program)))
    _checked(get_contents(program, buffer))
    return bytes(buffer)
