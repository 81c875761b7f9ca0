"""Lines and tables: styled and fitted on a terminal, plain and whole in a pipe or a file."""

import sys
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import JustifyMethod
from rich.text import Text

from lmstore.cli.output import new_console, safe

_GAP = 2
_MIN_LAST_COLUMN = 16


class Line(NamedTuple):
    """A line with a margin wraps within it. One without is left whole, so an id can be copied."""

    text: str = ""
    style: str = ""
    margin: str = ""


get_console = cache(new_console)


def print_lines(lines: Iterable[Line]) -> None:
    console = get_console()
    escaped = ((safe(text.expandtabs(4)), style, margin) for text, style, margin in lines)
    if not console.is_terminal:
        sys.stdout.writelines(f"{margin}{plain}\n" for plain, _, margin in escaped)
        return
    columns = console.width
    for plain, style, margin in escaped:
        text, room = Text(plain), max(columns - len(margin), 10)
        for piece in text.wrap(console, room) if margin and text.cell_len > room else [text]:
            console.print(Text(margin + piece.plain, style), soft_wrap=True)


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    numeric: Sequence[str] = (),
    optional: Sequence[str] = (),
    always_aligned: bool = False,
) -> None:
    """A narrow terminal drops the `optional` columns, in order, and cuts a last column of text.

    No other cell is ever cut, so that an id can be copied. Where there is no terminal, a listing
    has no headings, and tabs separate its cells.
    """
    console = get_console()
    cells = [[safe(cell) for cell in row] for row in rows]
    if not (cells and (console.is_terminal or always_aligned)):
        sys.stdout.writelines("\t".join(row) + "\n" for row in cells)
        return
    columns = {name: rest for name, *rest in zip(headings, *cells, strict=True) if any(rest)}
    widths = {name: max(map(cell_len, [name, *columns[name]])) for name in columns}
    if console.is_terminal:
        may_cut = headings[-1] in columns and headings[-1] not in numeric
        if not _fit(widths, console.width, optional, may_cut):
            print_lines(_stacked(headings, cells))
            return
    from rich.table import Table

    # The gaps are part of the cells, since versions of Rich count their own padding differently.
    gaps = ["", *[" " * _GAP] * (len(widths) - 1)]
    table = Table(box=None, padding=0, width=_total(widths))
    for gap, (name, size) in zip(gaps, widths.items(), strict=True):
        side: JustifyMethod = "right" if name in numeric else "left"
        table.add_column(Text(gap + name), justify=side, width=len(gap) + size, no_wrap=True)
    for row in zip(*(columns[name] for name in widths), strict=True):
        table.add_row(*(Text(gap + cell) for gap, cell in zip(gaps, row, strict=True)))
    console.print(table, crop=False)


def _total(widths: dict[str, int]) -> int:
    return sum(widths.values()) + _GAP * (len(widths) - 1)


def _fit(widths: dict[str, int], room: int, optional: Sequence[str], may_cut: bool) -> bool:
    """Change `widths` to fit, and return whether they do."""
    last = next(reversed(widths))
    slack = max(0, widths[last] - _MIN_LAST_COLUMN) if may_cut else 0
    for name in optional:
        if _total(widths) - slack > room:
            widths.pop(name, None)
    if slack:
        widths[last] -= min(slack, max(0, _total(widths) - room))
    return _total(widths) <= room


def _stacked(headings: Sequence[str], rows: list[list[str]]) -> Iterable[Line]:
    """Lay out a table that is too wide: each row's first cell, and the others below it."""
    yield Line(headings[0], "bold")
    for first, *others in rows:
        yield Line(first)
        named = zip(headings[1:], others, strict=True)
        yield from (Line(f"{name.lower()}: {cell}", margin="    ") for name, cell in named if cell)
