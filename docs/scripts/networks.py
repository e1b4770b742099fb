"""Verify and time ResNet-18's inference, and two blocks' training steps, on the GPU beside PyTorch.

``section`` turns the recorded file into a part of the performance page.
"""

from __future__ import annotations

import statistics
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from support import blocks, network_trials, records
from support.network_trials import OURS, PEER, Trial, Trials
from support.records import Record

import kernels_cu
from kernels_cu.bench import peer_times, peers, precompile, resnet18
from kernels_cu.bench.rig import GpuRig, Rig
from kernels_cu.bench.table import Table
from refconv.dtypes import Array

FORMAT = records.Format("refconv-networks", 1)
RECORDED = Path("results/networks/networks.json")

_SIDE = 224
_INFERENCES = ((1, "float32"), (1, "float16"), (64, "float16"))
_WALL_CALLS, _WALL_SECONDS = 25, 0.05


def crops(count: int, side: int = _SIDE) -> Array:
    """Seeded squares from scikit-image's photographs, as the model takes them."""
    from skimage import data

    photographs = [resnet18.normalize(read() / 255) for read in (data.chelsea, data.coffee, data.astronaut)]
    rng, squares = np.random.default_rng(0), []
    for place in range(count):
        photograph = photographs[place % len(photographs)]
        top, left = (rng.integers(size - side) for size in photograph.shape[:2])
        squares.append(photograph[top : top + side, left : left + side])
    return np.stack(squares)


def _compare(torch: Any, trial: Trial) -> dict[str, Any]:
    """How far the results are from the truth. Raises ``AssertionError`` if that is too far."""
    results = [
        (result if torch.is_tensor(result) else torch.from_dlpack(result)).float() for result in trial.call()
    ]
    errors = []
    for place, (result, truth) in enumerate(zip(results, trial.truth, strict=True)):
        errors.append(float((result - truth).square().sum().sqrt() / truth.square().sum().sqrt()))
        if result.shape != truth.shape or not errors[-1] <= trial.limit:
            raise AssertionError(f"result {place} of shape {tuple(result.shape)} is off by {errors[-1]:.2g}")
    found: dict[str, Any] = {"error": max(errors)}
    if (logits := results[0]).ndim == 2:
        found["logit_difference"] = float((logits - trial.truth[0]).abs().max())
        found["same_class"] = int((logits.argmax(1) == trial.truth[0].argmax(1)).sum())
    return found


def _wall_microseconds(call: Callable[[], object], wait: Callable[[], object]) -> float:
    times: list[float] = []
    wait()
    while len(times) < 3 or (len(times) < _WALL_CALLS and sum(times) < _WALL_SECONDS):
        began = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - began)
    return 1e6 * statistics.median(times)


def _measure(torch: Any, trial: Trial, rig: Rig) -> dict[str, Any]:
    case = {key: getattr(trial, key) for key in ("network", "x_shape", "dtype", "side", "route")}
    wait = torch.cuda.synchronize if trial.truth[0].is_cuda else lambda: None
    try:
        found = _compare(torch, trial)
        found["device_us"] = round(rig.microseconds(trial.call), 1)
        found["wall_us"] = round(_wall_microseconds(trial.call, wait), 1)
    except Exception as error:  # The other trials are still worth having.
        traceback.print_exc()
        return {**case, "failure": peer_times.cause(error)}
    return {**case, **found, "failure": None}


def record(torch: Any, trials: Sequence[Trial], rig: Rig, file: Path) -> None:
    """The file is written after every trial, so a run that is cut short keeps what it measured."""
    head = records.gpu_head(rig, peers.Torch(torch)) | {"planned": len(trials)}
    began, measured = time.perf_counter(), []
    # cuDNN may compile a fused kernel for each layer, so those go last.
    for trial in sorted(trials, key=lambda trial: trial.route == "cudnn_fused"):
        measured.append(_measure(torch, trial, rig))
        FORMAT.write(file, head, measured)
        print(f"{time.perf_counter() - began:.1f} s: {measured[-1]}", file=sys.stderr)


def _problem(case: dict[str, Any]) -> tuple[str, str, str]:
    return case["network"], str(tuple(case["x_shape"])), case["dtype"]


def summary(recording: Record) -> Table:
    """Each side's best time by each clock. A problem on which a route failed is left out."""
    rows = []
    for problem in dict.fromkeys(map(_problem, recording["cases"])):
        cases = [case for case in recording["cases"] if _problem(case) == problem]
        if {case["side"] for case in cases} != {OURS, PEER} or any(case["failure"] for case in cases):
            continue
        rows.append(list(problem[:2]))
        for clock in ("device_us", "wall_us"):
            ours, peer = (min(case[clock] for case in cases if case["side"] == side) for side in (OURS, PEER))
            rows[-1] += [f"{ours:,.0f}", f"{peer:,.0f}", f"{peer / ours:.2f}x"]
    header = [f"{clock}: {column}" for clock in ("device", "wall") for column in ("ours", "peer", "ratio")]
    return Table(["network", "x", *header], rows, text_columns=2)


def logits(recording: Record) -> Table:
    rows = [
        [
            case["side"],
            case["route"],
            case["dtype"],
            f"{case['logit_difference']:.1e}",
            f"{case['same_class']} of {case['x_shape'][0]}",
        ]
        for case in recording["cases"]
        if "same_class" in case
    ]
    return Table(["side", "route", "dtype", "largest difference", "same top class"], rows, text_columns=3)


def every_route(recording: Record) -> Table:
    rows = []
    for case in recording["cases"]:
        figures = [f"failed: {case['failure']}", "-", "-"]
        if not case["failure"]:
            figures = [f"{case['error']:.1e}", f"{case['device_us']:,.0f}", f"{case['wall_us']:,.0f}"]
        rows.append([*_problem(case), case["side"], case["route"], *figures])
    return Table(["network", "x", "dtype", "side", "route", "error", "device", "wall"], rows, text_columns=5)


def section(docs: Path) -> str:
    recording = FORMAT.load(docs / RECORDED)
    return "\n\n".join(
        [
            f"{len(recording['cases'])} of {recording['planned']} routes were run, on "
            f"{records.machine(recording)}. {records.download(RECORDED)}.",
            "Each side's fastest route in float16, in microseconds:",
            summary(recording).markdown(),
            "ResNet-18's logits, against PyTorch's in float32:",
            logits(recording).markdown(),
            f"```{{dropdown}} Every route, in microseconds\n{every_route(recording).markdown()}\n```",
        ]
    )


def _prepare(maker: Trials, checkpoint: dict[str, Array], rig: Rig) -> list[Trial]:
    """Our kernels compile while PyTorch computes the truth."""
    trained, most = [blocks.x3d(), blocks.replknet()], max(batch for batch, _ in _INFERENCES)
    inferences = [((batch, _SIDE, _SIDE, 3), dtype) for batch, dtype in _INFERENCES]
    with ThreadPoolExecutor(1) as thread:
        wanted = network_trials.kernels(checkpoint, inferences, trained, rig.device)
        compiled = thread.submit(precompile.compile_kernels, wanted, rig.device)
        images = crops(most)
        groups = [maker.inference(checkpoint, images[:batch], dtype) for batch, dtype in _INFERENCES]
        groups += [maker.pooling((most, 64, _SIDE // 2, _SIDE // 2)), *map(maker.training, trained)]
        trials = [trial for group in groups for trial in group]
        compiled.result()
    return trials


def main(arguments: Sequence[str] | None = None) -> int:
    began = time.perf_counter()
    parser = records.parser(__doc__, RECORDED)
    parser.add_argument("--weights", type=Path, required=True, help=f"{resnet18.REPOSITORY}'s safetensors")
    flags = parser.parse_args(arguments)
    try:
        checkpoint = resnet18.load(flags.weights)
        peers.Torch.on_gpu()  # Before CuPy, so that it loads the CUDA libraries it was built for.
        rig = GpuRig(repeats=5)
    except (ImportError, OSError, RuntimeError) as error:
        parser.error(f"this needs the weights, the extra 'examples', a GPU, CuPy and PyTorch: {error}")
    import torch

    flags.file.parent.mkdir(parents=True, exist_ok=True)
    trials = _prepare(Trials(kernels_cu, rig.xp, torch), checkpoint, rig)
    print(f"Prepared at {time.perf_counter() - began:.0f} s.", file=sys.stderr)
    record(torch, trials, rig, flags.file)
    recording = FORMAT.load(flags.file)
    print(summary(recording).text(), logits(recording).text(), sep="\n\n")
    return 1 if any(case["failure"] for case in recording["cases"]) else 0


if __name__ == "__main__":
    sys.exit(main())
