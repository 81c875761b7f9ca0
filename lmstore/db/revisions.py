"""Versions of a value, each stored in a chain as a revision: whole, or a delta on an earlier one.

A ref points to one version. The chains belong to one object, such as a session, and their keys
start with its object id.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any, TypeAlias

from lmstore.codec import native
from lmstore.codec.changes import added_to
from lmstore.codec.framing import append_header, is_whole_copy, pack_fields, unpack_fields
from lmstore.codec.keys import END, encode_number
from lmstore.codec.native import Buffer
from lmstore.db.chain import Chain, LooseRows
from lmstore.db.chain_reading import NEW_CHAIN, ChainState, read_chain, read_rows
from lmstore.db.follow_ups import NEVER
from lmstore.db.large_values import Piece, pieces_of, pieces_of_delta
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.engines.base import Table
from lmstore.errors import CorruptError

# Where a revision lies: its chain, its start and end there, and the size of its value.
Span: TypeAlias = tuple[int, int, int, int]
# A short value is inline: it is its own ref.
Ref: TypeAlias = "bytes | Span"
# The next chain's number, then the number and state of each chain in current use.
RevisionsState: TypeAlias = tuple[int, tuple[tuple[int, ChainState], ...]]

NO_REVISIONS: RevisionsState = (0, ())
INLINE_SIZE = native.INLINE_SIZE


def size_of(ref: Ref) -> int:
    return len(ref) if isinstance(ref, bytes) else ref[3]


def _size_limit(value_size: int) -> int:
    """A read handles the whole chain, so a value starts a new one past this length."""
    return 2 * value_size + native.CHAIN_SLACK


def chain_state(state: RevisionsState, number: int) -> ChainState:
    _, chains_in_use = state
    return dict(chains_in_use).get(number, NEW_CHAIN)


def read_revision(
    snapshot: Snapshot,
    object_id: bytes,
    ref: Ref,
    lead: bytes = b"",
    state: RevisionsState = NO_REVISIONS,
) -> Buffer:
    """Return a ref's value. `state` is needed if the object's chains have tails.

    `lead` is put before the value, which spares a caller that adds an array's header a copy.
    """
    if isinstance(ref, bytes):
        return lead + ref
    number, start, end, size = ref
    prefix = object_id + encode_number(number)
    chain = read_chain(snapshot, prefix, end, lead, chain_state(state, number))
    return native.patch_in_place(chain, len(lead), start, size)


class Revisions:
    """One object's chains during a transaction.

    `hold` and `release` count the refs to each chain, and a chain with none is deleted. The chains
    in current use keep their state in the object's own record. Each other chain has a row for it.
    With `seals_later`, the owner calls `seal` when `when_to_follow_up` says. With `shares`, large
    texts and bytes are stored once for the whole store.
    """

    __slots__ = ("_chains", "_next_number", "_object_id", "_seals_later", "_shares", "_txn")

    def __init__(
        self,
        txn: Transaction,
        object_id: bytes,
        state: RevisionsState,
        *,
        seals_later: bool = False,
        shares: bool = False,
    ) -> None:
        self._txn = txn
        self._seals_later = seals_later
        self._shares = shares and not txn.is_format_1
        self._object_id = object_id
        self._next_number = state[0]
        self._chains = {
            number: Chain(txn, object_id + encode_number(number), chain)
            for number, chain in state[1]
        }

    def read(self, ref: Ref, lead: bytes = b"") -> Buffer:
        state = NO_REVISIONS
        if not isinstance(ref, bytes) and ref[0] in self._chains:
            state = 0, ((ref[0], self._chains[ref[0]].state()),)
        return read_revision(self._txn, self._object_id, ref, lead, state)

    def read_delta(self, ref: Span) -> tuple[Any, ...]:
        """Return one revision's distance and steps, without reading the rest of its chain."""
        number, start, end, _ = ref
        state = self._chains[number].state() if number in self._chains else NEW_CHAIN
        rows = read_rows(self._txn, self._object_id + encode_number(number), start, end, state)
        return tuple(unpack_fields(b"".join(rows)[: end - start]))

    def put(
        self,
        value: Buffer,
        bases: Iterable[Ref] = (),
        known: Mapping[Ref, Buffer] | None = None,
        inline_size: int = INLINE_SIZE,
    ) -> Ref:
        """Store a value as a delta on the first of `bases` that suits, or else whole.

        `known` has the values of some refs, and spares reading them.
        """
        if len(value) <= inline_size:
            return bytes(value)
        for base in bases:
            if not isinstance(base, bytes):
                try:
                    old = known[base] if known and base in known else self.read(base)
                    if ref := self._put_delta(base, old, value):
                        return ref
                except CorruptError:
                    continue  # A damaged base does not stop the write, which needs none.
        number = self._next_number
        self._next_number += 1
        self._chains[number] = chain = Chain(self._txn, self._object_id + encode_number(number))
        pieces = pieces_of(value, in_parts=self._seals_later) if self._shares else [value]
        chain.append([append_header(0, 0, len(value)), *pieces], self._seals_later)
        return number, 0, chain.end, len(value)

    def _put_delta(self, base: Span, old: Buffer, value: Buffer) -> Ref | None:
        """Return None if the delta would take the chain past its size limit."""
        number, base_start, _, _ = base
        chain = self._chain(number)
        start, size = chain.end, len(value)
        room = _size_limit(size) - start
        addition = added_to(old, value)
        if addition is not None:
            return self.extend(base, bytes(addition)) if len(addition) <= room else None
        delta = native.diff(old, value, start - base_start)
        if size == len(old) and is_whole_copy(delta, size):
            return base
        if len(delta) > room:
            return None
        kept = bytes(delta)  # The diff's buffer is as large as the value.
        chain.append(pieces_of_delta(kept, value) if self._shares else [kept], self._seals_later)
        return number, start, chain.end, size

    def is_oversized_for(self, base: Ref, added: int) -> bool:
        """Return whether the chain of `base` is past the size limit of a value that extends it."""
        if isinstance(base, bytes):
            return False
        return self._chain(base[0]).end + added > _size_limit(base[3] + added)

    def extend(self, base: Ref, addition: bytes) -> Ref:
        """Store the value of `base` followed by `addition`, without reading the base."""
        if not addition:
            return base
        if isinstance(base, bytes):
            return self.put(base + addition)
        number, base_start, _, base_size = base
        chain = self._chain(number)
        start = chain.end
        header = append_header(start - base_start, base_size, len(addition))
        pieces: list[Piece] = pieces_of(addition) if self._shares else [addition]
        chain.append([header, *pieces], self._seals_later)
        return number, start, chain.end, base_size + len(addition)

    def _chain(self, number: int) -> Chain:
        chain = self._chains.get(number)
        if chain is None:
            prefix = self._object_id + encode_number(number)
            body = self._txn.get(Table.PAYLOADS, prefix + END)
            if body is None:
                raise CorruptError("the record of a payload's state is missing")
            self._txn.delete(Table.PAYLOADS, prefix + END)
            chain = self._chains[number] = Chain(self._txn, prefix, unpack_fields(body))
        return chain

    def link_to(self, source: Revisions, number: int, size: int | None = None) -> Chain:
        """Start the chain `number` with the first `size` bytes of another object's, or with all."""
        original = source._chain(number)
        self._chains[number] = chain = Chain(self._txn, self._object_id + encode_number(number))
        chain.link_to(original, size or original.end)
        self._next_number = max(self._next_number, number + 1)
        return chain

    def share(self, number: int, least: int) -> None:
        self._chain(number).share(least)

    def is_in_use(self, key: bytes) -> bool:
        """Return whether a key belongs to a chain that the latest values are in."""
        return any(key.startswith(chain.prefix) for chain in self._chains.values())

    def when_to_follow_up(self) -> int:
        return max(map(Chain.when_to_follow_up, self._chains.values()), default=NEVER)

    def seal(self, sealed: Iterable[LooseRows]) -> None:
        for rows, chain in product(sealed, self._chains.values()):
            chain.replace_loose_rows(rows)

    def hold(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            if not isinstance(ref, bytes):
                self._chain(ref[0]).refcount += 1

    def release(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            if not isinstance(ref, bytes):
                self._chain(ref[0]).refcount -= 1

    def save(self, current: Iterable[Ref], tail_room: int = 0) -> RevisionsState:
        """Write the chains and return their state. `current` are the refs of the latest values.

        Their chains keep their tails in the result, if all of them fit in `tail_room` bytes.
        """
        in_use = [ref[0] for ref in current if not isinstance(ref, bytes)]
        kept = []
        for number, chain in self._chains.items():
            if not chain.refcount:
                self._txn.discard(Table.PAYLOADS, chain.prefix)
            elif number in in_use:
                kept.append((number, chain))
                tail_room -= chain.tail_size
            else:
                chain.retire()
                self._txn.put(Table.PAYLOADS, chain.prefix + END, pack_fields(chain.state()))
        if tail_room < 0:
            for _, chain in kept:
                chain.store()
        return self._next_number, tuple([(number, chain.state()) for number, chain in kept])
