"""The matrix and the operator are the convolution, as SciPy and NumPy compute it."""

import inspect

import numpy as np
import pytest
from scipy import linalg, signal, sparse
from scipy.sparse.linalg import LinearOperator, lsqr

import refconv
from tests.cases import DENSE, random_array, random_case
from tests.peers import assert_identical, assert_same, scipy_pass

both = pytest.mark.parametrize("view", [refconv.as_matrix, refconv.as_operator])


@both
@pytest.mark.parametrize("dtype", ["float64", "complex128", "int64"])
def test_the_product_is_the_forward_pass_and_the_adjoints_is_the_input_gradient(view, dtype):
    for case in (*map(random_case, range(30)), random_case(0, rank=4)):
        x, w, dy = case.arrays(dtype)
        linear = view(w, x.shape, **case.options)
        adjoint = linear.H if isinstance(linear, LinearOperator) else linear.conj().T
        assert (linear.shape, linear.dtype) == ((dy.size, x.size), dtype)
        assert_same(linear @ x.ravel(), scipy_pass("forward", case, x, w).ravel())
        assert_same(adjoint @ dy.ravel(), scipy_pass("grad_input", case, dy, w).ravel())


@pytest.mark.parametrize("mode", ["valid", "same", "full"])
def test_the_matrix_is_scipys_convolution_matrix(mode):
    taps = random_array((3,))
    matrix = refconv.as_matrix(taps[None, None], (1, 7), padding=mode, flip=True)
    assert isinstance(matrix, sparse.csr_array)
    assert matrix.has_canonical_format
    assert_identical(matrix.toarray(), linalg.convolution_matrix(taps, 7, mode))


def test_zero_weights_are_entries_but_holes_and_zero_padding_are_not():
    matrix = refconv.as_matrix([[[0.0, 1.0]]], (1, 4), dilation=2, padding=[(1, 0)])
    assert matrix.nnz == 5
    assert_identical(matrix @ np.array([1, np.inf, 2, 3]), np.array([np.inf, 2, np.nan]))
    assert refconv.as_matrix([[[1.0, -1.0]]], (1, 1), padding=1, padding_mode="replicate").nnz == 2


@both
def test_lsqr_undoes_a_blur(view):
    image, taps = random_array((9, 8)), np.array([[0, 1, 0], [2, 9, 1], [0, 1, 1]]) / 15
    blurred = signal.convolve2d(image, taps, "same", boundary="symm")
    blur = view(taps[None, None], (1, 9, 8), padding="same", padding_mode="symmetric", flip=True)
    solution = lsqr(blur, blurred.ravel(), atol=0, btol=0, iter_lim=200)[0]
    assert_same(solution, image.ravel())


def test_the_operator_takes_matrices_and_keeps_its_own_weights():
    x, w, _ = DENSE.arrays("complex128")
    matrix, operator = (view(w, x.shape, **DENSE.options) for view in both.args[1])
    w[...] = 0
    assert_same(operator @ np.eye(x.size), matrix.toarray())
    assert_same(operator.T @ np.eye(matrix.shape[0]), matrix.toarray().T)


@both
@pytest.mark.parametrize(
    ("given", "asked", "expected"),
    [
        ("float16", None, "float32"),
        ("bfloat16", None, "float32"),
        (">f4", None, "float32"),
        ("bool", None, "int64"),
        ("int8", "float64", "float64"),
    ],
)
def test_dtypes(view, given, asked, expected):
    linear = view(np.ones((1, 1, 2), given), (1, 3), dtype=asked)
    assert_identical(linear @ np.ones(3, expected), np.full(2, 2, expected))
    assert linear.dtype == expected


@both
def test_an_empty_batch(view):
    assert view(np.ones((2, 1, 2)), (0, 1, 3)).shape == (0, 0)


@both
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x_shape": (3, 5)}, ValueError, "x has 3 channels but w expects 1"),
        ({"x_shape": (1, 5.0)}, TypeError, "x_shape is"),
        ({"w": None}, TypeError, "w is None"),
        ({"stride": 0}, ValueError, "stride is 0"),
        ({"dtype": "float16"}, TypeError, "dtype is float16, which SciPy"),
    ],
)
def test_bad_arguments(view, changes, error, message):
    with pytest.raises(error, match=message):
        view(**{"w": np.ones((1, 1, 2)), "x_shape": (1, 5), **changes})


def test_the_operator_refuses_an_algorithm_before_any_product():
    with pytest.raises(ValueError, match="'toeplitz', which does not apply"):
        refconv.as_operator(np.ones((1, 2, 2)), (2, 5), algorithm="toeplitz")


def test_a_matrix_larger_than_memory_is_refused_but_its_operator_is_not():
    w, x_shape = np.ones((1, 1, 3, 3)), (1, 10**6, 10**6)
    with pytest.raises(MemoryError, match=r"9,000,000,000,000 entries.* TB.*as_operator"):
        refconv.as_matrix(w, x_shape, padding=1)
    assert refconv.as_operator(w, x_shape, padding=1).shape == (10**12, 10**12)


@both
def test_the_options_are_those_of_conv(view):
    _, _, *options = inspect.signature(view).parameters.values()
    assert set(DENSE.options) <= {option.name for option in options}
    assert all(option == inspect.signature(refconv.conv).parameters[option.name] for option in options)
