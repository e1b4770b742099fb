"""View another library's GPU array as a CuPy array, through DLPack or ``__cuda_array_interface__``.

Nothing is copied, and the host does not wait: CuPy's current stream waits for the array's producer.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from refconv.dtypes import Array

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
_DLPACK_FLAGS_OFFSET, _DLPACK_READ_ONLY = 24, 1
"""In a ``DLManagedTensorVersioned``."""
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_array(value: Any) -> bool:
    """Whether it speaks either protocol. NumPy's own types do not count."""
    if isinstance(value, (np.ndarray, np.generic)):
        return False
    return hasattr(value, "__dlpack_device__") or hasattr(value, "__cuda_array_interface__")


def require_gpu(name: str, value: Any) -> None:
    if not hasattr(value, "__dlpack_device__"):
        return
    if value.__dlpack_device__()[0] not in (_DLPACK_CUDA, _DLPACK_MANAGED):
        raise TypeError(
            f"{name} is a {type(value).__name__} that is not on a CUDA GPU: move it to one, or call refconv"
        )


def view(cupy: Any, name: str, value: Any) -> Array:
    """The array keeps ``value``'s memory alive. DLPack is preferred, as only it can describe bfloat16."""
    require_gpu(name, value)
    if name == "out" and not _is_writable(value):
        raise ValueError(
            f"out is read-only, or its library does not say that this {type(value).__name__} may be written: "
            "pass a CuPy array"
        )
    if not hasattr(value, "__dlpack_device__"):
        return _from_interface(cupy, name, value)
    if getattr(value, "requires_grad", False):
        raise TypeError(f"{name} requires grad, and autograd cannot see this call: pass {name}.detach()")
    if hasattr(value, "is_neg") and value.is_neg():  # PyTorch would export it without its sign.
        raise TypeError(f"{name} is a lazily negated view: pass {name}.resolve_neg()")
    try:
        return cupy.from_dlpack(value)
    except BufferError as error:
        raise TypeError(f"{name} cannot be shared through DLPack: {error}") from error


def _is_writable(value: Any) -> bool:
    """Only if its library says so, as CuPy ignores the read-only flag of both protocols.

    Silence counts as no. JAX's arrays are immutable, but for bfloat16 it refuses the array interface, and its
    version of DLPack has no flags.
    """
    if hasattr(value, "copy_"):  # PyTorch has no read-only tensors.
        return True
    try:
        if "__cuda_array_interface__" in dir(value) or hasattr(value, "__cuda_array_interface__"):
            return not value.__cuda_array_interface__["data"][1]
        capsule = value.__dlpack__(stream=-1, max_version=(1, 0))  # With -1, no stream waits.
        address = _capsule_address(capsule, b"dltensor_versioned")
    except (AttributeError, BufferError, KeyError, RuntimeError, TypeError, ValueError):
        return False
    return not ctypes.c_uint64.from_address(address + _DLPACK_FLAGS_OFFSET).value & _DLPACK_READ_ONLY


def _from_interface(cupy: Any, name: str, value: Any) -> Array:
    """``cupy.asarray`` would make the host wait for the stream, and copy from a GPU that is not current."""
    cuda, interface = cupy.cuda, value.__cuda_array_interface__
    shape, dtype, address = tuple(interface["shape"]), np.dtype(interface["typestr"]), interface["data"][0]
    if interface.get("mask") is not None:
        raise TypeError(f"{name} has a mask; expected a plain array")
    if dtype.kind not in "biufc" or not dtype.isnative:
        raise TypeError(f"{name} has the type {interface['typestr']!r}; expected little-endian numbers")
    if 0 in shape:
        return cupy.ndarray(shape, dtype)
    strides = interface.get("strides")
    reaches = (abs(size * stride) for size, stride in zip(shape, strides or ()))
    memory = cuda.UnownedMemory(address, max(reaches, default=int(np.prod(shape)) * dtype.itemsize), value)
    if (producer := interface.get("stream")) is not None:
        with cuda.Device(memory.device_id):
            event = cuda.Event(disable_timing=True)
            cuda.runtime.eventRecord(event.ptr, producer)
            cuda.get_current_stream().wait_event(event)
    return cupy.ndarray(shape, dtype, cuda.MemoryPointer(memory, 0), strides)


def device_number(cupy: Any, value: Any) -> int | None:
    """Of an array that is on a GPU. An empty one may have none."""
    if hasattr(value, "__dlpack_device__"):
        return int(value.__dlpack_device__()[1])
    address = value.__cuda_array_interface__["data"][0]
    return cupy.cuda.runtime.pointerGetAttributes(address).device if address else None
