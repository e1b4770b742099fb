"""The benchmark's JSON file. ``docs/recordings.md`` describes the fields.

The file holds measurements only; ratios and floors are derived when it is read. Suites, options, routes,
layouts and versions are open sets of names, and a reader ignores keys that it does not know. So adding
any of them, or a field with a default, needs no new version.
"""

from __future__ import annotations

import dataclasses
import math
import types
import typing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from kernels_cu.bench.storage import Format

FORMAT = Format("refconv-benchmark", 1)


@dataclass
class OurTime:
    layout: str
    algorithm: str
    us: float
    extra_bytes: int
    error: float
    """The worst sampled error, as a multiple of its bound."""

    def __post_init__(self) -> None:
        _require_positive("us", self.us)


@dataclass
class PeerTime:
    route: str
    layout: str
    us: float
    single_call: bool = False
    """The time is that of one call, which was far behind another route's."""

    def __post_init__(self) -> None:
        _require_positive("us", self.us)


@dataclass
class CaseResult:
    suite: str
    name: str
    op: str
    dtype: str
    precision: str
    x_shape: list[int]
    w_shape: list[int]
    options: dict[str, Any]
    bytes: int
    flops: int
    ours: list[OurTime]
    peers: list[PeerTime]
    missing_peers: list[str]
    """Routes that belong among the peers and have no time."""
    skipped: str | None
    failure: str | None
    spatial_gradient_us: float | None = None
    """The same pass through ``spatial_gradient`` or its pullback, channels-first."""
    untimed_peers: list[str] = dataclasses.field(default_factory=list)
    """Routes that were left out by rule, to keep the run short. The case keeps its ratio."""
    count: int | None = None
    """In a suite that is a whole network, how many of its layers are this problem."""

    def __post_init__(self) -> None:
        _require_positive("bytes", self.bytes)
        if self.count is not None:
            _require_positive("count", self.count)
        if self.spatial_gradient_us is not None:
            _require_positive("spatial_gradient_us", self.spatial_gradient_us)


@dataclass
class Rates:
    bytes_per_second: float
    flops_per_second: dict[str, float]
    """By dtype. That of float32 is with TF32."""
    full_flops_per_second: dict[str, float] = dataclasses.field(default_factory=dict)
    """For the dtypes whose peak is another one at full precision."""

    def __post_init__(self) -> None:
        peaks = *self.flops_per_second.values(), *self.full_flops_per_second.values()
        _require_positive("a rate", min([self.bytes_per_second, *peaks]))


@dataclass
class Overheads:
    problem: str
    first_call_seconds: float | None
    host_us: float
    peer_host_us: float | None


@dataclass
class Results:
    date: str
    gpu: str
    arch: str
    versions: dict[str, str]
    rates: Rates | None
    overheads: Overheads | None
    complete: bool
    """False if the run stopped before this record's last case."""
    cases: list[CaseResult]


def _require_positive(name: str, value: float) -> None:
    if not value > 0:
        raise ValueError(f"{name} is {value}; expected a positive number")


def save(results: Results, path: Path) -> None:
    FORMAT.write(path, vars(results))


def load(path: Path) -> Results:
    """Raises ``ValueError`` for a file that is damaged, of another kind, or from a later release."""
    data = FORMAT.load(path)
    try:
        return _parse(Results, data, "results")
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


_hints = cache(typing.get_type_hints)


def _parse(kind: Any, value: Any, where: str) -> Any:
    """``value`` as the annotation ``kind``."""
    origin, parameters = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return value
    if origin is types.UnionType:
        return None if value is None else _parse(parameters[0], value, where)
    expected = dict if dataclasses.is_dataclass(kind) else origin or kind
    if expected is float and type(value) is int:
        value = float(value)
    if type(value) is not expected or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"{where} is {value!r:.40}; expected a value of type {expected.__name__}")
    if origin is list:
        return [_parse(parameters[0], item, f"{where}[{place}]") for place, item in enumerate(value)]
    if origin is dict:
        return {key: _parse(parameters[1], item, f"{where}.{key}") for key, item in value.items()}
    return _parse_record(kind, value, where) if expected is dict else value


def _parse_record(kind: Any, value: dict[str, Any], where: str) -> Any:
    fields = {}
    for field in dataclasses.fields(kind):
        if field.name in value:
            fields[field.name] = _parse(_hints(kind)[field.name], value[field.name], f"{where}.{field.name}")
        elif field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{where} has no {field.name!r}")
    try:
        return kind(**fields)
    except ValueError as error:
        raise ValueError(f"in {where}, {error}") from None
