"""Each solution passes, each stub fails for its own reason, and mistakes get a short message."""

import re
import runpy
import subprocess
import sys

import pytest

from tests.libraries import ROOT

FOLDER = ROOT / "tutorials" / "exercises"
NAMES = sorted(path.stem for path in (FOLDER / "stubs").glob("*.*"))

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
    assert int(re.search(r"Correct on (\d+) cases", output)[1]) > 100


@every_exercise
def test_the_stub_fails_for_its_reason(run, name):
    status, output = run(name)
    assert status == 1
    assert re.search(STUB_FAILURES[name], output), output
    assert output.count("OVER BUDGET") <= 1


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
