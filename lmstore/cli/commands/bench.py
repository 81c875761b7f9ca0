"""`lmstore bench`."""

import platform
import signal
import sqlite3
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click

from lmstore.bench.peers import LIMIT
from lmstore.bench.quick import BASELINE, Outcome, QuickRun
from lmstore.bench.rounds import flush_seconds, scratch_folder
from lmstore.bench.workloads import TranscriptError, load_conversations
from lmstore.cli import options, screen
from lmstore.cli.output import print_json, progress
from lmstore.cli.screen import Line
from lmstore.errors import InvalidArgumentError, NotFoundError
from lmstore.util.wording import counted, format_size

_COLUMNS = {
    "LONG, ms": ("long", "checkpoint_seconds"),
    "SHORT, ms": ("short", "checkpoint_seconds"),
    "RESUME, ms": ("long", "resume_seconds"),
    "DISK": ("long", "disk_bytes"),
}


@click.command("bench")
@click.argument("directory", default=".", type=options.path)
@click.option(
    "--transcripts",
    metavar="FOLDER",
    type=options.path,
    help="Replay these .jsonl files, not generated messages.",
)
@click.option(
    "--seconds",
    type=click.IntRange(1, 3600),
    metavar="N",
    default=40,
    help="About how long to take at most.  [default: 40]",
)
@options.json
def command(directory: str, transcripts: str | None, seconds: int, as_json: bool) -> None:
    """Time checkpoints on the disk that holds DIRECTORY, beside SQLite and any installed peer.

    DIRECTORY defaults to the current one. The stores go in a temporary folder inside it, which
    takes up to 300 MiB and is removed afterwards.

    \b
    Example:
      lmstore bench /var/lib/agents --transcripts ./conversations
    """
    folder = Path(directory)
    if not folder.exists():
        raise NotFoundError(f"there is no directory {str(folder)!r}")
    if not folder.is_dir():
        raise InvalidArgumentError(f"{str(folder)!r} is a file, not a directory")
    if transcripts is not None and not Path(transcripts).exists():
        raise NotFoundError(f"--transcripts: there is no folder {transcripts!r}")
    try:
        conversations = load_conversations(transcripts)
    except TranscriptError as error:
        raise InvalidArgumentError(f"--transcripts: {error}") from None

    # Treat these signals as Ctrl-C, so that the temporary folder is still removed.
    for name in {"SIGHUP", "SIGTERM"} & signal.Signals.__members__.keys():
        if signal.getsignal(signal.Signals[name]) == signal.SIG_DFL:
            signal.signal(signal.Signals[name], signal.default_int_handler)
    with scratch_folder(folder) as scratch, progress("Measuring", total=seconds) as advance:
        start, shown = time.monotonic(), 0

        def on_lap() -> None:
            nonlocal shown
            elapsed = min(int(time.monotonic() - start), seconds)
            advance(elapsed - shown)
            shown = elapsed

        flush = flush_seconds(scratch)
        run = QuickRun(scratch, on_lap)
        outcomes = run.run(conversations, seconds)
    if as_json:
        print_json(_document(run, outcomes, flush, transcripts))
    else:
        _print_report(run, outcomes, flush, transcripts)


def _document(
    run: QuickRun, outcomes: dict[str, Outcome], flush: float, transcripts: str | None
) -> dict[str, Any]:
    return {
        "platform": platform.platform(),
        "versions": {
            "lmstore": version("lmstore"),
            "python": platform.python_version(),
            "sqlite": sqlite3.sqlite_version,
        },
        "flush_seconds": flush,
        "transcripts": transcripts,
        "workloads": {
            name: {"checkpoints": outcome.checkpoints, "rounds": outcome.rounds}
            for name, outcome in outcomes.items()
        },
        "results": [
            {
                "store": name,
                "workload": workload,
                "measure": measure,
                "median": outcomes[workload].median(measure, name),
                "ratio": outcomes[workload].ratio(measure, name),
                "samples": outcomes[workload].samples[measure][name],
            }
            for name in run.contenders
            for workload, measure in _COLUMNS.values()
        ],
        "left_out": run.left_out,
    }


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.2f}"


def _cell(outcome: Outcome, measure: str, name: str) -> str:
    figure, ratio = outcome.median(measure, name), outcome.ratio(measure, name)
    shown = format_size(figure) if measure == "disk_bytes" else _milliseconds(figure)
    return f"{shown} {f'{ratio:.1f}' if ratio < 9.95 else f'{ratio:.0f}':>3}x"


def _print_report(
    run: QuickRun, outcomes: dict[str, Outcome], flush: float, transcripts: str | None
) -> None:
    rows = [
        [name, *(_cell(outcomes[w], measure, name) for w, measure in _COLUMNS.values())]
        for name in run.contenders
    ]
    screen.print_table(["STORE", *_COLUMNS], rows, numeric=list(_COLUMNS), always_aligned=True)
    long, short = (
        f"{counted(outcome.checkpoints, 'checkpoint')}, {counted(outcome.rounds, 'round')}"
        for outcome in outcomes.values()
    )
    notes = [
        "",
        f"Less is better. Each x is the cost as a multiple of {BASELINE}'s.",
        f"LONG: a checkpoint in one growing conversation ({long}).",
        f"SHORT: a checkpoint in short conversations ({short}).",
        "RESUME and DISK: the first read after opening, and all files, after LONG.",
        "Every write is flushed but the buffered ones. Closing the store is counted.",
        f"'{LIMIT}' is the limit for any store on this disk.",
        "It, 'append' and 'row per message' are given only the new message.",
        f"Messages: {'generated' if transcripts is None else f'from {transcripts}'}. "
        f"One flush of this disk: {_milliseconds(flush)} ms.",
        *(f"Left out: {name} ({reason})." for name, reason in run.left_out.items()),
    ]
    screen.print_lines(map(Line, notes))
