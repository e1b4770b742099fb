"""Read the problems that an author lists, for a kernel that takes only those."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from refconv import arguments
from refconv.testing.generate.case import Case

_DEFAULTS = {
    "stride": 1,
    "padding": 0,
    "dilation": 1,
    "groups": 1,
    "padding_mode": "zeros",
    "output_padding": 0,
}
_SHAPES = ("x_shape", "w_shape")


def read(op: str, problems: Any, layout: str, weight_layout: str | None) -> list[dict[str, Any]]:
    """The fields of each problem's cases, in the form that a function is called with."""
    if not isinstance(problems, (tuple, list)) or not problems:
        raise TypeError(f"problems is {problems!r}; expected a list of dicts, each with x_shape and w_shape")
    found = []
    for number, given in enumerate(problems):
        try:
            found.append(_fields(op, given, layout, weight_layout))
        except (ValueError, TypeError) as error:
            raise type(error)(f"problems[{number}]: {error}") from None
    return found


def _fields(op: str, given: Any, layout: str, weight_layout: str | None) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not all(name in given for name in _SHAPES):
        raise TypeError(f"it is {given!r}; expected a dict with x_shape and w_shape")
    for key in given:
        arguments.choice("a key", key, [*_SHAPES, *list(_DEFAULTS)[: None if op == "transpose" else -1]])
    fields = {**_DEFAULTS, **given, **{name: arguments.shape(name, given[name]) for name in _SHAPES}}
    kind = "transpose" if op == "transpose" else "forward"
    problem = Case(kind, **fields, layout=layout, weight_layout=weight_layout)._problem
    fields |= {"stride": problem.stride, "dilation": problem.dilation, "padding": problem.padding}
    if op == "transpose":  # The problem's padding is what is left after the output padding.
        extra = arguments.per_axis("output_padding", fields["output_padding"], problem.rank, minimum=0)
        amounts = tuple((low, high + more) for (low, high), more in zip(problem.padding, extra))
        fields |= {"output_padding": extra, "padding": amounts}
    return fields
