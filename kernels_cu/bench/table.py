"""A table of strings, for a terminal or for Markdown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int
    """This many leading columns are aligned left. The rest hold numbers, and are aligned right."""

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows)]
        return "\n".join(
            "  ".join(
                cell.ljust(width) if place < self.text_columns else cell.rjust(width)
                for place, (cell, width) in enumerate(zip(row, widths))
            ).rstrip()
            for row in (self.header, ["-" * width for width in widths], *self.rows)
        )

    def markdown(self) -> str:
        rule = ["---" if place < self.text_columns else "--:" for place in range(len(self.header))]
        return "\n".join(f"| {' | '.join(row)} |" for row in (self.header, rule, *self.rows))
