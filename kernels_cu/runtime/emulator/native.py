"""Load the compiled libraries into this process, and call them through ctypes."""

from __future__ import annotations

import ctypes
import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from kernels_cu.runtime import constants
from kernels_cu.runtime.emulator import tally
from kernels_cu.runtime.emulator.compiler import (
    engine_library,
    kernel_library,
    require_compiler,
    scratch,
    warnings_about,
)
from kernels_cu.runtime.emulator.faults import kernel_error
from kernels_cu.runtime.kernel import CompileError, Kernel, Launch
from kernels_cu.runtime.signature import Signature

_ALIGNMENT = 256
"""What ``cudaMalloc`` promises."""
_POISON = 0xFF

Observer = Callable[[tally.Record], None]

# The engine keeps its state in global variables, and loading a kernel may touch them too.
_engine_lock = threading.Lock()


def _recover_from_fork() -> None:
    """The child of a fork has only the forking thread, so no other will ever finish its launch."""
    global _engine_lock
    if _engine_lock.locked():
        _engine_lock = threading.Lock()
        if _engine.cache_info().currsize:
            _engine().emulator_abandon_launch()


if hasattr(os, "register_at_fork"):  # Windows can import this module, although it cannot emulate.
    os.register_at_fork(after_in_child=_recover_from_fork)


class _Variable(ctypes.Structure):
    """``Variable`` of ``include/abi.h``."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("begin", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("bytes_set", ctypes.c_size_t),
        ("element_code", ctypes.c_int),
        ("is_constant", ctypes.c_bool),
    )


class _Buffer(ctypes.Structure):
    """``Buffer`` of ``engine/launch.h``."""

    _fields_ = (
        ("begin", ctypes.c_void_p),
        ("end", ctypes.c_void_p),
        ("origin", ctypes.c_void_p),
        ("item_bytes", ctypes.c_size_t),
        ("misalignment", ctypes.c_size_t),
        ("argument", ctypes.c_int),
        ("writable", ctypes.c_bool),
        ("may_change", ctypes.c_bool),
    )


class _Launch(ctypes.Structure):
    """``Launch`` of ``engine/launch.h``."""

    _fields_ = (
        ("module", ctypes.c_void_p),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("dynamic_shared_bytes", ctypes.c_size_t),
        ("shared_limit", ctypes.c_size_t),
        ("values", ctypes.c_void_p),
        ("value_stride", ctypes.c_size_t),
        ("value_count", ctypes.c_size_t),
        ("buffers", ctypes.POINTER(_Buffer)),
        ("buffer_count", ctypes.c_size_t),
        ("check", ctypes.c_bool),
        ("interruptible", ctypes.c_bool),
        ("tally", ctypes.POINTER(tally.Tally)),
    )


def allocate(size: int) -> np.ndarray[Any, Any]:
    """``size`` aligned bytes, which read as NaN in every floating-point type and as -1."""
    # The margins keep arrays apart, so that a short overrun does not land in another one.
    memory = np.full(size + 3 * _ALIGNMENT, _POISON, np.uint8)
    start = _ALIGNMENT + -memory.ctypes.data % _ALIGNMENT
    # Through a memoryview, so that views take the aligned address for the start of their allocation.
    return np.asarray(memory.data[start:])[:size]


def _open(library: bytes, mode: int) -> ctypes.CDLL:
    with scratch() as folder:
        path = folder / "library.so"
        path.write_bytes(library)
        return ctypes.CDLL(str(path), mode)


@cache
def _engine() -> ctypes.CDLL:
    # Global, because kernels call into it.
    engine = _open(engine_library(require_compiler()), ctypes.RTLD_GLOBAL)
    engine.emulator_launch.restype = engine.emulator_output.restype = ctypes.c_char_p
    engine.emulator_was_interrupted.restype = ctypes.c_bool
    engine.emulator_shared_array.restype = ctypes.POINTER(tally.SharedArray)
    engine.emulator_sites.restype = ctypes.c_void_p
    engine.emulator_variable.restype = ctypes.POINTER(_Variable)
    engine.emulator_variable.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
    return engine


class LoadedKernel:
    """One kernel, ready to run."""

    def __init__(self, kernel: Kernel, arch: str, check: bool) -> None:
        self._check = check
        self._library = kernel_library(require_compiler(), kernel, arch, check)
        self.warnings = warnings_about(require_compiler(), kernel, arch, check)
        with _engine_lock:
            self._engine = _engine()
            try:
                exports = _open(self._library, ctypes.RTLD_LOCAL)
            except OSError as error:  # Such as a function that is declared but not defined.
                raise CompileError(f"cannot load {kernel.entry} of {kernel.filename}: {error}") from None
            exports.emulator_module.restype = ctypes.c_void_p
            exports.emulator_signature.restype = ctypes.POINTER(ctypes.c_int)
            self._module = exports.emulator_module()
            codes = exports.emulator_signature()
            self._constants = [self._constant(kernel, name) for name in kernel.constants]
        self.signature = Signature(kernel.name, codes[1 : 1 + codes[0]])

    def _constant(self, kernel: Kernel, name: str) -> _Variable:
        every = (self._engine.emulator_variable(self._module, index) for index in itertools.count())
        known = [variable[0] for variable in itertools.takewhile(bool, every) if variable[0].is_constant]
        found = [variable for variable in known if variable.name.decode() == name.rpartition(":")[2]]
        if len(found) != 1:
            raise constants.unknown(kernel, name)
        return found[0]

    def run(
        self, launch: Launch, shared_limit: int, observers: Sequence[Observer], arguments: Sequence[Any]
    ) -> None:
        """Run the whole grid, on arguments that ``signature`` has bound. Observers get its traffic."""
        values = _lay_out(arguments)
        buffers = self._buffers(arguments)
        settings = [
            (variable, constants.encode(name, value, variable.element_code, variable.bytes))
            for name, value, variable in zip(launch.kernel.constants, launch.constants, self._constants)
        ]
        request = _Launch(
            module=self._module,
            grid=tuple(launch.grid),
            block=tuple(launch.block),
            dynamic_shared_bytes=launch.shared_bytes,
            shared_limit=shared_limit,
            values=values.ctypes.data,
            value_stride=values.shape[1],
            value_count=len(values),
            buffers=(_Buffer * len(buffers))(*buffers),
            buffer_count=len(buffers),
            check=self._check,
            interruptible=_is_interruptible(),
        )
        if observers:
            touches = np.empty(tally.MAX_TOUCHES, tally.TOUCH)
            counts = tally.Tally(touches=touches.ctypes.data, touch_capacity=len(touches))
            request.tally = ctypes.pointer(counts)
        with _engine_lock:
            for variable, data in settings:
                ctypes.memmove(variable.begin, data.ljust(variable.bytes, b"\0"), variable.bytes)
                variable.bytes_set = len(data)
            fault = self._engine.emulator_launch(ctypes.byref(request))
            output = self._engine.emulator_output()
            interrupted = self._engine.emulator_was_interrupted()
            if observers and not fault:
                record = self._record(launch, arguments, counts, touches[: counts.touch_count].copy())
        if output:
            sys.stdout.write(output.decode(errors="replace"))
        if fault:
            error = kernel_error(launch.kernel, self._library, fault.decode(errors="replace"))
            raise KeyboardInterrupt(str(error)) if interrupted else error
        if interrupted:
            raise KeyboardInterrupt
        for observer in observers:
            observer(record)

    def _record(
        self, launch: Launch, arguments: Sequence[Any], counts: tally.Tally, touches: np.ndarray[Any, Any]
    ) -> tally.Record:
        """What the engine holds about the launch that has just ended."""
        count = ctypes.c_size_t()
        address = self._engine.emulator_sites(ctypes.byref(count))
        sites = np.frombuffer(ctypes.string_at(address, count.value * tally.SITE.itemsize), tally.SITE)
        every = itertools.takewhile(bool, map(self._engine.emulator_shared_array, itertools.count()))
        arrays = [array[0] for array in every if array[0].bytes]
        layouts = tally.argument_layouts(arguments) | {-1 - a.slot: tally.shared_layout(a) for a in arrays}
        shared_bytes = sum(array.bytes for array in arrays)
        return tally.Record(launch, self._library, sites, shared_bytes, counts, touches, layouts)

    def _buffers(self, arguments: Sequence[Any]) -> list[_Buffer]:
        """The memory that the kernel may touch."""
        buffers = []
        for index, (parameter, array) in enumerate(zip(self.signature.parameters, arguments)):
            if not isinstance(array, np.ndarray):
                continue
            if not (parameter.is_const or array.flags.writeable):
                raise ValueError(
                    f"{self.signature.name}: argument {index} is read-only, but its parameter is not a "
                    "pointer to const; pass a copy, or declare the parameter const"
                )
            origin = array.ctypes.data
            begin, end = byte_bounds(array) if array.size else (origin, origin)
            skew = tally.misalignment(array)
            buffers.append(_Buffer(begin, end, origin, array.itemsize, skew, index, not parameter.is_const))
        writable = [(buffer.begin, buffer.end) for buffer in buffers if buffer.writable]
        for buffer in buffers:
            buffer.may_change = any(begin < buffer.end and buffer.begin < end for begin, end in writable)
        return buffers


def _is_interruptible() -> bool:
    """Whether Ctrl-C would raise ``KeyboardInterrupt`` in this thread."""
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def _lay_out(arguments: Sequence[Any]) -> np.ndarray[Any, Any]:
    """The bytes of each argument, in a row that is aligned for any type."""
    scalars = [np.uintp(value.ctypes.data) if isinstance(value, np.ndarray) else value for value in arguments]
    widest = max((scalar.itemsize for scalar in scalars), default=1)
    stride = widest + -widest % _ALIGNMENT
    rows = b"".join(np.asarray(scalar).tobytes().ljust(stride, b"\0") for scalar in scalars)
    values = allocate(len(rows))
    values[:] = np.frombuffer(rows, np.uint8)
    return values.reshape(len(scalars), stride)


@cache
def load(kernel: Kernel, arch: str, check: bool) -> LoadedKernel:
    """Build or fetch a kernel. It stays loaded until the process ends."""
    return LoadedKernel(kernel, arch, check)
