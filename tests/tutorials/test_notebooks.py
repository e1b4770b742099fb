"""Each lesson's notebook says how to install the package, and then needs nothing else."""

import ast
import copy
import os
import re
import runpy
import shutil
import subprocess
import sys
from unittest import mock

import pytest

from tests.libraries import ROOT

LESSONS = sorted((ROOT / "tutorials").glob("[0-9][0-9]_*.py"))
PACKAGES = ("refconv", "kernels_cu")
# CuPy is imported only where there is a GPU.
IMPORTABLE = {*PACKAGES, "cupy", "numpy", "scipy", "matplotlib", "ml_dtypes", *sys.stdlib_module_names}

# Cells run one by one, and have no file: `__file__` is missing, as it is in Jupyter. IPython keeps their
# text in `linecache` for `inspect`, and so does this.
RUN_CELLS = """
import ast, linecache, sys
namespace = {"__name__": "__main__"}
for number, cell in enumerate(ast.literal_eval(sys.stdin.read())):
    name = f"<cell {number}>"
    linecache.cache[name] = (len(cell), None, cell.splitlines(keepends=True), name)
    exec(compile(cell, name, "exec"), namespace)
"""

every_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def cells():
    """A function from a lesson to the (type, text) of its notebook's cells, as the site converts it."""
    pytest.importorskip("sphinx_gallery")
    from sphinx_gallery.gen_gallery import DEFAULT_GALLERY_CONF
    from sphinx_gallery.notebook import jupyter_notebook
    from sphinx_gallery.py_source_parser import split_code_and_text_blocks

    with mock.patch.object(sys, "path", list(sys.path)):
        ours = runpy.run_path(str(ROOT / "docs" / "conf.py"))["sphinx_gallery_conf"]

    def convert(lesson):
        _, blocks = split_code_and_text_blocks(lesson)
        notebook = jupyter_notebook(blocks, copy.deepcopy(DEFAULT_GALLERY_CONF) | ours, lesson.parent)
        return [(cell["cell_type"], "".join(cell["source"])) for cell in notebook["cells"]]

    return convert


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The packages that the wheel holds, with nothing of the checkout beside them."""
    site = tmp_path_factory.mktemp("site")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, site / name, ignore=shutil.ignore_patterns("__pycache__"))
    return site


def test_lessons_are_numbered_from_one_without_gaps():
    assert LESSONS
    assert [int(lesson.name[:2]) for lesson in LESSONS] == list(range(1, len(LESSONS) + 1))


@every_lesson
def test_a_lesson_imports_only_what_the_course_installs(lesson):
    nodes = list(ast.walk(ast.parse(lesson.read_text("utf-8"))))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "." for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {module.partition(".")[0] for module in modules} <= IMPORTABLE


@every_lesson
def test_the_first_cell_says_how_to_install(cells, lesson):
    _, first = cells(lesson)[0]
    for words in ['%pip install "/path/to/refconv[course]"', "cuda-bindings", "cuda12", "cuda13", "C++"]:
        assert words in first


@every_lesson
def test_no_sphinx_markup_is_left_in_the_text(cells, lesson):
    text = "\n".join(text for kind, text in cells(lesson) if kind == "markdown")
    assert not re.findall(r":\w+:`.*|^\s*\.\. [\w-]+::.*", text, re.MULTILINE)


@pytest.mark.slow
@every_lesson
def test_a_notebook_runs_outside_the_checkout(cells, installed, lesson, tmp_path):
    code = [text for kind, text in cells(lesson) if kind == "code"]
    code += [f"import {name}; assert {name}.__file__.startswith({str(installed)!r})" for name in PACKAGES]
    result = subprocess.run(
        [sys.executable, "-c", RUN_CELLS],
        input=ascii(code),
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(installed), "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
