"""What ``"auto"`` must achieve, whichever algorithms it takes."""

import itertools

import pytest

from kernels_cu.bench import precompile, workloads
from kernels_cu.dispatch import planner
from kernels_cu.runtime import devices
from kernels_cu.runtime.devices import Device
from tests.kernels_cu.passes import H100, LAYOUTS, PASSES, planned
from tests.libraries import staggered


@staggered(
    3,
    pytest.mark.gpu,
    op=PASSES,
    layout=LAYOUTS,
    family=[
        ("float16", 2, (32, 1, 3, 3)),
        ("float32", 16, (32, 1, 3, 3)),
        ("float16", 1, (32, 1, 5, 5)),
        ("float16", 16, (32, 1, 7, 7)),
        ("float16", 2, (32, 1, 9, 9)),
        ("float16", 8, (32, 1, 9, 9)),
        ("float32", 2, (32, 1, 13, 13)),
        ("float16", 4, (32, 1, 31, 31)),
        ("complex64", 1, (32, 1, 15, 15)),
        ("float16", 8, (64, 32, 3, 3)),
        ("float16", 1, (96, 32, 1, 1)),
        ("float32", 2, (160, 32, 3, 3)),
        ("float16", 16, (64, 64, 3, 3)),
        ("float16", 4, (128, 128, 3, 3)),
        ("bfloat16", 8, (192, 1024, 1, 1)),
    ],
)
@pytest.mark.slow
def test_a_hundred_image_sizes_need_at_most_eight_kernels(op, layout, family):
    """Transposes and the sums of splits included."""
    dtype, batch, w_shape = family
    channels = max(w_shape[1], 32)
    geometry = {"groups": channels // w_shape[1], "padding": w_shape[-1] // 2}
    x_shapes = ((batch, channels, 1 + 7 * width % 90, width) for width in range(3, 303, 3))
    plans = (planned(op, x_shape, w_shape, dtype, layout=layout, **geometry) for x_shape in x_shapes)
    assert len({launch.kernel for plan in plans for launch in plan.launches}) <= 8


def gpu(name, arch):
    return Device(name, arch, devices.PEAKS[name].multiprocessors, 16 << 30)


T4, RTX_4090 = gpu("Tesla T4", "sm_75"), gpu("NVIDIA GeForce RTX 4090", "sm_89")


def test_auto_takes_a_plan_near_the_cheapest_and_no_bound_hides_one():
    for case in workloads.select(["random"], seed=9)[::13]:
        arguments = precompile.described(case, "channels_first", H100)
        offers = [
            (way, plan) for way in planner.routes(*arguments) for plan in itertools.islice(way.plans(), 1)
        ]
        assert all(way.least_price <= 1.15 * plan.price for way, plan in offers), case
        chosen, least = planner.plan(*arguments), min(plan.price for _, plan in offers)
        assert planner._is_near(chosen.price, least, chosen.algorithm == "toeplitz"), case


def test_weak_tensor_cores_do_not_split_float32():
    large = "forward", (64, 384, 56, 56), (384, 1, 31, 31), "float32"
    assert planned(*large, groups=384, padding=15).algorithm == "toeplitz"
    assert planned(*large, RTX_4090, groups=384, padding=15).algorithm != "toeplitz"


@pytest.mark.parametrize("op", PASSES)
def test_a_t4_holds_two_blocks_of_every_product(op):
    for case in workloads.select(["resnet50"])[::3]:
        options = {"layout": "channels_last", "algorithm": "implicit_gemm", **case.geometry}
        plan = planned(op, case.x_shape, case.w_shape, "float16", T4, **options)
        assert all(T4.resident_blocks(launch.shared_bytes) >= 2 for launch in plan.launches)


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        ("Tesla T4", "sm_75"),
        ("NVIDIA A100-SXM4-80GB", "sm_80"),
        ("NVIDIA A10", "sm_86"),
        ("NVIDIA L4", "sm_89"),
        ("NVIDIA GeForce RTX 3090", "sm_86"),
        ("NVIDIA GeForce RTX 4090", "sm_89"),
        ("NVIDIA GeForce RTX 5090", "sm_120"),
        ("NVIDIA B200", "sm_100"),
    ],
)
def test_rates_derived_from_attributes_agree_with_the_datasheets(name, arch):
    known = devices.PEAKS[name]
    unknown = gpu(name, arch)._replace(name=f"{name} Ti", clock=known.clock, memory_rate=known.memory)
    derived, published = ([rate or 0 for rate in peaks[:-1]] for peaks in (unknown.peaks, known))
    assert derived == pytest.approx(published, rel=0.09)
    assert "derived" in devices.peaks_for(unknown)[1]
