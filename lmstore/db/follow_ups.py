"""Work that a write leaves to the commit thread, such as sealing, and when each is due."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from time import monotonic
from typing import Any

from lmstore.util.settings import settings

NEVER, WHEN_QUIET, SOON = range(3)
# An object is quiet after this many commits to others, or after `settings.quiet_time`.
_QUIET_COMMITS = 16
# How many follow-ups share a commit: few while other writes may be waiting behind them.
_AT_ONCE, _AT_ONCE_WHEN_CLOSING = 4, 64

# A follow-up is called with whether its object is quiet, and with a function like `Database.read`.
# It returns `Write`s that change no value, so losing them loses nothing.
FollowUp = Callable[[bool, Callable[[Callable[[Any], Any]], Any]], list[Any]]


class FollowUps:
    """The waiting follow-ups, by their objects' lock keys. Use it under the queue's lock."""

    def __init__(self) -> None:
        self._soon: dict[bytes, FollowUp] = {}
        self._soon_at = 0.0
        # Least recently written first, each with the number and the time of its last commit.
        self._when_quiet: OrderedDict[bytes, tuple[FollowUp, int, float]] = OrderedDict()
        self._commits = 0

    def __len__(self) -> int:
        return len(self._when_quiet)

    def note_commit(
        self, writes: Iterable[Any], asked: Mapping[bytes, tuple[int, FollowUp]]
    ) -> bool:
        """Return whether something is now due earlier than before."""
        waiting, now, is_earlier = self._when_quiet, monotonic(), not self._when_quiet
        self._commits = commits = self._commits + 1
        for key, (when, follow_up) in asked.items():
            waiting[key] = follow_up, commits, now
            waiting.move_to_end(key)
            if when == SOON:
                if not self._soon:
                    is_earlier, self._soon_at = True, now + settings.follow_up_delay
                self._soon[key] = follow_up
        for write in writes:
            for key in write.lock_keys:
                if found := waiting.get(key):
                    waiting[key] = found[0], commits, now
                    waiting.move_to_end(key)
        return is_earlier or commits - next(iter(waiting.values()))[1] == _QUIET_COMMITS

    def _seconds_until_quiet(self) -> float:
        _, commit, time = next(iter(self._when_quiet.values()))
        is_passed_by = self._commits - commit >= _QUIET_COMMITS
        return 0 if is_passed_by else time + settings.quiet_time - monotonic()

    def seconds_until_due(self) -> float:
        quiet = self._seconds_until_quiet()
        return min(quiet, self._soon_at - monotonic()) if self._soon else quiet

    def take_due(self, is_closing: bool) -> list[Callable[[Any], list[Any]]]:
        due: list[Callable[[Any], list[Any]]] = []
        most = _AT_ONCE_WHEN_CLOSING if is_closing else _AT_ONCE
        while len(due) < most and self._when_quiet:
            if is_closing or self._seconds_until_quiet() <= 0:
                key, (follow_up, _, _) = self._when_quiet.popitem(last=False)
                self._soon.pop(key, None)
                due.append(partial(follow_up, True))
            elif self._soon and monotonic() >= self._soon_at:
                due.append(partial(self._soon.pop(next(iter(self._soon))), False))
            else:
                break
        return due
