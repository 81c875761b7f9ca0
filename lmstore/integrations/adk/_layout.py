"""The sessions of Google's ADK: a log of events each, and state for an app, a user or a session."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, repeat
from math import isfinite
from typing import Any, NamedTuple

from lmstore import ConflictError, NotFoundError, UnsupportedValueError
from lmstore.extension.logs import LogRecord, Logs
from lmstore.extension.names import id_part
from lmstore.extension.rows import PackedState, states, under
from lmstore.extension.toolkit import NIL, Snapshot, Transaction, Write, pack_fields
from lmstore.extension.values import through_json

_LOG, _STATE = b"l", b"s"
_NAME_BYTES = 128
_FIRST_PAGE = 8

# The state of an app, of a user and of a session, in that order and without prefixes.
States = Sequence[Mapping[str, Any]]


class Names(NamedTuple):
    app_name: str
    user_id: str
    session_id: str


class NewEvent(NamedTuple):
    timestamp: float
    json: str
    changes: States = ()


class StoredSession(NamedTuple):
    """`state` is merged, with `app:` and `user:` prefixes. Each event is JSON text."""

    record: LogRecord
    state: dict[str, Any]
    events: list[str]

    @property
    def update_time(self) -> float:
        """The timestamp of the last event, or of the session's creation."""
        return float(self.record.own["updated"])


def merge(
    app: Mapping[str, Any], user: Mapping[str, Any], session: Mapping[str, Any]
) -> dict[str, Any]:
    return {
        **session,
        **{f"app:{key}": value for key, value in app.items()},
        **{f"user:{key}": value for key, value in user.items()},
    }


class AdkSessions(Logs):
    """An event is stored as [timestamp, the greatest timestamp so far, JSON text].

    Events keep the order in which they were appended, so timestamps can go backwards. The second
    number never does, which lets a search by time stop early.
    """

    tag = _LOG

    def key_of(self, *names: str, kind: bytes = _LOG) -> bytes:
        parts = map(id_part, names, repeat(_NAME_BYTES), Names._fields)
        return self.space + kind + "".join(parts).encode()

    @classmethod
    def log_key_of(cls, key: bytes) -> bytes | None:
        # A session's record, events and state have three names in their keys. Shared states have
        # fewer. The names follow the space and the byte of the key's kind.
        names = key[2 : key.rfind(b"\0") + 1]
        return key[:1] + _LOG + names if names.count(b"\0") == 3 else None

    def state_keys(self, names: Sequence[str]) -> list[bytes]:
        return [self.key_of(*names[: depth + 1], kind=_STATE) for depth in range(len(names))]

    def _patches(self, names: Sequence[str], changes: States) -> dict[bytes, bytes]:
        pack = self.db.codec.pack_fields
        return {
            self.key_of(*names[:depth], kind=_STATE): pack(through_json(change, "state"), "state")
            for depth, change in enumerate(changes, 1)
            if change
        }

    def _patch(self, txn: Transaction, patches: Mapping[bytes, bytes]) -> None:
        for key, patch in patches.items():
            states.update(txn, self.db, key, patch)

    def _unpack_states(self, packed: Iterable[PackedState | None], id: str) -> list[dict[str, Any]]:
        return [state.unpack(self.db, id) if state else {} for state in packed]

    def _read_states(self, snapshot: Snapshot, names: Sequence[str]) -> list[dict[str, Any]]:
        keys = self.state_keys(names)
        states.prefetch(snapshot, keys)
        return self._unpack_states([states.get(snapshot, key) for key in keys], names[-1])

    def states(self, *names: str) -> list[dict[str, Any]]:
        """Return the app's state and then, as far as they are named, the user's and session's."""
        return self.db.read(partial(self._read_states, names=names), names[-1])

    def _since(
        self, snapshot: Snapshot, record: LogRecord, timestamp: float
    ) -> Iterator[tuple[float, str]]:
        """Yield the events with this timestamp or a later one, last appended first."""
        end, size = record.end, _FIRST_PAGE
        while end > record.first and record.own["greatest"] >= timestamp:
            start = max(record.first, end - size)
            page = self.read(snapshot, record._replace(first=start, end=end), None)
            for its_timestamp, greatest, text in reversed(self.unpack(record, page)):
                if greatest < timestamp:
                    return
                if its_timestamp >= timestamp:
                    yield its_timestamp, text
            end, size = start, 2 * size

    def load(
        self, names: Names, limit: int | None = None, since: float | None = None
    ) -> StoredSession | None:
        """Return a session with its last `limit` events among those stamped `since` or later."""
        key, name = self.key_of(*names), names.session_id

        def fetch(snapshot: Snapshot) -> StoredSession | None:
            if not (record := self.read_record(snapshot, key)):
                return None
            if since is None:
                packed = self.read(snapshot, record, limit)
                events = [text for _, _, text in self.unpack(record, packed)]
            else:
                found = islice(self._since(snapshot, record, since), limit)
                events = [text for _, text in found][::-1]
            return StoredSession(record, merge(*self._read_states(snapshot, names)), events)

        return self.db.read(fetch, name)

    def load_all(self, *names: str) -> list[StoredSession]:
        """Return an app's sessions, or one user's, without their events, from one snapshot."""
        app_key = self.key_of(*names[:1], kind=_STATE)

        def fetch(snapshot: Snapshot) -> tuple[list[LogRecord], dict[bytes, PackedState]]:
            packed = states.items(snapshot, *under(self.key_of(*names, kind=_STATE)))
            if app_key not in packed and (app_state := states.get(snapshot, app_key)):
                packed[app_key] = app_state
            return self.read_records(snapshot, *under(self.key_of(*names))), packed

        records, packed = self.db.read(fetch)
        sessions = []
        for record in records:
            # Shared states are decoded for each session, so that no two share a mutable value.
            its_states = map(packed.get, self.state_keys(record.names))
            state = merge(*self._unpack_states(its_states, record.names[-1]))
            sessions.append(StoredSession(record, state, []))
        return sessions

    def _pack_texts(self, events: Sequence[NewEvent]) -> list[bytes]:
        if not all(isfinite(event.timestamp) for event in events):
            raise UnsupportedValueError("an event's timestamp must be a finite number")
        return [self.db.codec.pack(event.json, "event") for event in events]

    def _add_event(
        self, txn: Transaction, record: LogRecord, timestamp: float, text: bytes
    ) -> LogRecord:
        greatest = max(record.own["greatest"], timestamp) if record.length else timestamp
        packed = pack_fields((timestamp, greatest, None)).removesuffix(NIL) + text
        own = {"updated": timestamp, "greatest": greatest}
        return self.add(txn, record, [packed])._replace(own=own)

    def create(
        self,
        names: Names,
        initial: States,
        created: float,
        *,
        events: Sequence[NewEvent] = (),
        updated: float | None = None,
        written: int | None = None,
        replacing: str | None = None,
    ) -> Write[str]:
        """Store a new session, update the shared states, and return the session's revision.

        An import passes `events`, whose state changes are not applied again, ADK's time of the
        last update as `updated`, and lmstore's as `written`. It may overwrite the session whose
        revision is `replacing`.
        """
        key, patches = self.key_of(*names), self._patches(names, initial)
        texts, microseconds = self._pack_texts(events), int(created * 10**6)

        def apply(txn: Transaction) -> str:
            self.make_room(txn, key, names.session_id, replacing)
            record = LogRecord(key, list(names), microseconds, own={"greatest": created})
            for event, text in zip(events, texts, strict=True):
                record = self._add_event(txn, record, event.timestamp, text)
            record.own["updated"] = created if updated is None else updated
            self._patch(txn, patches)
            return self.save(txn, record, written)

        size = sum(map(len, [*patches.values(), *texts]))
        return self.write(apply, names.session_id, [key, *patches], size=size)

    def _last_id(self, snapshot: Snapshot, record: LogRecord) -> str | None:
        events = self.unpack(record, self.read(snapshot, record, 1))
        return next((json.loads(text).get("id", "") for _, _, text in events), None)

    def append(
        self,
        names: Names,
        events: Sequence[NewEvent],
        revision: str | None,
        seen: float,
        last_id: str | None = None,
    ) -> Write[tuple[str, float, list[bool]]]:
        """Add events and apply their changes, if the session's revision is still `revision`.

        Without a revision, the rule is `DatabaseSessionService`'s: the session must not have been
        updated after `seen`, or else its last event must have the id `last_id`. Returns the new
        revision, the time of the update, and for each event whether it was new.
        """
        key, name = self.key_of(*names), names.session_id
        patches = [self._patches(names, event.changes) for event in events]
        texts = self._pack_texts(events)

        def apply(txn: Transaction) -> tuple[str, float, list[bool]]:
            if not (record := self.read_record(txn, key)):
                raise NotFoundError(f"there is no session {name!r}")
            is_stale = record.revision != revision
            if revision is None:
                is_stale = record.own["updated"] > seen and self._last_id(txn, record) != last_id
            if is_stale:
                raise ConflictError(f"session {name!r} has changed since it was loaded")
            are_new = []
            for event, text, its_patches in zip(events, texts, patches, strict=True):
                are_new.append(event[:2] not in self._since(txn, record, event.timestamp))
                if are_new[-1]:
                    record = self._add_event(txn, record, event.timestamp, text)
                    self._patch(txn, its_patches)
            new = self.save(txn, record) if any(are_new) else record.revision
            return new, record.own["updated"], are_new

        keys = {key}.union(*patches)
        return self.write(apply, name, keys, size=sum(map(len, texts)))

    def update_shared(self, names: Sequence[str], change: Mapping[str, Any]) -> Write[None]:
        """Set keys in the state of an app, given its name, or of a user, given both names."""
        patches = self._patches(names, [*[{}] * (len(names) - 1), change])
        return self.write(partial(self._patch, patches=patches), names[-1], patches)

    def remove(self, txn: Transaction, key: bytes) -> bool:
        # Every write to a session's own state also locks its log, so the log's lock is enough.
        state_key = self.space + _STATE + key.removeprefix(self.space + _LOG)
        states.delete(txn, self.db, state_key)
        return super().remove(txn, key)

    def delete(self, names: Names) -> Write[bool]:
        """Delete a session, but no shared state, and return whether there was one."""
        key = self.key_of(*names)
        keys = [key, self.key_of(*names, kind=_STATE)]
        return self.write(partial(self.remove, key=key), names.session_id, keys, is_delete=True)
