"""The suite ndimage from its command line to its page, on the emulator with a scripted clock."""

import pytest
import scipy.ndimage

import kernels_cu
from kernels_cu import cli
from kernels_cu.bench.studies import ndimage as suite
from kernels_cu.bench.studies.ndimage import Job
from kernels_cu.cli import bench
from tests.kernels_cu.bench import pages
from tests.kernels_cu.bench.host import HostRig

JOBS = Job("gaussian", (30, 40), 1), Job("along_axis", (9, 20, 30), 5, axis=0), Job("correlate", (20, 30), 3)


@pytest.fixture
def command(monkeypatch):
    monkeypatch.setattr(suite, "JOBS", JOBS)
    monkeypatch.setattr(suite, "_installed_peers", lambda: {"cupy": scipy.ndimage})
    monkeypatch.setattr(bench, "_equipment", lambda **_: (HostRig([40, 10, 90, 30, 5, 10]), None))
    with kernels_cu.emulate():
        yield lambda *arguments: cli.main(["bench", *map(str, arguments)])


def test_a_run_prints_and_records_both_sides(command, tmp_path, capsys):
    assert command("ndimage", "--json-dir", tmp_path) == 0
    recording = suite.FORMAT.load(tmp_path / "ndimage.json")
    assert [row[-1] for row in suite.table(recording).rows] == ["4.00x", "3.00x", "0.50x"]
    assert suite.table(recording).text() in capsys.readouterr().out


def test_a_wrong_result_gets_no_time(command, monkeypatch, capsys):
    monkeypatch.setattr(suite.ndimage, "gaussian_filter", lambda x, sigma: x)
    assert command("ndimage/gaussian_30x40_1", "--no-peer") == 1
    assert "WRONG" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ndimage", "dense2d"], "dense2d is no job"),
        (["ndimage/nothing"], "ndimage/gaussian_30x40_1"),
        (["ndimage", "--pass", "forward"], "--pass does not apply"),
        (["ndimage", "--dtype", "bfloat16"], "has the dtype bfloat16"),
        (["ndimage", "--json", __file__], "never overwritten"),
    ],
)
def test_bad_flags(command, arguments, cause, capsys):
    assert command(*arguments) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_a_version_1_file_makes_the_page(tmp_path):
    pages.add_sample("ndimage-v1.json", tmp_path / pages.module("ndimage").RECORDED)
    assert "| gaussian_30x40_1 | float32 | cupy | 10.0 |" in pages.section("ndimage", tmp_path)
