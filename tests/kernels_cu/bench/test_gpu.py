"""The parts of the benchmark that only a GPU can run."""

import pytest

from kernels_cu import cli
from kernels_cu.bench import results
from kernels_cu.bench.rig import GpuRig

pytestmark = pytest.mark.gpu


def test_extra_memory_is_what_a_call_frees_again():
    rig = GpuRig()

    def call(scratch_bytes):
        result = rig.xp.empty(1000, "uint8")
        rig.xp.empty(scratch_bytes, "uint8")
        return result

    assert rig.extra_bytes(lambda: call(0)) == 0
    assert rig.extra_bytes(lambda: call(2**20)) == 2**20


def test_one_real_problem(tmp_path):
    path = tmp_path / "run.json"
    problem = "depthwise3d/video_512x32x7x7_s1"
    assert cli.main(["bench", problem, "--dtype", "float16", "--no-peer", "--json", str(path)]) == 0
    record = results.load(path)
    assert [len(case.ours) for case in record.cases] == [2, 2, 2]
    assert record.overheads.first_call_seconds > 0
