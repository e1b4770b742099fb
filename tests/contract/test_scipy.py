"""Every algorithm and pass agrees with ``scipy.signal`` and ``numpy.pad``."""

import numpy as np
import pytest
from scipy import signal

import refconv
from tests.cases import DEPTHWISE, PASSES, random_array, random_case
from tests.libraries import depthwise_algorithms, general_algorithms, slow
from tests.peers import assert_same, scipy_pass

FEW, MANY = range(36), slow(range(36, 300))


def agrees(lib, op, case, dtype="float64", **options):
    arguments = case.arguments(op, dtype)
    try:
        assert_same(case.run(lib, op, *arguments, **options), scipy_pass(op, case, *arguments))
    except Exception as error:
        error.add_note(repr(case))
        raise


@general_algorithms
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("seeds", [FEW, MANY], ids=["few", "many"])
def test_random_geometry(lib, algorithm, op, seeds):
    for seed in seeds:
        agrees(lib, op, random_case(seed), algorithm=algorithm)


@general_algorithms
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("dtype", ["complex128", "int64"])
def test_complex_and_integer_data(lib, algorithm, op, dtype):
    for seed in range(6):
        agrees(lib, op, random_case(seed, modes=["zeros"]), dtype, algorithm=algorithm)


@depthwise_algorithms
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("seeds", [range(3), slow(range(3, 24))], ids=["few", "many"])
def test_random_depthwise_geometry(lib, algorithm, op, seeds):
    for seed in seeds:
        agrees(lib, op, random_case(seed, depthwise=True), algorithm=algorithm)


@pytest.mark.parametrize("op", PASSES)
def test_the_automatic_choice(lib, op):
    for case in (DEPTHWISE, *map(random_case, range(6))):
        agrees(lib, op, case)


@pytest.mark.parametrize("algorithm", ["auto", *refconv.algorithms.ALGORITHMS])
@pytest.mark.parametrize("op", PASSES)
def test_refconv_takes_four_spatial_axes(algorithm, op):
    for seed in range(4):
        agrees(refconv, op, random_case(seed, rank=4, depthwise=algorithm == "toeplitz"), algorithm=algorithm)


@pytest.mark.parametrize("mode", ["valid", "same", "full"])
@pytest.mark.parametrize("taps", [(3, 5), (4, 2)])
def test_flip_is_scipys_convolution(lib, mode, taps):
    image, weights = random_array((7, 8)), random_array(taps)
    padding = "same_lower" if mode == "same" else mode  # SciPy centres an even filter that way.
    y = lib.conv(image[None], weights[None, None], padding=padding, flip=True, algorithm="direct")
    assert_same(y[0], signal.convolve(image, weights, mode))


def test_causal_padding_is_a_finite_impulse_response_filter(lib):
    samples, weights = random_array((20,)), random_array((4,))
    y = lib.conv(samples[None], weights[None, None], padding="causal", flip=True, algorithm="direct")
    assert_same(y[0], signal.lfilter(weights, np.ones(1), samples))
