"""What CUDA from books and blogs expects of its compiler, and neither NVRTC nor the emulator has by itself.

nvcc reads the host's standard headers, so kernels include ``<stdio.h>`` and use ``uint32_t`` without a
thought. Here such a header is empty, and a prelude defines the names that the source uses but never defines.
What cannot be had gets a one-line error, and what is probably a slip gets a warning.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable

from kernels_cu.runtime.kernel import CompileWarning, Kernel

PRELUDE = "refconv_prelude.h"

_C_HEADERS = (
    "assert",
    "float",
    "inttypes",
    "limits",
    "math",
    "stddef",
    "stdint",
    "stdio",
    "stdlib",
    "string",
)
_HARMLESS = {
    *(f"{name}.h" for name in _C_HEADERS),
    *(f"c{name}" for name in _C_HEADERS),
    *("cuda.h", "cuda_runtime_api.h", "device_functions.h", "device_launch_parameters.h"),
}
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*["<]([^">\n]+)[">]')
_COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*"|(//.*|/\*(?s:.*?)\*/)')

# The 64-bit types are those that CUDA's own headers choose under NVRTC.
_WIDTHS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_TYPES = {
    **{f"int{bits}_t": f"signed {name}" for bits, name in _WIDTHS.items()},
    **{f"uint{bits}_t": f"unsigned {name}" for bits, name in _WIDTHS.items()},
    **{f"u{name}": f"unsigned {name}" for name in ("short", "int", "long")},
    "intptr_t": "long long",
    "uintptr_t": "unsigned long long",
}
_MACROS = {
    **{f"INT{bits}_MAX": str(2 ** (bits - 1) - 1) for bits in _WIDTHS},
    **{f"INT{bits}_MIN": f"({1 - 2 ** (bits - 1)} - 1)" for bits in _WIDTHS},
    **{f"UINT{bits}_MAX": f"{2**bits - 1}{'u' * (bits > 16)}" for bits in _WIDTHS},
    "CHAR_BIT": "8",
    "INT_MAX": "2147483647",
    "INT_MIN": "(-2147483647 - 1)",
    "UINT_MAX": "4294967295u",
    "LLONG_MAX": "9223372036854775807ll",
    "FLT_MAX": "0x1.fffffep127f",
    "FLT_MIN": "0x1p-126f",
    "FLT_EPSILON": "0x1p-23f",
    "DBL_MAX": "0x1.fffffffffffffp1023",
    "DBL_MIN": "0x1p-1022",
    "DBL_EPSILON": "0x1p-52",
    "INFINITY": "__int_as_float(0x7f800000)",
    "NAN": "__int_as_float(0x7fffffff)",
    "M_E": "2.71828182845904523536",
    "M_LN2": "0.69314718055994530942",
    "M_LOG2E": "1.44269504088896340736",
    "M_PI": "3.14159265358979323846",
    "M_PI_2": "1.57079632679489661923",
    "M_2_SQRTPI": "1.12837916709551257390",
    "M_SQRT2": "1.41421356237309504880",
    "M_SQRT1_2": "0.70710678118654752440",
}
# C++ computes in double for integers, and for a float beside a double. CUDA alone finds such calls ambiguous.
_UNARY = re.compile(r"fabs|(sq|cb)rt|exp2?|log(2|10|1p)?|a?(sin|cos|tan)h?|erfc?|floor|ceil|round|trunc")
_BINARY = re.compile(r"pow|atan2|hypot|copysign|f(max|min|mod)")
_PROMOTION = """namespace refconv_prelude {
template <typename X, typename Y, typename = void> struct Wide {};
template <typename X, typename Y> struct Wide<X, Y, decltype(void(X() % Y()))> { using Type = double; };
template <> struct Wide<float, double> { using Type = double; };
template <> struct Wide<double, float> { using Type = double; };
}"""
_PROMOTED = "__device__ typename refconv_prelude::Wide"
_ALSO_IN_STD = re.compile(
    rf"u?int\w+_t|size_t|ptrdiff_t|abs|fma|is(nan|inf|finite)|min|max|{_UNARY.pattern}|{_BINARY.pattern}"
)

_CHAINED = re.compile(r"\b\d+\s*<=?\s*\w+\s*<=?[\w\s+*-]+(?:[)?;]|&&|\|\|)")
_CALLER_OF_RAW_KERNEL = 5

_HOST_CODE = (
    "RawKernel compiles device code only. Leave out main(), the cuda... calls and <<<...>>>: make the "
    "arrays in Python, and launch with kernel(grid, block, args)"
)
_HOST_LINE = re.compile(r"<<<|\bcuda[A-Z]\w+|<iostream>|\bstd::(cout|vector)\b")
_NO_LIBRARY = "a kernel has no C++ standard library. CUDA's own min, max, sqrtf and the like need no header"
_NOT_EMULATED = {
    r"\b(cub|thrust|cutlass|cute)(/|::)": (
        "CUB, Thrust and CUTLASS. Use reduce and the scans of <cooperative_groups/...>, or shuffles"
    ),
    r"\bcuda(/|::)(pipeline|barrier|memcpy_async|make_pipeline)": (
        "cuda::pipeline and cuda::barrier. Use __pipeline_memcpy_async, __pipeline_commit and "
        "__pipeline_wait_prior of <cuda_pipeline.h>"
    ),
    r"<cuda/|\bcuda::": "libcu++. Use CUDA's built-in functions, such as atomicAdd and __threadfence",
    r"\b(tex\dD\w*|surf\dD\w+|cuda(Texture|Surface)Object_t)\b": "textures. Read through a const pointer",
    r"\b(this_cluster|cluster_group|__cluster_dims__)\b": "clusters. Pass data on through global memory",
    r"<curand": "cuRAND. Draw the numbers with NumPy, and pass them as an array",
    r"\b__(shfl(_up|_down|_xor)?|ballot|any|all)\s*\(": "warp calls with no mask. Use their _sync forms",
}


def headers(kernel: Kernel) -> dict[str, str]:
    """The headers that a user's kernel gets besides the library's, by name. ``PRELUDE`` goes before it."""
    if kernel.is_library:
        return {}
    code = _without_comments(kernel.source)
    words = set(re.findall(r"\w+", code))

    def is_wanted(name: str) -> bool:
        definition = rf"\btypedef\b[^;]*\b{name}\s*;|\b(define|using|struct)\s+{name}\b|\b{name}\s*=[^=]"
        return name in words and not re.search(definition, re.sub(r"\bstd::\w+", "", code))

    in_std = sorted(filter(_ALSO_IN_STD.fullmatch, set(re.findall(r"(?<!::)\bstd::(\w+)", code))))
    lines = [
        *(f"typedef {meaning} {name};" for name, meaning in _TYPES.items() if is_wanted(name)),
        *(f"#define {name} {meaning}" for name, meaning in _MACROS.items() if is_wanted(name)),
        *_overloads(sorted(set(re.findall(r"(\w+)\s*\(", code)))),
    ]
    if re.search(r"\bstd::|\bnamespace\s+std\b", code):
        members = (
            f"typedef {_TYPES[name]} {name};" if name in _TYPES else f"using ::{name};" for name in in_std
        )
        lines.append(f"namespace std {{ {' '.join(members)} }}")
    empty = dict.fromkeys(sorted(_HARMLESS.intersection(_INCLUDE.findall(code))), "")
    return {**empty, PRELUDE: "".join(f"{line}\n" for line in lines)}


def _overloads(called: list[str]) -> list[str]:
    unary = [
        f"template <typename X> {_PROMOTED}<X, X>::Type {name}(X x) {{ return {name}(double(x)); }}"
        for name in filter(_UNARY.fullmatch, called)
    ]
    binary = [
        f"template <typename X, typename Y> {_PROMOTED}<X, Y>::Type {name}(X x, Y y)"
        f" {{ return {name}(double(x), double(y)); }}"
        for name in filter(_BINARY.fullmatch, called)
    ]
    return [_PROMOTION, *unary, *binary] if unary or binary else []


def refusal(kernel: Kernel, line_number: int, is_emulated: bool) -> str | None:
    """One line on what to write instead, if a compiler stopped at something that it is known to lack."""
    lines = _without_comments(kernel.source).split("\n")
    line, where = "".join(lines[line_number - 1 : line_number]), f"{kernel.filename}:{line_number}"
    for pattern, advice in _NOT_EMULATED.items() if is_emulated else ():
        if re.search(pattern, line):
            return f"{where}: not emulated: {advice}."
    code, so_far = "\n".join(lines), "\n".join(lines[:line_number])
    launches = "<<<" in code and not re.search(r"#\s*if", code)  # Whatever came first, that would fail too.
    if launches or _HOST_LINE.search(line) or re.search(r"\bint\s+main\s*\(", so_far):
        return f"{where}: {_HOST_CODE}."
    if re.search(r"#\s*include\s*<\w+>", line):
        return f"{where}: {_NO_LIBRARY}."
    return None


def warnings_at(kernel: Kernel, found: Iterable[tuple[str, str]]) -> list[str]:
    """A compiler's warnings, given as line numbers and texts, each with its line of source."""
    lines, texts = kernel.source.split("\n"), {(int(number), text) for number, text in found}
    for number, line in enumerate(_without_comments(kernel.source).split("\n"), 1):
        if _CHAINED.search(line) and number not in dict(texts):  # Only g++ sees to this one.
            texts.add((number, "comparisons like 'X<=Y<=Z' do not have their mathematical meaning"))
    return [
        f"{kernel.filename}:{number}: {text}\n    {''.join(lines[number - 1 : number]).strip()}"
        for number, text in sorted(texts)
    ]


def warn(messages: Iterable[str]) -> None:
    """For a backend's ``bind``. Python shows each message once for each line that launches the kernel."""
    for message in messages:
        warnings.warn(message, CompileWarning, stacklevel=_CALLER_OF_RAW_KERNEL)


def _without_comments(source: str) -> str:
    """Every line keeps its number."""
    return _COMMENT.sub(lambda found: " " + "\n" * found[0].count("\n") if found[1] else found[0], source)
