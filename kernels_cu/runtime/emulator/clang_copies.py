"""Show clang's struct copies to the checker.

clang compiles ``*to = *from`` on a struct such as ``float4`` to a ``memcpy``, and none of its sanitizers
tests that copy's alignment. Its intermediate code still states it, though::

    call void @llvm.memcpy.p0.p0.i64(ptr align 16 %to, ptr align 16 %from, i64 16, i1 false), !dbg !7

So each such line gets a call to the engine before it, one for each pointer.
"""

from __future__ import annotations

import re

_COPY = re.compile(
    r"^ *call void @llvm\.mem(?:cpy|move|set)\.[\w.]+"
    r"\((?P<operands>.*), i64 (?P<bytes>\S+), i1 \w+\).*?(?P<line>, !dbg !\d+|$)",
    re.MULTILINE,
)
# An operand that is not a %register is the address of a constant or a global variable, and needs no check.
_POINTER = re.compile(r"(?P<type>ptr|i8\*)(?: \w+)*? align (?P<alignment>\d+) (?P<name>%[\w.]+)")
_HOOK = "void @emulator_observe_copy"


def observe(ir: str) -> str:
    """Add the calls to a module of LLVM's textual intermediate code."""
    pointer_type = "i8*" if re.search(r"@llvm\.mem\w+\.p0i8", ir) else "ptr"  # Before clang 15.
    observed, count = _COPY.subn(_with_calls, ir)
    return f"{observed}\ndeclare {_HOOK}({pointer_type}, i64, i64, i32)\n" if count else ir


def _with_calls(copy: re.Match[str]) -> str:
    calls = [
        f"  call {_HOOK}({pointer['type']} {pointer['name']}, i64 {copy['bytes']}, "
        f"i64 {pointer['alignment']}, i32 {int(pointer.start() == 0)}){copy['line']}\n"
        for pointer in _POINTER.finditer(copy["operands"])
    ]
    # The destination is the first operand, but the source is read first.
    return "".join(reversed(calls)) + copy[0]
