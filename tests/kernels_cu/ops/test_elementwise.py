"""The kernels that copy, pad, fold and activate strided arrays."""

import numpy as np
import pytest
from scipy.special import expit

from kernels_cu.ops import elementwise
from tests.cases import MODES, VIEWS, channels_last_memory, random_array
from tests.peers import assert_identical, assert_same, numpy_fold, numpy_pad

PADDINGS = [
    ((2, 3, 5), ((0, 0),)),
    ((2, 3, 5), ((13, 12),)),
    ((1, 2, 1, 2), ((3, 2), (4, 5))),
    ((2, 2, 4, 5), ((-2, 6), (3, -1))),
    ((1, 2, 3, 4), ((-4, 5), (7, -6))),
    ((2, 2, 3, 2, 4), ((1, 0), (0, 3), (2, 2))),
]


def copied(cuda, source, like, **options):
    destination = elementwise.empty_like(cuda.backend, like, like.dtype)
    return cuda.to_host(elementwise.copy(cuda.backend, cuda.to_device(source), destination, **options))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("arrange", [np.ascontiguousarray, channels_last_memory])
def test_padding_and_folding(checked_cuda, mode, arrange):
    for shape, amounts in PADDINGS:
        x = random_array(shape, "float32")
        padded = arrange(numpy_pad(x, amounts, mode))
        assert_identical(copied(checked_cuda, x, padded, amounts=amounts, mode=mode), padded)

        gradient = random_array(padded.shape, "int8").astype(np.float32)
        dx = checked_cuda.to_device(arrange(x))
        elementwise.fold(checked_cuda.backend, checked_cuda.to_device(gradient), dx, amounts, mode)
        assert_identical(checked_cuda.to_host(dx), numpy_fold(gradient, shape, amounts, mode))


@pytest.mark.parametrize("view", sorted(set(VIEWS) - {"big_endian"}))
def test_copying_any_strides(checked_cuda, view):
    source = VIEWS[view](random_array((3, 2, 9, 7), "float32"))
    expected = np.ascontiguousarray(source)
    assert_identical(copied(checked_cuda, source, expected), expected)


@pytest.mark.parametrize(
    ("source", "destination"),
    [("float32", "float16"), ("float32", "bfloat16"), ("float64", "float32"), ("float16", "float32")],
)
def test_conversions_keep_subnormals_and_round_to_even(cuda, source, destination):
    values = [0, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8, 2**-24, 2**-133, 65520, np.inf, np.nan]
    with np.errstate(over="ignore"):
        array = np.array([values, np.negative(values)], source)
        expected = array.astype(destination)
    assert_identical(copied(cuda, array, expected), expected)


@pytest.mark.parametrize(
    ("dtype", "destination"), [("int8", "int64"), ("uint8", "float32"), ("uint64", "int64")]
)
def test_integers_keep_their_sign(cuda, dtype, destination):
    array = np.array([np.iinfo(dtype).min, 1, min(np.iinfo(dtype).max, 2**63 - 1)], dtype)
    assert_identical(copied(cuda, array, array.astype(destination)), array.astype(destination))


def test_conjugating(checked_cuda):
    array = random_array((4, 5), "complex64")
    assert_identical(copied(checked_cuda, array, array, conjugate=True), array.conj())


def test_an_empty_array_launches_nothing(cuda):
    assert copied(cuda, np.ones((0, 3)), np.ones((0, 3))).shape == (0, 3)
    assert not cuda.ran


@pytest.mark.parametrize("arrange", [np.ascontiguousarray, channels_last_memory])
@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_activations_and_their_gradients(checked_cuda, activation, arrange):
    z, dy = arrange(5 * random_array((2, 3, 9, 7))), VIEWS["reversed"](random_array((2, 3, 9, 7), seed=1))
    gate = expit(z) if activation == "silu" else 1.0 * (z > 0)
    backend, on_device = checked_cuda.backend, checked_cuda.to_device(z)
    y = elementwise.activate(backend, on_device, activation, z.dtype)
    dz = elementwise.activation_gradient(backend, checked_cuda.to_device(dy), on_device, activation)
    assert_same(checked_cuda.to_host(y), z * gate)
    assert_same(checked_cuda.to_host(dz), dy * (gate + z * gate * (1 - gate)))
    assert y.strides == dz.strides == z.strides
