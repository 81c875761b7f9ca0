"""Data goes to standard output; progress, questions and errors go to standard error."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lmstore.cli.exits import Exit, Failure

# Controls, line separators, the marks that reorder text, and lone surrogates.
_ACTIVE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_ACTIVE_IN_TEXT = re.compile(f"[{_ACTIVE}]")
_ACTIVE_IN_LINE = re.compile(f"[{_ACTIVE}\t\n]")


def _escape(match: re.Match[str]) -> str:
    return ascii(match[0])[1:-1]


def safe(text: str) -> str:
    """Return text as one line, with whatever a terminal would act on spelled out."""
    return _ACTIVE_IN_LINE.sub(_escape, text)


def safe_lines(text: str) -> list[str]:
    """Like `safe`, for text whose line ends and tabs are its layout."""
    return _ACTIVE_IN_TEXT.sub(_escape, text.replace("\r\n", "\n")).split("\n")


def say(line: str) -> None:
    """Print a line of a result."""
    print(safe(line))


def note(line: str) -> None:
    """Print a line that is no part of the result."""
    print(safe(line), file=sys.stderr, flush=True)


def print_json(document: object) -> None:
    """Print one line of JSON. It is ASCII, so a terminal acts on none of it."""
    print(json.dumps(document, allow_nan=False))


def counted(count: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("ry") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def format_size(size: float) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size >= 1024**power:
            return f"{size / 1024**power:,.1f} {unit}"
    return f"{size:,.0f} B"


def confirm(question: str, *, yes: bool) -> None:
    """Return if `--yes` was given or the answer is yes, and end the command otherwise."""
    if yes:
        return
    sys.stdout.flush()
    print(f"{safe(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.buffer.readline()
    if not (answer and sys.stdin.isatty()):
        note("")
    if answer.strip().lower() not in (b"y", b"yes"):
        advice = "" if answer else ": there was no answer, and --yes was not given"
        raise Failure(f"nothing was changed{advice}", Exit.DECLINED)


@contextmanager
def progress(
    description: str, total: int | None = None, *, in_bytes: bool = False
) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar by so much. The bar is drawn only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn(binary_units=True) if in_bytes else bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True, markup=False, emoji=False, highlight=False),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(safe(description), total=total)
        yield lambda amount: bar.advance(task, amount)
