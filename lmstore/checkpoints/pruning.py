"""The rules for removing many checkpoints, in short steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from lmstore.checkpoints import lookup, records
from lmstore.checkpoints.records import Header
from lmstore.checkpoints.session import delete_session, open_session
from lmstore.codec.keys import (
    check_count,
    decode_id,
    decode_number,
    deletion_range,
    encode_id,
    id_range,
)
from lmstore.engines.base import Table
from lmstore.errors import CorruptError
from lmstore.faces import Rules
from lmstore.removal import remove_in_steps
from lmstore.transaction import Snapshot, Transaction
from lmstore.writer.write import Write

_CHECKPOINTS_PER_STEP = 200
_SESSIONS_PER_STEP = 32


class Doomed(NamedTuple):
    name: bytes
    owner: bytes
    position: int
    header: Header


class CheckpointPruning(Rules):
    def prune(self, session_id: str, *, keep_last: int) -> int:
        """Remove all but a session's `keep_last` newest checkpoints, and return how many went."""
        name = self.space + encode_id(session_id, "session_id")
        check_count("keep_last", keep_last)
        return self.remove(self.doomed(name, keep_last))

    def cleanup_old(
        self, days: float, *, keep_latest: bool = False, prefix: str = "", dry_run: bool = False
    ) -> int:
        """Remove checkpoints written over `days` ago, and return how many went, or would.

        A session left with none is removed, unless `keep_latest` spares its newest.
        """
        bounds, cutoff = id_range(self.space, prefix), self.backend.cutoff(days)
        damage: list[CorruptError] = []

        def doomed() -> Iterator[Doomed]:
            for page in self.backend.key_pages(Table.CHECKPOINT_SESSIONS, *bounds, 256):
                for name in page:
                    try:
                        yield from self.doomed(name, int(keep_latest), cutoff)
                    except CorruptError as error:
                        damage.append(error)  # The sessions after it still get their turn.

        count = count_removable(doomed()) if dry_run else self.remove(doomed())
        if damage:
            raise damage[0]
        return count

    def delete_prefix(self, prefix: str) -> int:
        """Delete every session whose id starts with `prefix`, and return how many.

        The prefix is literal: "acme" takes "acme-corp" too.
        """
        return remove_in_steps(
            self.backend,
            Table.CHECKPOINT_SESSIONS,
            deletion_range(self.space, prefix),
            step=_SESSIONS_PER_STEP,
            claim=records.claim,
            remove=lambda txn, name: delete_session(txn, self.backend.memos, name),
        )

    def doomed(self, name: bytes, keep_last: int, cutoff: int | None = None) -> Iterator[Doomed]:
        """Yield, newest first, the checkpoints past `keep_last` that were written by `cutoff`."""
        session_id = decode_id(name)
        found = self.backend.read(partial(_oldest_kept, name, keep_last), session_id)
        if found is None:
            return
        owner, position = found
        while page := self.backend.read(
            partial(lookup.headers_before, owner=owner, position=position, limit=256), session_id
        ):
            for position, header in page:
                if cutoff is None or header.created <= cutoff:
                    yield Doomed(name, owner, position, header)

    def remove(self, doomed: Iterable[Doomed]) -> int:
        """Remove those that no surviving checkpoint needs, and return how many that was.

        A checkpoint needs only older ones, so going newest first frees each before it is met.
        """
        self.backend.check_writable()
        removed, remaining = 0, iter(doomed)
        while step := list(islice(remaining, _CHECKPOINTS_PER_STEP)):
            claims = {records.claim(checkpoint.name) for checkpoint in step}
            session_id = decode_id(step[0].name) if len(claims) == 1 else None
            apply = partial(self._remove_step, step)
            removed += self.backend.write(Write(apply, claims, session_id, is_delete=True))
        return removed

    def _remove_step(self, step: list[Doomed], txn: Transaction) -> int:
        removed, memos = 0, self.backend.memos
        txn.prefetch(Table.CHECKPOINT_SESSIONS, (checkpoint.name for checkpoint in step))
        txn.prefetch(
            Table.CHECKPOINT_HEADERS,
            (records.header_key(owner, at + n) for _, owner, at, _ in step for n in (0, 1)),
        )
        for name, owner, position, _ in step:
            session = open_session(txn, memos, name)
            if session is None or session.owner != owner:
                continue
            header = lookup.header_at(txn, owner, position)
            if header and not header.needed_by:
                session.remove(position, header)
                removed += 1
                if not session.total:
                    delete_session(txn, memos, name)
        return removed


def count_removable(doomed: Iterable[Doomed]) -> int:
    """Return what `remove` would."""
    count = 0
    freed: Counter[tuple[bytes, int]] = Counter()
    for _, owner, position, header in doomed:
        if header.needed_by == freed.pop((owner, position), 0):
            freed.update((owner, needed) for needed in header.needs)
            count += 1
    return count


def _oldest_kept(name: bytes, keep_last: int, snapshot: Snapshot) -> tuple[bytes, int] | None:
    """Return the owner and the position to prune below, or None if there is nothing to prune."""
    session = lookup.find_session(snapshot, name)
    if session is None or session[1].total <= keep_last:
        return None
    owner, head = session
    if not keep_last:
        return owner, head.next_position
    kept = snapshot.keys(Table.CHECKPOINT_HEADERS, owner, records.head_key(owner), keep_last, True)
    if len(kept) < keep_last:
        raise CorruptError("a checkpoint's header is missing")
    return owner, decode_number(kept[-1][len(owner) :])
