"""The random problems, from drawing them to the page, on the emulator with a scripted clock."""

import numpy as np
import pytest

import kernels_cu
from kernels_cu.bench import harness, peers, precompile, workloads
from kernels_cu.bench.studies import random_depthwise as study
from kernels_cu.dispatch import planner
from tests.kernels_cu.bench import pages
from tests.kernels_cu.bench.host import HostRig, small
from tests.libraries import ROOT

section = pages.module("random_depthwise")


def test_the_problems_are_seeded_new_and_varied():
    drawn = study.problems()
    assert drawn == study.problems()
    shapes = {case.x_shape for case, _ in drawn}
    assert len(shapes) == 100
    assert not shapes & {case.x_shape for case in workloads.all_cases()}
    assert all(case.problem.is_depthwise for case, _ in drawn)
    assert len({(case.problem.rank, case.dtype, layout) for case, layout in drawn}) == 12


def test_each_algorithm_that_applies_is_a_variant():
    case, device = small(), HostRig().device
    names = [variant.algorithm for variant in harness.variants(case, device)]
    assert names == ["auto", *planner.applicable(case.op, case.problem, np.dtype(case.dtype), device)]


def test_from_a_run_to_the_page(torch, tmp_path, monkeypatch):
    # Each further algorithm would be three more kernels to compile.
    monkeypatch.setattr(planner, "applicable", lambda *_: ["direct", "sliding_window"])
    monkeypatch.setattr(precompile, "compile_plans", lambda plans, device: list(plans))
    file = tmp_path / section.RECORDED
    file.parent.mkdir(parents=True)
    with kernels_cu.emulate():
        study.record(study.problems(1, (100, 1000)), HostRig([15]), peers.Torch(torch), file)
    page = pages.section("random", tmp_path)
    assert "**1.50x**" in page
    assert "| all | 3 | 0.67x |" in page
    assert (tmp_path / "_generated/random.svg").exists()

    file.write_text(file.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(ValueError, match="version"):
        study.FORMAT.load(file)


def test_a_version_1_file_opens():
    recording = study.FORMAT.load(ROOT / "tests/data/random-depthwise-v1.json")
    assert (recording["gpu"], len(recording["cases"])) == ("NVIDIA H100 80GB HBM3", 6)
    assert "| all | 6 |" in section.text(recording)
