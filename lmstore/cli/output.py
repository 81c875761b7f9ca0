"""Data goes to standard output; progress, questions and errors go to standard error."""

from __future__ import annotations

import json
import os
import re
import select
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING

from lmstore.cli.exits import Exit, Failure
from lmstore.codec.json_form import spell_bytes

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress, ProgressColumn

# Controls, line separators, the marks that reorder text, and lone surrogates.
_ACTIVE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def safe(text: str) -> str:
    """Return text as one line, with whatever a terminal would act on spelled out."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def say(line: str) -> None:
    """Print a line of a result."""
    print(safe(line))


def note(line: str) -> None:
    """Print a line that is no part of the result."""
    print(safe(line), file=sys.stderr, flush=True)


def note_next_page(*flags: str) -> None:
    sys.stdout.flush()
    note(f"For the next page: {shlex.join(flags)}")


def print_json(document: object) -> None:
    """Print one line of JSON. It is ASCII, so a terminal acts on none of it."""
    print(json.dumps(document, allow_nan=False, default=_spell))


def _spell(value: bytes | datetime) -> object:
    return value.isoformat() if isinstance(value, datetime) else spell_bytes(value)


def wait_for_reader(seconds: float) -> None:
    """Flush and pause. A pipe that closes meanwhile ends the command, as a write to it would."""
    sys.stdout.flush()
    if sys.platform != "linux":
        time.sleep(seconds)
        return
    watch = select.poll()
    watch.register(sys.stdout, select.POLLERR)
    if watch.poll(seconds * 1000):
        raise BrokenPipeError


def counted(count: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("ry") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def format_size(size: float) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size >= 1024**power:
            return f"{size / 1024**power:,.1f} {unit}"
    return f"{size:,.0f} B"


def format_time(moment: datetime | None) -> str:
    return "" if moment is None else f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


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
    from rich.progress import DownloadColumn, MofNCompleteColumn

    with _bar(DownloadColumn(binary_units=True) if in_bytes else MofNCompleteColumn()) as bar:
        task = bar.add_task(safe(description), total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def working(description: str) -> Iterator[None]:
    """Like `progress`, for work that does not say how far it is."""
    if not sys.stderr.isatty():
        yield
        return
    with _bar() as bar:
        bar.add_task(description, total=None)
        yield


def _bar(*amounts: ProgressColumn) -> Progress:
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        *amounts,
        TimeElapsedColumn(),
        console=new_console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )


def new_console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    console = Console(
        stderr=stderr,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        markup=False,
        emoji=False,
        highlight=False,
    )
    console.on_broken_pipe = _raise_broken_pipe  # type: ignore[method-assign]
    return console


def _raise_broken_pipe() -> None:
    raise BrokenPipeError
