"""Small changes to CUDA source: an operator, a bound, a constant or a dropped statement."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from typing import NamedTuple

# clang-format puts spaces around binary operators, which tells them from pointers and template brackets.
_OPERATORS = {"+": "-", "-": "+", "*": "+", "/": "%", "%": "/", "^": "|", "+=": "="}
_OPERATORS |= {"&&": "||", "||": "&&", "==": "!=", "!=": "=="}
_BOUNDS = {"<": "<=", "<=": "<", ">": ">=", ">=": ">"}
_NOT_CODE = re.compile(
    r"//[^\n]*|^#[^\n]*|static_assert\(.*?\);|\"[^\n]*?\"|__launch_bounds__\([^)]*\)", re.M | re.S
)
_STATEMENT = re.compile(r"^ +((?:if \(|\*?[\w.\[\]]+(?:\(|<|\[| [-+*/]?= )).*;) *$", re.M)


class Mutant(NamedTuple):
    kind: str
    start: int
    end: int
    text: str

    def applied_to(self, source: str) -> str:
        return source[: self.start] + self.text + source[self.end :]

    def place_in(self, source: str) -> tuple[int, int]:
        """Its line and column, from 1."""
        return source.count("\n", 0, self.start) + 1, self.start - source.rfind("\n", 0, self.start)


def _all_of(source: str) -> Iterator[Mutant]:
    code = _NOT_CODE.sub(lambda match: re.sub(".", " ", match[0]), source)
    for match in re.finditer(r"(?<=\S )[-+*/%&|=!<>^]{1,2}(?=\s)", code):
        for kind, table in (("operator", _OPERATORS), ("bound", _BOUNDS)):
            if match[0] in table:
                yield Mutant(kind, *match.span(), table[match[0]])
    for match in re.finditer(r"(?<![\w.])\d+(?![\w.])", code):
        yield Mutant("constant", *match.span(), str(int(match[0]) + 1))
    for match in _STATEMENT.finditer(code):
        if match[1].count("(") == match[1].count(")"):
            yield Mutant("statement", *match.span(1), ";")


def shuffled(source: str, seed: str) -> list[Mutant]:
    """Every mutant, in an order that depends only on the source and the seed."""
    mutants = list(_all_of(source))
    random.Random(seed).shuffle(mutants)
    return mutants
