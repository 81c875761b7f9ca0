"""Carries live objects across `os.fork`, where other threads vanish and their locks stay held."""

from __future__ import annotations

import os
from weakref import WeakSet


class ForkAware:
    """Gets called around every fork, once it has called `watch_forks`."""

    __slots__ = ("__weakref__",)

    # Higher floors pause first, since pausing may need the floors below.
    fork_floor = 0

    def watch_forks(self) -> None:
        _watchers.add(self)

    def before_fork(self) -> None:
        pass

    def after_fork_in_parent(self) -> None:
        pass

    def after_fork_in_child(self) -> None:
        pass


_watchers: WeakSet[ForkAware] = WeakSet()
_paused: list[ForkAware] = []


def _before() -> None:
    for watcher in sorted(_watchers, key=lambda watcher: -watcher.fork_floor):
        watcher.before_fork()
        _paused.append(watcher)


def _after_in_parent() -> None:
    while _paused:
        _paused.pop().after_fork_in_parent()


def _after_in_child() -> None:
    while _paused:
        _paused.pop().after_fork_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child
    )
