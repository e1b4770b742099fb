"""Verify and time ResNet-18's inference, and two blocks' training steps, on the GPU beside PyTorch."""

from __future__ import annotations

import statistics
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import kernels_cu
from kernels_cu.bench import harness, peers, precompile, resnet18
from kernels_cu.bench.peers import timing
from kernels_cu.bench.rig import Rig
from kernels_cu.bench.storage import Format, Record
from kernels_cu.bench.studies import blocks, network_trials
from kernels_cu.bench.studies.network_trials import Trial, Trials
from refconv.dtypes import Array

FORMAT = Format("refconv-networks", 1)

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
    case = harness.described(trial, "network", "x_shape", "dtype", "side", "route")
    wait = torch.cuda.synchronize if trial.truth[0].is_cuda else lambda: None
    try:
        found = _compare(torch, trial)
        found["device_us"] = round(rig.microseconds(trial.call), 1)
        found["wall_us"] = round(_wall_microseconds(trial.call, wait), 1)
    except Exception as error:  # The other trials are still worth having.
        traceback.print_exc()
        return {**case, "failure": timing.cause(error)}
    return {**case, **found, "failure": None}


def record(torch: Any, trials: Sequence[Trial], rig: Rig, file: Path) -> Record:
    head = harness.heading(rig, **peers.Torch(torch).versions()) | {"planned": len(trials)}
    # cuDNN may compile a fused kernel for each layer, so those go last.
    ordered = sorted(trials, key=lambda trial: trial.route == "cudnn_fused")
    return harness.keep(FORMAT, file, head, (_measure(torch, trial, rig) for trial in ordered))


def _prepare(maker: Trials, checkpoint: dict[str, Array], rig: Rig) -> list[Trial]:
    """Our kernels compile while PyTorch computes the truth."""
    trained, most = [blocks.x3d(), blocks.replknet()], max(batch for batch, _ in _INFERENCES)
    inferences = [((batch, _SIDE, _SIDE, 3), dtype) for batch, dtype in _INFERENCES]
    with ThreadPoolExecutor(1) as thread:
        wanted = network_trials.layers(checkpoint, inferences, trained)
        compiled = thread.submit(precompile.compile_all, wanted, rig.device)
        images = crops(most)
        groups = [maker.inference(checkpoint, images[:batch], dtype) for batch, dtype in _INFERENCES]
        groups += [maker.pooling((most, 64, _SIDE // 2, _SIDE // 2)), *map(maker.training, trained)]
        trials = [trial for group in groups for trial in group]
        compiled.result()
    return trials


def main(arguments: Sequence[str] | None = None) -> Record:
    parser = harness.command_line(__doc__)
    parser.add_argument("--weights", type=Path, required=True, help=f"{resnet18.REPOSITORY}'s safetensors")
    try:
        checkpoint = resnet18.load(parser.parse_args(arguments).weights)
    except (ImportError, OSError) as error:
        parser.error(f"this needs the weights and the extra 'examples': {error}")
    file, rig = harness.start(parser, arguments, with_peer=True)
    import torch

    return record(torch, _prepare(Trials(kernels_cu, rig.xp, torch), checkpoint, rig), rig, file)
