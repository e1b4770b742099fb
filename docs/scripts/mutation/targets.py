"""The files that are mutated, and for each the calls of ``check`` that its author would make."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import kernels_cu
from kernels_cu.course.ladders import LADDERS
from refconv.passes import PASSES


class Check(NamedTuple):
    fn: Callable[..., Any]
    op: str
    family: dict[str, Any]


def _stages() -> Iterator[tuple[str, list[Check]]]:
    for ladder in LADDERS.values():
        is_dense = ladder.groups == 1
        taps = ladder.w_shape[1:-1] if is_dense else ladder.w_shape[2:]
        family: dict[str, Any] = {
            "ranks": len(taps),
            "taps": taps[0],
            "strides": 1,
            "dilations": 1,
            "paddings": ladder.padding,
        }
        family |= {"dtypes": ladder.dtype, "layout": ladder.layout}
        family |= {"groups": 1, "channel_multiple": 8} if is_dense else {"groups": "depthwise"}
        for stage in ladder.stages[:-1]:
            yield stage._path, [Check(partial(_run_stage, stage), ladder.op, family)]


def _run_stage(stage: Callable[..., Any], first: Any, second: Any, *shape: Any, **geometry: Any) -> Any:
    return stage(first, second)


def _algorithm(name: str, **family: Any) -> tuple[str, list[Check]]:
    checks = [
        Check(partial(getattr(kernels_cu, row.function), algorithm=name), op, {"ranks": 2, **family})
        for op, row in PASSES.items()
    ]
    return f"algorithms/{name}/{name}.cu", checks


_FEATURES = ("bias", "padding_modes", "negative_padding", "strided_views")
_DEPTHWISE = {"groups": "depthwise", "strides": 1, "dilations": 1}

TARGETS = dict(
    [
        *_stages(),
        _algorithm("direct", include=_FEATURES),
        _algorithm("im2col", include=_FEATURES),
        _algorithm("tiled_direct", strides=1, dilations=1, include=_FEATURES),
        _algorithm("sliding_window", taps=3, **_DEPTHWISE),
        _algorithm("toeplitz", taps=7, dtypes="float16", **_DEPTHWISE),
        _algorithm("implicit_gemm", dtypes="float16", layout="channels_last"),
    ]
)
"""By their paths in ``kernels_cu``."""
# The depthwise algorithms have this file rewrite the frame of dx that a padding mode reads.
_FRAME = {"ranks": 2, "taps": 3, "include": "padding_modes", **_DEPTHWISE}
TARGETS["algorithms/direct/direct.cu"].append(
    Check(partial(kernels_cu.conv_grad_input, algorithm="sliding_window"), "grad_input", _FRAME)
)
