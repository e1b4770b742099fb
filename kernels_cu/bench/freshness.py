"""Check that the recordings still describe this code. This needs their GPU, so CI cannot do it."""

from __future__ import annotations

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

from kernels_cu.bench import harness, results
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.results import CaseResult, OurTime
from kernels_cu.bench.rig import Rig
from kernels_cu.bench.studies import dense_layers, ladders
from kernels_cu.bench.workloads import Case
from kernels_cu.runtime.devices import Device

TOLERANCE = 0.03
"""How far the geometric mean of a suite's times may be from its recording's, in either direction."""


def _key(case: Case | CaseResult) -> str:
    keys = "name", "op", "dtype", "precision", "x_shape", "w_shape", "options"
    return json.dumps(harness.described(case, *keys), sort_keys=True)


def recorded_times(cases: Sequence[Case], file: Path, gpu: str) -> list[OurTime | None]:
    """Each case's recorded time in its faster layout, or None if the file has none."""
    recording = results.load(file)
    if recording.gpu != gpu:
        raise ValueError(f"{file} was recorded on {recording.gpu}, so it cannot be checked on {gpu}")
    best = {_key(case): min(case.ours, key=lambda time: time.us, default=None) for case in recording.cases}
    return [best.get(_key(case)) for case in cases]


def check_suite(cases: Sequence[Case], recorded: Sequence[OurTime | None], rig: Rig) -> tuple[bool, str]:
    """Time our side again, without verifying it. Return whether the recording holds, and a line about it."""
    ratios = []
    for case, then in zip(cases, recorded):
        label = f"{case.name} {case.dtype} ({case.precision}) {case.op}"
        if then is None:
            return False, f"{label} is not recorded"
        us = rig.microseconds(Operands.random(rig.xp, case, then.layout).call())
        ratios.append((us / then.us, f"{label}, {then.layout}"))
        rig.release()
    mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
    line = "{:.3f}x the recorded time, cases: {}; at worst {:.2f}x, in {}".format(
        mean, len(cases), *max(ratios)
    )
    return abs(mean - 1) <= TOLERANCE, line


def check_course(folder: Path, device: Device) -> tuple[bool, str]:
    """Compare the stage kernels under ``folder``, and the Hopper variants, with ``ladders.json``."""
    recording = ladders.FORMAT.load(folder / "ladders.json")
    parts = [stage for ladder in recording["ladders"].values() for stage in ladder["stages"]]
    hashes = {part["source_hash"] for part in (*parts, recording["bottleneck"])}
    sources = sorted(folder.glob("stages/*.cu"))
    changed = [path.name for path in sources if harness.fingerprint(path.read_text("utf-8")) not in hashes]
    for name, case in dense_layers.hopper_layers(device).items():
        tiles = {
            item["name"]: item["tile"]
            for item in recording.get("hopper", {}).get(name, {}).get("variants", [])
        }
        # The first and the last are the library's own, which may be tuned without a new recording.
        _, *variants, _ = dense_layers.hopper_variants(case, device).items()
        changed += [f"{key} of the {name} layer" for key, (plan,) in variants if plan.tile != tiles.get(key)]
    return (
        not changed,
        f"changed: {', '.join(changed)}" if changed else f"{len(sources)} kernels are unchanged",
    )
