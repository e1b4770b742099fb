"""Listings read as plain text, and as HTML that needs no style sheet."""

import html
import inspect
import re
import sys

import pytest

from kernels_cu.course import show_diff, show_source
from refconv.algorithms import direct
from refconv.problem import ConvProblem

CUDA = "template <typename T>\n__global__ void f(T* y) {\n\n  if (0 < 1 && y) y[0] = 1;  // </pre>\n}"


def visible_text(listing):
    return html.unescape(re.sub(r"<[^>]*>", "", listing._repr_html_()))


@pytest.mark.parametrize("source", [direct, direct.forward, ConvProblem])
def test_an_object_shows_its_source(source):
    assert str(show_source(source)) == inspect.getsource(source).strip()
    assert show_source(source).language == "python"


@pytest.mark.parametrize("name", ["window", "span", "out_size", "from_shapes"])
def test_methods_and_properties_lose_their_indent(name):
    assert re.search(rf"^def {name}\(", str(show_source(getattr(ConvProblem, name))), re.MULTILINE)


def test_html_is_highlighted_and_escaped():
    pytest.importorskip("pygments")
    assert "<span style=" in show_source(CUDA)._repr_html_()
    assert visible_text(show_source(CUDA)) == CUDA


def test_html_needs_no_pygments(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygments", None)
    assert "<span" not in show_source(CUDA)._repr_html_()
    assert visible_text(show_source(CUDA)) == CUDA


def test_a_diff_keeps_only_the_context_asked_for():
    diff = show_diff("a\nb\nc\nd", "a\nb\nc\ne", names=("old", "new"), context=1)
    assert str(diff).splitlines() == ["--- old", "+++ new", "@@ -3,2 +3,2 @@", " c", "-d", "+e"]
    assert visible_text(diff) == str(diff)


def test_an_empty_diff_says_so():
    assert str(show_diff(CUDA, CUDA)) == "before and after are the same"
