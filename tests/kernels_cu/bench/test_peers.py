"""What is timed as the peer must be the same computation. PyTorch on the CPU shows that it is."""

import numpy as np
import pytest

from kernels_cu.bench import peers
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.passes import ASSERTS
from kernels_cu.bench.peers import fft
from kernels_cu.bench.workloads import LAYOUTS, Case
from refconv.passes import PASSES
from tests.libraries import has_gpu

torch = pytest.importorskip("torch")

PROBLEMS = {
    "video": ((2, 4, 4, 7, 6), (4, 1, 3, 3, 3), {"stride": [1, 2, 2], "padding": 1, "groups": 4}),
    "causal": ((2, 4, 9), (4, 1, 4), {"padding": [[3, 0]], "groups": 4}),
    "late": ((2, 4, 9), (4, 1, 4), {"padding": [[0, 3]], "groups": 4}),
    "replicate": ((2, 2, 6, 7), (4, 1, 3, 5), {"padding": [1, 2], "groups": 2, "padding_mode": "replicate"}),
    "dense": ((2, 8, 6, 7), (16, 8, 3, 3), {"padding": 1, "dilation": 2}),
}


def check_every_route(case, layout):
    xp = pytest.importorskip("cupy") if has_gpu() and torch.cuda.is_available() else np
    peer, operands = peers.Torch(torch), Operands.random(xp, case, layout)
    routes = [route for route in peer.routes(case, layout) if xp is not np or route != "cudnn_fused"]
    assert routes
    for route in routes:
        with peer.prepared(route, operands) as function:
            function()
            result = function()
        result = result.movedim(1, -1) if layout == "channels_last" else result
        ASSERTS[case.op](result, *operands.arguments, **{**operands.options, "precision": "tf32"})


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.uses_gpu
def test_routes_compute_the_pass(name, op, layout):
    check_every_route(Case("small", name, op, "float32", *PROBLEMS[name]), layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.uses_gpu
def test_routes_compute_the_epilogue(layout):
    shapes = (2, 8, 6, 7), (16, 8, 1, 1)
    check_every_route(
        Case("small", "fused", "forward", "float32", *shapes, {}, epilogue=("bias", "residual", "relu")),
        layout,
    )


@pytest.mark.parametrize(
    ("name", "precision", "route", "switches"),
    [
        ("dense", "full", "cudnn", (True, True, False)),
        ("dense", "tf32", "cudnn", (True, True, True)),
        ("video", "full", "native", (False, True, True)),
    ],
)
def test_switches_are_set_and_put_back(name, precision, route, switches):
    def now():
        cudnn = torch.backends.cudnn
        return cudnn.enabled, cudnn.benchmark, cudnn.allow_tf32

    before, case = now(), Case("small", name, "forward", "float32", *PROBLEMS[name], precision)
    with peers.Torch(torch).prepared(route, Operands.random(np, case, "channels_first")):
        assert now() == switches
    assert now() == before


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize(
    ("size", "taps", "padding"),
    [
        ((9, 11), (7, 7), 3),  # 12 by 14 is the least that suffices
        ((3, 4), (13, 9), [6, 4]),
        ((8, 9), (4, 5), [[3, 0], [1, 3]]),
        ((6, 8), (6, 3), 0),
        ((2,), (7,), 4),  # the filter is longer than the transform
    ],
)
@pytest.mark.uses_gpu
def test_the_fft_computes_the_pass(size, taps, padding, op, dtype):
    xp = pytest.importorskip("cupy") if has_gpu() and torch.cuda.is_available() else np
    case = Case(
        "large_kernel", "", op, dtype, (2, 3, *size), (3, 1, *taps), {"padding": padding, "groups": 3}
    )
    peer, operands = peers.Torch(torch), Operands.random(xp, case, "channels_first")
    assert peer.routes(case, "channels_first")[0] == "fft"
    with peer.prepared("fft", operands) as function:
        result = function()
    assert result.is_contiguous()
    assert result.dtype == getattr(torch, dtype)
    ASSERTS[op](result, *operands.arguments, **{**operands.options, "precision": "transform"})


def test_the_fft_is_no_longer_than_it_must_be():
    case = Case("", "", "forward", "float16", (1, 1, 256, 200), (1, 1, 31, 31), {"padding": 15})
    assert fft.candidates(case.problem) == [(280, 216), (288, 216)]
