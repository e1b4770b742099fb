"""Covering designs: few rows, in which the levels of any few features still meet in every combination."""

from __future__ import annotations

import itertools
from functools import cache

import numpy as np

_CANDIDATES = 100


@cache
def design(levels: tuple[int, ...], strength: int) -> list[tuple[int, ...]]:
    """Rows with a level for each feature, which cover every combination of any ``strength`` features.

    Each row is the best of some random ones, all built around one combination that is still missing.
    """
    rng = np.random.default_rng(0)
    sets = np.array(list(itertools.combinations(range(len(levels)), strength)))
    missing = np.zeros((len(sets), *[max(levels)] * strength), bool)
    for combinations, features in zip(missing, sets):
        combinations[*(slice(levels[feature]) for feature in features)] = True
    rows = []
    while missing.any():
        which, *wanted = np.unravel_index(missing.argmax(), missing.shape)
        candidates = rng.integers(levels, size=(_CANDIDATES, len(levels)))
        candidates[:, sets[which]] = wanted
        gains = missing[np.arange(len(sets)), *np.moveaxis(candidates[:, sets], -1, 0)].sum(axis=1)
        best = candidates[gains.argmax()]
        missing[np.arange(len(sets)), *best[sets].T] = False
        rows.append(tuple(best.tolist()))
    return rows
