"""Turn the host compiler's log into what a kernel's author needs."""

from __future__ import annotations

import re

from kernels_cu.runtime import dialect
from kernels_cu.runtime.kernel import Kernel

WARNING_FLAGS = (
    *("-Wuninitialized", "-Wunused-value", "-Wparentheses", "-Wreturn-type", "-Wempty-body"),
    "-Wmisleading-indentation",
)
# The warnings that nearly always mean a bug, by their options' names under g++ and clang.
_LIKELY_BUG = re.compile(
    r"\[-W((maybe-|sometimes-)?uninitialized|unused-(value|comparison)|parentheses|return-[\w-]+|empty-body"
    r"|misleading-indentation|div(ision)?-by-zero|shift-count-\w+)\]"
)
# These only ask for brackets that change nothing.
_STYLE = re.compile(r"suggest parentheses around (arithmetic|.[-+&]+. (inside|within|in operand))")
_DECLARATION = re.compile(r"(?:^|(?<=[;{}]))\s*(?!return|else)(?:\w+ +)+(\w[^;{}]*);", re.MULTILINE)


def explain(kernel: Kernel, main_file: str, log: str) -> str:
    """One line for what the emulator is known to lack, and otherwise the log."""
    # The kernel's author has never seen unit.cpp.
    log = re.sub(r"^In file included from unit\.cpp:\d+:\n", "", log, flags=re.MULTILINE)
    first = re.search(r"^(?:\./)?(\S+?):(\d+):(?:\d+:)? (?:fatal )?[eE]rror: (.*)", log, re.MULTILINE)
    if refused := re.search(r'[eE]rror: .*?(not emulated: [^"\n]*)', log):
        return f"{refused[1]}."
    if first and first[1] == "unit.cpp":
        return (
            f"the source has no single __global__ function {kernel.entry}. Check the spelling, and name a "
            f"template with its arguments, as in '{kernel.name}<float>'. The compiler says: {first[3]}"
        )
    return (first and first[1] == main_file and dialect.refusal(kernel, int(first[2]), True)) or log


def warnings_in(kernel: Kernel, main_file: str, log: str) -> list[str]:
    """The warnings about the kernel's own file, each with its line of source."""
    pattern = rf"^(?:\./)?{re.escape(main_file)}:(\d+):\d+: warning: (.*) (\[-W.*)"
    found = re.findall(pattern, log, re.MULTILINE)
    bugs = [
        (line, text) for line, text, option in found if _LIKELY_BUG.match(option) and not _STYLE.match(text)
    ]
    return dialect.warnings_at(kernel, bugs)


def updates_a_bare_variable(source: str) -> bool:
    """Whether a second compilation, to look for an uninitialised sum, could be worth its time."""
    statements = _DECLARATION.findall(re.sub(r"__shared__[^;]*|//.*", "", source))
    declarators = (item.strip() for text in statements for item in re.sub(r"\(.*\)", "", text).split(","))
    names = "|".join({found[1] for item in declarators if (found := re.fullmatch(r"(\w+)(\[.*\])?", item))})
    update = rf"\b({names})(\[[^;=]*\]|\.\w)?\s*([-+*|]=|\+\+|=[^=;][^;]*\b\1\b)"
    by_call = rf"(\+\+|\bmma(<\w+>|_sync)?\()({names})\b"
    return bool(names and (re.search(update, source) or re.search(by_call, source)))
