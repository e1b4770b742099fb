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
    symbol: str
    """The kernel's mangled name."""
    parameter_codes: list[int]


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
    options = [f"--gpu-architecture={arch}", "--std=c++17", "--generate-line-info"]
    inputs = {
        "compiler": ["nvrtc", *compiler, toolkit_digest],
        "options": options,
        "kernel": [kernel.filename, kernel.entry, kernel.source],
        "headers": kernel.headers,
    }
    entry = disk_cache.fetch(inputs, lambda: _build(kernel, [*options, f"--include-path={folder}"]))
    description, _, image = entry.partition(b"\n")
    return Cubin(image, *json.loads(description))


def _build(kernel: Kernel, options: list[str]) -> bytes:
    """One line of JSON, with the symbol and the parameter codes, and then the cubin."""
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
        if status != api.nvrtcResult.NVRTC_SUCCESS:
            log = _read(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog).rstrip(b"\0")
            raise CompileError(f"NVRTC could not compile {kernel.entry}:\n{log.decode(errors='replace')}")
        symbol, report = (_checked(api.nvrtcGetLoweredName(program, name)).decode() for name in names)
        image = _read(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
    finally:
        api.nvrtcDestroyProgram(program)
    codes = [int(code) for code in re.findall(r"Li(\d+)E", report)]
    return json.dumps([symbol, codes]).encode() + b"\n" + image


def _read(program: Any, get_size: Any, get_contents: Any) -> bytes:
    buffer = bytearray(_checked(get_size(program)))
    _checked(get_contents(program, buffer))
    return bytes(buffer)
