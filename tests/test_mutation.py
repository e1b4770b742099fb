"""The script that scores ``check`` on mutants, and the score that the manual gives."""

import csv
import importlib
from collections import Counter

import pytest

from tests.libraries import ROOT

SOURCE = """#include "a.cuh"
// 1 + 1
template <int kSize>
__global__ void f(float* y) {
  static_assert(kSize > 0);
  const int i = threadIdx.x;
  if (i < kSize) y[i] += 0.5f * y[2];
}
"""


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/scripts")
    return lambda name: importlib.import_module(f"mutation.{name}")


def test_only_code_is_mutated(load):
    mutants = load("mutants").shuffled(SOURCE, "seed")
    assert {mutant.place_in(SOURCE)[0] for mutant in mutants} == {7}
    assert {mutant.applied_to(SOURCE).splitlines()[6].strip() for mutant in mutants} == {
        ";",
        "if (i <= kSize) y[i] += 0.5f * y[2];",
        "if (i < kSize) y[i] = 0.5f * y[2];",
        "if (i < kSize) y[i] += 0.5f + y[2];",
        "if (i < kSize) y[i] += 0.5f * y[3];",
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:RuntimeWarning")
def test_a_few_mutants_get_their_verdicts(load):
    score, path = load("score"), "course/stages/forward_coalesced.cu"
    for before, after, verdict in [
        ("column + j - 1", "column + j + 1", "caught"),
        ("weights[27]", "weights[28]", "no change"),
        ("float sum", "float", "does not compile"),
    ]:
        start = score.source_of(path).index(before)
        assert (
            score.judge(path, load("mutants").Mutant("", start, start + len(before), after)).verdict
            == verdict
        )


def test_the_manual_gives_the_recorded_score():
    with (ROOT / "docs/results/oracle/mutants.csv").open(newline="") as file:
        counts = Counter(row["verdict"] for row in csv.DictReader(file))
    page = (ROOT / "docs/check.md").read_text()
    assert all(f"| {verdict} | {count} |" in page for verdict, count in counts.items())
