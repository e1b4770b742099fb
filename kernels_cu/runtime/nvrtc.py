"""Compile a kernel to a cubin with NVRTC. This needs no GPU and no CuPy.

CuPy's own compile path flushes float32 subnormals to zero, with no option to keep them, and its cache
does not notice changed headers.
"""

from __future__ import annotations

import hashlib
import json
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from kernels_cu.runtime import cache as disk_cache
from kernels_cu.runtime.kernel import CompileError, Kernel

INSTALL_HINT = (
    "In the refconv checkout, run `pip install '.[cuda13]'`, "
    "or `pip install '.[cuda12]'` for a CUDA 12 driver"
)


class Cubin(NamedTuple):
    image: bytes
    """Machine code or, for a GPU that NVRTC does not know, PTX."""
    symbol: str
    """The kernel's mangled name."""
    parameter_codes: list[int]
    log: str
    """The compiler's warnings."""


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


def compile_kernel(kernel: Kernel, arch: str) -> Cubin:
    """The kernel for ``arch``, such as ``"sm_90"``, from the disk cache if it is there."""
    compiler = version()
    arch = f"{arch.rstrip('a')}a" if kernel.is_for_one_arch else arch
    folder, toolkit_digest = _toolkit()
    options = [f"--gpu-architecture={_target(arch)}", "--std=c++17", "--generate-line-info"]
    inputs = {
        "compiler": ["nvrtc", *compiler, toolkit_digest],
        "options": options,
        "fields": Cubin._fields,
        "kernel": [kernel.filename, kernel.entry, kernel.source],
        "headers": kernel.headers,
    }
    entry = disk_cache.fetch(inputs, lambda: _build(kernel, [*options, f"--include-path={folder}"]))
    description, _, image = entry.partition(b"\n")
    return Cubin(image, *json.loads(description))


def _build(kernel: Kernel, options: list[str]) -> bytes:
    """One line of JSON, with the symbol, the parameter codes and the log, and then the image."""
    api, included = _api(), kernel.headers
    source = f'{kernel.source}\n#include "signature.cuh"\n'
    names = [
        kernel.entry.encode(),
        f"signature::report<signature::Of<decltype(&{kernel.entry})>::List>".encode(),
    ]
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
            raise CompileError(f"NVRTC could not compile {kernel.entry}:\n{log}")
        symbol, report = (_checked(api.nvrtcGetLoweredName(program, name)).decode() for name in names)
        if any("=compute_" in option for option in options):
            image = _read(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)
        else:
            image = _read(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
    finally:
        api.nvrtcDestroyProgram(program)
    codes = [int(code) for code in re.findall(r"Li(\d+)E", report)]
    return json.dumps([symbol, codes, log]).encode() + b"\n" + image


def _read(program: Any, get_size: Any, get_contents: Any) -> bytes:
    buffer = bytearray(_checked(get_size(program)))
    _checked(get_contents(program, buffer))
    return bytes(buffer)
