"""Find the declarations that would excuse a result which is only slightly wrong."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from refconv.testing.judge.bounds import PRECISIONS

Declared = Mapping[str, Any]

DEFAULTS = {"dtype": None, "precision": "full", "accumulate": None, "fused": True, "flush_subnormals": False}
_CANDIDATES: tuple[Declared, ...] = (
    {"fused": False},
    {"flush_subnormals": True},
    *({name: dtype} for name in ("dtype", "accumulate") for dtype in ("float16", "bfloat16")),
    *({"precision": name} for name in PRECISIONS[1:]),
)
_NEAR = 2**-4
"""Errors beyond this share of the largest value are no near miss, whichever bound would hold them."""
_NAMED = 3


def is_near(result: Any, value: Any) -> bool:
    with np.errstate(all="ignore"):
        error, size = (
            np.abs(array * 1.0).max(initial=0) for array in (result.astype(complex) - value, value)
        )
    return bool(error <= _NEAR * size)


def as_code(declared: Declared) -> list[str]:
    """The declarations that are not the defaults, as keywords."""

    def plain(name: str, value: Any) -> Any:
        return np.dtype(value).name if name in ("dtype", "accumulate") else np.asarray(value).item()

    given = {name: value for name, value in declared.items() if value is not None}
    return [
        f"{name}={plain(name, value)!r}"
        for name, value in given.items()
        if plain(name, value) != DEFAULTS[name]
    ]


def fitting(declared: Declared, worst_under: Callable[[Declared], float]) -> list[Declared]:
    """The narrowest further declarations under which the worst error is within its bound."""
    ratios = [(worst_under({**declared, **more}), more) for more in _CANDIDATES]
    return [more for ratio, more in sorted(ratios, key=lambda pair: -pair[0]) if ratio <= 1][:_NAMED]


def hint(fitting: list[Declared]) -> str:
    listed = " or ".join(as_code(more)[0] for more in fitting)
    return f"the errors fit {listed}. If the code computes in such a way, declare it"
