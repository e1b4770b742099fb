"""The CPU benchmark verifies before it times, and its files stay readable."""

import pytest

import refconv
from kernels_cu.bench.studies import cpu_benchmark as bench
from tests.kernels_cu.bench import pages
from tests.libraries import ROOT

SAMPLE = ROOT / "tests/data/cpu-bench-v1.json"
SMALL = bench.Workload((1, 2, 6, 6), (2, 1, 3, 3), scaled=True)


def test_version_1_becomes_a_page_with_its_wins_and_losses(tmp_path):
    pages.add_sample(SAMPLE.name, tmp_path / "results/cpu/sample.json")
    page = pages.section("cpu", tmp_path)
    assert "| (2,4,8,8) depthwise, 3x3 | toeplitz | 1.00 / 1.00 | 1.00 / 2.00 | 1.00 / 4.00 | 2.00x |" in page
    assert "| 0.50x |" in page
    assert "| (2,4,8,8) depthwise, 3x3 | 10.0x | 1.0 | 2.0 | 22.0 |" in page


def test_the_recorded_files_open():
    for path in (ROOT / "docs/results/cpu").glob("*.json"):
        assert "ratio" in pages.module("cpu_benchmark").text(bench.FORMAT.load(path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SAMPLE.read_text().replace('"version": 1', '"version": 2'), "has version 2"),
        (SAMPLE.read_text()[:-20], "is damaged"),
        ("[]", "is not a refconv-cpu-benchmark file"),
    ],
    ids=["later", "cut", "other"],
)
def test_other_files_are_refused_by_name(tmp_path, text, message):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(ValueError, match=f"run.json {message}"):
        bench.FORMAT.load(tmp_path / "run.json")


def test_a_run_has_the_keys_of_the_sample(torch, tmp_path, monkeypatch):
    pytest.importorskip("threadpoolctl")
    monkeypatch.setattr(bench, "WORKLOADS", [SMALL])
    bench.main(
        ["--json", str(tmp_path / "run.json"), "--threads", str(torch.get_num_threads()), "--rounds", "1"]
    )
    record = bench.FORMAT.load(tmp_path / "run.json")
    sample = bench.FORMAT.load(SAMPLE)
    assert record.keys() == sample.keys()
    (case,), like = record["cases"], sample["cases"][0]
    assert case.keys() == like.keys()
    assert case["passes"]["forward"].keys() == like["passes"]["forward"].keys()


@pytest.mark.usefixtures("torch")
def test_a_wrong_result_is_not_timed(monkeypatch):
    conv = refconv.conv
    monkeypatch.setattr(refconv, "conv", lambda *arguments, **options: conv(*arguments, **options) + 1e-6)
    with pytest.raises(AssertionError):
        bench.measure(SMALL, rounds=1)
