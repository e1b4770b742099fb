"""Padding is ``numpy.pad`` followed by a crop, and the fold is its adjoint."""

import itertools

import numpy as np
import pytest

from refconv import padding
from tests.cases import MODES, random_array
from tests.peers import assert_identical, numpy_fold, numpy_pad


def agrees(shape, amounts, mode):
    x = random_array(shape, "int64") + np.arange(shape[-1]) * 10
    padded = padding.pad(x, amounts, mode, np.dtype(np.float64))
    assert_identical(padded, numpy_pad(x, amounts, mode).astype(np.float64))
    assert padded.flags.c_contiguous
    gradient = random_array(padded.shape, "int64")
    folded = padding.fold(gradient, shape[-len(amounts) :], amounts, mode)
    assert_identical(folded, numpy_fold(gradient, shape, amounts, mode))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_every_pair_of_amounts_on_one_axis(mode, size):
    for low, high in itertools.product([-7, -3, -1, 0, 1, 2, 4, 5, 11], repeat=2):
        if size + low + high > 0:
            agrees((2, size), ((low, high),), mode)


@pytest.mark.parametrize("mode", MODES)
def test_several_axes(mode):
    agrees((2, 3, 4, 1, 5), ((5, -1), (2, 3), (-2, 7)), mode)
    agrees((3, 4), ((0, 0), (0, 0)), mode)
