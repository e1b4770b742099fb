"""The two packages have one interface, and refconv stands alone."""

import inspect

import numpy as np
import pytest

import kernels_cu
import refconv
from refconv import testing
from tests.cases import random_array
from tests.libraries import run_python
from tests.peers import assert_same

CALLS = [name for name in refconv.__all__ if name.startswith("conv")]
OPTIONS = {
    "stride": 1,
    "padding": 0,
    "dilation": 1,
    "groups": 1,
    "padding_mode": "zeros",
    "flip": False,
    "layout": "channels_first",
    "algorithm": "auto",
    "dtype": None,
}


def parameters(function):
    return [(item.name, item.kind, item.default) for item in inspect.signature(function).parameters.values()]


def test_kernels_cu_exports_every_call_of_refconv():
    fixed_rank = {f"{name}{rank}d" for name in ("conv", "conv_transpose") for rank in (1, 2, 3)}
    general = {"conv", "conv_transpose", "conv_vjp", "conv_transpose_vjp"}
    assert set(CALLS) == fixed_rank | general | {"conv_grad_input", "conv_grad_weight", "conv_grad_bias"}
    assert set(refconv.__all__) - set(kernels_cu.__all__) == {"as_matrix", "as_operator", "quantized_conv"}
    own = set(kernels_cu.__all__) - set(refconv.__all__)
    classes = {"CompileError", "Explanation", "KernelError", "RawKernel", "Traffic"}
    assert own == classes | {"count_traffic", "emulate", "explain"}
    assert kernels_cu.__version__ == refconv.__version__


@pytest.mark.parametrize("package", [refconv, testing, kernels_cu], ids=lambda package: package.__name__)
def test_every_export_is_documented(package):
    assert all(inspect.getdoc(getattr(package, name)) for name in package.__all__)


@pytest.mark.parametrize("name", CALLS)
def test_signatures_differ_only_by_the_gpu_options(name):
    keyword = inspect.Parameter.KEYWORD_ONLY
    extra = [] if name == "conv_grad_bias" else [("precision", keyword, "full")]
    extra += [] if name.endswith("_vjp") else [("out", keyword, None)]
    assert parameters(getattr(kernels_cu, name)) == parameters(getattr(refconv, name)) + extra


@pytest.mark.parametrize("name", ["spatial_gradient", "spatial_gradient_vjp"])
def test_image_gradients_have_one_signature(name):
    assert parameters(getattr(kernels_cu, name)) == parameters(getattr(refconv, name))


@pytest.mark.parametrize("name", sorted(set(CALLS) - {"conv_grad_bias"}))
def test_options_are_real_typed_parameters(lib, name):
    signature = inspect.signature(getattr(lib.package, name), eval_str=True).parameters
    assert {option: signature[option].default for option in OPTIONS} == OPTIONS
    assert all(item.annotation is not item.empty for item in signature.values())
    if not name.endswith("d"):
        assert all(signature[option].kind is inspect.Parameter.KEYWORD_ONLY for option in OPTIONS)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_fixed_rank_calls_pass_on_every_keyword(lib, name, rank):
    x, w = random_array((2, *[4] * rank, 4)), random_array((4, *[2] * rank, 2))
    options = {"stride": 2, "padding": 1, "dilation": 3, "groups": 2, "flip": True, "layout": "channels_last"}
    if name == "conv":
        residual = random_array(refconv.conv(x, w, **options).shape)
        options |= {"padding_mode": "circular", "activation": "relu", "residual": residual}
    else:
        options |= {"output_padding": 1}
    fixed = getattr(lib, f"{name}{rank}d")
    assert_same(fixed(x, w, **options), getattr(refconv, name)(x, w, **options))
    assert fixed(x, w, dtype="float32", **options).dtype == np.float32
    with pytest.raises(ValueError, match="algorithm is 'none'"):
        fixed(x, w, algorithm="none", **options)


def test_check_takes_every_argument_of_cases():
    assert set(parameters(testing.cases)) <= set(parameters(testing.check))


def test_the_quantized_assert_takes_the_arguments_of_its_call():
    assert parameters(testing.assert_quantized_conv)[1:] == parameters(refconv.quantized_conv)


def test_refconv_and_its_oracle_import_nothing_heavy():
    script = """
import sys, refconv, refconv.testing
refconv.testing.assert_conv(refconv.conv([[1.0, 2.0]], [[[3.0]]]), [[1.0, 2.0]], [[[3.0]]])
print(sorted({"kernels_cu", "cupy", "torch", "scipy", "pytest"} & set(sys.modules)))
"""
    assert run_python(script) == "[]\n"
