"""The two studies that split im2col's time, on tiny problems, and the sections that they make."""

import numpy as np
import pytest

import kernels_cu
from kernels_cu.bench.studies import dense_algorithms, numpy_im2col
from kernels_cu.bench.workloads import Case
from kernels_cu.dispatch import planner
from refconv.algorithms import im2col
from tests.kernels_cu.bench import pages
from tests.kernels_cu.bench.host import HostRig

on_gpu, in_numpy = pages.module("dense_algorithms"), pages.module("numpy_im2col")


def tiny(op, dtype):
    return Case("small", "tiny", op, dtype, (2, 8, 5, 6), (8, 8, 3, 3), {"padding": 1})


def test_a_run_times_each_algorithm_and_both_parts_of_im2col():
    case = tiny("forward", "float16")
    names = planner.applicable(case.op, case.problem, np.dtype(case.dtype), HostRig().device)
    # Each algorithm gets one call, and then a full timing unless that was long.
    clocks = {"direct": [30_000], "im2col": [1, 50, 10, 30]}
    rig = HostRig([time for name in names for time in clocks.get(name, [1, 20])])
    with kernels_cu.emulate():
        recording = {"cases": [dense_algorithms.measure(case, rig)]}
    table = on_gpu.side_by_side(recording)
    cells = dict(zip(table.header, table.rows[0], strict=True))
    assert [cells[f"{name} us"] for name in ("direct", "im2col", "implicit_gemm")] == [
        "30,000.0",
        "50.0",
        "20.0",
    ]
    assert on_gpu.split(recording).rows[0][2:] == ["copy", "50.0", "30.0", "10.0", "3.00x"]
    single = {name: item["single_call"] for name, item in recording["cases"][0]["algorithms"].items()}
    assert single == {name: name == "direct" for name in names}


def test_an_algorithm_that_takes_only_some_cases_leaves_gaps():
    timed = {"us": 2, "extra_bytes": 1e6}
    cases = [{"name": "", "op": "", "algorithms": dict.fromkeys(names, timed)} for names in ("a", "ab")]
    rows = on_gpu.side_by_side({"cases": cases}).rows
    assert [row[2:] for row in rows] == [["2.0", "-", "1.0", "-"], ["2.0", "2.0", "1.0", "1.0"]]


def test_numpy_time_goes_to_the_part_that_spends_it(monkeypatch):
    clock, gather = [0], im2col.im2col

    def slow_gather(*arguments):
        clock[0] += 5000
        return gather(*arguments)

    monkeypatch.setattr(im2col, "im2col", slow_gather)
    monkeypatch.setattr("time.perf_counter_ns", lambda: clock[0])
    case = numpy_im2col.measure(tiny("grad_weight", "float64"), rounds=2)
    assert (case["copy_us"], case["gemm_us"]) == (5, 0)


@pytest.mark.parametrize(
    ("script", "sample", "cell"),
    [
        (on_gpu, "dense-algorithms", "| 30.0 | 10.0 | 3.00x |"),
        (in_numpy, "numpy-im2col", "3.0 / 2.0 = 1.50x"),
    ],
    ids=["gpu", "numpy"],
)
def test_a_version_1_file_makes_the_page(script, sample, cell, tmp_path):
    pages.add_sample(f"{sample}-v1.json", tmp_path / script.RECORDED)
    assert cell in pages.section(script.__name__.removeprefix("sections."), tmp_path)
