"""``out=`` is filled and returned, or refused before anything is written."""

from dataclasses import replace

import numpy as np
import pytest

import kernels_cu
from tests.cases import DENSE, DEPTHWISE, PASSES, VIEWS, random_array
from tests.peers import assert_identical, assert_same, scipy_pass

CASES = {"dense": DENSE, "depthwise": DEPTHWISE, "folded": replace(DENSE, padding_mode="reflect", flip=True)}


@pytest.mark.parametrize("view", ["reversed", "transposed", "sliced", "offset"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("op", PASSES)
def test_out_may_have_any_strides(cuda, op, case, view):
    first, second, *shape = case.arguments(op)
    expected = scipy_pass(op, case, first, second)
    out = cuda.to_device(VIEWS[view](np.full_like(expected, np.nan)))
    assert case.run(kernels_cu, op, cuda.to_device(first), cuda.to_device(second), *shape, out=out) is out
    assert_same(cuda.to_host(out), expected)


@pytest.mark.parametrize("step", [1, 2, -1])
def test_the_bias_gradient_writes_only_its_own_elements(cuda, step):
    dy, whole = random_array((2, 3, 4)), cuda.to_device(np.zeros(9))
    part = slice(4, 4 + 3 * step, step) if step < 2 else slice(2, 8, 2)
    expected, out = np.zeros(9), whole[part]
    expected[part] = dy.sum(axis=(0, 2))
    assert kernels_cu.conv_grad_bias(cuda.to_device(dy), out=out) is out
    assert_same(cuda.to_host(whole), expected)


@pytest.mark.parametrize(
    "name", [f"{name}{rank}" for name in ("conv", "conv_transpose") for rank in ("", "1d", "2d", "3d")]
)
def test_every_call_that_returns_one_array_takes_out(cuda, name):
    rank = int(name[-2]) if name.endswith("d") else 1
    x, w = (cuda.to_device(np.ones((2, 2, *[1] * rank))) for _ in range(2))
    out = cuda.to_device(np.zeros(x.shape))
    assert getattr(kernels_cu, name)(x, w, out=out) is out
    assert_identical(cuda.to_host(out), np.full(x.shape, 2.0))


def test_out_may_be_other_channels_of_the_inputs_buffer(cuda):
    values, w = random_array((2, 4, 5)), random_array((2, 2, 1))
    buffer = cuda.to_device(values.copy())
    kernels_cu.conv(buffer[:, :2], cuda.to_device(w), out=buffer[:, 2:])
    assert_same(cuda.to_host(buffer), np.concatenate([values[:, :2], w[..., 0] @ values[:, :2]], axis=1))


def test_an_empty_batch_zeroes_a_weight_gradient(cuda):
    out, empty = cuda.to_device(np.ones((2, 2, 1))), cuda.to_device(np.ones((0, 2, 3)))
    kernels_cu.conv_grad_weight(empty, empty, out.shape, out=out)
    assert not cuda.to_host(out).any()


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        ([[0.0]], TypeError, r"out is a builtins\.list; expected an array from"),
        (np.zeros((2, 3)), ValueError, r"out has shape \(2, 3\); expected \(1, 2, 3\)"),
        (np.zeros((1, 2, 3), np.float32), TypeError, "out has dtype float32; expected float64.*dtype="),
        (VIEWS["misaligned"](np.zeros((1, 2, 3))), ValueError, "out is misaligned"),
        (np.lib.stride_tricks.as_strided(np.zeros(6), (1, 2, 3), (0, 8, 8)), ValueError, "elements overlap"),
    ],
    ids=["list", "shape", "dtype", "misaligned", "overlapping"],
)
def test_a_bad_out_is_refused(cuda, out, error, message):
    x, w = cuda.to_device(np.ones((1, 2, 3))), cuda.to_device(np.ones((2, 2, 1)))
    with pytest.raises(error, match=message):
        kernels_cu.conv(x, w, out=out if isinstance(out, list) else cuda.to_device(out))
    assert not cuda.ran


@pytest.mark.parametrize(
    ("view", "error", "message"),
    [("read_only", ValueError, "out is read-only"), ("big_endian", TypeError, "out has dtype >f8")],
)
def test_the_emulator_refuses_what_only_numpy_can_make(view, error, message):
    with kernels_cu.emulate(), pytest.raises(error, match=message):
        kernels_cu.conv(np.ones((2, 3)), np.ones((2, 2, 1)), out=VIEWS[view](np.ones((2, 3))))


@pytest.mark.parametrize("name", ["x", "w", "bias", "residual"])
def test_out_may_not_overlap_an_operand(cuda, name):
    shapes = {"x": (2, 2, 1), "w": (2, 2, 1), "bias": (2,), "residual": (2, 2, 1)}
    operands = {key: cuda.to_device(np.ones(shape)) for key, shape in shapes.items()}
    buffer = cuda.to_device(np.ones(8))
    operands[name] = buffer[3 : 3 + operands[name].size].reshape(shapes[name])
    with pytest.raises(ValueError, match=f"out overlaps {'an operand' if name == 'x' else name}"):
        kernels_cu.conv(**operands, out=buffer[:4].reshape(2, 2, 1))
    assert not cuda.ran
