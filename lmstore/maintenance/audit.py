"""Checks the rows of one snapshot: their checksums, chains, counts and indexes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from lmstore.checkpoints import ids, indexes, lookup, schema
from lmstore.checkpoints.indexes import Indexer, Indexers
from lmstore.checkpoints.lookup import Located
from lmstore.checkpoints.schema import SessionRecord
from lmstore.codec.framing import Row, unpack_fields
from lmstore.codec.keys import END, Space, decode_number, encode_number, split_object_id
from lmstore.db import expiry_index, sharing
from lmstore.db.chain_reading import ChainState, size_of_row, split_row_key
from lmstore.db.revisions import Ref, RevisionsState
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.entries import schema as entries
from lmstore.entries.live import is_current
from lmstore.errors import CorruptError
from lmstore.maintenance.items import Tally
from lmstore.maintenance.reports import Kind, Problem, VerifyReport, problem_in
from lmstore.maintenance.scans import EVERYTHING, ignore_bad_row, scan, scan_keys, under
from lmstore.maintenance.walker import Walker
from lmstore.sessions import schema as states

_OBJECT_TABLES = (
    Table.CHECKPOINT_HEADERS,
    Table.CHECKPOINT_INDEX,
    Table.CHECKPOINT_ATTACHMENTS,
    Table.PAYLOADS,
)


class _Object(NamedTuple):
    """The session, state or entry that a row belongs to."""

    kind: Kind
    name: bytes


def audit(snapshot: Snapshot, indexers: Indexers, known: Iterable[Problem] = ()) -> VerifyReport:
    """`known` are problems that were found below the rows, and start the report."""
    return _Audit(snapshot, indexers, known).run()


def unreachable_rows(indexers: Indexers, snapshot: Snapshot) -> list[tuple[str, bytes]]:
    """Return the table and key of each row that nothing refers to, or none if there is damage."""
    check = _Audit(snapshot, indexers, ())
    return check.unreachable if check.run().ok else []


def _require(is_true: object, message: str) -> None:
    if not is_true:
        raise CorruptError(message)


def _check_indexed(
    snapshot: Snapshot, indexer: Indexer, object_id: bytes, record: SessionRecord
) -> list[bytes]:
    """Check that a session is in just the lists that it belongs in, and return its rows' keys."""
    space, wrong = object_id[:1], "its rows in the indexes on metadata are wrong"
    keys, rows = indexes.read_membership(snapshot, object_id) or ((), ())
    definitions = indexes.read_definitions(snapshot, space)
    _require(all(key in keys for key, state in definitions.items() if state is True), wrong)
    _require(record.is_indexed == (bool(keys) and space == Space.USER), wrong)
    expected: tuple[bytes, ...] = ()
    if keys and record.newest:
        session = snapshot, object_id, record.last_write_sequence, record.newest
        expected = indexer(indexes.Indexed(*session, keys, rows, None))
    listed = [indexes.lists_prefix(space) + row for row in rows]
    bodies = {snapshot.get(indexes.TABLE, key) for key in listed}
    _require(rows == expected and bodies <= {object_id + record.name}, wrong)
    return listed


class _Audit:
    """The walker rebuilds every value. The other checks cover the rows that only writes read."""

    def __init__(self, snapshot: Snapshot, indexers: Indexers, known: Iterable[Problem]) -> None:
        self._snapshot = snapshot
        self._indexers = indexers
        self._problems = dict.fromkeys(known)
        self._damaged: set[tuple[Kind, str | None, str | None]] = set()
        self._objects: dict[bytes, _Object] = {}  # By object id, chain prefix or index key.
        self.unreachable: list[tuple[str, bytes]] = []
        self._walker = Walker(snapshot, self._report)
        self._last_sequence = self._walker.counter()

    def _report(self, problem: Problem) -> None:
        self._problems[problem] = None
        self._damaged.add((problem.kind, problem.space, problem.id))

    def _report_once(self, obj: _Object, cause: CorruptError) -> None:
        """Report an object unless it is reported already."""
        problem = problem_in(*obj, cause)
        if (problem.kind, problem.space, problem.id) not in self._damaged:
            self._report(problem)

    def run(self) -> VerifyReport:
        tally, walker = Tally(), self._walker
        for space in walker.spaces():
            for name, object_id in walker.sessions(under(space)):
                tally.add_all(walker.session(name, object_id))
                self._objects[object_id] = obj = _Object("checkpoints", name)
                try:
                    self._check_session(obj, object_id)
                except CorruptError as error:
                    self._report_once(obj, error)
            tally.add_all(walker.states(under(space)))
            tally.add_all(walker.entries(under(space)))
        self._check_states()
        self._check_entries()
        self._check_remaining_rows()
        problems, unreachable = tuple(self._problems), len(self.unreachable)
        return VerifyReport(problems=problems, checked=tally.counts(), unreachable_rows=unreachable)

    def _check_session(self, obj: _Object, object_id: bytes) -> None:
        snapshot, name = self._snapshot, obj.name
        record = lookup.read_session_record(snapshot, object_id)
        hint = schema.hint_prefix(name[:1], ids.session_hint(name)) + object_id
        for key, body in (
            (schema.recent_key(name[:1], record.last_write_sequence), object_id + name),
            (hint, b""),
        ):
            self._objects[key] = obj
            _require(snapshot.get(Table.CHECKPOINT_INDEX, key) == body, "an index row is missing")
        _require(snapshot.get(Table.CHECKPOINT_SESSIONS, name) == object_id, "its name is missing")
        _require(record.name == name, "its session record belongs to another session")
        self._check_sequence(record.last_write_sequence)
        refs = (
            ref for _, each in self._indexed_checkpoints(object_id, record) for ref in each.refs
        )
        self._check_chains(obj, object_id, record.revisions, refs)
        if indexer := self._indexers.get(name[:1]):
            listed = _check_indexed(snapshot, indexer, object_id, record)
            self._objects.update(dict.fromkeys(listed, obj))

    def _indexed_checkpoints(self, object_id: bytes, session: SessionRecord) -> Iterator[Located]:
        """Yield a session's checkpoint records, checked against its index and session record."""
        snapshot = self._snapshot
        rows = scan(snapshot, Table.CHECKPOINT_INDEX, under(object_id), ignore_bad_row)
        index = {
            key: decode_number(body)
            for key, body in rows
            if key != indexes.membership_key(object_id)
        }
        dependent_count: Counter[int] = Counter()
        last: Located | None = None
        bounds = object_id, schema.session_record_key(object_id)
        for key, body in scan(snapshot, Table.CHECKPOINT_HEADERS, bounds, ignore_bad_row):
            position, record = decode_number(key[len(object_id) :]), schema.decode_checkpoint(body)
            in_run = (
                last is not None
                and position == last.position + 1
                and ids.distance(last.record.id, record.id) == 1
            )
            listed = index.pop(schema.id_key(object_id, record.id), position if in_run else None)
            _require(listed == position, f"the index does not lead to {ids.show(record.id)!r}")
            if dependents := record.dependent_count % schema.PIN:
                dependent_count[position] = dependents
            for dependency in record.depends_on:
                if dependency in dependent_count or lookup.checkpoint_at(
                    snapshot, object_id, dependency
                ):
                    dependent_count[dependency] -= 1
            yield (last := Located(position, record))
        _require(not index, "its index lists a checkpoint that is gone")
        _require(not any(dependent_count.values()), "its counts of dependent checkpoints are wrong")
        is_newest = (
            last == (session.newest_position, session.newest) if last else not session.newest
        )
        _require(is_newest, "its session record does not describe its newest checkpoint")
        is_ahead = not last or last.position < session.next_position
        _require(is_ahead, "its session record is behind its checkpoints")

    def _check_sequence(self, number: int) -> None:
        is_taken = self._last_sequence is None or number <= self._last_sequence
        _require(is_taken, "the store's counter is behind it, and would reuse a number")

    def _check_chains(
        self, obj: _Object, object_id: bytes, revisions: RevisionsState, refs: Iterable[Ref]
    ) -> None:
        """Check each chain's refcount: one that is too low would delete a chain still in use."""
        self._check_sequence(decode_number(object_id[1:]))
        refcounts: Counter[int] = Counter()
        ends: Counter[int] = Counter()
        for ref in refs:
            if not isinstance(ref, bytes):
                refcounts[ref[0]] += 1
                ends[ref[0]] = max(ends[ref[0]], ref[2])
        current = dict(revisions[1])
        for number, count in refcounts.items():
            prefix = object_id + encode_number(number)
            self._objects[prefix] = obj
            body = None if number in current else self._snapshot.get(Table.PAYLOADS, prefix + END)
            if not (state := unpack_fields(body) if body else current.get(number)):
                raise CorruptError("the record of a payload's state is missing")
            is_right = state[3] == count and state[0] >= ends[number] and number < revisions[0]
            _require(is_right, "the record of a payload's state does not match its use")
            self._check_rows(prefix, state)

    def _check_rows(self, prefix: bytes, state: ChainState) -> None:
        """Check a chain's state against its rows. Writes rely on parts that reads ignore."""
        length, sealed, loose_rows, _, tail = state
        misfit = "the record of a payload's state does not fit its rows"
        rows = self._snapshot.items(Table.PAYLOADS, prefix, prefix + END, loose_rows or 1, True)
        edges = [length - len(tail), *(split_row_key(prefix, key)[0] for key, _ in rows)]
        last_end = edges[1] + size_of_row(rows[0][1]) if rows else 0
        _require(last_end == edges[0] and edges[loose_rows : loose_rows + 1] == [sealed], misfit)

    def _check_states(self) -> None:
        for name, body in scan(self._snapshot, Table.SESSIONS, EVERYTHING, ignore_bad_row):
            record, obj = states.StateRecord._make(unpack_fields(body)), _Object("sessions", name)
            try:
                self._check_chains(
                    obj, record.object_id, record.revisions, (record.saved, record.patches)
                )
            except CorruptError as error:
                self._report_once(obj, error)

    def _check_entries(self) -> None:
        snapshot = self._snapshot
        unmatched = snapshot.count(expiry_index.TABLE, expiry_index.START, expiry_index.STOP)
        for key, body in scan(snapshot, Table.ENTRIES, EVERYTHING, ignore_bad_row):
            if (expires := entries.expires_at(body)) is not None:
                if expiry_index.lists(snapshot, expires, key):
                    unmatched -= 1
                else:
                    missing = CorruptError("its expiry time is missing from the index")
                    self._report_once(_Object("entries", key), missing)
            if pointer := entries.pointer_of(body):
                object_id, ref = pointer
                self._objects[object_id + encode_number(ref[0])] = _Object("entries", key)
        if unmatched:
            keys = scan_keys(snapshot, expiry_index.TABLE, (expiry_index.START, expiry_index.STOP))
            self.unreachable += [
                (expiry_index.TABLE, k) for k in keys if not is_current(snapshot, k)
            ]

    def _object_of(self, table: str, key: bytes) -> _Object | None:
        if key in self._objects or len(key) < 3:
            return self._objects.get(key)
        object_id, rest = split_object_id(key)
        return self._objects.get(
            object_id + rest[: 1 + rest[0]] if table == Table.PAYLOADS and rest else object_id
        )

    def _check_remaining_rows(self) -> None:
        """Check every row's checksum, and note the rows that nothing refers to."""
        # From END on, the table holds the expiry index and the leases.
        trash = {unpack_fields(body) for key, body in self._checked_rows(Table.TRASH) if key < END}
        lengths = {len(prefix) for _, prefix in trash}
        links: Counter[bytes] = Counter()
        for table in sharing.LINKING_TABLES:
            keys = scan_keys(self._snapshot, table, EVERYTHING)
            links.update(filter(None, map(partial(sharing.target_of, table), keys)))
        self._check_counts(links)
        linked_lengths = {len(target) for target in links}
        self.unreachable.extend(
            (table, key)
            for table in _OBJECT_TABLES
            for key, _ in self._checked_rows(table)
            if not self._object_of(table, key)
            and key[:1] != sharing.COUNTS
            and key != indexes.definitions_key(key[:1])
            and all((table, key[:length]) not in trash for length in lengths)
            and not (table == Table.PAYLOADS and any(key[:n] in links for n in linked_lengths))
        )

    def _check_counts(self, links: Counter[bytes]) -> None:
        """Check the counts of links: a low one would delete shared bytes, and a high one leak."""
        rows = scan(self._snapshot, Table.PAYLOADS, under(sharing.COUNTS), ignore_bad_row)
        counts = {key[1:]: unpack_fields(body) for key, body in rows}
        for target in sorted(counts.keys() | links.keys()):
            count, is_held = counts.get(target, (0, False))
            # A chain that its session no longer uses stays marked as held until the trash is swept.
            if count != links[target] or (target in self._objects and not is_held):
                detail = f"the shared bytes {target.hex()} have {links[target]} links"
                self._report(Problem(kind="store", detail=f"{detail}, and a count of {count}"))

    def _checked_rows(self, table: str) -> Iterator[Row]:
        def on_bad_row(key: bytes, error: CorruptError) -> None:
            if table != Table.TRASH and (obj := self._object_of(table, key)):
                self._report_once(obj, error)
            elif not key.startswith(sharing.VALUES):  # The walker has named all that hold it.
                detail = f"table {table!r}, key {key.hex()}: {error}"
                self._report(Problem(kind="store", detail=detail))

        return scan(self._snapshot, table, EVERYTHING, on_bad_row)
