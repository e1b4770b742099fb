"""Turn the inline PTX that tensor-core kernels use into calls of ``include/ptx_instructions.h``.

An ``asm`` statement becomes a block on its first line, with a variable for each operand::

    asm("cp.async.wait_group %0;" :: "n"(kStages - 2));

    do { const auto __ptx_0 = (kStages - 2); emulator_wait_for_copies(bits_of(__ptx_0)); } while (0);

Any other instruction becomes an assembler error, which counts only if the kernel really reaches that code.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from kernels_cu.runtime.emulator import tokens
from kernels_cu.runtime.emulator.tokens import Edit

_INSTRUCTION = re.compile(
    r"(?:@(?P<negated>!?)(?P<guard>%?\w+)\s+)?(?P<opcode>[\w.:]+)\s*(?P<operands>.*)", re.DOTALL
)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^]]*\]|[^,\s]+")
_SHARED = r"\.shared(?:::cta)?"
# An operand's bytes and fraction bits.
_ELEMENTS = {"f16": (2, 10), "bf16": (2, 7), "tf32": (4, 10)}
_ADVICE = (
    "Only mma.sync on floats, ldmatrix and cp.async are. "
    "Put other PTX behind #ifndef REFCONV_EMULATOR, with a C++ twin"
)
# The header's names, which a kernel's own variables could hide.
_HELPER = re.compile(r"\b(?=(?:Bits|Registers|bits_of|set|pointer|multiply|load_matrices)\b)")

_Translate = Callable[..., str]
_TRANSLATIONS: dict[str, _Translate] = {}


class _NotEmulatedError(Exception):
    pass


def translate(source: str) -> Iterator[Edit]:
    """An edit for each ``asm`` statement."""
    for keyword, _ in tokens.find(source, "asm", "__asm__", "__asm"):
        template, operands, end = _parse(source, keyword.end())
        if template.startswith(".error"):  # A header's own refusal.
            continue
        try:
            block = _HELPER.sub("::emulator::ptx::", _block(template))
            code = f"do {{ {' '.join(operands)} {block} }} while (0)"
        except _NotEmulatedError as error:
            where = tokens.location(source, keyword.start())
            code = rf'asm(".error \"not emulated: the PTX instruction {error} at {where}. {_ADVICE}\"")'
        later_lines = source[keyword.start() : end].split("\n")[1:]
        yield keyword.start(), end, "\n".join([code, *(line * line.startswith("#") for line in later_lines)])


def _parse(source: str, start: int) -> tuple[str, list[str], int]:
    """A statement's PTX, a declaration for each of its operands, and the end of its brackets."""
    template, section, opened = "", 0, start
    operands: list[str] = []
    for token, depth in tokens.nested(source, start):
        if depth == 0 and token[0] in ");":
            return re.sub(r"\\[nt]|//.*?(\\n|$)", " ", template).strip(), operands, token.end()
        if depth != 1:
            continue
        if token[0] in {":", "::"}:
            section += len(token[0])
        elif section == 0 and token[0].endswith('"'):
            is_raw = token["fence"] is not None
            text = token[0][token[0].index("(") + 1 : token[0].rindex(")")] if is_raw else token[0][1:-1]
            template += text.replace("\n", r"\n")
        elif token[0] == "(":
            opened = token.start()
        elif token[0] == ")":
            expression = re.sub(r"\n(#.*)?", " ", source[opened : token.end()])
            operands.append(
                f"{'auto&&' if section == 1 else 'const auto'} __ptx_{len(operands)} = {expression};"
            )
    return template, operands, start


def _block(template: str) -> str:
    statements = []
    for text in template.split(";"):
        scopes, text = re.findall(r"^([\s{}]*)(.*)", text, re.DOTALL)[0]
        statements.append(scopes)
        if text:
            statements.append(_statement(text))
    return " ".join(statements)


def _statement(text: str) -> str:
    if declared := re.fullmatch(r"\.reg\s*\.\w+\s+([%\w\s,]+)", text):
        return "".join(f"Bits {_variable(name.strip())} = 0;" for name in declared[1].split(","))
    if (parts := _INSTRUCTION.fullmatch(text)) is None:
        raise _NotEmulatedError(re.sub(r"[^\w.]+", " ", text))
    for pattern, translation in _TRANSLATIONS.items():
        if modifiers := re.fullmatch(pattern, parts["opcode"]):
            try:
                code = translation(modifiers, *_OPERAND.findall(parts["operands"]))
            except (TypeError, ValueError):
                raise _NotEmulatedError(f"{parts['opcode']} with these operands") from None
            guard = f"if ({parts['negated']}{_bits(parts['guard'])}) " if parts["guard"] else ""
            return f"{guard}{{ {code} }}"
    raise _NotEmulatedError(parts["opcode"])


def _variable(operand: str) -> str:
    if not re.fullmatch(r"%*\w+", operand):
        raise ValueError
    return f"__ptx_{operand.lstrip('%')}"


def _bits(operand: str) -> str:
    if operand.lstrip("%") == "laneid":
        return "Bits(::emulator::position.lane)"
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}", operand):
        return f"Bits(0x{operand[2:]})"
    if re.fullmatch(r"-?\d+\.\d*", operand):
        return f"bits_of({operand}f)"
    return f"Bits({int(operand, 0)})" if operand[0] in "-0123456789" else f"bits_of({_variable(operand)})"


def _vector(operand: str, count: int) -> list[str]:
    members = [member.strip() for member in operand.strip("{}").split(",")]
    if len(members) != count:
        raise ValueError
    return members


def _registers(operand: str, count: int) -> str:
    return "{{" + ", ".join(f"unsigned({_bits(member)})" for member in _vector(operand, count)) + "}}"


def _address(operand: str) -> tuple[str, str]:
    """``[base + offset]``."""
    base, _, offset = operand.strip("[]").partition("+")
    return _bits(base.strip()), f"int({_bits(offset.strip() or '0')})"


def _assign(operand: str, count: int, call: str) -> str:
    stores = (
        f"set({_variable(member)}, __result.at[{i}]);" for i, member in enumerate(_vector(operand, count))
    )
    return f"const Registers __result = {call}; {' '.join(stores)}"


def _instruction(pattern: str) -> Callable[[_Translate], _Translate]:
    """Register the translation of the opcodes that match. It gets the match, and then the operands."""
    return lambda translation: _TRANSLATIONS.setdefault(pattern, translation)


@_instruction(r"mma\.sync\.aligned\.m16n8k(4|8|16)\.row\.col\.(f32|f16)\.(f16|bf16|tf32)\.\3\.\2")
def _mma(modifiers: re.Match[str], d: str, a: str, b: str, c: str) -> str:
    element_bytes, fraction_bits = _ELEMENTS[modifiers[3]]
    words, are_half = int(modifiers[1]) * element_bytes // 16, modifiers[2] == "f16"
    if words not in {1, 2}:
        raise ValueError
    sums = 2 if are_half else 4
    operands = ", ".join([_registers(a, 2 * words), _registers(b, words), _registers(c, sums)])
    return _assign(d, sums, f"multiply({element_bytes}, {fraction_bits}, {int(are_half)}, {operands})")


# Code in the wild puts the modifiers in any order.
@_instruction(rf"ldmatrix(?=.*\.m8n8)(?=.*\.x([124]))(?:\.(?:sync|aligned|m8n8|x\d|trans|b16)|{_SHARED})+")
def _ldmatrix(modifiers: re.Match[str], blocks: str, row: str) -> str:
    count, is_transposed = int(modifiers[1]), ".trans" in modifiers[0]
    return _assign(blocks, count, f"load_matrices({count}, {int(is_transposed)}, {', '.join(_address(row))})")


@_instruction(rf"cp\.async\.c[ag]{_SHARED}\.global(?:\.L2::\d+B)?")
def _copy(_: re.Match[str], destination: str, source: str, size: str, source_size: str | None = None) -> str:
    if source_size is not None and source_size.lstrip("%")[0].isalpha():  # It could be a predicate instead.
        raise ValueError
    to, origin = ", ".join(_address(destination)), " + ".join(_address(source))
    sizes = f"{_bits(size)}, {_bits(source_size or size)}"
    return f"emulator_copy_async(pointer({to}), (const char*){origin}, {sizes});"


@_instruction(r"cp\.async\.commit_group")
def _commit(_: re.Match[str]) -> str:
    return "emulator_commit_copies();"


@_instruction(r"cp\.async\.wait_group")
def _wait(_: re.Match[str], pending: str) -> str:
    return f"emulator_wait_for_copies({_bits(pending)});"


@_instruction(r"cp\.async\.wait_all")
def _wait_for_all(_: re.Match[str]) -> str:
    return "emulator_commit_copies(); emulator_wait_for_copies(0);"


# The rest are what those three are usually wrapped in.


@_instruction(rf"cvta\.to{_SHARED}\.u64")
def _to_shared(_: re.Match[str], address: str, pointer: str) -> str:
    return f"set({_variable(address)}, emulator_shared_address((const void*){_bits(pointer)}));"


@_instruction(r"cvt\.u32\.u64|mov\.[bus]32")
def _move(_: re.Match[str], result: str, value: str) -> str:
    if not re.fullmatch(r"%*(laneid|\d\w*)|[a-zA-Z_]\w*", value):  # Such as %clock.
        raise ValueError
    return f"set({_variable(result)}, unsigned({_bits(value)}));"


@_instruction(r"cvt\.rna\.tf32\.f32")
def _to_tf32(_: re.Match[str], result: str, value: str) -> str:
    return f"set({_variable(result)}, bits_of(::emulator::round_to_tf32(__uint_as_float({_bits(value)}))));"


@_instruction(r"setp\.(eq|ne)\.[bus]32")
def _compare(modifiers: re.Match[str], predicate: str, left: str, right: str) -> str:
    operator = "==" if modifiers[1] == "eq" else "!="
    return f"{_variable(predicate)} = unsigned({_bits(left)}) {operator} unsigned({_bits(right)});"
