"""Verify and time refconv beside PyTorch on the CPU, in float64. It needs ``torch`` and ``threadpoolctl``."""

from __future__ import annotations

import argparse
import time
import tracemalloc
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import refconv
from kernels_cu.bench import harness
from kernels_cu.bench.passes import ASSERTS, arguments
from kernels_cu.bench.storage import Format, Record
from refconv import algorithms, dtypes, engine
from refconv.arguments import Shape
from refconv.dtypes import Array
from refconv.passes import PASSES
from refconv.problem import ConvProblem

FORMAT = Format("refconv-cpu-benchmark", 1)
BATCH_FACTOR = 10
_SAMPLES = {"forward": 128, "grad_input": 128, "grad_weight": 8}


class Workload(NamedTuple):
    x_shape: Shape
    w_shape: Shape
    stride: int = 1
    scaled: bool = False
    """Whether it also runs at ``BATCH_FACTOR`` times the batch."""

    @property
    def options(self) -> dict[str, Any]:
        padding = [taps // 2 for taps in self.w_shape[2:]]
        return {"stride": self.stride, "padding": padding, "groups": self.x_shape[1] // self.w_shape[1]}

    @property
    def problem(self) -> ConvProblem:
        return ConvProblem.from_shapes(self.x_shape, self.w_shape, **self.options)

    def arrays(self) -> list[Array]:
        """x, w and dy."""
        rng = np.random.default_rng(0)
        return [rng.random(shape) - 0.5 for shape in (self.x_shape, self.w_shape, self.problem.y_shape)]


WORKLOADS = (
    Workload((8, 64, 56, 56), (64, 64, 3, 3), scaled=True),
    Workload((1, 32, 16, 32, 32), (32, 32, 3, 3, 3), scaled=True),
    Workload((8, 96, 56, 56), (96, 1, 7, 7), scaled=True),
    Workload((2, 54, 13, 40, 40), (54, 1, 3, 3, 3), scaled=True),
    Workload((4, 32, 56, 56), (32, 1, 31, 31), scaled=True),
    Workload((4, 256, 28, 28), (64, 256, 1, 1)),
    Workload((4, 512, 7, 7), (512, 512, 3, 3)),
    Workload((2, 3, 224, 224), (64, 3, 7, 7), stride=2),
    Workload((4, 96, 56, 56), (96, 1, 3, 3), stride=2),
    Workload((2, 256, 2048), (256, 1, 5)),
    Workload((2, 4, 8, 8), (4, 4, 3, 3)),
)


def _ours(op: str, workload: Workload, arrays: Sequence[Array]) -> Callable[[], Array]:
    return partial(getattr(refconv, PASSES[op].function), *arguments(op, *arrays), **workload.options)


def _peer(op: str, workload: Workload, arrays: Sequence[Array]) -> Callable[[], Array]:
    """The operator that PyTorch's layers and autograd call, asked for this pass alone."""
    import torch

    x, w, dy = map(torch.from_numpy, arrays)
    problem, padding = workload.problem, workload.options["padding"]
    geometry = (problem.stride, padding, problem.dilation, False, [0] * problem.rank, problem.groups)
    if op == "forward":
        return partial(torch.convolution, x, w, None, *geometry)
    wanted = [op == "grad_input", op == "grad_weight", False]
    return lambda: torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, wanted)[wanted.index(True)]


def _verify(op: str, workload: Workload, arrays: Sequence[Array], result: Array) -> None:
    ASSERTS[op](result, *arguments(op, *arrays), **workload.options, sample=_SAMPLES[op])


def _traced(call: Callable[[], Array]) -> tuple[Array, int]:
    """A call's result, and the most memory that it held besides."""
    tracemalloc.start()
    try:
        result = call()
        return result, tracemalloc.get_traced_memory()[1] - result.nbytes
    finally:
        tracemalloc.stop()


def _take_turns(calls: Sequence[Callable[[], Array]], rounds: int) -> list[float]:
    """Each call's least time. Taking turns gives all the same machine, and disturbances only add time."""
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for place, call in enumerate(calls):
            began = time.perf_counter()
            call()
            best[place] = min(best[place], time.perf_counter() - began)
    return best


def measure(workload: Workload, rounds: int) -> Record:
    """Verify and time the three passes of one problem."""
    larger = workload._replace(x_shape=(BATCH_FACTOR * workload.x_shape[0], *workload.x_shape[1:]))
    arrays, larger_arrays = workload.arrays(), larger.arrays() if workload.scaled else []
    passes = {}
    for op in PASSES:
        calls = [_peer(op, workload, arrays), _ours(op, workload, arrays)]
        _verify(op, workload, arrays, calls[0]())
        result, extra = _traced(calls[1])
        _verify(op, workload, arrays, result)
        larger_extra = None
        if workload.scaled:
            calls.append(_ours(op, larger, larger_arrays))
            result, larger_extra = _traced(calls[2])
            _verify(op, larger, larger_arrays, result)
        peer_seconds, seconds, *larger_seconds = _take_turns(calls, rounds)
        algorithm = algorithms.choose("auto", workload.problem, dtypes.FLOAT64)
        passes[op] = {
            "algorithm": next(name for name, item in algorithms.ALGORITHMS.items() if item is algorithm),
            "seconds": seconds,
            "peer_seconds": peer_seconds,
            "extra_bytes": extra,
            "scaled_seconds": larger_seconds[0] if larger_seconds else None,
            "scaled_extra_bytes": larger_extra,
        }
    return {
        "x_shape": workload.x_shape,
        "w_shape": workload.w_shape,
        "options": workload.options,
        "cap_bytes": engine.workspace_cap(workload.problem, dtypes.FLOAT64),
        "passes": passes,
    }


def run(workloads: Sequence[Workload], threads: int, rounds: int) -> tuple[Record, list[Record]]:
    """The header and the cases."""
    import threadpoolctl

    pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]  # NumPy's
    import torch

    blas = (
        str(pool.get(key, "")) for pool in pools[:1] for key in ("internal_api", "version", "architecture")
    )
    head = harness.heading(None, torch=str(torch.__version__)) | {
        "threads": threads,
        "blas": " ".join(blas) or "unknown",
        "rounds": rounds,
        "batch_factor": BATCH_FACTOR,
    }
    torch.set_num_threads(threads)
    with threadpoolctl.threadpool_limits(threads):
        return head, [measure(workload, rounds) for workload in workloads]


def main(argv: Sequence[str] | None = None) -> Record:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the record here, replacing the file")
    parser.add_argument("--threads", type=int, default=1, help="for both sides (default: 1)")
    parser.add_argument("--rounds", type=int, default=4, help="timed calls of each kind (default: 4)")
    flags = parser.parse_args(argv)
    if min(flags.threads, flags.rounds) < 1:
        parser.error("--threads and --rounds must be 1 or more")
    if flags.json and not flags.json.parent.is_dir():
        parser.error(f"{flags.json.parent} is not a directory")
    return harness.keep(FORMAT, flags.json, *run(WORKLOADS, flags.threads, flags.rounds))
