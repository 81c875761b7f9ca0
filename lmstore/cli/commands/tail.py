"""`lmstore tail`."""

from collections.abc import Iterator
from string import hexdigits
from typing import Any

import click

from lmstore.cli import options, screen, selection
from lmstore.cli.output import note, print_json, safe, wait_for_reader
from lmstore.cli.rendering import Renderer
from lmstore.cli.screen import Line
from lmstore.db.notice import Watch
from lmstore.entries.suffixes import SUFFIX_SIZE
from lmstore.extension.view import ConversationView, View
from lmstore.store.store import Store
from lmstore.store.views.comparison import changes_between

_KINDS = (*selection.WITH_MESSAGES, "entries")
_MIN_PAUSE = 0.01  # Between two reads, however busy the store is.
_PIPE_CHECK_SECONDS = 0.25
_CALLS_LOOKED_BACK = 32  # A tool's result is shown under the name that an earlier call gave.


@options.store_command("tail")
@click.argument("id", metavar="SESSION|PREFIX")
@click.option("-f", "--follow", is_flag=True, help="Go on printing what is added, until Ctrl-C.")
@click.option(
    "-n",
    "--last",
    "count",
    type=options.count,
    default=10,
    metavar="N",
    help="Start with the last N.  [default: 10]",
)
@selection.kind_option(_KINDS)
@options.namespace
@options.full
def command(
    location: str,
    id: str,
    follow: bool,
    count: int,
    kind: str | None,
    namespace: str | None,
    full: bool,
    as_json: bool,
) -> None:
    """Print the last messages of a session, or else the last entries under a prefix.

    \b
    Example:
      lmstore tail agent.lmstore run-7 -f
      lmstore tail agent.lmstore audit:run-7: -n 50 --json
    """
    with options.open_store(location) as store:
        sought = selection.views_of(store, kind, _KINDS)
        watch = Watch(sought[0].db)
        if not (view := _choose(store, sought, id)):
            if not follow:
                raise selection.not_found(store, id, sought)
            note(f"Waiting for {id!r} to be written.")
            while not (view := _choose(store, sought, id)):
                _wait_for_commit(watch)
            count = 2**62  # All of it is new.
        selection.use_namespace(view, id, namespace)
        renderer = None if as_json else Renderer(full=full)
        if not isinstance(view, ConversationView):
            reads = _print_entries(view, id, count, renderer, warns=follow)
        elif follow:
            reads = _follow_messages(view, id, count, renderer)
        else:
            first, messages = view.last_messages(id, count + _CALLS_LOOKED_BACK)
            if renderer:
                renderer.note_calls(messages)
            for index in range(max(0, len(messages) - count), len(messages)):
                _print_message(view, id, first + index, messages[index], renderer)
            return
        for _ in reads:
            if not follow:
                break
            _wait_for_commit(watch)


def _wait_for_commit(watch: Watch) -> None:
    wait_for_reader(_MIN_PAUSE)
    while not watch.wait(_PIPE_CHECK_SECONDS):
        wait_for_reader(0)


def _choose(store: Store, sought: list[View], id: str) -> View | None:
    conversations: list[View] = [view for view in sought if isinstance(view, ConversationView)]
    if any(view.holds(id) for view in conversations):
        return selection.only(store, id, conversations)
    logs = (view for view in sought if view not in conversations)
    return next((view for view in logs if view.first_under(id)), None)


def _print_message(
    view: View, id: str, index: int, message: Any, renderer: Renderer | None
) -> None:
    if renderer:
        screen.print_lines([*renderer.message(index + 1, message), Line()])
    else:
        print_json(
            {"kind": view.kind, "id": id, "index": index, **view.to_json({"message": message})}
        )


def _follow_messages(
    view: ConversationView, id: str, count: int, renderer: Renderer | None
) -> Iterator[None]:
    """Print the new and edited messages, then yield, and repeat."""
    seen: str | None = None
    known: list[bytes] | None = None
    while True:
        for version, messages in view.changes(id, seen):
            packed = view.db.codec.pack_each(messages, "messages")
            if known is None:
                new = list(range(len(messages))[max(0, len(messages) - count) :])
                if renderer:
                    renderer.note_calls(messages)
            else:
                new = [at for change in changes_between(known, packed) for at in change.added]
            seen, known = version, packed
            for index in new:
                _print_message(view, id, index, messages[index], renderer)
        yield


def _print_entries(
    view: View, prefix: str, count: int, renderer: Renderer | None, *, warns: bool
) -> Iterator[None]:
    entries = view.collections.entries
    newest = entries.list(prefix, limit=count + 1, reverse=True)
    sample = [*entries.list(prefix, limit=1), *newest]
    if warns and not all(_was_appended(id, prefix) for id in sample):
        note("Not all of these were appended with this prefix: only ids that sort last will show.")
    last = newest[count] if len(newest) > count else None
    while True:
        for id in view.ids(prefix, last):
            last = id
            if not (detail := view.read(id)):
                continue
            if renderer:
                heading = Line(safe(f"{id}  {detail.heading}"), "bold")
                screen.print_lines([heading, *renderer.value(detail.contents["value"])])
            else:
                value = view.to_json(detail.contents)
                print_json({"kind": view.kind, "id": id, **detail.facts, **value})
        yield


def _was_appended(id: str, prefix: str) -> bool:
    suffix = id[len(prefix) :]
    return len(suffix) == SUFFIX_SIZE and not suffix.strip(hexdigits)
