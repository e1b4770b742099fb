"""Make the cases: each hazard's problems, in each rank, dtype and kind of data."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from refconv import arguments
from refconv import dtypes as dtype_rules
from refconv.arguments import Ints, Layout
from refconv.testing.generate import data, hazards
from refconv.testing.generate.case import OPS, Case, geometry_fields
from refconv.testing.generate.family import Family

Allowed = int | Sequence[int | Sequence[int]] | None
FEATURES = (*hazards.OPT_IN, "wide_range")

_NON_FINITE_SEEDS = 6


def cases(
    op: str = "forward",
    *,
    ranks: Ints = (1, 2, 3),
    dtypes: DTypeLike | Sequence[DTypeLike] = ("float32",),
    seed: int = 0,
    layout: Layout = "channels_first",
    taps: Allowed = None,
    strides: Allowed = None,
    dilations: Allowed = None,
    paddings: Allowed | str = None,
    symmetric_padding: bool = False,
    groups: Ints | str | None = None,
    multipliers: Ints | None = None,
    channel_multiple: int = 1,
    include: str | Sequence[str] = (),
    max_cases: int | None = None,
) -> list[Case]:
    """The cases that :func:`check` runs for the same arguments, for ``pytest.mark.parametrize``.

    Example:
        >>> import refconv
        >>> for case in cases(ranks=2, max_cases=5):
        ...     _ = case.verify(refconv.conv(*case.arguments(), **case.options))
    """
    family = Family.declare(
        ranks,
        layout,
        taps,
        strides,
        dilations,
        paddings,
        symmetric_padding,
        groups,
        multipliers,
        channel_multiple,
    )
    return generate(op, family, dtypes, seed, include, max_cases)


def _features(include: Any) -> list[str]:
    if isinstance(include, str):
        include = FEATURES if include == "all" else [include]
    if not isinstance(include, (tuple, list, set, frozenset)):
        raise TypeError(f"include is {include!r}; expected 'all', or names from {', '.join(FEATURES)}")
    chosen = [arguments.choice("include", name, FEATURES) for name in include]
    return [name for name in FEATURES if name in chosen]


def generate(op: Any, family: Family, dtypes: Any, seed: Any, include: Any, max_cases: Any) -> list[Case]:
    op, included = arguments.choice("op", op, OPS), _features(include)
    listed = dtypes if isinstance(dtypes, (tuple, list)) else [dtypes]
    parsed = list(dict.fromkeys(dtype_rules.parse("dtypes", dtype) for dtype in listed))
    if not parsed:
        raise ValueError("dtypes is empty; expected at least one")
    seed = arguments.integers("seed", seed)
    if not isinstance(seed, int) or seed < 0:
        raise ValueError(f"seed is {seed}; expected one integer, 0 or more")
    limit = None if max_cases is None else arguments.positive("max_cases", max_cases)
    kinds = (*data.ALWAYS, *["wide_range"] * ("wide_range" in included))

    by_hazard = []
    for name, hazard in (hazards.ALWAYS | hazards.OPT_IN).items():
        if name in hazards.ALWAYS or name in included:
            found = [
                Case(op, **fields, dtype=dtype.name, hazard=name)
                for fields in _variations(op, family, name, hazard, seed, kinds)
                for dtype in parsed
                if fields["data"] == "integers" or not dtype_rules.is_integer(dtype)
            ]
            by_hazard.append(found)
    everything = list(itertools.chain(*by_hazard))
    if limit is None or limit >= len(everything):
        return everything
    kept = set(itertools.islice(_spread(by_hazard, np.random.default_rng(seed)), limit))
    return [case for case in everything if case in kept]


def _variations(
    op: str, family: Family, name: str, hazard: hazards.Hazard, seed: int, kinds: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """The fields of a hazard's cases. Each hazard and rank has its own stream of random numbers."""
    for rank in family.ranks:
        rng = np.random.default_rng([seed, rank, zlib.crc32(name.encode())])
        problems = dict.fromkeys(hazard.problems(hazards.Drawer(family, op, rank, rng)))
        for problem in problems:
            if not (family.allows(problem) and hazard.is_present(op, problem)):
                continue
            fields = {**geometry_fields(op, problem, family.layout), "bias": name == "bias"}
            extras: list[dict[str, Any]] = {
                "strided_views": [{"data": "integers", "view": view} for view in data.VIEWS],
                "non_finite": [{"data": "non_finite"}] * _NON_FINITE_SEEDS,
                "empty_batch": [{"data": "integers"}],
                "large_outputs": [{"data": "integers"}],
            }.get(name, [{"data": kind} for kind in kinds])
            first_seed = int(rng.integers(10**6))
            yield from ({**fields, **extra, "seed": first_seed + index} for index, extra in enumerate(extras))


def _spread(by_hazard: list[list[Case]], rng: np.random.Generator) -> Iterator[Case]:
    """Take from each hazard in turn, and from each kind of data in turn, within a hazard and across them."""

    def in_turn(groups: Sequence[Sequence[Case]]) -> list[Case]:
        return [case for row in itertools.zip_longest(*groups) for case in row if case is not None]

    def mixed(turn: int, found: list[Case]) -> list[Case]:
        shuffled = [found[index] for index in rng.permutation(len(found))]
        kinds = list(dict.fromkeys(case.data for case in found))
        kinds = [kinds[(turn + index) % len(kinds)] for index in range(len(kinds))]
        return in_turn([[case for case in shuffled if case.data == kind] for kind in kinds])

    return iter(in_turn([mixed(turn, found) for turn, found in enumerate(by_hazard)]))
