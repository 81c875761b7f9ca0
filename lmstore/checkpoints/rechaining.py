"""Moves checkpoints off *stale* chains, which hold bytes that no checkpoint needs any more.

Each move is an ordinary write that changes a checkpoint's refs, and not its id, position or values.
A chain is deleted with its last ref, as always.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from lmstore.checkpoints import lookup, schema
from lmstore.checkpoints.forking import share_bytes
from lmstore.checkpoints.lookup import Located
from lmstore.checkpoints.schema import CheckpointRecord
from lmstore.checkpoints.session import SessionWriter, open_session
from lmstore.codec.framing import unpack_fields
from lmstore.codec.keys import END, Space, decode_number, encode_number
from lmstore.db.chain_reading import source_of
from lmstore.db.database import Database
from lmstore.db.removal import write_in_steps
from lmstore.db.revisions import Ref, Span, chain_state, size_of
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.engines.base import Table
from lmstore.errors import ConflictError

_MOVES_PER_STEP = 256
_MAX_ROUNDS = 100


class _Move(NamedTuple):
    """A position of None stands for whichever checkpoint is the newest by then."""

    name: bytes
    object_id: bytes
    chains: frozenset[int]
    is_copy: bool
    position: int | None = None


def leave_stale_chains(db: Database) -> set[bytes]:
    """Return the prefixes of the chains that were stale. No checkpoint uses them now."""
    stale = db.read(_find_stale)
    # Meanwhile, others may extend or fork a stale chain. A snapshot with no user of one ends that.
    for _ in range(_MAX_ROUNDS):
        if not stale or not (plan := db.read(partial(_plan, stale))):
            return stale
        write_in_steps(
            db,
            (last._replace(position=at) for last, positions in plan for at in (*positions, None)),
            step=_MOVES_PER_STEP,
            lock_key=lambda move: schema.lock_key(move.name),
            reads=lambda move: (),
            remove=_Mover(db).move,
        )
    raise ConflictError("sessions are forked faster than they can be compacted: try again later")


def _sessions(snapshot: Snapshot) -> Iterator[tuple[bytes, bytes, list[tuple[int, Span]]]]:
    """Yield names, object ids, and refs with their positions. A source comes before its forks."""
    names = snapshot.scan(Table.CHECKPOINT_SESSIONS, b"\0", END)
    for object_id, name in sorted((object_id, name) for name, object_id in names):
        stop = schema.session_record_key(object_id)
        refs = [
            (decode_number(key[len(object_id) :]), ref)
            for key, body in snapshot.scan(Table.CHECKPOINT_HEADERS, object_id, stop)
            for ref in schema.decode_checkpoint(body).refs
            if not isinstance(ref, bytes)
        ]
        yield name, object_id, refs


def _find_stale(snapshot: Snapshot) -> set[bytes]:
    """A chain is clean if each of its own revisions has a ref, and any source of it is clean."""
    clean, stale = set[bytes](), set[bytes]()
    for _, object_id, refs in _sessions(snapshot):
        spans: dict[int, set[tuple[int, int]]] = {}
        for _, (number, start, end, _) in refs:
            spans.setdefault(number, set()).add((start, end))
        in_use = lookup.revisions_of(snapshot, object_id)
        for number, used in spans.items():
            prefix = object_id + encode_number(number)
            retired = snapshot.get(Table.PAYLOADS, prefix + END)
            length = (unpack_fields(retired) if retired else chain_state(in_use, number))[0]
            source, shared = source_of(snapshot, prefix) or (None, 0)
            is_full = sum(end - start for start, end in used if start >= shared) == length - shared
            if is_full and (source is None or source in clean):
                clean.add(prefix)
            else:
                stale.update(_lineage(snapshot, prefix, clean, stale))
    return stale


def _lineage(snapshot: Snapshot, prefix: bytes, *known: set[bytes]) -> list[bytes]:
    """Return a chain and those that it was forked from, up to the first that is known."""
    found: list[bytes] = []
    link: tuple[bytes, int] | None = prefix, 0
    while link and not any(link[0] in each for each in known):
        found.append(link[0])
        link = source_of(snapshot, link[0])
    return found


def _plan(stale: set[bytes], snapshot: Snapshot) -> list[tuple[_Move, list[int]]]:
    """Return each session that uses a stale chain, with the positions of those checkpoints."""
    plan, clean = [], set[bytes]()
    for name, object_id, refs in _sessions(snapshot):
        chains, has_source = set(), False
        for number in {ref[0] for _, ref in refs}:
            prefix = object_id + encode_number(number)
            if lineage := _lineage(snapshot, prefix, clean, stale):
                link = source_of(snapshot, lineage[-1])
                (stale if link and link[0] in stale else clean).update(lineage)
            if prefix in stale:
                chains.add(number)
                has_source |= source_of(snapshot, prefix) is not None
        if chains:
            is_copy = has_source and not name.startswith(Space.USER)
            positions = sorted({position for position, ref in refs if ref[0] in chains})
            plan.append((_Move(name, object_id, frozenset(chains), is_copy), positions))
    return plan


class _Mover:
    """Remembers where one session's revisions went, so that an append is moved as an append."""

    def __init__(self, db: Database) -> None:
        self._cache = db.cache
        self._object_id = b""
        # By a stale revision's chain and start: the checkpoint and stream that now hold its value.
        self._moved: dict[tuple[int, int], tuple[Located, int]] = {}
        self._last: dict[int, tuple[int, int]] = {}  # By stream, the key that was added last.

    def move(self, txn: Transaction, move: _Move) -> bool:
        session = open_session(txn, self._cache, move.name)
        if not session or session.object_id != move.object_id:
            return False
        if self._object_id != move.object_id:
            self._object_id, self._moved, self._last = move.object_id, {}, {}
        if move.position is None:
            # Once the newest has moved, other writers go on from the new chain.
            if newest := session.locate_newest():
                self._move_values(session, move.chains, *newest)
            if move.is_copy:
                share_bytes(session)
        elif record := lookup.checkpoint_at(txn, move.object_id, move.position):
            self._move_values(session, move.chains, move.position, record)
        return True

    def _move_values(
        self, session: SessionWriter, chains: frozenset[int], position: int, old: CheckpointRecord
    ) -> None:
        stale = {
            stream: ref
            for stream, ref in enumerate(old.refs)
            if not isinstance(ref, bytes) and ref[0] in chains
        }
        if stale:
            refs = [
                self._store(session, stream, stale[stream]) if stream in stale else ref
                for stream, ref in enumerate(old.refs)
            ]
            new = old._replace(refs=tuple(refs))
            session.amend({position: new})
            for stream, ref in stale.items():
                self._moved[ref[:2]], self._last[stream] = (Located(position, new), stream), ref[:2]

    def _store(self, session: SessionWriter, stream: int, ref: Span) -> Ref:
        number, start, _, _ = ref
        if same := self._new_ref(session, (number, start)):
            return same
        distance, *steps = session.revisions.read_delta(ref) if start and self._moved else (0,)
        base = self._new_ref(session, (number, start - distance))
        if base and len(steps) == 3 and steps[:2] == [0, size_of(base)]:
            return session.revisions.extend(base, steps[2])
        base = base or self._new_ref(session, self._last.get(stream))
        return session.revisions.put(bytes(session.revisions.read(ref)), [base] if base else [])

    def _new_ref(self, session: SessionWriter, key: tuple[int, int] | None) -> Ref | None:
        """Return None unless the move was committed, and its checkpoint is still as it left it."""
        if key is None or key not in self._moved:
            return None
        (position, record), stream = self._moved[key]
        stored = lookup.checkpoint_at(session.txn, session.object_id, position)
        return record.refs[stream] if stored and stored[:-2] == record[:-2] else None
