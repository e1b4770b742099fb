"""Verify and time the course's ladders and layers on a GPU, for ``kernels_cu/course/ladders.json``."""

from __future__ import annotations

from collections.abc import Sequence

from kernels_cu.bench import harness, precompile
from kernels_cu.bench.studies import dense_layers, ladders
from kernels_cu.course import bottleneck
from kernels_cu.course.ladders import LADDERS


def main(arguments: Sequence[str] | None = None) -> None:
    file, rig = harness.start(harness.command_line(__doc__), arguments)
    precompile.compile_plans(dense_layers.all_plans(rig.device), rig.device)
    recording = ladders.record(rig, LADDERS, bottleneck.LAYER, dense_layers.hopper_layers(rig.device))
    ladders.FORMAT.write(file, recording)


if __name__ == "__main__":
    main()
