"""Make the cases: each hazard's problems, in each rank, dtype and kind of data."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from refconv import arguments
from refconv import dtypes as dtype_rules
from refconv.arguments import Activation, Ints, Layout
from refconv.dtypes import DType
from refconv.testing.generate import data, hazards, quantization, weights
from refconv.testing.generate import problems as listed_problems
from refconv.testing.generate.case import OPS, Case, geometry_fields
from refconv.testing.generate.drawer import Drawer
from refconv.testing.generate.family import Family
from refconv.testing.generate.fast_paths import work

Allowed = int | Sequence[int | Sequence[int]] | None
DTypes = DTypeLike | Sequence[DTypeLike | tuple[DTypeLike, DTypeLike]] | None
Fields = dict[str, Any]
"""Some of the fields of a :class:`Case`."""

FEATURES = (*hazards.OPT_IN, "wide_range")
DEFAULT_WORK = 2**25
"""The multiply-adds that large problems are cut down to."""

_WORK_FOR_EACH_CASE = 2**13
"""Whoever asks for few cases wants a quick check, so ``max_cases`` lowers that limit."""
_QUANTIZED_DTYPES = ("int8", "uint8", ("uint8", "int8"))
_UNLIMITED: dict[str, Any] = dict.fromkeys(
    ("taps", "strides", "dilations", "paddings", "groups", "multipliers")
)
_UNLIMITED |= {"symmetric_padding": False, "channel_multiple": 1}
"""The keywords that limit a family, with their defaults."""
_FOR_ANY_SHAPE = ("strided_views", "bias", "non_finite", "wide_range")


def cases(
    op: str = "forward",
    *,
    ranks: Ints = (1, 2, 3),
    dtypes: DTypes = None,
    seed: int = 0,
    layout: Layout = "channels_first",
    weight_layout: str | None = None,
    taps: Allowed = None,
    strides: Allowed = None,
    dilations: Allowed = None,
    paddings: Allowed | str = None,
    symmetric_padding: bool = False,
    groups: Ints | str | None = None,
    multipliers: Ints | None = None,
    channel_multiple: int = 1,
    problems: Sequence[Mapping[str, Any]] | None = None,
    bias: bool = False,
    residual: bool = False,
    activation: Activation = None,
    quantization: str | Sequence[str] | None = None,
    rounding: str = "nearest_even",
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    max_cases: int | None = None,
    max_work: int | None = None,
) -> list[Case]:
    """The cases that :func:`check` runs for the same arguments, for ``pytest.mark.parametrize``.

    Example:
        >>> import refconv
        >>> for case in cases(ranks=2, max_cases=5):
        ...     _ = case.verify(refconv.conv(*case.arguments(), **case.options))
    """
    return select(locals())[1]


def select(given: Mapping[str, Any]) -> tuple[Family | None, list[Case]]:
    """From the arguments of :func:`cases` by name. Listed problems have no family."""
    op, included = arguments.choice("op", given["op"], OPS), names("include", given["include"], FEATURES)
    excluded = names("exclude", given["exclude"], list(hazards.ALWAYS))
    seed = arguments.integers("seed", given["seed"])
    if not isinstance(seed, int) or seed < 0:
        raise ValueError(f"seed is {seed}; expected one integer, 0 or more")
    limit, max_work = (
        None if given[name] is None else arguments.positive(name, given[name])
        for name in ("max_cases", "max_work")
    )
    shared, pairs = _shared_fields(op, given), _dtype_pairs(op, given["dtypes"])
    if given["problems"] is None:
        family = Family.declare(**{name: given[name] for name in ("ranks", "layout", *_UNLIMITED)})
        wanted = [name for name in (*hazards.ALWAYS, *included) if name not in excluded]
        recipes = _from_family(op, family, given["weight_layout"], wanted, seed, limit, max_work)
    else:
        family, recipes = None, _from_problems(op, given, included, seed)
    everything = [
        {**shared, **fields, **typed}
        for fields in recipes
        for pair in pairs
        if (typed := _typed(pair, fields["data"], shared))
    ]
    chosen: Iterable[int] = range(len(everything))
    if limit is not None:
        labels = [(fields["hazard"], fields.get("view", fields["data"])) for fields in everything]
        chosen = sorted(spread(labels, np.random.default_rng(seed))[:limit])
    return family, [Case(op, **everything[index]) for index in chosen]


def names(name: str, given: Any, choices: Sequence[str]) -> tuple[str, ...]:
    if isinstance(given, str):
        given = choices if given == "all" else [given]
    if not isinstance(given, (tuple, list, set, frozenset)):
        raise TypeError(f"{name} is {given!r}; expected 'all', or names from {', '.join(choices)}")
    chosen = [arguments.choice(name, item, choices) for item in given]
    return tuple(item for item in choices if item in chosen)


def _shared_fields(op: str, given: Mapping[str, Any]) -> Fields:
    shared = {name: given[name] for name in ("layout", "weight_layout", "activation", "rounding")}
    shared |= {name: arguments.flag(name, given[name]) for name in ("bias", "residual")}
    weights.axes(given["weight_layout"], arguments.choice("layout", given["layout"], arguments.LAYOUTS), 1)
    for name, default in (("quantization", None), ("rounding", "nearest_even")):
        if op != "quantized" and given[name] != default:
            raise ValueError(f"{name} is {given[name]!r}, which needs op='quantized'")
    if given["quantization"] is not None:
        shared["quantization"] = names("quantization", given["quantization"], quantization.FEATURES)
    return shared


def _dtype_pairs(op: str, given: Any) -> list[tuple[DType, DType]]:
    """The dtypes of the two operands."""
    if given is None:
        given = _QUANTIZED_DTYPES if op == "quantized" else "float32"
    pairs = []
    for item in given if isinstance(given, (tuple, list)) else [given]:
        both = item if isinstance(item, (tuple, list)) and len(item) == 2 else (item, item)
        first, second = (dtype_rules.parse("dtypes", dtype) for dtype in both)
        if first != second and not all(map(_is_8_bit, (first, second))):
            raise ValueError(f"dtypes has the pair {item!r}; only int8 and uint8 can be mixed")
        pairs.append((first, second))
    if not pairs:
        raise ValueError("dtypes is empty; expected at least one")
    return list(dict.fromkeys(pairs))


def _is_8_bit(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 1


def _typed(pair: tuple[DType, DType], kind: str, shared: Fields) -> Fields | None:
    """The fields that depend on the dtypes, or None if those cannot hold this kind of data."""
    first, second = pair
    kind = data.EIGHT_BIT.get(kind, kind) if _is_8_bit(first) else kind
    if dtype_rules.is_integer(first) and kind not in data.FOR_INTEGERS:
        return None
    return {
        "data": kind,
        "dtype": first.name,
        "second_dtype": None if second == first else second.name,
        "addend_dtype": "int32" if _is_8_bit(first) and (shared["bias"] or shared["residual"]) else None,
    }


def _with_data(
    name: str, geometry: Fields, kinds: Iterable[str], rng: np.random.Generator
) -> Iterator[Fields]:
    extras: list[Fields] = [{"data": kind} for kind in kinds]
    if name == "strided_views":
        extras = [{"data": "integers", "view": view} for view in data.VIEWS]
    first_seed, bias = int(rng.integers(10**6)), {"bias": True} if name == "bias" else {}
    for index, extra in enumerate(extras):
        yield {**geometry, **extra, **bias, "hazard": name, "seed": first_seed + index}


def _from_family(
    op: str,
    family: Family,
    weight_layout: str | None,
    included: Sequence[str],
    seed: int,
    limit: int | None,
    max_work: int | None,
) -> Iterator[Fields]:
    """Each hazard and rank has its own stream of random numbers."""
    usual = (*data.ALWAYS, *["wide_range"] * ("wide_range" in included))
    budget = max_work or min(DEFAULT_WORK, _WORK_FOR_EACH_CASE * limit if limit else DEFAULT_WORK)
    most = limit and -(-limit // len(family.ranks))
    for (name, hazard), rank in itertools.product((hazards.ALWAYS | hazards.OPT_IN).items(), family.ranks):
        if name not in included:
            continue
        rng = np.random.default_rng([seed, rank, zlib.crc32(name.encode())])
        drawn = dict.fromkeys(hazard.problems(Drawer(family, op, rank, rng, budget, most)))
        for number, problem in enumerate(drawn):
            if (
                family.allows(problem)
                and hazard.is_present(op, problem)
                and work(problem) <= (max_work or np.inf)
            ):
                geometry = geometry_fields(op, problem, family.layout, weight_layout)
                yield from _with_data(name, geometry, hazard.data(number) if hazard.data else usual, rng)


def _from_problems(op: str, given: Mapping[str, Any], included: Sequence[str], seed: int) -> Iterator[Fields]:
    for name, default in _UNLIMITED.items():
        if not np.array_equal(given[name], default):
            raise ValueError(f"{name} is {given[name]!r}, but problems sets the shapes: give one of the two")
    if given["include"] != "all" and (others := [name for name in included if name not in _FOR_ANY_SHAPE]):
        raise ValueError(f"include has {others[0]!r}, which needs other shapes than those in problems")
    usual = (*data.ALWAYS, "sparse", "large", *["wide_range"] * ("wide_range" in included))
    features = [name for name in _FOR_ANY_SHAPE[:3] if name in included]
    rng = np.random.default_rng(seed)
    for geometry in listed_problems.read(op, given["problems"], given["layout"], given["weight_layout"]):
        yield from _with_data("problems", geometry, usual * 2, rng)
        for name in features:
            hazard = hazards.OPT_IN[name]
            if name != "bias" or not op.startswith("grad"):
                yield from _with_data(name, geometry, hazard.data(0) if hazard.data else usual, rng)


def spread(labels: Sequence[tuple[str, str]], rng: np.random.Generator) -> list[int]:
    """An order for cases with these (hazard, kind of data), whose every beginning is a fair sample.

    It takes from each hazard in turn, and from each kind of data in turn, within a hazard and across them.
    """

    def in_turn(groups: Iterable[Sequence[int]]) -> list[int]:
        return [index for row in itertools.zip_longest(*groups) for index in row if index is not None]

    found: dict[str, dict[str, list[int]]] = {}
    for index, (hazard, kind) in enumerate(labels):
        found.setdefault(hazard, {}).setdefault(kind, []).append(index)

    def mixed(turn: int, kinds: list[list[int]]) -> list[int]:
        start = turn % len(kinds)
        return in_turn(rng.permutation(indices).tolist() for indices in kinds[start:] + kinds[:start])

    # The last hazards have the largest problems. Starting there lets even a few cases include them.
    return in_turn([mixed(turn, list(kinds.values())) for turn, kinds in enumerate(reversed(found.values()))])
