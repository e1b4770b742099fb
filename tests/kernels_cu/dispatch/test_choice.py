"""What ``"auto"`` must achieve, whichever algorithms it takes."""

import json

import numpy as np

from tests.kernels_cu.passes import LAYOUTS, PASSES, planned
from tests.libraries import ROOT, staggered


@staggered(
    3,
    op=PASSES,
    layout=LAYOUTS,
    family=[
        ("float16", 2, (32, 1, 3, 3)),
        ("float32", 16, (32, 1, 3, 3)),
        ("float16", 1, (32, 1, 5, 5)),
        ("float16", 16, (32, 1, 7, 7)),
        ("float16", 2, (32, 1, 9, 9)),
        ("float16", 8, (32, 1, 9, 9)),
        ("float32", 2, (32, 1, 13, 13)),
        ("float16", 4, (32, 1, 31, 31)),
        ("complex64", 1, (32, 1, 15, 15)),
        ("float16", 8, (64, 32, 3, 3)),
    ],
)
def test_a_hundred_image_sizes_need_at_most_eight_kernels(op, layout, family):
    """Transposes and the sums of splits included."""
    dtype, batch, w_shape = family
    geometry = {"groups": 32 // w_shape[1], "padding": w_shape[-1] // 2}
    x_shapes = ((batch, 32, 1 + 7 * width % 90, width) for width in range(3, 303, 3))
    plans = (planned(op, x_shape, w_shape, dtype, layout=layout, **geometry) for x_shape in x_shapes)
    assert len({launch.kernel for plan in plans for launch in plan.launches}) <= 8


def test_the_choice_is_near_the_fastest_of_the_recorded_times():
    """The recording has every algorithm's time, so it can price a choice that was made after it."""
    ratios = []
    for row in json.loads((ROOT / "docs/results/random/depthwise.json").read_text())["cases"]:
        shapes = tuple(row["x_shape"]), tuple(row["w_shape"])
        chosen = planned(row["op"], *shapes, row["dtype"], layout=row["layout"], **row["options"]).algorithm
        ratios.append(row["us"][chosen] / min(row["us"].values()))
    assert np.exp(np.log(ratios).mean()) < 1.03
    assert max(ratios) < 1.3
