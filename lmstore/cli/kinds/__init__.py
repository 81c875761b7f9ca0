"""The kinds of thing that a store holds, each behind one interface and loaded on demand."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from typing import TypeVar

import click

from lmstore.cli.exits import Exit, Failure
from lmstore.cli.kinds.base import Kind
from lmstore.cli.kinds.checkpoints import Checkpoints
from lmstore.cli.options import Decorator
from lmstore.errors import InvalidIdError
from lmstore.store import Store

K = TypeVar("K", bound=Kind)

_CLASSES = {
    "checkpoints": "checkpoints.Checkpoints",
    "sessions": "values.States",
    "entries": "values.Entries",
    "bundles": "bundles.Bundles",
    "langgraph": "langgraph.Threads",
    "langgraph-store": "langgraph_store.Items",
    "openai-agents": "logs.AgentsSessions",
    "adk": "logs.AdkSessions",
}
ALL = tuple(_CLASSES)
WITH_HISTORY = ("checkpoints", "langgraph")
WITH_MESSAGES = (*WITH_HISTORY, "openai-agents", "adk")


def kind_option(names: tuple[str, ...], help: str = "Only this kind") -> Decorator:
    return click.option(
        "-k",
        "--kind",
        "kind_name",
        type=click.Choice(names),
        metavar="KIND",
        help=f"{help}: {', '.join(names)}.",
    )


def load(store: Store, kind_name: str | None, names: Iterable[str] = ALL) -> list[Kind]:
    """Return the kind that was asked for, or else all of `names`."""
    kinds = []
    for name in [kind_name] if kind_name else names:
        module, _, cls = _CLASSES[name].partition(".")
        kinds.append(getattr(import_module(f"{__name__}.{module}"), cls)(store, name))
    return kinds


def holding(kinds: Iterable[K], id: str) -> list[K]:
    def has(kind: Kind) -> bool:
        try:
            return kind.has(id)
        except InvalidIdError:
            return False  # It may be a good id of another kind.

    return list(filter(has, kinds))


def not_found(store: Store, id: str, sought: list[Kind]) -> Failure:
    """Return an error that says what the user may have meant."""
    if others := holding(load(store, None), id):
        nouns = " or ".join(kind.noun for kind in sought)
        message = f"there is no {nouns} {id!r}, only the {others[0].noun} of that id"
    else:
        message = f"there is no {sought[0].noun if len(sought) == 1 else 'id'} {id!r} in this store"
        if similar := next(filter(None, (kind.first_under(id) for kind in sought)), None):
            message += f". Did you mean {similar!r}?"
    return Failure(message, Exit.NOT_FOUND)


def only(store: Store, id: str, kinds: list[Kind]) -> Kind:
    """Return the one of these kinds that holds `id`."""
    found = holding(kinds, id)
    if not found:
        raise not_found(store, id, kinds)
    if len(found) > 1:
        choices = " or ".join(f"--kind {kind.name}" for kind in found)
        raise Failure(f"{id!r} names more than one thing: add {choices}", Exit.BAD_INPUT)
    return found[0]


def history_of(store: Store, id: str, kind_name: str | None, namespace: str | None) -> Checkpoints:
    """Return the kind in which `id` has checkpoints."""
    names = WITH_HISTORY if namespace is None else ["langgraph"]
    kind = only(store, id, load(store, kind_name, names))
    if not isinstance(kind, Checkpoints):
        raise Failure(f"the {kind.noun} {id!r} has no checkpoints", Exit.BAD_INPUT)
    if namespace is not None:
        kind.use_namespace(id, namespace)
    return kind
