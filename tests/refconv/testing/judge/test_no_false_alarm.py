"""PyTorch passes. Where it needs a declaration, the reason in ``docs/oracle.md`` is tested too."""

import re

import pytest

from refconv.testing import Case, cases, check
from tests.cases import PASSES
from tests.kernels_cu.passes import budget
from tests.libraries import slow
from tests.peers import import_torch
from tests.refconv.testing.torch_passes import switches, tensor_maker, torch_pass

SIXTEEN_BIT = ("float16", "bfloat16")
DEVICES = [pytest.param("cpu"), pytest.param("cuda", marks=pytest.mark.gpu)]

# Large enough for libraries to use their fast algorithms: x's shape, w's shape, the stride, the groups.
LAYERS = [
    ((4, 64, 28, 28), (64, 64, 3, 3), 1, 1),
    ((2, 256, 14, 14), (256, 256, 3, 3), 1, 1),
    ((2, 32, 32, 32), (32, 32, 5, 5), 1, 1),
    ((2, 3, 64, 64), (32, 3, 7, 7), 2, 1),
    ((2, 96, 28, 28), (96, 1, 7, 7), 1, 96),
    ((1, 32, 8, 16, 16), (32, 32, 3, 3, 3), 1, 1),
]


def layer_cases(op, dtype):
    for x_shape, w_shape, stride, groups in LAYERS:
        rank, pad = len(x_shape) - 2, w_shape[2] // 2
        geometry = {"stride": (stride,) * rank, "padding": ((pad, pad),) * rank, "dilation": (1,) * rank}
        for data in ("normal", "positive", "wide_range"):
            yield Case(
                op, x_shape=x_shape, w_shape=w_shape, groups=groups, dtype=dtype, data=data, **geometry
            )


def all_cases(op, dtype):
    family = {"symmetric_padding": True, "include": "wide_range", "max_cases": budget(1200, 400)}
    return [*cases(op, dtypes=dtype, **family), *layer_cases(op, dtype)]


def assert_all_pass(chosen, device, **declared):
    fn, to_device = torch_pass(chosen[0].op), tensor_maker(device)
    for case in chosen:
        case.verify(case.run(fn, to_device), **declared)


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("dtype", ["float32", *SIXTEEN_BIT])
@pytest.mark.parametrize("everything", [False, slow(True)])
def test_pytorch_on_the_cpu(op, dtype, everything):
    chosen = all_cases(op, dtype)[:: 1 if everything else 23]
    declared = {"accumulate": dtype} if op != "forward" else {}
    with switches(mkldnn=(op, dtype) != ("grad_weight", "bfloat16")):
        assert_all_pass(chosen, "cpu", **declared)


@pytest.mark.gpu
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("dtype", ["float32", "tf32", *SIXTEEN_BIT])
def test_pytorchs_own_gpu_kernels(op, dtype):
    declared = {"precision": "tf32"} if dtype == "tf32" else {"accumulate": dtype}
    with switches(cudnn=False, tf32=dtype == "tf32"):
        assert_all_pass(all_cases(op, dtype.replace("tf32", "float32")), "cuda", **declared)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
def test_why_the_forward_pass_needs_a_16_bit_accumulator(dtype, monkeypatch):
    for name in ("fp16", "bf16"):
        monkeypatch.setattr(
            import_torch().backends.cuda.matmul, f"allow_{name}_reduced_precision_reduction", False
        )
    with switches(cudnn=False):
        assert_all_pass(all_cases("forward", dtype), "cuda")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
def test_why_gradients_need_a_16_bit_accumulator(device, dtype):
    """With one tap, col2im adds nothing. With one image, dw is rounded once."""
    short = {"dtypes": dtype, "ranks": 2, "symmetric_padding": True, "groups": 1, "dilations": 1}
    with switches(cudnn=False, mkldnn=False):
        for op, has_one_part in (
            ("grad_input", lambda case: case.w_shape[2:] == (1, 1)),
            ("grad_weight", lambda case: case.x_shape[0] == 1),
        ):
            chosen = [
                case for case in cases(op, taps=(1, 3), **short) if case.hazard in ("unit_axes", "plain")
            ]
            assert_all_pass([case for case in chosen if has_one_part(case)], device)
            with pytest.raises(AssertionError, match="is wrong in"):
                check(torch_pass(op), op, to_device=tensor_maker(device), **short)


SHORT_PARTIAL_SUMS = (
    "conv_depthwise3d_cuda_backward_weight|dgrad2d_alg1|kernel_gradNd_params|splitKreduce|post_execute_kernel"
)


def kernels_behind(function):
    torch = import_torch()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function()
        torch.cuda.synchronize()
    return " ".join(event.key for event in profile.key_averages())


@pytest.mark.gpu
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("dtype", ["float32", "tf32", *SIXTEEN_BIT])
@pytest.mark.parametrize("route", ["default", "autotuned", "autotuned, channels last"])
def test_cudnn(op, dtype, route):
    """A case passes as it is, unless the kernel that ran is one of those known to need more."""
    tf32, dtype = dtype == "tf32", dtype.replace("tf32", "float32")
    fn, to_device = torch_pass(op, channels_last_memory="last" in route), tensor_maker("cuda")
    unexplained = []
    with switches(tf32=tf32, autotune=route != "default"):
        for case in all_cases(op, dtype) if route == "default" else layer_cases(op, dtype):
            result = case.run(fn, to_device)
            try:
                case.verify(result, precision="tf32" if tf32 else "full")
            except AssertionError:
                kernels = kernels_behind(lambda case=case: case.run(fn, to_device))
                try:
                    if dtype in SIXTEEN_BIT and re.search(SHORT_PARTIAL_SUMS, kernels):
                        case.verify(result, accumulate=dtype)
                    else:
                        assert re.search("fft|winograd", kernels, re.IGNORECASE), "It needs no declaration."
                        case.verify(result, precision="transform")
                except AssertionError as alarm:
                    unexplained.append(f"{case}\n{kernels}\n{alarm}")
    assert not unexplained, "\n\n".join(unexplained)
