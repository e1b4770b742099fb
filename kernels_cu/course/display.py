"""Show source code in a lesson: highlighted on a web page or in a notebook, and plain in a terminal."""

from __future__ import annotations

import difflib
import html
import inspect
import textwrap
from dataclasses import dataclass
from typing import Any

# Notebooks load none of the site's style sheets, so a listing carries its own colours.
_STYLE = (
    "background: #f8f8f8; color: #000; border: 1px solid #ccc; border-radius: 4px; margin: 0; "
    "padding: 0.7em; overflow-x: auto; white-space: pre; line-height: 1.4; text-align: left"
)


@dataclass(frozen=True, repr=False)
class Listing:
    """Code that displays itself as the last expression of a cell. Anywhere else, ``print`` it."""

    text: str
    language: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return f'<pre class="course-listing" style="{_STYLE}">{_highlight(self.text, self.language)}</pre>'


def show_source(source: Any, language: str | None = None) -> Listing:
    """The source of a Python function, class, property or module, or a string of code.

    Args:
        source: The object or the string.
        language: A Pygments name. By default ``"cuda"`` for a string, and ``"python"`` for an object.

    Example:
        >>> show_source("y[i] = 2 * x[i];")
        y[i] = 2 * x[i];
    """
    return Listing(_text(source), language or ("cuda" if isinstance(source, str) else "python"))


def show_diff(
    before: Any, after: Any, *, names: tuple[str, str] = ("before", "after"), context: int = 3
) -> Listing:
    """What changed between two sources: lines that went start with ``-``, and lines that came with ``+``.

    Args:
        before: Anything that :func:`show_source` takes.
        after: The same.
        names: What to call the two.
        context: How many unchanged lines to keep on each side of a change.

    Example:
        >>> show_diff("int i = 0;", "int i = threadIdx.x;")
        --- before
        +++ after
        @@ -1 +1 @@
        -int i = 0;
        +int i = threadIdx.x;
    """
    old, new = _text(before).splitlines(), _text(after).splitlines()
    lines = difflib.unified_diff(old, new, *names, n=context, lineterm="")
    return Listing("\n".join(lines) or f"{names[0]} and {names[1]} are the same", "diff")


def _text(source: Any) -> str:
    if not isinstance(source, str):
        # A property keeps its function in `fget`, and a cached one in `func`.
        source = inspect.getsource(getattr(source, "fget", None) or getattr(source, "func", source))
    return textwrap.dedent(source).strip("\n")


def _highlight(text: str, language: str) -> str:
    try:
        import pygments
        from pygments.formatters import HtmlFormatter
        from pygments.lexers import get_lexer_by_name
    except ImportError:  # Sphinx and Jupyter both bring Pygments, but another viewer may not.
        return html.escape(text)
    formatter = HtmlFormatter(noclasses=True, nowrap=True)
    return pygments.highlight(text, get_lexer_by_name(language), formatter).rstrip("\n")
