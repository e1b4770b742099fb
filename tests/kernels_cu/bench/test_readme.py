"""The README's speed figures are those of the recordings."""

import re
import statistics

import pytest

from kernels_cu.bench import report, results
from tests.libraries import ROOT

README = (ROOT / "README.md").read_text("utf-8")
ARITHMETIC = {"float16": "float16", "TF32": "float32 (tf32)", "float32": "float32"}
SUITES = {
    "3x3x3 video": "depthwise3d",
    "3x3 to 7x7 image": "depthwise2d",
    "13x13 to 31x31": "large_kernel",
    "1D": "depthwise1d",
    "Sobel gradients": "spatial_gradient",
    "ResNet and ResNeXt": "dense2d",
    "3D U-Net and C3D": "dense3d",
    "1x1 with bias": "pointwise_fused",
    "all of ResNet-50": "resnet50",
}


def cells():
    for table in re.findall(r"(?:^\|.*\n)+", README.split("## Speed")[1].split("\n## ")[0], re.MULTILINE):
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        for label, *row in rows:
            (suite,) = (suite for start, suite in SUITES.items() if label.startswith(start))
            yield from ((suite, ARITHMETIC[column], cell) for column, cell in zip(header[1:], row) if cell)


@pytest.mark.parametrize(
    ("suite", "arithmetic", "cell"),
    [*cells(), ("complex", "complex64", re.search(r"MRI filters run at (.*?\))", README)[1])],
)
def test_a_figure_is_the_recorded_one_rounded(suite, arithmetic, cell):
    recording = results.load(ROOT / f"docs/results/{suite}.json")
    ratios = [report.ratio(case) for case in report.groups(recording.cases)[suite, arithmetic]]
    figures = [statistics.geometric_mean(ratios), min(ratios)]
    if network := report.network_table(recording):
        figures = [float(network.rows[-1][-1].removesuffix("x"))]
    shown = re.findall(r"([\d.]+)x", cell)
    assert shown == [
        f"{figure:.{len(text.partition('.')[2])}f}" for figure, text in zip(figures, shown, strict=True)
    ]


@pytest.mark.parametrize("suite", ["random", "unusual"])
def test_the_losses_beyond_the_tuned_suites_are_the_recorded_ones(suite):
    ratios = [report.ratio(case) for case in results.load(ROOT / f"docs/results/{suite}.json").cases]
    mean, losses = statistics.geometric_mean(ratios), sum(ratio < 0.9 for ratio in ratios)
    sentence = f"{mean:.2f}x, and {losses} of {len(ratios)} passes are under 0.9x, down to {min(ratios):.2f}x"
    assert sentence in " ".join(README.split())
