"""What the functions launch and allocate on images of real sizes. Planning needs no arrays."""

import numpy as np
import pytest

from kernels_cu.ndimage import planning, programs, recipes
from kernels_cu.plan.placement import Placement
from tests.kernels_cu.passes import H100
from tests.kernels_cu.plan.test_structs import compile_claims

IMAGE, VOLUME = (3001, 4003), (128, 512, 512)


def planned(recipe, shape, dtype="float32", device=H100, overlaps=False):
    x, y = (Placement.dense(name, shape, np.dtype(dtype)) for name in ("first", "out"))
    return planning.plan(programs.translate(recipe, 0j, x.dtype, y.dtype)[0], device, x, y, overlaps)


def gaussian(shape, sigma):
    return recipes.gaussian(len(shape), sigma, 0, "reflect", 4.0, None, None)


def derivatives(shape, order):
    return recipes.gaussian_derivatives(len(shape), order, 2, "reflect", 4.0, None, None)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float16", "float32", "complex64"])
@pytest.mark.parametrize(
    ("recipe", "shape", "launches", "temporaries"),
    [
        (gaussian(IMAGE, 8), IMAGE, 1, 0),
        (gaussian((*IMAGE, 3), (2, 2, 0)), (*IMAGE, 3), 1, 0),
        (gaussian(VOLUME, 5), VOLUME, 2, 1),
        (gaussian(VOLUME, 60), VOLUME, 3, 1),
        (derivatives(IMAGE, 2), IMAGE, 2, 0),
        (derivatives(VOLUME, 2), VOLUME, 6, 1),
        (recipes.edges(2, 2, 1, "reflect"), IMAGE, 1, 0),
        (recipes.edges(3, 2, 1, "reflect"), VOLUME, 1, 0),
        (recipes.laplace(3, "reflect", None), VOLUME, 1, 0),
        (recipes.dense(2, np.ones((5, 5)), False, "constant", 0, None), IMAGE, 1, 0),
    ],
)
def test_launches_and_temporaries(recipe, shape, dtype, launches, temporaries):
    plan = planned(recipe, shape, dtype)
    assert (len(plan.steps), plan.workspace_bytes / plan.result.nbytes) == (launches, temporaries)
    assert not any("double" in launch.kernel.entry for launch in plan.launches)


@pytest.mark.parametrize("shape", [IMAGE, VOLUME])
def test_filtering_in_place_takes_one_temporary(shape):
    plan = planned(gaussian(shape, 2), shape, overlaps=True)
    assert (len(plan.steps), plan.workspace_bytes) == (2, plan.result.nbytes)


@pytest.mark.parametrize("shape", [IMAGE, VOLUME, (10**6,)])
def test_a_sweep_of_sigmas_needs_few_kernels(shape):
    plans = (planned(gaussian(shape, sigma), shape) for sigma in np.geomspace(0.3, 100, 30))
    assert len({launch.kernel for plan in plans for launch in plan.launches}) <= 4


@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90"])
def test_every_launch_fits_in_shared_memory(arch):
    device = H100._replace(arch=arch)
    dense = recipes.dense(2, np.ones((301, 200)), False, "wrap", 0, None)
    for recipe in dense, *(gaussian(IMAGE, sigma) for sigma in (1, 9, 20, 300, 9000)):
        launches = planned(recipe, IMAGE, "float64", device).launches
        assert 0 < max(launch.shared_bytes for launch in launches) <= device.shared_bytes


@pytest.mark.slow
def test_every_field_lies_where_the_compiler_puts_it():
    cases = [(gaussian(VOLUME, 1), VOLUME, "float32"), (gaussian((2**31,), 1), (2**31,), "float64")]
    assert compile_claims([step for case in cases for step in planned(*case).steps]) > 200
