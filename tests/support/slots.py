"""Every place that a value can be stored in, behind one interface."""

from collections.abc import Callable
from typing import NamedTuple


class Slot(NamedTuple):
    write: Callable
    read: Callable


SLOTS = {
    "message": Slot(
        lambda store, value: store.checkpoints.put("id", ["first", value]),
        lambda store: store.checkpoints.get("id").messages[-1],
    ),
    "appended message": Slot(
        lambda store, value: store.checkpoints.append("id", [value]),
        lambda store: store.checkpoints.get("id").messages[-1],
    ),
    "data": Slot(
        lambda store, value: store.checkpoints.put("id", [], data=value),
        lambda store: store.checkpoints.get("id").data,
    ),
    "session": Slot(
        lambda store, value: store.sessions.save("id", {"key": value}),
        lambda store: store.sessions.load("id")["key"],
    ),
    "entry": Slot(
        lambda store, value: store.entries.put("id", value),
        lambda store: store.entries.load("id"),
    ),
}


def assert_empty(store):
    __tracebackhide__ = True
    stored = store.checkpoints.list_sessions() + store.sessions.ids() + store.entries.list()
    assert not stored, f"the store holds {stored}"
