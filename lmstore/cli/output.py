"""Data goes to standard output; progress, questions and errors go to standard error."""

from __future__ import annotations

import json
import os
import re
import select
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Literal

from lmstore.codec.json_form import spell_bytes
from lmstore.util.wording import counted

if TYPE_CHECKING:
    from rich.console import Console

    from lmstore.maintenance.reports import Counts, Problem

# Controls, line separators, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def safe(text: str) -> str:
    """Return text as one line, with every character that a terminal would act on escaped."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def note(line: str) -> None:
    """Print a hint or an error, which is not part of the result."""
    print(safe(line), file=sys.stderr, flush=True)


def note_next_page(*flags: str) -> None:
    sys.stdout.flush()
    note(f"For the next page: {shlex.join(flags)}")


def print_json(document: object) -> None:
    """Print one line of JSON. It is ASCII, so a terminal acts on none of it."""
    print(json.dumps(document, allow_nan=False, default=_to_json))


def print_result(document: object, lines: Iterable[str], as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        sys.stdout.writelines(f"{safe(line)}\n" for line in lines)


def _to_json(value: bytes | datetime) -> object:
    if isinstance(value, bytes):
        return spell_bytes(value)
    return value.isoformat(timespec="microseconds").replace("+00:00", "Z")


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


@contextmanager
def progress(
    description: str, unit: Literal["bytes", "items"] | None = None, total: int | None = None
) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a progress bar. The bar is drawn only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich import progress as bars

    amount = (
        bars.DownloadColumn(binary_units=True) if unit == "bytes" else bars.MofNCompleteColumn()
    )
    with bars.Progress(
        description,
        bars.BarColumn(),
        *([amount] if unit else []),
        bars.TimeElapsedColumn(),
        console=new_console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        yield partial(bar.advance, bar.add_task(description, total=total))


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


def in_words(counts: Counts) -> str:
    return (
        f"{counted(counts.checkpoints, 'checkpoint')} of "
        f"{counted(counts.checkpoint_sessions, 'session')}, "
        f"{counted(counts.sessions, 'state')} and {counted(counts.entries, 'entry')}"
    )


def problem_lines(problems: Iterable[Problem]) -> Iterator[str]:
    """Give one line to all the checkpoints that one damaged record makes unreadable."""
    for _, same in groupby(problems, lambda it: (it.kind, it.space, it.id, it.detail)):
        first, *others = same
        yield f"{first} (and {len(others):,} more like it)" if others else str(first)
