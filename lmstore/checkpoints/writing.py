"""Writing checkpoints.

Each method runs in two parts. It first captures its arguments, on the caller's thread, by packing
them. It returns a `Write` whose `apply` later encodes the rows, inside a transaction.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from lmstore.checkpoints import ids, lookup, schema
from lmstore.checkpoints.capture import Addition, CachedSession, CapturedPut, Place
from lmstore.checkpoints.fast_path import append_fast_path, stage_fast_path
from lmstore.checkpoints.forking import fork_values
from lmstore.checkpoints.ids import ID_SIZE
from lmstore.checkpoints.lookup import Located
from lmstore.checkpoints.model import ThreadState
from lmstore.checkpoints.schema import DATA, MESSAGES, METADATA, SUMMARY
from lmstore.checkpoints.session import SessionWriter, create_session, delete_session, open_session
from lmstore.codec.framing import pack_fields
from lmstore.codec.keys import check_expect, decode_id, encode_id
from lmstore.codec.values import EMPTY_MAP, NIL, as_dict, as_list
from lmstore.db.api import Collection
from lmstore.db.transaction import Transaction
from lmstore.db.write import UNSET, Expect, Unset, Write, check_expected
from lmstore.engines.base import Table
from lmstore.errors import AlreadyExistsError, CorruptError, InvalidArgumentError

_NO_REFS = (b"", NIL, NIL, EMPTY_MAP)  # No messages, data, summary or metadata.


class CheckpointWriting(Collection):
    def _cached(self, session_id: str, what: str = "session_id") -> CachedSession:
        return self.db.cache.capture_state(self.space + encode_id(session_id, what), CachedSession)

    def _open_at(
        self, txn: Transaction, name: bytes, parent_id: str | Unset | None, expect: Expect
    ) -> tuple[SessionWriter, Located | None]:
        """Return the session, made if need be, and the parent of its next checkpoint."""
        session = open_session(txn, self.db.cache, name)
        if expect is not UNSET:
            _check_newest(session, name, expect)
        found = session.locate_newest() if session and parent_id is UNSET else None
        if isinstance(parent_id, str):
            found = session.locate(ids.parse(self.space, parent_id, "parent")) if session else None
            if not found:
                raise lookup.not_found("parent", parent_id, decode_id(name))
        return session or create_session(txn, self.db.cache, name), found

    def _finder(
        self, name: bytes, checkpoint_id: str, call: str
    ) -> Callable[[Transaction], tuple[SessionWriter, Located]]:
        """Check the id now. The result opens its checkpoint, or raises `NotFoundError`."""
        wanted = ids.parse(self.space, checkpoint_id, "checkpoint_id")

        def find(txn: Transaction) -> tuple[SessionWriter, Located]:
            session = open_session(txn, self.db.cache, name)
            if not session or not (found := session.locate(wanted)):
                raise lookup.not_found(call, checkpoint_id, decode_id(name))
            return session, found

        return find

    def _pack_metadata(self, metadata: Mapping[Any, Any]) -> bytes:
        return self.db.codec.pack(as_dict(metadata, "metadata"), "metadata")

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
        cached, codec, cache = self._cached(session_id), self.db.codec, self.db.cache
        if expect is not UNSET:
            check_expect(expect)
        if parent is not UNSET and parent is not None:
            ids.parse(self.space, parent, "parent")  # Raises unless it is a str.
        if type(messages) is not list:
            messages = as_list(messages, "messages")
        values = (
            NIL if data is None else codec.pack(data, "data"),
            NIL if summary is None else codec.pack(summary, "summary"),
            EMPTY_MAP if metadata is None else self._pack_metadata(metadata),
        )
        put, last, added = cached.capture_put(self.db, messages, values)
        stored_id, packed, count, _ = put
        last_id, _, last_count, last_values = last
        checkpoint_id = stored_id.hex()

        addition = None
        if (
            added is not None
            and (parent is UNSET or parent == last_id.hex())
            and (expect is UNSET or expect == last_id.hex())
        ):
            # In an `Addition`, a value that equals the parent's is empty.
            data = b"" if values[0] == last_values[0] else values[0]
            summary = b"" if values[1] == last_values[1] else values[1]
            packed_metadata = b"" if values[2] == last_values[2] else values[2]
            addition = (
                stored_id,
                count - last_count,
                added,
                data,
                summary,
                packed_metadata,
                last_values[0],
                False,
            )

        def apply(txn: Transaction) -> str:
            if not (addition and append_fast_path(cache, cached, addition, txn)):
                self._encode_put(txn, cached, put, last, added, parent, expect)
            return checkpoint_id

        may_be_refused = expect is not UNSET or (parent is not UNSET and parent is not None)
        # A queued put shares the previous put's buffer, so it holds only what it adds. One too
        # large to buffer counts whole: the previous put may have been refused, leaving it all.
        size = len(packed)
        if added is not None and size <= self.db.commit_queue.max_buffered_size:
            size = len(added)
        size += len(values[0]) + len(values[1]) + len(values[2])
        early_result = UNSET if may_be_refused else checkpoint_id
        write = Write(apply, cached.lock_keys, session_id, early_result, size, cached.reads)
        if addition:
            write.stage = partial(stage_fast_path, cache, cached, addition)
            write.outcome = checkpoint_id
        return write

    def _encode_put(
        self,
        txn: Transaction,
        cached: CachedSession,
        put: CapturedPut,
        last: CapturedPut,
        added: bytes | None,
        parent_id: str | Unset | None,
        expect: Expect,
    ) -> None:
        """The general path: store each value as a delta on the parent's."""
        stored_id, packed, count, (data, summary, metadata) = put
        last_id, last_packed, _, _ = last
        session, found = self._open_at(txn, cached.name, parent_id, expect)
        parent = found.record if found else None
        bases = session.bases(MESSAGES, parent)
        # If the parent is the previous put, just as this store wrote it, it need not be read.
        is_last = found and found.record.id == last_id
        is_known = found and is_last and _place(session, found) == cached.last_place
        messages = None
        if is_known and added is not None:
            with suppress(CorruptError):  # `put` needs no base, and starts a new chain.
                messages = session.revisions.extend(bases[0], added)
        if messages is None:
            known = {bases[0]: last_packed} if is_known else None
            messages = session.revisions.put(packed, bases, known)
        refs = (
            messages,
            session.store(DATA, data, parent),
            session.store(SUMMARY, summary, parent),
            session.store(METADATA, metadata, parent),
        )
        written = session.add(stored_id, parent and parent.id, count, refs)
        cached.last_place = _place(session, written)

    def append(
        self,
        session_id: str,
        messages: Sequence[Any],
        *,
        data: Any = UNSET,
        summary: Any = UNSET,
        metadata: Mapping[Any, Any] | None = None,
        parent: str | Unset | None = UNSET,
        expect: Expect = UNSET,
    ) -> Write[str]:
        """Save the newest checkpoint plus these messages, and return the new id.

        `data` and `summary` carry over unless given. The cost does not depend on the
        history's length, and concurrent appends all land. `parent` names another checkpoint to
        branch from, and `parent=None` makes a root.

            store.checkpoints.append("run-7", [reply])
        """
        cached, codec, cache = self._cached(session_id), self.db.codec, self.db.cache
        if expect is not UNSET:
            check_expect(expect)
        if parent is not UNSET and parent is not None:
            ids.parse(self.space, parent, "parent")  # Raises unless it is a str.
        messages = messages[:] if type(messages) is list else as_list(messages, "messages")
        count, added = len(messages), codec.pack_items(messages, "messages")
        data = b"" if data is UNSET else codec.pack(data, "data")
        summary = b"" if summary is UNSET else codec.pack(summary, "summary")
        packed_metadata = EMPTY_MAP if metadata is None else self._pack_metadata(metadata)
        number = next(cached.id_numbers)
        stored_id = number.to_bytes(ID_SIZE, "big")
        old_data = data and cached.replace_data(self.db, number, data)
        new_data = b"" if data == old_data else data
        addition = stored_id, count, added, new_data, summary, packed_metadata, old_data, False
        checkpoint_id = stored_id.hex()
        # The fast path takes a write only if the newest checkpoint has the preceding id.
        may_be_fast = expect is UNSET and parent is UNSET
        if not may_be_fast:
            preceding = ids.preceding(stored_id).hex()
            may_be_fast = expect in (preceding, UNSET) and parent in (UNSET, preceding)

        def apply(txn: Transaction) -> str:
            if not (may_be_fast and append_fast_path(cache, cached, addition, txn)):
                self._encode_append(txn, cached, addition, data, parent, expect)
            return checkpoint_id

        size = len(added) + len(data) + len(summary) + len(packed_metadata)
        early_result = UNSET if expect is not UNSET or isinstance(parent, str) else checkpoint_id
        write = Write(apply, cached.lock_keys, session_id, early_result, size, cached.reads)
        if may_be_fast:
            write.stage = partial(stage_fast_path, cache, cached, addition)
            write.outcome = checkpoint_id
        return write

    def _encode_append(
        self,
        txn: Transaction,
        cached: CachedSession,
        addition: Addition,
        data: bytes,
        parent_id: str | Unset | None,
        expect: Expect,
    ) -> None:
        """The general path: extend the parent's messages, as a rule without reading them."""
        stored_id, count, added, _, summary, metadata, *_ = addition
        session, found = self._open_at(txn, cached.name, parent_id, expect)
        parent = found.record if found else None
        old = parent.refs if parent else _NO_REFS
        revisions, base = session.revisions, old[MESSAGES]
        if parent != session.newest and revisions.is_oversized_for(base, len(added)):
            # Other branches fill the parent's chain, and would slow every read of this one.
            messages = session.store(MESSAGES, bytes(revisions.read(base)) + added, parent)
        else:
            messages = revisions.extend(base, added)
        refs = (
            messages,
            session.store(DATA, data, parent) if data else old[DATA],
            session.store(SUMMARY, summary, parent) if summary else old[SUMMARY],
            session.store(METADATA, metadata, parent),
        )
        count += parent.message_count if parent else 0
        written = session.add(stored_id, parent and parent.id, count, refs)
        cached.last_place = _place(session, written)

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
        """Start a new session with a copy of one checkpoint, and return the copy's id.

        The two sessions share the bytes, and either may be deleted.
        """
        name, cached = self.name_of(session_id), self._cached(new_session_id, "new_session_id")
        find, cache = self._finder(name, checkpoint_id, "fork"), self.db.cache
        new_name, stored_id = cached.name, next(cached.id_numbers).to_bytes(ID_SIZE, "big")

        def apply(txn: Transaction) -> str:
            source, found = find(txn)
            if txn.has(Table.CHECKPOINT_SESSIONS, new_name):
                raise AlreadyExistsError(f"fork: session {new_session_id!r} already exists")
            copy = create_session(txn, cache, new_name)
            refs = tuple(fork_values(source, found.record, copy))
            copy.add(stored_id, None, found.record.message_count, refs)
            return stored_id.hex()

        lock_keys = schema.lock_key(name), schema.lock_key(new_name)
        reads = (Table.CHECKPOINT_SESSIONS, name), *cached.reads
        return Write(apply, lock_keys, session_id, reads=reads)

    def pin(self, session_id: str, checkpoint_id: str) -> Write[None]:
        """Keep a checkpoint from `Retention`, `prune` and `cleanup_old`, until `unpin`.

        It does not count toward `keep_last`. A session with a pin also keeps its newest checkpoint.
        Deleting the session removes both.
        """
        return self._set_pin("pin", session_id, checkpoint_id)

    def unpin(self, session_id: str, checkpoint_id: str) -> Write[None]:
        """Let a checkpoint be pruned again. It must exist, but need not be pinned."""
        return self._set_pin("unpin", session_id, checkpoint_id)

    def _set_pin(self, call: str, session_id: str, checkpoint_id: str) -> Write[None]:
        name = self.name_of(session_id)
        find = self._finder(name, checkpoint_id, call)

        def apply(txn: Transaction) -> None:
            session, found = find(txn)
            if found.record.is_pinned != (call == "pin"):
                session.set_pin(found, call == "pin")

        reads = ((Table.CHECKPOINT_SESSIONS, name),)
        return Write(
            apply, (schema.lock_key(name),), session_id, reads=reads, is_delete=call == "unpin"
        )

    def delete(self, session_id: str, checkpoint_id: str) -> Write[None]:
        """Delete one checkpoint, pinned or not. It must exist, and all the others still load.

        The one before it may become the newest. A session left with none is deleted.
        """
        name, cache = self.name_of(session_id), self.db.cache
        find = self._finder(name, checkpoint_id, "delete")

        def apply(txn: Transaction) -> None:
            session, found = find(txn)
            session.remove(*found)
            if not (newest := session.locate_newest()):
                delete_session(txn, cache, name)
            elif newest.position < found.position:
                # `recent(before=)` takes a session's place in the order from its newest checkpoint.
                record = newest.record._replace(last_write_sequence=session.last_write_sequence)
                session.amend({newest.position: record})

        reads = ((Table.CHECKPOINT_SESSIONS, name),)
        return Write(apply, (schema.lock_key(name),), session_id, reads=reads, is_delete=True)

    def delete_session(self, session_id: str, *, expect: Expect = UNSET) -> Write[None]:
        """Delete a session and all its checkpoints, atomically. It need not exist."""
        name, cache = self.name_of(session_id), self.db.cache
        if expect is not UNSET:
            check_expect(expect)

        def apply(txn: Transaction) -> None:
            if expect is not UNSET:
                _check_newest(open_session(txn, cache, name), name, expect)
            delete_session(txn, cache, name)

        lock_keys, reads = (schema.lock_key(name),), ((Table.CHECKPOINT_SESSIONS, name),)
        early_result = None if expect is UNSET else UNSET
        return Write(apply, lock_keys, session_id, early_result, reads=reads, is_delete=True)


def _check_newest(session: SessionWriter | None, name: bytes, expect: str | None) -> None:
    newest = ids.show(session.newest.id) if session and session.newest else None
    check_expected("newest checkpoint", decode_id(name), expect, newest)


def _place(session: SessionWriter, checkpoint: Located) -> Place:
    return schema.session_record_key(session.object_id), pack_fields(checkpoint.record)
