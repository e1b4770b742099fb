"""Turn the host compiler's log into what a kernel's author needs."""

from __future__ import annotations

import re

from kernels_cu.runtime import dialect
from kernels_cu.runtime.kernel import Kernel

# Each of these nearly always means a bug. Both compilers take them all, or ignore what they do not know.
WARNING_FLAGS = (
    *("-Wuninitialized", "-Wunused-value", "-Wparentheses", "-Wreturn-type", "-Wempty-body"),
    *("-Wmisleading-indentation", "-Wdiv-by-zero", "-Wno-attributes", "-Wno-unknown-pragmas"),
)
# These only ask for brackets that change nothing, or concern the host.
_STYLE = re.compile(
    r"suggest parentheses around (arithmetic|.[-+&]+. (inside|within|in operand))|suggest explicit braces"
    r"|op-parentheses|dangling-else|-Wpsabi|-Wdeprecated|-Wregister|-Wunknown|-Wignored-attributes"
)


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
    pattern = rf"^(?:\./)?{re.escape(main_file)}:(\d+):\d+: warning: (.*)"
    found = [item for item in re.findall(pattern, log, re.MULTILINE) if not _STYLE.search(item[1])]
    return dialect.warnings_at(kernel, [(number, re.sub(r" \[-W.*", "", text)) for number, text in found])
