"""The suite large_kernel and the two sweeps, on the emulator with a scripted clock."""

import pytest

import kernels_cu
from kernels_cu.bench import peers, report, results, run
from kernels_cu.bench.studies import large_filters as study
from kernels_cu.bench.workloads import Case
from tests.kernels_cu.bench import pages
from tests.kernels_cu.bench.host import HostRig


def measured(torch, times, *variants):
    """For each (dtype, width): ours, the FFT, one call of native, and native in full if it gets that far."""
    rig, peer = HostRig(times), peers.Torch(torch)
    record = run.begin(rig, peer)
    for dtype, width in variants:
        shapes = (2, 2, 5, width), (2, 1, 3, 3)
        case = Case("large_kernel", f"w{width}", "forward", dtype, *shapes, {"padding": 1, "groups": 2})
        with kernels_cu.emulate():
            record.cases.append(run.measure(case, ["channels_first"], rig, peer, record.cases))
    return record


def routes(case):
    return [(time.route, time.us, time.single_call) for time in case.peers]


def test_a_route_far_behind_gets_one_call_and_none_in_the_twin(torch, tmp_path):
    record = measured(torch, [10, 80, 60_000, 10, 90], ("float16", 8), ("bfloat16", 8))
    results.save(record, tmp_path / "run.json")
    record = results.load(tmp_path / "run.json")
    assert routes(record.cases[0]) == [("fft", 80, False), ("native", 60_000, True)]
    assert routes(record.cases[1]) == [("fft", 90, False)]
    means = [(row[1], row[4]) for row in report.summary_table(record).rows]
    assert means == [("float16", "8.00x"), ("bfloat16", "9.00x")]
    assert "native in channels_first was not timed in 1 of" in report.text(record)
    assert "cudnn in channels_last was not timed in 2 of" in report.text(record)
    assert "native was far behind, and timed by one call, in 1 of" in report.text(record)


@pytest.mark.parametrize(("fft", "first_call"), [(80, 40_000), (20_000, 60_000)])
def test_a_short_or_close_call_is_timed_in_full(torch, fft, first_call):
    (case,) = measured(torch, [10, fft, first_call, 70], ("float16", 8)).cases
    assert routes(case) == [("fft", fft, False), ("native", 70, False)]


def test_widths_are_compared_per_pixel(torch):
    record = measured(torch, [16, 1, 1, 1, 48, 1, 1, 1], ("float16", 8), ("float16", 16))
    (row,) = report.width_table(record).rows
    assert row == ["(2, 2, 5, width)", "3x3", "float16", "forward", "100000.00", "150000.00", "1.50x"]


def test_the_sweeps_keep_the_number_of_pixels():
    cases = study.all_cases()
    assert {31, 200, 256} < {case.x_shape[-1] for case in cases if case.suite == "width"}
    assert all(24e6 < case.flops / 2 / case.w_shape[-1] ** 2 < 28e6 for case in cases)


def test_a_run_times_each_series(torch):
    forward = study.passes("filter", (2, 2, 5, 10), 3)[0]
    with kernels_cu.emulate():
        case = study.measure(forward, HostRig([1, 2, 3, 4, 5]), peers.Torch(torch))
    assert case["us"] == {"auto": 1, "sliding_window": 2, "toeplitz": 3}
    assert case["peer_us"] == {"fft": 4, "native": 5}


def test_a_version_1_file_makes_the_page(tmp_path):
    pages.add_sample("large-filters-v1.json", tmp_path / pages.module("large_filters").RECORDED)
    assert "| forward | 3 | 50,000.00 |" in pages.section("large_filters", tmp_path)
    assert {path.stem for path in tmp_path.glob("_generated/*.svg")} == {
        "large_filters-width",
        "large_filters-filter",
    }
