"""Every row of the table of activations, in both packages."""

import numpy as np
import pytest

from kernels_cu.plan.epilogue import activation_codes
from refconv.activations import ACTIVATIONS
from refconv.testing import assert_conv
from tests.cases import channels_last_memory, random_array
from tests.libraries import depthwise_algorithms

ONE = np.ones((1, 1, 1, 1))


def test_each_row_has_a_device_function_and_each_device_function_a_row():
    assert set(activation_codes()) == set(ACTIVATIONS)
    assert sorted(activation_codes().values()) == list(range(1, len(ACTIVATIONS) + 1))


def test_a_row_without_a_device_function_fails_loudly(cuda, monkeypatch):
    monkeypatch.setitem(ACTIVATIONS, "new", ACTIVATIONS["silu"])
    for call in (cuda.conv, cuda.conv_vjp):
        with pytest.raises(NotImplementedError, match="'new' has no device function"):
            call(ONE, ONE, activation="new", algorithm="direct")


def test_a_name_without_a_row_fails_loudly(lib):
    with pytest.raises(ValueError, match="activation is 'new'"):
        lib.conv(ONE, ONE, activation="new")


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_derivative_matches_finite_differences(lib, activation):
    z, step = channels_last_memory(3 * random_array((2, 3, 9, 7))), 1e-6
    dy, w = random_array(z.shape, seed=1)[..., ::-1], np.ones((3, 1, 1, 1))
    options = {"activation": activation, "groups": 3, "algorithm": "direct"}
    y, pullback = lib.conv_vjp(z, w, **options)
    slope = (lib.conv(z + step, w, **options) - lib.conv(z - step, w, **options)) / (2 * step)
    np.testing.assert_allclose(y, ACTIVATIONS[activation].value(z), rtol=1e-13)
    np.testing.assert_allclose(pullback(dy).x, dy * slope, rtol=0, atol=1e-7)


@depthwise_algorithms
def test_every_algorithm_applies_every_activation(lib, algorithm):
    x, w = random_array((1, 8, 9), "float32"), random_array((8, 1, 3), "float32")
    for activation in ACTIVATIONS:
        options = {"groups": 8, "stride": 2, "activation": activation}
        assert_conv(lib.conv(x, w, algorithm=algorithm, **options), x, w, **options)
