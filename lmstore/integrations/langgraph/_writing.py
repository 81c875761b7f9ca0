"""The rules for storing checkpoints and pending writes, and for copying and deleting threads."""

from __future__ import annotations

from lmstore.checkpoints import records as rows
from lmstore.checkpoints.attachments import Attachments
from lmstore.checkpoints.chosen import copy_session
from lmstore.checkpoints.faces import CheckpointRules
from lmstore.checkpoints.lookup import Located
from lmstore.checkpoints.records import DATA, MESSAGES, METADATA, SUMMARY, Header
from lmstore.checkpoints.session import Session, create_session, open_session
from lmstore.codec.native import Buffer
from lmstore.codec.records import pack_fields
from lmstore.engines.base import Table
from lmstore.errors import AlreadyExistsError, ConflictError, InvalidArgumentError
from lmstore.integrations._names import is_hashed
from lmstore.integrations.langgraph import _records as records
from lmstore.integrations.langgraph._capture import Captured
from lmstore.integrations.langgraph._pins import Handover, split_needs
from lmstore.integrations.langgraph._records import SNAPSHOT, Outline, PendingWrite, Place, Value
from lmstore.integrations.langgraph._transcripts import Transcripts, TranscriptWrite
from lmstore.transaction import Transaction
from lmstore.writer.write import UNSET, Write

# Up to here, a diff and one more dirty page at each step cost more than the bytes that they save.
_INLINE_DATA_SIZE = 900


def _outline_of(session: Session, header: Header) -> Outline:
    return records.unpack_outline(session.read(header.refs[SUMMARY]))


def _last_holder(session: Session, channel: str, start: Header) -> Header:
    """Return the nearest ancestor with a delta channel's snapshot, or else `start`."""
    header, seen = start, set()
    while header.id not in seen and channel in (deltas := _outline_of(session, header).deltas):
        if deltas[channel]:
            return header
        seen.add(header.id)
        if not (parent := isinstance(header.parent, str) and session.locate(header.parent)):
            break
        header = parent.header
    return start


class _Put:
    """One checkpoint on its way into a session."""

    def __init__(
        self, place: Place, parent_id: str | None, captured: Captured, created: int | None
    ) -> None:
        self.place = place
        self.stored_id = place.stored_id
        self.parent_id = Place(*place[:2], parent_id).stored_id if parent_id else None
        self.captured = captured
        self.created = created
        self.metadata = records.pack_metadata(captured.metadata)
        channels = captured.channels.items()
        self.values = {n: v for n, v in channels if isinstance(v, Value)}
        self.transcripts = {n: v for n, v in channels if isinstance(v, TranscriptWrite)}
        self.snapshots = [n for n, v in self.values.items() if records.kind_of(v.shape) == SNAPSHOT]
        # A transcript is whole only once its parent's entries have been read.
        self.packed = None if self.transcripts else self.pack({})

    def pack(self, transcripts: dict[str, Value]) -> tuple[Buffer, int, bytes]:
        values = self.values | transcripts
        return records.pack_channels(
            self.captured.core, {name: values[name] for name in self.captured.channels}
        )

    def store(
        self,
        txn: Transaction,
        session: Session,
        packed: tuple[Buffer, int, bytes],
        parent: Located | None,
        old: Located | None,
    ) -> None:
        captured, base = self.captured, parent.header if parent else None
        known = {*captured.counted, *self.snapshots}
        if base:
            known.update(_outline_of(session, base).deltas)
        deltas = {name: name in captured.channels for name in sorted(known)}
        is_partial = any(name in captured.versioned and not held for name, held in deltas.items())
        is_older = parent is not None and (old is None or parent.position < old.position)
        needs = (parent.position,) if parent and is_partial and is_older else ()
        outline = records.pack_outline(Outline(self.place.namespace, deltas, bool(needs)))

        stream, count, data = packed
        holder = _last_holder(session, self.snapshots[0], base) if base and self.snapshots else base
        refs = (
            session.store(MESSAGES, stream, holder),
            data if len(data) <= _INLINE_DATA_SIZE else session.store(DATA, data, base),
            session.store(SUMMARY, outline, base),
            session.store(METADATA, self.metadata, base),
        )
        attached = Attachments(txn, session, self.stored_id, old and old.header).read()
        if old:
            header = old.header._replace(
                parent=self.parent_id,
                created=txn.now if self.created is None else self.created,
                message_count=count,
                refs=refs,
                needs=needs + split_needs(session, old.header)[1],
            )
            session.amend({old.position: header})
        else:
            handover = Handover(txn, session, self.stored_id)
            session.add(self.stored_id, self.parent_id, count, refs, needs, self.created)
            handover.finish()
        # Writes that came first can now be deltas, and those on replaced values must be made anew.
        attachments = Attachments(txn, session, self.stored_id, header if old else session.newest)
        for name, value in attached.items():
            if old or attachments.suits_a_delta(value):
                attachments.replace(name, value)


class ThreadWriting:
    def __init__(self, rules: CheckpointRules) -> None:
        self.rules = rules
        self.backend = rules.backend

    def name_of(self, thread_id: str) -> bytes:
        return self.rules.name_of(records.session_id_of(thread_id))

    def _reads(self, name: bytes, stored_id: str, key: bytes = b"") -> list[tuple[str, bytes]]:
        """Hint at what a write of one checkpoint gets, if the session still has its last owner."""
        owner = self.backend.memos.get(name).stored[0]
        return [
            (Table.CHECKPOINT_SESSIONS, name),
            (Table.CHECKPOINT_INDEX, rows.id_key(owner, stored_id)),
            (Table.CHECKPOINT_ATTACHMENTS, rows.attachment_prefix(owner, stored_id) + key),
        ]

    def _create(self, txn: Transaction, thread_id: str) -> Session:
        session = create_session(txn, self.backend.memos, self.name_of(thread_id))
        _note_thread_id(txn, session, thread_id)
        return session

    def put(
        self, place: Place, parent_id: str | None, captured: Captured, created: int | None = None
    ) -> Write[Exception | None]:
        """Store or replace a checkpoint. The result is why a transcript was refused, if one was."""
        name, memos = self.name_of(place.thread_id), self.backend.memos
        put = _Put(place, parent_id, captured, created)
        replayed = sorted((captured.counted & captured.versioned).difference(captured.channels))
        # An import, which gives the time, takes a thread as its old saver left it.
        must_find_parent = bool(replayed and parent_id) and created is None

        def apply(txn: Transaction) -> Exception | None:
            session = open_session(txn, memos, name)
            parent = session.locate(put.parent_id) if session and put.parent_id else None
            old = session.locate(put.stored_id) if session else None
            if must_find_parent and not parent:
                raise ConflictError(
                    f"thread {place.thread_id!r}: the delta channel {replayed[0]!r} would load "
                    f"incomplete, since the parent checkpoint {parent_id!r} was removed or is "
                    "not stored yet"
                )
            transcripts = Transcripts(txn, session, place.namespace)
            try:
                if put.transcripts and old:
                    transcripts.check_replay(put.transcripts, old.header)
                    return None
                packed = put.packed or put.pack(
                    transcripts.resolve(put.transcripts, parent and parent.header)
                )
            except (ConflictError, InvalidArgumentError) as refusal:
                return refusal  # Raising would undo the other writes of this commit too.
            session = session or self._create(txn, place.thread_id)
            transcripts.store(session)
            put.store(txn, session, packed, parent, old)
            return None

        promised = UNSET if put.transcripts or must_find_parent else None
        reads = self._reads(name, put.stored_id)
        return Write(apply, (rows.claim(name),), place.thread_id, promised, captured.size, reads)

    def put_writes(
        self, place: Place, task_id: str, writes: list[PendingWrite], created: int | None = None
    ) -> Write[None]:
        """Store a task's writes. A regular write keeps its first value, a special one its last."""
        name, stored_id = self.name_of(place.thread_id), place.stored_id
        key = records.attachment_name(records.check_name(task_id, "task_id"))

        def apply(txn: Transaction) -> None:
            session = open_session(txn, self.backend.memos, name)
            session = session or self._create(txn, place.thread_id)
            found = session.locate(stored_id)
            attachments = Attachments(txn, session, stored_id, found and found.header)
            earlier = attachments.read(key).get(key)
            kept = {w.idx: w for w in records.unpack_task(earlier).writes} if earlier else {}
            for write in writes:
                if write.idx < 0 or write.idx not in kept:
                    kept[write.idx] = write
            written = txn.now if created is None else created
            store = attachments.replace if earlier else attachments.add
            store(key, pack_fields((task_id, written, list(kept.values()))))

        size = sum(len(write.value.packed) for write in writes)
        reads = self._reads(name, stored_id, key)
        return Write(apply, (rows.claim(name),), place.thread_id, None, size, reads)

    def copy(self, source_id: str, target_id: str) -> Write[None]:
        source_name, target_name = self.name_of(source_id), self.name_of(target_id)

        def apply(txn: Transaction) -> None:
            if not (source := open_session(txn, self.backend.memos, source_name)):
                return
            if txn.has(Table.CHECKPOINT_SESSIONS, target_name):
                raise AlreadyExistsError(f"copy_thread: thread {target_id!r} already exists")
            copy = copy_session(txn, self.backend.memos, source, target_name)
            Attachments(txn, copy, "").delete(records.THREAD_ID)
            _note_thread_id(txn, copy, target_id)

        return Write(apply, (rows.claim(source_name), rows.claim(target_name)), source_id)

    def delete(self, thread_id: str) -> Write[None]:
        return self.rules.delete_session(records.session_id_of(thread_id))


def _note_thread_id(txn: Transaction, session: Session, thread_id: str) -> None:
    if is_hashed(records.session_id_of(thread_id)):
        encoded = thread_id.encode(errors="surrogatepass")
        Attachments(txn, session, "").add(records.THREAD_ID, encoded)
