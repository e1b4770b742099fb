"""Other libraries' GPU arrays are used where they lie, after the work that their producer has queued."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import kernels_cu
import refconv
from kernels_cu.runtime import foreign, gpu
from kernels_cu.runtime.kernel import Launch, library_kernel
from tests.cases import random_array

OPTIONS = {"padding": 1, "algorithm": "direct"}
SHAPES = {"x": (2, 3, 8), "w": (3, 3, 3), "bias": (3,), "residual": (2, 3, 8)}
HOST = {name: random_array(shape, "int64", len(name)).astype(np.float16) for name, shape in SHAPES.items()}
EXPECTED = refconv.conv(**HOST, **OPTIONS)


class Interface:
    """What Numba's arrays offer."""

    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, {**array.__cuda_array_interface__, **changes}


class Capsule:
    """DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Immutable(Capsule):
    """Like a bfloat16 array of JAX, which has an array interface only for other dtypes."""

    @property
    def __cuda_array_interface__(self):
        raise AttributeError("not supported for BF16 buffers")


def as_if_on_a_gpu(array, **forced):
    """A host array's own DLPack capsules."""
    return SimpleNamespace(
        __dlpack__=lambda stream=None, **options: array.__dlpack__(**options | forced),
        __dlpack_device__=lambda: (2, 0),
    )


def test_out_is_taken_only_if_its_library_says_that_it_may_be_written():
    importer, writable = SimpleNamespace(from_dlpack=lambda value: "a view"), np.zeros(3)
    assert foreign.view(importer, "out", as_if_on_a_gpu(writable)) == "a view"
    for value in (
        as_if_on_a_gpu(np.broadcast_to(writable, 3)),
        as_if_on_a_gpu(writable, max_version=None),
        Immutable(as_if_on_a_gpu(writable)),
    ):
        assert foreign.view(importer, "x", value) == "a view"
        with pytest.raises(ValueError, match="out is read-only"):
            foreign.view(importer, "out", value)


def test_a_bfloat16_array_of_jax_is_not_taken_as_out():
    jnp = pytest.importorskip("jax.numpy")
    with pytest.raises(ValueError, match="out is read-only"):
        foreign.view(None, "out", as_if_on_a_gpu(jnp.ones(3, jnp.bfloat16)))


def stall():
    """Keeps the current stream busy for longer than a warm call takes the host."""
    gpu.current().launch(Launch(library_kernel("runtime/timer.cu", "stall"), (1, 1, 1), (1, 1, 1)), 10**8)


def test_a_tensor_on_the_cpu_is_refused(torch):
    with pytest.raises(TypeError, match="an operand is a Tensor that is not on a CUDA GPU"):
        kernels_cu.conv(torch.ones(1, 1, 3), torch.ones(1, 1, 1))


@pytest.mark.gpu
@pytest.mark.parametrize("wrap", [Interface, Capsule])
def test_every_array_argument_may_be_foreign(cuda, cupy, wrap):
    for _ in range(2):  # The second is a replay.
        arrays = {name: wrap(cuda.to_device(np.asfortranarray(array))) for name, array in HOST.items()}
        out = cuda.to_device(np.zeros_like(EXPECTED))
        y = kernels_cu.conv(**arrays, **OPTIONS, out=wrap(out))
        assert (type(y), y.data.ptr) == (cupy.ndarray, out.data.ptr)
        assert np.array_equal(out.get(), EXPECTED)
    gradients = kernels_cu.conv_vjp(**arrays, **OPTIONS)[1](arrays["residual"])
    expected = refconv.conv_vjp(**HOST, **OPTIONS)[1](HOST["residual"])
    assert all(map(np.array_equal, cuda.to_host(gradients), expected))
    db = cuda.to_device(np.zeros(3, np.float16))
    kernels_cu.conv_grad_bias(arrays["residual"], out=wrap(db))
    assert np.array_equal(db.get(), expected.bias)
    assert kernels_cu.explain(arrays["x"], arrays["w"], **OPTIONS).copies == ()


@pytest.mark.gpu
def test_a_view_keeps_its_owner_alive_and_copies_nothing(cuda):
    array = cuda.to_device(HOST["x"][..., ::-2])
    owner = Interface(array)
    view, alive = cuda.backend.array("x", owner), weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is not None
    assert (view.data.ptr, view.shape, view.strides) == (array.data.ptr, array.shape, array.strides)


@pytest.mark.gpu
def test_what_cannot_be_used_is_named(cuda):
    x, w, out = map(cuda.to_device, (HOST["x"], HOST["w"], EXPECTED))
    for error, message, changes in (
        (ValueError, "out is read-only", {"out": Interface(out, data=(out.data.ptr, True))}),
        (ValueError, "out is read-only", {"out": Immutable(out)}),
        (ValueError, "out overlaps an operand", {"out": Capsule(x)}),
        (TypeError, "w has a mask", {"w": Interface(w, mask=w)}),
        (TypeError, "w has the type '<V2'", {"w": Interface(w, typestr="<V2")}),
        (TypeError, "w is a str; expected a CuPy array", {"w": "w"}),
    ):
        with pytest.raises(error, match=message):
            kernels_cu.conv(**{"x": x, "w": w, **changes}, **OPTIONS)
    assert not cuda.ran


@pytest.mark.gpu
def test_the_stream_of_an_interface_is_waited_for(cuda, cupy):
    arrays = {name: cuda.to_device(array) for name, array in HOST.items()}
    producer, consumer = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    for _ in range(2):  # The first compiles, which takes longer than the stall.
        late = cuda.to_device(np.zeros_like(HOST["x"]))
        cupy.cuda.Device().synchronize()
        with producer:
            stall()
            cupy.copyto(late, arrays["x"])
        with consumer:
            y = kernels_cu.conv(**{**arrays, "x": Interface(late, stream=producer.ptr)}, **OPTIONS)
            assert np.array_equal(y.get(), EXPECTED)


@pytest.mark.gpu
def test_pytorch_tensors(cupy, torch):
    """One test, as each process that meets one has to start PyTorch's CUDA."""
    producer, consumer = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    for dtype in (torch.float16, torch.bfloat16) * 2:
        tensors = {name: torch.from_numpy(array).to(dtype).cuda() for name, array in HOST.items()}
        late, out = (torch.zeros(SHAPES["x"], dtype=dtype).cuda() for _ in range(2))
        torch.cuda.synchronize()
        with producer:
            stall()
        with torch.cuda.stream(torch.cuda.ExternalStream(producer.ptr)), consumer:
            late.copy_(tensors["x"])
            y = kernels_cu.conv(**{**tensors, "x": late}, **OPTIONS, out=out)
        consumer.synchronize()
        assert (type(y), y.data.ptr, f"torch.{y.dtype}") == (cupy.ndarray, out.data_ptr(), str(dtype))
        assert np.array_equal(out.cpu().float().numpy(), EXPECTED)

    x, w = tensors["x"], tensors["w"]
    y = torch.from_dlpack(kernels_cu.conv(**tensors, **OPTIONS))  # On the default stream.
    assert np.array_equal(y.cpu().float().numpy(), EXPECTED)
    with pytest.raises(TypeError, match=r"w requires grad.*w\.detach\(\)"):
        kernels_cu.conv(x, w.clone().requires_grad_())
    with pytest.raises(TypeError, match="w is a Tensor that is not on a CUDA GPU"):
        kernels_cu.conv(x, w.cpu())
    with pytest.raises(TypeError, match=r"x cannot be shared through DLPack.*conjugate"):
        kernels_cu.conv(torch.ones(2, 3, 8, dtype=torch.complex64).cuda().conj(), w)
