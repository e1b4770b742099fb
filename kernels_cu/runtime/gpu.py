"""The GPU backend: CuPy arrays, and cubins loaded as ``RawKernel``s."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernels_cu.runtime import constants, cublas, dialect, foreign, nvrtc, tensor_map
from kernels_cu.runtime.backend import VECTOR_BYTES, Backend, Run
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.gemm import Gemm
from kernels_cu.runtime.kernel import Kernel, Launch
from kernels_cu.runtime.signature import Signature
from kernels_cu.runtime.tensor_map import TensorLayout
from refconv.dtypes import Array

_OLDEST = 75
_DEFAULT_SHARED_BYTES = 48 * 1024
"""A kernel must opt in to more than this, static and dynamic together."""
_ELSEWHERE = "Without a GPU, call refconv, or run the kernels on the CPU inside `with kernels_cu.emulate():`"

_array_types: set[type] = set()
"""CuPy's, once a GPU is in use. Looking here imports nothing."""


@cache
def _cupy() -> Any:
    try:
        import cupy
        from cupy import __version__ as version  # A stray folder of that name has none.
    except ImportError as error:
        raise ImportError(
            f"kernels_cu needs CuPy to use a GPU. {nvrtc.INSTALL_HINT}. {_ELSEWHERE}"
        ) from error
    if int(version.partition(".")[0]) < 14:
        raise ImportError(f"kernels_cu needs CuPy 14 or later, and found {version}: upgrade it")
    return cupy


def _host_array_error(name: str) -> TypeError:
    return TypeError(
        f"{name} is a NumPy array, and kernels_cu takes CuPy arrays: pass cupy.asarray(...). {_ELSEWHERE}. "
        f"CuPy is not installed with refconv by default. {nvrtc.INSTALL_HINT}"
    )


def holding(operands: Sequence[Any]) -> Gpu:
    """The GPU of the first array among ``operands``, or the current one if all are lists."""
    for operand in operands:
        if type(operand) in _array_types:
            return _gpu(operand.data.device_id)
        if isinstance(operand, np.ndarray):
            raise _host_array_error("an operand")
        if foreign.is_array(operand):
            foreign.require_gpu("an operand", operand)
            if isinstance(operand, _cupy().ndarray):
                return _gpu(operand.data.device_id)
            if (number := foreign.device_number(_cupy(), operand)) is not None:
                return _gpu(number)
    return current()


def identify(arrays: Sequence[Any]) -> tuple[Hashable, ...] | None:
    """:meth:`Backend.identify` for every GPU. Each call runs this, so it reads as little as it can."""
    facts: tuple[Hashable, ...] = ()
    for array in arrays:
        if array is None:
            facts += (None,)
        elif type(array) in _array_types:
            data, strides = array.data, array._c_contiguous or array.strides
            facts += array.shape, strides, array.dtype, data.ptr % VECTOR_BYTES, data.device_id
        else:
            return None
    return facts


def current() -> Gpu:
    """CuPy's current GPU. Raises ``ImportError`` or ``RuntimeError`` if there is none to use."""
    runtime = _cupy().cuda.runtime
    try:
        return _gpu(runtime.getDevice())
    except runtime.CUDARuntimeError as error:
        raise RuntimeError(f"CuPy finds no usable GPU ({error}). {_ELSEWHERE}") from error


@cache
def _gpu(number: int) -> Gpu:
    return Gpu(number)


@dataclass
class _Constant:
    """A ``__constant__`` variable of a loaded kernel."""

    memory: Any
    element_code: int
    size: int
    value: Any = None
    """The very object that it was last filled from."""


class _Loaded(NamedTuple):
    raw: Any
    """CuPy's ``RawKernel``."""
    function: Any
    """What that calls on this device. Calling it directly saves a device query and a look-up."""
    signature: Signature
    constants: list[_Constant]
    warnings: list[str]
    static_shared_bytes: int


class Gpu(Backend):
    """One device, whether or not it is the current one."""

    def __init__(self, number: int) -> None:
        self._cupy = _cupy()
        self._number = number
        self._loaded: dict[Kernel, _Loaded] = {}
        self._loading = threading.Lock()
        self._tensor_map = lru_cache(4096)(self._encode)  # A memory pool hands out the same addresses again.
        self.array_type = self._cupy.ndarray
        self.empty = self._while_current(self.array_type)
        _array_types.add(self.array_type)
        properties = self._cupy.cuda.runtime.getDeviceProperties(number)
        name, capability = properties["name"].decode(), properties["major"] * 10 + properties["minor"]
        if capability < _OLDEST:
            raise RuntimeError(f"{name} is sm_{capability}; kernels_cu needs sm_{_OLDEST} (a T4) or later")
        nvrtc.require_driver(self._cupy.cuda.runtime.driverGetVersion())
        self._arch = f"sm_{capability}"
        self._shared_limit = properties["sharedMemPerBlockOptin"]
        attributes = self._cupy.cuda.Device(number).attributes  # Its clocks are in kHz.
        self.device = Device(
            name,
            self._arch,
            properties["multiProcessorCount"],
            properties["totalGlobalMem"],
            clock=1e3 * attributes["ClockRate"],
            memory_rate=2e3 * attributes["MemoryClockRate"] * attributes["GlobalMemoryBusWidth"] / 8,
        )
        if self.device.has_wgmma:
            with self._cupy.cuda.Device(number) as device:
                device.use()  # The driver needs a context, which a new thread does not have yet.
                memory = self._cupy.cuda.alloc(1)
                takes = tensor_map.takes_overlapping_lines(memory.ptr)
            self.device = self.device._replace(takes_overlapping_lines=takes)

    def adopt(self, name: str, value: Any) -> Any:
        if isinstance(value, self.array_type) or not foreign.is_array(value):
            return value
        with self._cupy.cuda.Device(self._number):
            return foreign.view(self._cupy, name, value)

    def array(self, name: str, value: Any) -> Array:
        value = self.adopt(name, value)
        if isinstance(value, self.array_type):
            if value.data.device_id != self._number:
                raise ValueError(
                    f"{name} is on GPU {value.data.device_id} but the first operand is on "
                    f"GPU {self._number}: copy it across"
                )
            return value
        if isinstance(value, np.ndarray):
            raise _host_array_error(name)
        raise TypeError(
            f"{name} is a {type(value).__name__}; expected a CuPy array, or a GPU array with DLPack or "
            f"__cuda_array_interface__: pass cupy.asarray({name})"
        )

    def upload(self, array: np.ndarray[Any, Any]) -> Array:
        with self._cupy.cuda.Device(self._number):
            return self._cupy.asarray(array)

    def _while_current(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """``function``, run with this GPU current. A process's only GPU always is, which saves host time."""
        cuda, number = self._cupy.cuda, self._number
        if cuda.runtime.getDeviceCount() == 1:
            return function
        current_number = cuda.runtime.getDevice

        def switching(*arguments: Any) -> Any:
            if current_number() == number:
                return function(*arguments)
            with cuda.Device(number):
                return function(*arguments)

        return switching

    def view(self, array: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
        return self.array_type(shape, array.dtype, array.data + offset, strides)

    def address(self, array: Array) -> int:
        return array.data.ptr

    identify = staticmethod(identify)

    def bind(self, launch: Launch, arguments: Sequence[Any], array_type: type[Any]) -> tuple[Run, list[Any]]:
        grid, block, shared_bytes = launch.grid, launch.block, launch.shared_bytes
        loaded = self._loaded.get(launch.kernel) or self._load(launch.kernel)
        raw, function, signature, variables, doubts, static_bytes = loaded
        dialect.warn(doubts)
        layouts = launch.tensor_maps
        maps = [tensor_map.UNUSED] * len(layouts)
        bound = list(signature.bind([*maps, *arguments[len(maps) :]], array_type))
        for index in signature.structs:
            # CuPy passes a one-element NumPy array by value, and wraps it like this at every launch, which
            # takes microseconds. A bound launch may be run many times.
            bound[index] = self._cupy.cuda.function.CNumpyArray(np.asarray(bound[index]))
        for index, argument in enumerate(arguments):
            if argument is None:
                bound[index] = None  # CuPy's own null pointer, which needs no conversion.
        if static_bytes + shared_bytes > self._shared_limit:
            raise ValueError(
                f"{launch.kernel.name}: shared_bytes is {shared_bytes}, beside {static_bytes} static bytes; "
                f"the limit on {self._arch} is {self._shared_limit}"
            )
        if static_bytes + shared_bytes > _DEFAULT_SHARED_BYTES:
            # Without the lock, one thread could lower the limit that another has just raised.
            with self._loading, self._cupy.cuda.Device(self._number) as device:
                device.use()  # The driver needs a context, which a new thread does not have yet.
                raw.max_dynamic_shared_size_bytes = max(raw.max_dynamic_shared_size_bytes, shared_bytes)
        for name, value, variable in zip(launch.kernel.constants, launch.constants, variables):
            if variable.value is not value:
                self._fill(variable, constants.encode(name, value, variable.element_code, variable.size))
                variable.value = value
        run = self._while_current(
            partial(function, grid, block, **({"shared_mem": shared_bytes} if shared_bytes else {}))
        )
        if not layouts:
            return run, bound

        def run_with_maps(values: Sequence[Any]) -> None:
            maps = [
                self._tensor_map(layout, array.data.ptr if layout else 0)
                for layout, array in zip(layouts, values)
            ]
            run([*maps, *values[len(maps) :]])

        return run_with_maps, [*arguments[: len(maps)], *bound[len(maps) :]]

    def _fill(self, variable: _Constant, data: bytes) -> None:
        """Earlier launches on any stream still read the old values, and later ones the new."""
        padded = np.frombuffer(data.ljust(variable.size, b"\0"), np.uint8)
        with self._cupy.cuda.Device(self._number) as device:
            device.synchronize()
            variable.memory.copy_from_host(padded.ctypes.data, variable.size)
            device.synchronize()

    def _encode(self, layout: TensorLayout | None, address: int) -> Any:
        """A tensor map, in the form in which CuPy passes it."""
        with self._cupy.cuda.Device(self._number) as device:
            device.use()  # The driver needs a context, which a new thread does not have yet.
            encoded = tensor_map.encode(layout, address) if layout else tensor_map.UNUSED
        return self._cupy.cuda.function.CNumpyArray(np.asarray(encoded))

    def bind_gemm(self, gemm: Gemm) -> Run:
        cuda, handle = self._cupy.cuda, self._cublas

        def run(arrays: Sequence[Any]) -> None:
            with cuda.Device(self._number):
                # CuPy's pool gives freed memory only to later work on the same stream.
                scratch = cuda.alloc(cublas.SCRATCH_BYTES)
                addresses = [array.data.ptr for array in arrays]
                handle.multiply(gemm, addresses, cuda.get_current_stream().ptr, scratch.ptr)

        return run

    @cached_property
    def _cublas(self) -> cublas.Handle:
        with self._cupy.cuda.Device(self._number):
            return cublas.Handle()

    def _load(self, kernel: Kernel) -> _Loaded:
        cubin = nvrtc.compile_kernel(kernel, self._arch)
        # CuPy loads cubins from files only. A private one keeps that apart from the state of the cache.
        with self._loading, self._cupy.cuda.Device(self._number), tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.cubin" if cubin.image.startswith(b"\x7fELF") else "kernel.ptx")
            path.write_bytes(cubin.image)
            module = self._cupy.RawModule(path=str(path))
            raw = module.get_function(cubin.symbol)
            variables = [_Constant(module.get_global(name), *facts) for name, *facts in cubin.constants]
            signature = Signature(kernel.name, cubin.parameter_codes)
            return self._loaded.setdefault(
                kernel,
                _Loaded(
                    raw,
                    raw.kernel,
                    signature,
                    variables,
                    nvrtc.warnings_in(kernel, cubin.log),
                    raw.shared_size_bytes,
                ),
            )
