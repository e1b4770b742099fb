"""Figures that are derived from the records of dense suites, whose times are made up here."""

from dataclasses import replace

import pytest

from kernels_cu.bench import report, results, run, workloads
from kernels_cu.bench.results import OurTime, PeerTime
from kernels_cu.bench.workloads import LAYOUTS
from kernels_cu.runtime import devices
from tests.kernels_cu.bench import pages
from tests.kernels_cu.bench.host import HostRig


def made_up(name, ours=100.0, **peers):
    """Channels-last is our faster layout, and needs a hundredth of the other's extra memory."""
    rig = HostRig(name=devices.H100, memory_bytes=1)
    record = run.begin(rig, None)
    for case in workloads.select([name]):
        times = [OurTime(LAYOUTS[0], "", 2 * ours, 100 << 20, 0), OurTime(LAYOUTS[1], "", ours, 1 << 20, 0)]
        theirs = [PeerTime(route, LAYOUTS[1], us) for route, us in peers.items()]
        record.cases.append(
            replace(run.measure(case, LAYOUTS, rig, None), ours=times, peers=theirs, skipped=None)
        )
    return record


def test_extra_memory_is_that_of_the_faster_layout():
    record = made_up("pointwise_fused/bottleneck_64to256_56x56")  # x is 24.5 MiB.
    assert report.summary_table(record).rows[0][-3:-1] == ["4.1%", "408.2%"]
    assert report.case_table(record.cases, record.rates).rows[0][-2:] == ["1.05 MB", "105 MB"]
    del record.cases[0].ours[1]
    assert report.summary_table(record).rows[0][-3:-1] == ["408.2%", "-"]


def test_a_fused_case_is_compared_with_the_fused_route_and_the_floor():
    record = made_up("pointwise_fused/bottleneck_64to256_56x56", cudnn=50, cudnn_fused=90)
    assert report.fused_table(record).rows[0][2:] == ["100.0", "90.0", "77.1", "0.90x", "77%"]
    assert report.fused_table(made_up("dense3d")) is None


def test_a_network_is_summed_by_count(tmp_path):
    results.save(made_up("resnet50", ours=10, cudnn=8, native=1), tmp_path / "run.json")
    record = results.load(tmp_path / "run.json")
    assert report.network_table(record).rows[-1][2:] == ["all", "159", "1,590.0", "1,272.0", "0.80x"]
    assert report.network_table(record).text() in report.text(record)
    record.cases[0].peers.clear()
    assert report.network_table(record).rows[-1][-2:] == ["-", "-"]


def test_full_float32_has_its_own_floor_where_the_file_has_its_rate():
    record = made_up("dense3d/c3d_256x8x28x28")
    tf32, full = (case for case in record.cases if (case.dtype, case.op) == ("float32", "forward"))
    assert report.floor_us(full, record.rates) / report.floor_us(tf32, record.rates) == pytest.approx(
        495 / 67
    )
    older = replace(record.rates, full_flops_per_second={})
    assert report.floor_us(full, older) == report.floor_us(tf32, older)


def test_the_roofline_shows_what_is_recorded(tmp_path):
    pytest.importorskip("matplotlib")
    record = made_up("pointwise_fused/bottleneck_64to256_56x56", cudnn_fused=200)
    (case,) = record.cases
    lines = pages.module("roofline").figure(record.cases, record.rates, record.gpu).axes[0].lines
    drawn = {line.get_label(): tuple(line.get_xydata()[0]) for line in lines}
    assert drawn["ours"] == pytest.approx((case.flops / case.bytes, case.flops / 100e6))
    assert drawn["the peer"][1] == pytest.approx(drawn["ours"][1] / 2)
    (tmp_path / "results").mkdir()
    results.save(record, tmp_path / "results/pointwise_fused.json")
    assert "roofline.svg" in pages.section("roofline", tmp_path)
    assert "<svg" in (tmp_path / "_generated/roofline.svg").read_text()
