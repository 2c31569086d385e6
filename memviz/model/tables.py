"""Results that print as tables, in a terminal and in a notebook."""

import html
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

T = TypeVar("T")

TEXT_WIDTH = 100
CODE_INDENT = "    "


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    """Headings. One that starts with ">" is aligned right."""
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def text(self) -> str:
        lines = [printable(self.title)]
        if self.rows:
            headings = [column.removeprefix(">") for column in self.columns]
            grid = [headings, *([printable(cell) for cell in row] for row in self.rows)]
            widths = [max(map(_width, column)) for column in zip(*grid, strict=True)]
            grid.insert(1, ["-" * width for width in widths])
            lines += ["  ".join(map(_pad, row, widths, self.columns)).rstrip() for row in grid]
        return "\n".join([*lines, *map(printable, self.notes)])

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            aligns = ("right" if column.startswith(">") else "left" for column in self.columns)
            return "".join(
                f'<{tag} style="text-align:{align};white-space:nowrap">{_escape(cell)}</{tag}>'
                for cell, align in zip(cells, aligns, strict=True)
            )

        parts = [self._title_html()]
        if self.rows:
            head = row("th", [column.removeprefix(">") for column in self.columns])
            body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in self.rows)
            parts.append(
                '<table style="margin:.3em 0;table-layout:auto;font-variant-numeric:tabular-nums">'
                f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
            )
        parts += [f'<div style="opacity:.75">{_escape(note)}</div>' for note in self.notes]
        return "".join(parts)

    def _title_html(self) -> str:
        return f'<div style="font-weight:600;margin-top:.6em">{_escape(self.title)}</div>'


class Passages(Table):
    """Each row is a heading, and then lines of text that may be long."""

    def text(self) -> str:
        lines = [printable(self.title)]
        for number, (heading, first, *rest) in enumerate(self.rows, 1):
            indent = " " * len(lead := f"{number}. ")
            for line in (f"{heading}: {first}", *rest):
                lines += _wrapped(line, lead, indent)
                lead = indent
        return "\n".join(lines)

    def html(self) -> str:
        items = (
            f'<li style="margin:.3em 0"><b>{_escape(heading)}:</b> {_escape(first)}'
            + "".join(map(_paragraph, rest))
            + "</li>"
            for heading, first, *rest in self.rows
        )
        title = self._title_html()
        return f'{title}<ol style="margin:0;max-width:70em">{"".join(items)}</ol>'


class Prose(Table):
    """Notes that may be long, and then rows that are each a line of code."""

    def text(self) -> str:
        notes = (line for note in self.notes for line in _wrapped(note, "", "  "))
        code = [""] * bool(self.rows) + [f"    {printable(line)}".rstrip() for (line,) in self.rows]
        return "\n".join([*[printable(self.title)] * bool(self.title), *notes, *code])

    def html(self) -> str:
        title = self._title_html()
        style = "max-width:70em" + ";opacity:.75" * (not self.title)
        notes = "".join(_paragraph(note, style) for note in self.notes)
        lines = "\n".join(_escape(line) for (line,) in self.rows)
        code = f'<pre style="margin:.5em 0 .5em 2em;user-select:all">{lines}</pre>'
        return title * bool(self.title) + notes + code * bool(self.rows)


def _paragraph(line: str, style: str = "") -> str:
    if line.startswith(CODE_INDENT):
        return f'<pre style="margin:.3em 0 .3em 2em;user-select:all">{_escape(line.strip())}</pre>'
    return f'<div style="{style}">{_escape(line)}</div>'


def _wrapped(line: str, lead: str, indent: str) -> list[str]:
    if line.startswith(CODE_INDENT):
        return [indent + printable(line)]
    # A size stays on one line with its unit.
    parts = textwrap.wrap(
        re.sub(r"(?<=\d) (?=[KMGTP]?i?B\b)", "\0", printable(line)),
        TEXT_WIDTH,
        initial_indent=lead,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [part.replace("\0", " ") for part in parts]


def untypeset(body: str) -> str:
    """Keeps MathJax from typesetting a name that has dollar signs in it."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


class Tabular:
    """A result whose `repr` is its tables."""

    def _tables(self) -> Sequence[Table]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self._tables())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        return untypeset("".join(table.html() for table in self._tables()))


@dataclass(frozen=True, repr=False)
class Rows(Tabular, Sequence[T]):
    """A sequence of results that prints as tables."""

    _rows: tuple[T, ...]
    _shown: tuple[Table, ...] = field(compare=False)

    def _tables(self) -> Sequence[Table]:
        return self._shown

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[T]: ...
    def __getitem__(self, index: int | slice) -> T | Sequence[T]:
        return self._rows[index]


def printable(text: str) -> str:
    """Escapes newlines and control characters, so that a name can't disturb a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _escape(text: str) -> str:
    return html.escape(printable(text))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)


def _pad(cell: str, width: int, column: str) -> str:
    padding = " " * (width - _width(cell))
    return padding + cell if column.startswith(">") else cell + padding


def with_lists(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in fields}
