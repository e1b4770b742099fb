"""Every stage of the course's ladders is right, compiles for a GPU, and can be recorded."""

import json

import pytest

from kernels_cu.course import Machine, record
from kernels_cu.course.ladders import LADDERS
from kernels_cu.course.stage import compiled
from refconv.testing import check

STAGES = [
    pytest.param(ladder.op, stage, id=f"{name}-{stage.name}")
    for name, ladder in LADDERS.items()
    for stage in ladder.stages
]
FAMILY = {"taps": (3, 3, 3), "paddings": 1, "groups": "depthwise"}
SMALL = {
    name: ladder._replace(x_shape=(2, 2, 3, 35, 33), w_shape=(2, 1, 3, 3, 3), groups=2)
    for name, ladder in LADDERS.items()
}


def assert_conforms(kernels, op, stage, max_cases):
    def run(first, second, w_shape=None):
        return stage(first, second)

    assert check(run, op, to_device=kernels.to_device, max_cases=max_cases, **FAMILY).total == max_cases
    if stage.name == "library":
        assert set(kernels.ran) - {"sum_partials"} == {f"sliding_window_{op}"}
    else:
        assert set(kernels.ran) - {"add_partials"} == {stage.name}


@pytest.mark.parametrize(("op", "stage"), STAGES)
def test_a_stage_conforms(cuda, op, stage):
    assert_conforms(cuda, op, stage, max_cases=4 if stage.name == "library" else 16)


@pytest.mark.parametrize(("op", "stage"), [case for case in STAGES if case.values[1].name != "library"])
def test_a_stage_compiles_for_the_oldest_gpu(op, stage):
    pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC comes with the dev extra")
    from kernels_cu.runtime import nvrtc

    assert "#include" not in stage.source
    assert nvrtc.compile_kernel(compiled(stage)._kernel, "sm_75").image.startswith(b"\x7fELF")


class Stopwatch(Machine):
    """Says that the n-th call took n microseconds."""

    calls = 0

    def microseconds(self, function):
        function()
        self.calls += 1
        return float(self.calls)


def test_recording_runs_every_stage_checked_on_partial_tiles(checked_cuda):
    recording = json.loads(json.dumps(record.record(Stopwatch(), {}, SMALL, copy_bytes=64)))
    stages = [stage for ladder in recording["ladders"].values() for stage in ladder["stages"]]
    assert [stage["name"] for stage in stages] == [case.values[1].name for case in STAGES]
    assert [stage["microseconds"] for stage in stages] == list(range(2, len(STAGES) + 2))
    assert recording["copy_bytes_per_second"] == 128e6
