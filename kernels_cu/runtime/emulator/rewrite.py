"""The edits to a kernel that a header cannot make. None of them moves a line.

They apply to preprocessed source, in which comments are gone and headers and macros are expanded.
A ``__shared__`` declaration becomes a struct, from which the compiler works out types and alignments, and a
reference to memory that the engine owns::

    __shared__ float tile[8][33];

    struct __shared_0 { float tile[8][33]; };
    static auto& tile = emulator::static_shared<decltype(__shared_0::tile)>("tile", ...);

The reference is static so that lambdas use it without capturing it, as they do a shared variable.

A ``__constant__`` or ``__device__`` variable stays as it is, and is followed by an object that tells the
engine its name and place. ``inline_ptx.py`` sees to ``asm`` statements.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from kernels_cu.runtime.emulator import inline_ptx, tokens
from kernels_cu.runtime.emulator.tokens import Edit, Token
from kernels_cu.runtime.kernel import CompileError

_UNROLL = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+(?:no)?unroll\b.*", re.MULTILINE)
_STORAGE = {"__shared__", "extern", "static"}
_ATTRIBUTES = {"__attribute__", "alignas"}
# Not a variable, or one that is not defined here, or one that cannot change.
_NOTHING_TO_WATCH = {"operator", "template", "extern", "const", "constexpr", "__shared__"}


def to_host_cpp(source: str) -> str:
    """Turn preprocessed CUDA into C++."""
    source = _UNROLL.sub("", source)
    for edits_of in (_variable_edits, _shared_edits, inline_ptx.translate):
        source = tokens.edited(source, edits_of(source))
    return source


def _variable_edits(source: str) -> Iterator[Edit]:
    last_start = -1
    for keyword, start in tokens.find(source, "__constant__", "__device__"):
        yield keyword.start(), keyword.end(), " " * len(keyword[0])
        is_lambda = source[start : keyword.start()].rstrip().endswith("]")
        if start != last_start and not is_lambda and (statement := _variable_statement(source, start)):
            is_constant = int(any(token[0] == "__constant__" for token in statement))
            declared = (
                f" static ::emulator::Declared __declared_{name}"
                f'("{name}", {name}, {is_constant}, {int(is_set)});'
                for name, is_set in _declarators(statement)
            )
            yield statement[-1].end(), statement[-1].end(), "".join(declared)
        last_start = start


def _variable_statement(source: str, start: int) -> list[Token]:
    """The outermost tokens of a statement that defines variables, and nothing if it is any other."""
    statement: list[Token] = []
    is_initialiser, angles, previous = False, 0, ""
    for token, depth in tokens.nested(source, start):
        if depth:
            continue
        angles += (token[0] == "<") - (token[0] == ">")
        is_initialiser |= token[0] in {"=", "{"} and not angles
        is_function = token[0] == "(" and previous not in _ATTRIBUTES
        if not is_initialiser and (is_function or token[0] in _NOTHING_TO_WATCH):
            return []
        previous = token[0]
        statement.append(token)
        if token[0] == ";":
            return statement
    return []


def _shared_edits(source: str) -> Iterator[Edit]:
    for index, (_, start) in enumerate(tokens.find(source, "__shared__")):
        yield from _redeclare(_statement_at(source, start), f"__shared_{index}")


def _statement_at(source: str, start: int) -> list[Token]:
    """The outermost tokens from ``start`` up to the statement's semicolon, which is included."""
    statement = []
    for token, depth in tokens.nested(source, start):
        if depth == 0:
            statement.append(token)
            if token[0] == ";":
                return statement
    raise CompileError("a __shared__ declaration does not end in a semicolon")


def _declarators(statement: list[Token]) -> Iterator[tuple[str, bool]]:
    """Each variable's name, which is the last word before a comma, and whether an initialiser follows it."""
    angles, name, follows = 0, "", ""
    for token in statement:
        text = token[0]
        angles = max(angles + (text == "<") - (text == ">"), 0)
        if text == ";" or (text == "," and not angles):
            yield name, bool(follows)
            follows = ""
        elif angles or follows == "=":
            continue
        elif text in {"=", "{"}:
            follows = text
        elif text.isidentifier() and text not in _ATTRIBUTES | _STORAGE:
            name, follows = text, ""  # Any braces were a struct's.


def _redeclare(statement: list[Token], struct: str) -> Iterator[Edit]:
    for name, is_set in _declarators(statement):
        if is_set:
            raise CompileError(f"the __shared__ variable {name} cannot have an initialiser")
    is_dynamic = any(token[0] == "extern" for token in statement)
    yield statement[0].start(), statement[0].start(), f"struct {struct} {{ "
    for previous, token in zip([statement[0], *statement], statement):
        if token[0] in _STORAGE:
            yield token.start(), token.end(), ""
        elif is_dynamic and token[0] == "]" and not token.string[previous.end() : token.start()].strip():
            yield token.start(), token.end(), "1]"  # A member needs a size.
    references = (_reference(struct, name, is_dynamic) for name, _ in _declarators(statement))
    yield statement[-1].start(), statement[-1].end(), "; };" + "".join(references)


def _reference(struct: str, name: str, is_dynamic: bool) -> str:
    member = f"{struct}::{name}"
    if is_dynamic:
        return f" static auto& {name} = ::emulator::dynamic_shared((decltype({member})*)nullptr);"
    memory = f'::emulator::static_shared<decltype({member})>("{name}", __alignof__((({struct}*)0)->{name}))'
    return f" static auto& {name} = {memory};"
