"""Just enough of C++'s grammar to edit preprocessed source, in which comments and macros are gone."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache

# A directive, a raw string, a string, a character or a number: what is inside these means nothing here.
_OPAQUE = r"""
      (?P<directive> ^[ \t]*\#.* )
    | \b(?:u8|[uUL])?R"(?P<fence>[^(\s]*)\( (?s:.*?) \)(?P=fence)"
    | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
    | \b\d[\w.']*
"""
_TOKEN = re.compile(_OPAQUE + r"| \w+ | :: | << | <= | \S", re.MULTILINE | re.VERBOSE)
_OPENING, _CLOSING = {"(", "[", "{"}, {")", "]", "}"}

Token = re.Match[str]
Edit = tuple[int, int, str]
"""Replace the text from one position up to another."""


@cache
def _landmarks(words: tuple[str, ...]) -> re.Pattern[str]:
    wanted = rf"| :: | (?P<boundary>[;{{}}:]) | \b(?P<word>{'|'.join(words)})\b"
    return re.compile(_OPAQUE + wanted, re.MULTILINE | re.VERBOSE)


def find(source: str, *words: str) -> Iterator[tuple[Token, int]]:
    """Each use of one of ``words``, and where its statement begins. Listing all tokens is far slower."""
    start, last = 0, max(map(source.rfind, words))
    for landmark in _landmarks(words).finditer(source):
        if landmark.start() > last:
            return
        if landmark["boundary"]:
            start = landmark.end()
        elif landmark["word"]:
            yield landmark, start


def nested(source: str, start: int) -> Iterator[tuple[Token, int]]:
    """The tokens from ``start`` on, each with the depth of brackets. A bracket is outside itself."""
    depth = 0
    for token in _TOKEN.finditer(source, start):
        if not token["directive"]:
            depth -= token[0] in _CLOSING
            yield token, depth
            depth += token[0] in _OPENING


def edited(source: str, edits: Iterable[Edit]) -> str:
    """Apply edits that do not overlap."""
    pieces: list[str] = []
    done = 0
    for start, end, text in sorted(edits):
        pieces += source[done:start], text
        done = end
    return "".join(pieces) + source[done:]


def location(source: str, position: int) -> str:
    """The ``file:line`` that a position came from, by the preprocessor's markers."""
    *_, marker = re.finditer(r'^# (\d+) "(?:\./)?(.*?)".*\n', source[:position], re.MULTILINE)
    lines = source.count("\n", marker.end(), position)
    return f"{marker[2]}:{int(marker[1]) + lines}"
