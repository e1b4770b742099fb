"""The kernels that copy, pad and fold strided arrays."""

import numpy as np
import pytest

from kernels_cu.ops import elementwise
from tests.cases import MODES, VIEWS, channels_last_memory, random_array
from tests.kernels_cu.passes import run_steps
from tests.peers import assert_identical, numpy_fold, numpy_pad

PADDINGS = [
    ((2, 3, 5), ((0, 0),)),
    ((2, 3, 5), ((13, 12),)),
    ((1, 2, 1, 2), ((3, 2), (4, 5))),
    ((2, 2, 4, 5), ((-2, 6), (3, -1))),
    ((1, 2, 3, 4), ((-4, 5), (7, -6))),
    ((2, 2, 3, 2, 4), ((1, 0), (0, 3), (2, 2))),
]


def copied(cuda, source, like, **options):
    destination = cuda.to_device(np.full_like(like, 77))
    return cuda.to_host(
        run_steps(cuda.backend, elementwise.copy, cuda.to_device(source), destination, **options)
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("arrange", [np.ascontiguousarray, channels_last_memory])
def test_padding_and_folding(checked_cuda, mode, arrange):
    for shape, amounts in PADDINGS:
        x = random_array(shape, "float32")
        padded = arrange(numpy_pad(x, amounts, mode))
        assert_identical(copied(checked_cuda, x, padded, amounts=amounts, mode=mode), padded)

        gradient = random_array(padded.shape, "int8").astype(np.float32)
        dx = checked_cuda.to_device(arrange(x))
        run_steps(checked_cuda.backend, elementwise.fold, checked_cuda.to_device(gradient), dx, amounts, mode)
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
