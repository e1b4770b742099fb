"""Run the study ``kernels_cu.bench.studies.sectors`` on the course's stages. It needs a GPU and ``ncu``."""

from kernels_cu.bench.studies import sectors
from kernels_cu.course import Ladder

_SHAPES = {"depthwise_forward": (sectors.SHAPE[1], 1, 3, 3, 3), "depthwise_grad_weight": sectors.SHAPE}
STAGES = {
    name: (stage, shape)
    for ladder, shape in _SHAPES.items()
    for name, stage in Ladder(ladder).items()
    # The library's plan depends on the device, and fixed_order has two kernels.
    if name not in ("library", "fixed_order")
}

if __name__ == "__main__":
    sectors.main(STAGES)
