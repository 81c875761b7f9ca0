"""`lmstore stats`."""

from collections.abc import Iterator
from dataclasses import asdict

from lmstore.cli import options, screen, selection
from lmstore.cli.output import print_json, progress
from lmstore.cli.screen import Line
from lmstore.codec.keys import Space
from lmstore.extension.checkpoint_view import CheckpointView
from lmstore.extension.names import HASH_MARK, PART_END
from lmstore.extension.view import View
from lmstore.maintenance.reports import Counts, SessionSize, Stats
from lmstore.store.kinds import KINDS, space_name
from lmstore.util.wording import counted, format_size

# These describe one `Store`'s own writes, and the command makes none.
_OF_THIS_PROCESS = ("queue_depth", "queued_bytes", "commits", "commit_latency")


@options.store_command("stats")
def command(location: str, as_json: bool) -> None:
    """Count what the store holds, and say how much room it takes and what takes most.

    \b
    Example:
      lmstore stats agent.lmstore
    """
    with options.open_store(location) as store, progress("Counting"):
        stats = store.stats()
        held = {
            view: count for view in selection.views_of(store, None) if (count := view.count(""))
        }
    if as_json:
        fields = {k: v for k, v in asdict(stats).items() if k not in _OF_THIS_PROCESS}
        print_json({"kinds": {view.kind: count for view, count in held.items()}, **fields})
        return
    screen.print_lines(_overview(stats))
    rows = [[view.kind, _describe(view, count, stats)] for view, count in held.items()]
    _print_after_gap(["KIND", "HOLDS"], rows)
    headings = ["LARGEST SESSIONS", "CHECKPOINTS", "UNCOMPRESSED"]
    rows = [
        [_name(session), f"{session.checkpoints:,}", format_size(session.size)]
        for session in stats.largest_sessions
    ]
    _print_after_gap(headings, rows, *headings[1:])


def _overview(stats: Stats) -> Iterator[Line]:
    yield Line(
        f"Size: {format_size(stats.file_bytes)}, {format_size(stats.live_bytes)} of it in use"
    )
    if stats.readers:
        behind = counted(stats.reader_lag, "commit")
        yield Line(f"Reads in progress: {stats.readers}, the oldest {behind} behind")
    for mirror in stats.mirrors:
        error = f", after this error: {mirror.last_error}" if mirror.last_error else ""
        yield Line(f"Mirror {mirror.name}: {counted(mirror.lag, 'bundle')} behind{error}")
    if replica := stats.replica:
        error = f", after this error: {replica.last_error}" if replica.last_error else ""
        yield Line(f"Replica {replica.url}: {counted(replica.lag, 'commit')} behind{error}")


def _describe(view: View, count: int, stats: Stats) -> str:
    if not isinstance(view, CheckpointView):
        return counted(count, view.noun)
    checkpoints = stats.spaces.get(space_name(KINDS[view.kind].space), Counts()).checkpoints
    return f"{counted(count, view.noun)}, {counted(checkpoints, 'checkpoint')}"


def _name(session: SessionSize) -> str:
    if session.space == space_name(Space.USER):
        return session.id
    start, is_hashed, _ = session.id.removesuffix(PART_END).partition(HASH_MARK)
    return f"{start}{'…' if is_hashed else ''} ({session.space})"


def _print_after_gap(headings: list[str], rows: list[list[str]], *numeric: str) -> None:
    if rows:
        screen.print_lines([Line()])
        screen.print_table(headings, rows, numeric=numeric, always_aligned=True)
