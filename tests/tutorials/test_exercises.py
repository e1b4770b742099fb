"""Each solution passes, each stub fails for its own reason, and mistakes get a short message."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.libraries import ROOT, slow

FOLDER = ROOT / "tutorials" / "exercises"
NAMES = sorted(path.stem for path in (FOLDER / "stubs").glob("*.*"))

has_lines = sys.platform == "linux" and (shutil.which("addr2line") or shutil.which("llvm-symbolizer"))

UNWRITTEN = "is not written yet"
OVER = r"(?s)Correct on \d+ cases.*used [\d,]+ {}, budget [\d,]+: OVER BUDGET".format
STUB_FAILURES = {
    "output_size": UNWRITTEN,
    "depthwise": UNWRITTEN,
    "im2col": UNWRITTEN,
    "grad_input": UNWRITTEN,
    "index_map": UNWRITTEN,
    "first_kernel": "no thread wrote that element",
    "coalesce": OVER("sectors"),
    "halo": OVER("bytes of global loads"),
    "banks": OVER("bank conflicts"),
    "slide": OVER("bytes of global loads"),
    "warp_sum": OVER("atomic additions"),
    "wide_sum": r"likely cause: 16-bit accumulation \(the sums are kept in float16\)",
    "fragments": "no thread wrote that element",
    "band": OVER("MMAs"),
    "outer": OVER("bytes of global loads"),
    "gather": UNWRITTEN,
    "swizzle": OVER("bank conflicts"),
    "fuse": OVER("bytes of global memory"),
}
SLOW = {"halo", "outer", "gather", "swizzle", "fuse"}
every_exercise = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in NAMES]
)


@pytest.fixture(scope="module")
def script():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(FOLDER)
        return runpy.run_path(str(FOLDER / "check.py"))


@pytest.fixture
def run(script, capsys):
    """The command's exit status, and all that it printed."""

    def run(*arguments):
        try:
            status = script["main"](arguments)
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


@every_exercise
def test_the_solution_passes(run, name):
    status, output = run(name, "--solution")
    assert status == 0, output
    assert "Warning" not in output
    assert int(re.search(r"Correct on (\d+) cases", output)[1]) > 100


@every_exercise
def test_the_stub_fails_for_its_reason(run, name):
    status, output = run(name)
    assert status == 1
    assert re.search(STUB_FAILURES[name], output), output
    assert output.count("OVER BUDGET") <= 1
    if "OVER BUDGET" in output:
        assert re.search(rf"\d+% at {name}\.cu:\d+: ", output) or not has_lines, output
        assert Path(re.search(r"touched what: (.*)", output)[1]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "right", "wrong", "message"),
    [
        ("output_size", "// stride + 1", "// stride", r"output_size\(size=\d+, .*\) returned \d+; expected"),
        ("output_size", "tap * dilation", "tap", "likely cause: ignored dilation"),
        ("output_size", "span = (", "span = ((", r'(?s)output_size.py", line \d+.*SyntaxError'),
        (
            "depthwise",
            "np.repeat(x, filters // channels, axis=1)",
            "x",
            r"ValueError.*\n +at depthwise.py:\d+",
        ),
        ("depthwise", "def depthwise", "def mine", "depthwise is not written yet: the file has no function"),
        ("depthwise", "return y", "return", "returned NoneType; expected an array"),
        ("im2col", "-1, out_height * out_width", "-1", r"returned shape .*; expected"),
        ("grad_input", "] += w", "] = w", r"smallest failing case:\n +x_shape="),
        ("grad_input", "    batch,", "    if stride > 1: raise NotImplementedError\n    batch,", UNWRITTEN),
        ("index_map", "return n, c", "return c, n", "runs from 0 to"),
        ("first_kernel", "float sum = 0;", "float sum = zero;", r"(?s)not compile.*first_kernel.cu:11:"),
        ("first_kernel", "if (0 <= i && i < size) ", "", "out-of-bounds"),
        (
            "fragments",
            "  float sums[4]",
            "  if (top + g >= filters) return;\n  float sums[4]",
            "partial warp",
        ),
        ("band", "(left + 7) * stride", "left * stride", "The result is wrong"),
        ("fuse", "z < 0 ? 0 : z", "z", r"y is not relu"),
        (
            "warp_sum",
            "atomicAdd(&dw[c * taps + tap], sum)",
            "dw[c * taps + tap] += sum",
            "global-memory race",
        ),
        (
            "first_kernel",
            "y[index] = sum",
            "y[index] += sum",
            r"(?s)^(?!.*no thread wrote).*cause: the kernel adds to y",
        ),
        ("first_kernel", "float sum = 0;", "float sum;", r"Warning: first_kernel.cu:\d+: .*sum.* uninitiali"),
        slow(
            "first_kernel",
            "w[c * taps + tap]",
            "w[c, tap]",
            r"Warning: first_kernel.cu:14: .*(no effect|unused)",
        ),
        slow(
            "first_kernel",
            "0 <= i && i < size",
            "0 <= i < size",
            "Warning: first_kernel.cu:14: comparisons like",
        ),
        slow(
            "halo",
            "__shared__ float tile",
            "float tile",
            r"(?s)^(?!.*dropped).*__shared__ is missing from `tile`",
        ),
        slow("fuse", "y[index] = z", "y[index] += z", "cause: the kernel adds to y"),
        (
            "depthwise",
            "np.repeat(x, filters // channels, axis=1)",
            "np.tile(x, (1, filters // channels, 1, 1))",
            r"\n +x = \[\[.*\n +w = \[\[.*\n +right y = \[\[.*\n +your y = \[\[",
        ),
        slow("coalesce", "filter[r * 3 + s]", "filter[s * 3 + r]", "The result is wrong"),
        slow("banks", "[kTile + kTaps - 1][kTile + 1]", "[kTile][kTile + 1]", "out-of-bounds"),
        slow("slide", "window[0][s] = window[1][s];", "", "The result is wrong"),
        slow("wide_sum", "out + tap]", "out]", "The result is wrong"),
        slow("outer", "my_w[j];", "my_w[i];", "The result is wrong"),
        slow("gather", " * across.dilation", "", "The result is wrong"),
        slow("swizzle", "(vector ^ row % 8)", "(vector | row % 8)", "race"),
        ("halo", "__syncthreads();", "", "race|unwritten shared memory"),
        (
            "warp_sum",
            "  float sum = 0;",
            "  if (term >= batch * outputs) return;\n  float sum = 0;",
            "shuffle",
        ),
    ],
)
def test_a_mistake_gets_a_short_message(script, run, tmp_path, name, right, wrong, message):
    solution = script["EXERCISES"][name].solution
    assert right in solution.read_text()
    answer = tmp_path / solution.name
    answer.write_text(solution.read_text().replace(right, wrong))
    status, output = run(name, "--file", str(answer))
    assert status == 1
    assert re.search(message, output), output
    assert "Traceback" not in output
    assert len(output.splitlines()) < 20


def calling(library, call):
    """The edit that makes a function return a library's result."""
    return r'(?s)(\ndef [^\n]*.*?\n    """.*?"""\n)', rf"\1    import {library}\n    {call}\n"


def in_one_thread():
    """The edit that makes the first thread do the work of each in turn."""

    def rewrite(kernel):
        name, parameters, body = kernel.groups()
        body = body.replace("blockIdx.x * blockDim.x + threadIdx.x", "me")
        names = ", ".join(re.findall(r"(\w+)(?:,|$)", parameters))
        loop = f"if (!threadIdx.x && !blockIdx.x) for (int i = 0; i < gridDim.x * 128; ++i) one(i, {names});"
        return (
            f"__device__ void one(int me, {parameters}){body}__global__ void {name}({parameters}) {{{loop}}}"
        )

    return r"(?s)__global__ void (\w+)\((.*?)\)(.*)", rewrite


BUSY = "busiest thread, budget [\\d,]+: OVER BUDGET"
SCALAR_FRAGMENT = """if (k < filters && out < size) {
  float sum = 0;
  for (int c = 0; c < channels; ++c) sum += float(w[k * channels + c]) * float(x[c * size + out]);
  y[k * size + out] = sum;
}"""
SCALAR_BAND = """if (n < batch && out < outputs) {
  float sum = 0;
  for (int tap = 0; tap < taps; ++tap)
    sum += float(w[tap]) * float(element(x + (n * channels + c) * size, out * stride - low + tap, size));
  y[(n * channels + c) * outputs + out] = sum;
}"""
PIXEL_LOOP = """for i, j in np.ndindex(out_height, out_width):
        y[:, :, i, j] = (sources[:, :, i : i + rows, j : j + columns] * w[:, 0]).sum((2, 3))
    return y"""
SERIAL_SUM = """if (threadIdx.x % 32 == 0) for (int i = term; i < min(term + 32, batch * outputs); ++i) {
  const int signal = i / outputs * channels + c, out = i % outputs;
  sum += dy[signal * outputs + out] * x[signal * size + out + tap];
}
if (threadIdx"""
# Answers that give the right numbers without the exercise's technique: a name, the message, and edits.
DODGES = [
    ("output_size", "calls refconv", [calling("refconv", "refconv.conv([[0.0]], [[[0.0]]])")]),
    ("depthwise", "calls refconv", [calling("refconv", "return refconv.conv(x, w, groups=x.shape[1])")]),
    ("im2col", "calls refconv", [calling("refconv", "refconv.conv(x, x)")]),
    ("grad_input", "calls refconv", [calling("refconv", "return refconv.conv_transpose(dy, w)")]),
    ("index_map", "calls refconv", [calling("refconv", "refconv.conv([[0.0]], [[[0.0]]])")]),
    (
        "depthwise",
        r"(?s)lines of Python.*OVER BUDGET.*% at depthwise.py",
        [(r"(?s)for r, s in.*", PIXEL_LOOP)],
    ),
    ("first_kernel", BUSY, [in_one_thread()]),
    *((name, BUSY, [in_one_thread()]) for name in ("wide_sum", "slide", "outer", "fuse")),
    ("coalesce", "OVER BUDGET", [in_one_thread()]),
    ("halo", BUSY, [(r"cell = thread;(.*)cell \+= kTile \* kTile", r"cell = 0; thread == 0 &&\1++cell")]),
    (
        "banks",
        BUSY,
        [(r"column = threadIdx.y;(.*)column \+= blockDim.y", r"column = 0; threadIdx.y == 0 &&\1++column")],
    ),
    ("warp_sum", BUSY, [(r"(?s)if \(term <.*if \(threadIdx", SERIAL_SUM)]),
    (
        "fragments",
        "TOO FEW",
        [(r"if \(k < filters.*", SCALAR_FRAGMENT), (r"(a|b)\[i\] = pack.*", r"\1[i] = 0;")],
    ),
    ("fragments", "global loads.*OVER BUDGET", [(r"if \(k < filters.*", SCALAR_FRAGMENT)]),
    ("band", "TOO FEW", [(r"if \(n < batch && out.*", SCALAR_BAND), ("start < end", "false")]),
    (
        "gather",
        BUSY,
        [
            (
                r"a_tile\[i\]\[k\] \*",
                "(top + i < pixels && start + k < terms ?"
                " entry(x, top + i, start + k, down, across, channels) : 0) *",
            )
        ],
    ),
    (
        "swizzle",
        "may not grow",
        [(r"row \* kVectors \+ \(.*\)", "row * 9 + vector"), (r"(16|8) \* kVectors\]", r"\1 * 9]")],
    ),
]


@pytest.mark.parametrize(
    ("name", "message", "edits"),
    [(slow if index > 5 else pytest.param)(*dodge, id=dodge[0]) for index, dodge in enumerate(DODGES)],
)
def test_right_numbers_without_the_technique_do_not_pass(
    script, run, monkeypatch, tmp_path, name, message, edits
):
    exercise = script["EXERCISES"][name]
    monkeypatch.setitem(exercise.family, "max_cases", 8)
    source = exercise.solution.read_text()
    for pattern, replacement in edits:
        source, count = re.subn(pattern, replacement, source)
        assert count
    answer = tmp_path / exercise.solution.name
    answer.write_text(source)
    status, output = run(name, "--file", str(answer))
    assert status == 1
    assert re.search(message, output), output


def test_every_exercise_has_a_dodge():
    assert {name for name, *_ in DODGES} == set(NAMES)


def test_each_exercise_has_its_files_and_its_section(script):
    exercises, page = script["EXERCISES"], (ROOT / "docs" / "exercises.md").read_text()
    assert sorted(exercises) == NAMES
    assert {exercise.lesson for exercise in exercises.values()} >= {*range(1, 12), *range(13, 19)}
    for name, exercise in exercises.items():
        assert [hint[:7] for hint in exercise.hints] == ["Hint 1.", "Hint 2.", "Hint 3."]
        assert bool(exercise.budgets) == (exercise.sample is not None)
        for path in (exercise.stub, exercise.solution, FOLDER / "hints" / f"{name}.md"):
            assert f"../{path.relative_to(ROOT).as_posix()}\n" in page


def test_each_exercise_is_named_by_its_lesson(script):
    for name, exercise in script["EXERCISES"].items():
        (lesson,) = FOLDER.parent.glob(f"{exercise.lesson:02}_*.py")
        assert f"check.py {name}``" in lesson.read_text("utf-8")


def test_hints_come_one_at_a_time(run):
    assert re.findall(r"Hint \d", run("halo", "--hint")[1]) == ["Hint 1"]
    assert re.findall(r"Hint \d", run("halo", "--hint", "2")[1]) == ["Hint 1", "Hint 2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hallo"], "there is no exercise 'hallo'. Did you mean halo?"),
        (["halo", "--hint", "0"], "expected 1 to 3"),
        (["halo", "--file", "missing.cu"], "there is no file missing.cu"),
        (["--solution"], "name an exercise"),
    ],
)
def test_bad_arguments(run, arguments, message):
    status, output = run(*arguments)
    assert status == 2
    assert message in output


def test_the_command_lists_the_exercises_from_any_folder(tmp_path):
    command = [sys.executable, FOLDER / "check.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert all(f" {name} " in done.stdout for name in NAMES)
