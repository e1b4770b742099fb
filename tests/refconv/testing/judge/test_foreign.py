"""The asserts take other libraries' arrays, in their own dtypes."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import refconv
from refconv.testing import assert_conv, assert_grad_bias, assert_grad_input, assert_grad_weight
from tests.cases import DENSE, FLOATING_DTYPES, random_array
from tests.refconv.testing.stand_ins import CupyArray, HasNumpyMethod, JaxArray, MlxArray


def tells_right_from_wrong(convert, dtype, sample):
    x, w, residual = DENSE.arrays(dtype)
    bias = random_array(w.shape[:1], dtype)
    y = refconv.conv(x, w, bias, residual=residual, **DENSE.options)
    worst = assert_conv(y, x, w, bias, residual=residual, sample=sample, **DENSE.options)
    operands, options = [convert(array) for array in (x, w, bias)], {"sample": sample, **DENSE.options}
    assert assert_conv(convert(y), *operands, residual=convert(residual), **options) == worst
    with pytest.raises(AssertionError):
        assert_conv(convert(y), *operands, **options)
    assert_grad_bias(convert(refconv.conv_grad_bias(y)), convert(y), sample=sample and 2)


@pytest.mark.parametrize("sample", [None, 10])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("kind", [CupyArray, JaxArray, MlxArray, HasNumpyMethod])
def test_stand_ins(monkeypatch, kind, dtype, sample):
    monkeypatch.setitem(sys.modules, "mlx.core", SimpleNamespace(float32=np.float32))
    tells_right_from_wrong(kind, dtype, sample)


@pytest.mark.parametrize("sample", [None, 10])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_device_arrays(cuda, dtype, sample):
    tells_right_from_wrong(cuda.to_device, dtype, sample)


@pytest.mark.parametrize("sample", [None, 10])
@pytest.mark.parametrize("dtype", FLOATING_DTYPES)
def test_tensors(torch, dtype, sample):
    def convert(array):
        wide = array.astype(np.float32) if dtype == "bfloat16" else array
        return torch.nn.Parameter(torch.tensor(wide).to(getattr(torch, dtype)))

    tells_right_from_wrong(convert, dtype, sample)


def test_a_lazily_conjugated_tensor(torch):
    x, w, _ = DENSE.arrays("complex64")
    assert_conv(refconv.conv(x.conj(), w, **DENSE.options), torch.tensor(x).conj(), w, **DENSE.options)


def test_pytorchs_own_float32_passes(torch):
    x, w, bias = (
        torch.tensor(random_array(shape, "float32"), requires_grad=True)
        for shape in ((4, 32, 14, 14), (16, 32, 3, 3), (16,))
    )
    y = torch.nn.functional.conv2d(x, w, bias, stride=2, padding=1)
    dy = torch.tensor(random_array(y.shape, "float32"))
    y.backward(dy)
    assert_conv(y, x, w, bias, stride=2, padding=1)
    assert_grad_input(x.grad, dy, w, x.shape, stride=2, padding=1)
    assert_grad_weight(w.grad, dy, x, w.shape, stride=2, padding=1)
    assert_grad_bias(bias.grad, dy)
