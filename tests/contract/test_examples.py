"""The ``>>>`` examples of the docstrings and the manual print what they say."""

import doctest
import importlib
import re

import pytest

from tests.libraries import ROOT

SOURCES = [
    path
    for package in ("refconv", "kernels_cu")
    for path in sorted((ROOT / package).rglob("*.py"))
    if re.search(r"^\s*>>> ", path.read_text("utf-8"), re.MULTILINE)
]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def relative(path):
    return path.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("path", SOURCES, ids=relative)
def test_docstrings(path):
    name = relative(path).removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    results = doctest.testmod(importlib.import_module(name), optionflags=FLAGS, verbose=False)
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("path", PAGES, ids=relative)
def test_pages(path):
    # A closing fence would be read as part of the last example's output.
    text = re.sub(r"^ *```.*$", "", path.read_text("utf-8"), flags=re.MULTILINE)
    examples = doctest.DocTestParser().get_doctest(text, {}, path.name, str(path), 0)
    assert not doctest.DocTestRunner(verbose=False, optionflags=FLAGS).run(examples).failed
