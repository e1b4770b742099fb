"""The edits to a kernel that a header cannot make. None of them moves a line.

They apply to preprocessed source, in which comments are gone and headers and macros are expanded.
A ``__shared__`` declaration becomes a struct, from which the compiler works out types and alignments, and a
reference to memory that the engine owns::

    __shared__ float tile[8][33];

    struct __shared_0 { float tile[8][33]; };
    static auto& tile = emulator::static_shared<decltype(__shared_0::tile)>("tile", ...);

The reference is static so that lambdas use it without capturing it, as they do a shared variable.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from kernels_cu.runtime.kernel import CompileError

_UNROLL = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+(?:no)?unroll\b.*", re.MULTILINE)
# A directive, a raw string, a string, a character or a number: what is inside these means nothing here.
_OPAQUE = r"""
      (?P<directive> ^[ \t]*\#.* )
    | \b(?:u8|[uUL])?R"(?P<fence>[^(\s]*)\( (?s:.*?) \)(?P=fence)"
    | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
    | \b\d[\w.']*
"""
_TOKEN = re.compile(_OPAQUE + r"| \w+ | :: | << | <= | \S", re.MULTILINE | re.VERBOSE)
_LANDMARK = re.compile(_OPAQUE + r"| :: | (?P<boundary>[;{}:]) | \b__shared__\b", re.MULTILINE | re.VERBOSE)
_STORAGE = {"__shared__", "extern", "static"}
_ATTRIBUTES = {"__attribute__", "alignas"}
_OPENING, _CLOSING = {"(", "[", "{"}, {")", "]", "}"}

_Token = re.Match[str]
_Edit = tuple[int, int, str]
"""Replace the text from one position up to another."""


def to_host_cpp(source: str) -> str:
    """Turn preprocessed CUDA into C++."""
    source = _UNROLL.sub("", source)
    edits: list[_Edit] = []
    for index, start in enumerate(_declaration_starts(source)):
        edits += _redeclare(_statement_at(source, start), f"__shared_{index}")
    for start, end, text in sorted(edits, reverse=True):
        source = source[:start] + text + source[end:]
    return source


def _declaration_starts(source: str) -> Iterator[int]:
    """Where each statement with ``__shared__`` begins. Listing every token would take far longer."""
    start, last = 0, source.rfind("__shared__")
    for landmark in _LANDMARK.finditer(source):
        if landmark.start() > last:
            return
        if landmark["boundary"]:
            start = landmark.end()
        elif landmark[0] == "__shared__":
            yield start


def _statement_at(source: str, start: int) -> list[_Token]:
    """The tokens from ``start`` up to the statement's semicolon, which is included."""
    statement, depth = [], 0
    for token in _TOKEN.finditer(source, start):
        if token["directive"]:
            continue
        statement.append(token)
        depth += (token[0] in _OPENING) - (token[0] in _CLOSING)
        if depth == 0 and token[0] == ";":
            return statement
    raise CompileError("a __shared__ declaration does not end in a semicolon")


def _declared_names(statement: list[_Token]) -> Iterator[_Token]:
    """Each variable's name: the last word, outside all brackets, before a comma or the semicolon."""
    depth = angles = 0
    name = statement[0]
    for token in statement:
        text = token[0]
        depth += (text in _OPENING) - (text in _CLOSING)
        if depth == 0:
            angles += (text == "<") - (text == ">")
        if depth or angles:
            continue
        if text == "=":
            raise CompileError(f"the __shared__ variable {name[0]} cannot have an initialiser")
        if text in {",", ";"}:
            yield name
        elif text.isidentifier() and text not in _ATTRIBUTES | _STORAGE:
            name = token


def _redeclare(statement: list[_Token], struct: str) -> Iterator[_Edit]:
    is_dynamic = any(token[0] == "extern" for token in statement)
    yield statement[0].start(), statement[0].start(), f"struct {struct} {{ "
    for previous, token in zip([statement[0], *statement], statement):
        if token[0] in _STORAGE:
            yield token.start(), token.end(), ""
        elif is_dynamic and (previous[0], token[0]) == ("[", "]"):
            yield token.start(), token.end(), "1]"  # A member needs a size.
    references = (_reference(struct, name[0], is_dynamic) for name in _declared_names(statement))
    yield statement[-1].start(), statement[-1].end(), "; };" + "".join(references)


def _reference(struct: str, name: str, is_dynamic: bool) -> str:
    member = f"{struct}::{name}"
    if is_dynamic:
        return f" static auto& {name} = ::emulator::dynamic_shared((decltype({member})*)nullptr);"
    memory = f'::emulator::static_shared<decltype({member})>("{name}", __alignof__((({struct}*)0)->{name}))'
    return f" static auto& {name} = {memory};"
