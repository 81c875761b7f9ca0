"""The rules for writing checkpoints: each captures its arguments and returns a `Write`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any, cast

from lmstore.checkpoints import ids, lookup, records
from lmstore.checkpoints.model import ThreadState
from lmstore.checkpoints.records import DATA, MESSAGES, METADATA, SUMMARY, Header
from lmstore.checkpoints.session import Session, create_session, delete_session, open_session
from lmstore.checkpoints.step import take_step
from lmstore.checkpoints.trail import NO_CAPTURE, Others, pack_history, trail_of
from lmstore.codec.keys import check_expect
from lmstore.codec.values import EMPTY_MAP, NIL, as_dict, as_list
from lmstore.engines.base import Table
from lmstore.errors import AlreadyExistsError, InvalidArgumentError
from lmstore.faces import Rules
from lmstore.transaction import Transaction
from lmstore.writer.write import UNSET, Expect, Unset, Write, check_expected

_NO_REFS = (b"", NIL, NIL, EMPTY_MAP)
_CARRIED_OVER = (b"", b"", b"")
_UNWEIGHED = 256  # A memo's fixed weight allows for values this small.


def _changed(old: Others, new: Others) -> Others:
    if old == new:
        return _CARRIED_OVER
    data, summary, metadata = (
        b"" if was == now else now for was, now in zip(old, new, strict=True)
    )
    return data, summary, metadata


def _is_just_before(stored: bytes, wanted: str | None) -> bool:
    return wanted == ids.preceding(stored).hex()


def _check_newest(session_id: str, session: Session | None, expect: str | None) -> None:
    found = ids.show(session.newest.id) if session and session.newest else None
    check_expected("newest checkpoint", session_id, expect, found)


class CheckpointWriting(Rules):
    def _pack_metadata(self, metadata: Mapping[Any, Any]) -> bytes:
        return self.backend.codec.pack(as_dict(metadata, "metadata"), "metadata")

    def put(
        self,
        session_id: str,
        messages: Sequence[Any],
        *,
        data: Any = None,
        summary: Any = None,
        metadata: Mapping[Any, Any] | None = None,
        parent: str | Unset | None = UNSET,
        expect: Expect = UNSET,
    ) -> Write[str]:
        """Save a checkpoint of exactly what is given, and return its id.

        Only what differs from the parent is stored, edits made in place included. The parent
        is the newest checkpoint unless one is named; `parent=None` makes a root.

            checkpoint_id = store.checkpoints.put("run-7", messages, data={"step": 1})
        """
        name, codec, memos = self.name_of(session_id), self.backend.codec, self.backend.memos
        if expect is not UNSET:
            check_expect(expect)
        is_named = parent is not UNSET and parent is not None
        named_parent = ids.parse(self.space, cast(str, parent), "parent") if is_named else None
        messages = as_list(messages, "messages")
        others = (
            NIL if data is None else codec.pack(data, "data"),
            NIL if summary is None else codec.pack(summary, "summary"),
            EMPTY_MAP if metadata is None else self._pack_metadata(metadata),
        )
        trail = trail_of(memos, name)
        try:
            last_id, last_history, last_count, last_others = trail.captures.pop()
        except IndexError:
            last_id, last_history, last_count, last_others = NO_CAPTURE
        history, count, added = pack_history(codec, messages, last_history)
        stored = trail.take_id()
        checkpoint_id = stored.hex()
        trail.captures = [(stored, history, count, others)]
        others_size = len(others[0]) + len(others[1]) + len(others[2])
        if history.obj is not last_history.obj or others_size > _UNWEIGHED:
            memos.weigh_trail(name, sys.getsizeof(history.obj) + others_size)

        def apply(txn: Transaction) -> str:
            if (
                added is not None
                and ids.distance(last_id, stored) == 1
                and (parent is UNSET or _is_just_before(stored, parent))
                and (expect is UNSET or _is_just_before(stored, expect))
                and take_step(
                    txn, trail, stored, count - last_count, added, _changed(last_others, others)
                )
            ):
                return checkpoint_id
            session = open_session(txn, memos, name)
            if expect is not UNSET:
                _check_newest(session_id, session, expect)
            base: Header | None = session.newest if session and parent is UNSET else None
            if named_parent is not None:
                if not (found := session and session.locate(named_parent)):
                    raise lookup.not_found("parent", str(parent), session_id)
                base = found.header
            session = session or create_session(txn, memos, name)
            known = {base.refs[MESSAGES]: last_history} if base and base.id == last_id else None
            refs = (
                session.revisions.put(history, session.bases(MESSAGES, base), known),
                session.store(DATA, others[0], base),
                session.store(SUMMARY, others[1], base),
                session.store(METADATA, others[2], base),
            )
            session.add(stored, base.id if base else None, count, refs)
            trail.place = records.head_key(session.owner), session.rank
            return checkpoint_id

        return Write(
            apply,
            trail.claims,
            session_id,
            UNSET if is_named or expect is not UNSET else checkpoint_id,
            others_size + len(history if added is None else added),
            trail.reads,
        )

    def append(
        self,
        session_id: str,
        messages: Sequence[Any],
        *,
        data: Any = UNSET,
        summary: Any = UNSET,
        metadata: Mapping[Any, Any] | None = None,
        expect: Expect = UNSET,
    ) -> Write[str]:
        """Save the newest checkpoint plus these messages, and return the new id.

        `data` and `summary` carry over unless given. The cost does not depend on the
        history's length, and concurrent appends all land.

            store.checkpoints.append("run-7", [reply])
        """
        name, codec, memos = self.name_of(session_id), self.backend.codec, self.backend.memos
        if expect is not UNSET:
            check_expect(expect)
        messages = messages[:] if type(messages) is list else as_list(messages, "messages")
        count = len(messages)
        added = codec.pack_items(messages, "messages")
        others = new_data, new_summary, new_metadata = (
            b"" if data is UNSET else codec.pack(data, "data"),
            b"" if summary is UNSET else codec.pack(summary, "summary"),
            EMPTY_MAP if metadata is None else self._pack_metadata(metadata),
        )
        trail = trail_of(memos, name)
        stored = trail.take_id()
        checkpoint_id = stored.hex()

        def apply(txn: Transaction) -> str:
            may_step = expect is UNSET or _is_just_before(stored, expect)
            if may_step and take_step(txn, trail, stored, count, added, others):
                return checkpoint_id
            session = open_session(txn, memos, name)
            if expect is not UNSET:
                _check_newest(session_id, session, expect)
            session = session or create_session(txn, memos, name)
            base = session.newest
            old = base.refs if base else _NO_REFS
            refs = (
                session.revisions.extend(old[MESSAGES], added),
                session.store(DATA, new_data, base) if new_data else old[DATA],
                session.store(SUMMARY, new_summary, base) if new_summary else old[SUMMARY],
                session.store(METADATA, new_metadata, base),
            )
            if base:
                session.add(stored, base.id, base.message_count + count, refs)
            else:
                session.add(stored, None, count, refs)
            trail.place = records.head_key(session.owner), session.rank
            return checkpoint_id

        return Write(
            apply,
            trail.claims,
            session_id,
            checkpoint_id if expect is UNSET else UNSET,
            len(added) + len(new_data) + len(new_summary) + len(new_metadata),
            trail.reads,
        )

    def put_state(
        self, session_id: str, state: ThreadState, *, expect: Expect = UNSET
    ) -> Write[str]:
        """Like `put`, from a `ThreadState`."""
        if not isinstance(state, ThreadState):
            raise InvalidArgumentError(f"state must be a ThreadState, not {type(state).__name__}")
        return self.put(
            session_id,
            state.messages,
            data=state.data,
            summary=state.summary,
            metadata=state.metadata,
            expect=expect,
        )

    def fork(self, session_id: str, checkpoint_id: str, new_session_id: str) -> Write[str]:
        """Start a new session with a copy of one checkpoint, and return the copy's id."""
        name, new_name = self.name_of(session_id), self.name_of(new_session_id, "new_session_id")
        wanted, memos = ids.parse(self.space, checkpoint_id, "checkpoint_id"), self.backend.memos
        stored = trail_of(memos, new_name).take_id()

        def apply(txn: Transaction) -> str:
            source = open_session(txn, memos, name)
            if not source or not (found := source.locate(wanted)):
                raise lookup.not_found("fork", checkpoint_id, session_id)
            if txn.has(Table.CHECKPOINT_SESSIONS, new_name):
                raise AlreadyExistsError(f"fork: session {new_session_id!r} already exists")
            copy = create_session(txn, memos, new_name)
            messages, *others = map(source.revisions.read, found.header.refs)
            refs = (
                copy.revisions.put(messages),
                # A view that is remembered would keep its whole chain in memory.
                *(copy.store(i, bytes(value), None) for i, value in enumerate(others, DATA)),
            )
            copy.add(stored, None, found.header.message_count, refs)
            return stored.hex()

        claims = records.claim(name), records.claim(new_name)
        reads = (Table.CHECKPOINT_SESSIONS, name), (Table.CHECKPOINT_SESSIONS, new_name)
        return Write(apply, claims, session_id, reads=reads)

    def delete_session(self, session_id: str) -> Write[None]:
        """Delete a session and all its checkpoints, atomically. It need not exist."""
        name, memos = self.name_of(session_id), self.backend.memos

        def apply(txn: Transaction) -> None:
            delete_session(txn, memos, name)

        reads = ((Table.CHECKPOINT_SESSIONS, name),)
        return Write(apply, (records.claim(name),), session_id, None, reads=reads, is_delete=True)
