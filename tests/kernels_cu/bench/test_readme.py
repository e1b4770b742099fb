"""The README's speed figures are those of the recordings."""

import json
import re
import statistics

import pytest

from kernels_cu.bench import report, results
from tests.libraries import ROOT

README = (ROOT / "README.md").read_text("utf-8")
ARITHMETIC = {"16 bits": ("float16", "bfloat16"), "TF32": ("float32 (tf32)",), "float32": ("float32",)}
LAYERS = {
    "from eleven": ("models", None),
    "the same, both": ("models", "channels_first"),
    "the same at batch 1": ("models_batch1", None),
    "from three": ("other_models", None),
    "those three, both": ("other_models", "channels_first"),
    "depthwise 3x3x3": ("depthwise3d", None),
    "depthwise 3x3 to": ("depthwise2d", None),
    "depthwise 13x13": ("large_kernel", None),
}
FILTERS = {
    "`ndimage.gaussian": ("ndimage", "gaussian"),
    "`ndimage.correlate": ("ndimage", "correlate"),
    "`signal": ("signal", ""),
}


def cells(first_column, rows_by_label):
    (table,) = re.findall(rf"^\| {first_column}.*\n(?:\|.*\n)+", README, re.MULTILINE)
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    for label, *row in rows:
        (source,) = (source for start, source in rows_by_label.items() if label.startswith(start))
        yield from ((*source, column, cell) for column, cell in zip(header[1:], row) if cell)


def assert_shows(text, ratios):
    shown, figures = re.findall(r"([\d.]+)x", text), (statistics.geometric_mean(ratios), min(ratios))
    assert shown == [
        f"{figure:.{len(old.partition('.')[2])}f}" for figure, old in zip(figures, shown, strict=True)
    ]


@pytest.mark.parametrize(("suite", "layout", "column", "cell"), list(cells("layers", LAYERS)))
def test_a_layers_figure_is_the_recorded_one_rounded(suite, layout, column, cell):
    groups = report.groups(results.load(ROOT / f"docs/results/{suite}.json").cases)
    cases = next(groups[suite, name] for name in ARITHMETIC[column] if (suite, name) in groups)
    assert_shows(cell, [report.ratio(case, layout) for case in cases])


@pytest.mark.parametrize(("suite", "job", "column", "cell"), list(cells("filters", FILTERS)))
def test_so_is_a_filters(suite, job, column, cell):
    cases = json.loads((ROOT / f"docs/results/filters/{suite}.json").read_text("utf-8"))["cases"]
    assert_shows(
        cell, [min(case["peer_us"].values()) / case["us"] for case in cases if case["name"].startswith(job)]
    )


@pytest.mark.parametrize("suite", ["random", "unusual"])
def test_the_losses_beyond_the_tuned_suites_are_the_recorded_ones(suite):
    ratios = [report.ratio(case) for case in results.load(ROOT / f"docs/results/{suite}.json").cases]
    mean, losses = statistics.geometric_mean(ratios), sum(ratio < 0.9 for ratio in ratios)
    sentence = (
        f"{mean:.2f}x, with {losses} of {len(ratios)} passes under 0.9x, the worst at {min(ratios):.3f}x"
    )
    assert sentence in " ".join(README.split())
