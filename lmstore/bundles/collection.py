"""The reads and writes behind `store.bundles`."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from lmstore.bundles import change_log, rows, schema
from lmstore.bundles.bundle import (
    Bundle,
    SessionContent,
    check_index,
    check_listing,
    checked_copy,
    has_session,
    no_bundle,
)
from lmstore.bundles.changes import CapturedWrite, applied, redacted
from lmstore.bundles.ids import check_id
from lmstore.bundles.locations import BackendLocation
from lmstore.bundles.model import BundleInfo, BundleSummary, SessionMetadata
from lmstore.codec.keys import Space, check_limit
from lmstore.db.api import Collection
from lmstore.db.database import Database
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.db.write import UNSET, Write
from lmstore.errors import CorruptError
from lmstore.extension.rows import entries

T = TypeVar("T")

_PAGE = 256


class _BundleWrite(Write[None]):
    """All bundles share one lock key, so `touched` names this bundle's root instead.

    On a full disk, a delete can then overtake the queued writes to other bundles.
    """

    __slots__ = ()

    def touched(self) -> Sequence[bytes]:
        return (rows.key_of(schema.row(str(self.id), "root")),)


class BundleCollection(Collection):
    def __init__(self, db: Database, wake_mirrors: Callable[[], None] | None = None) -> None:
        super().__init__(db, Space.BUNDLES)
        self._wake_mirrors = wake_mirrors

    def _write(
        self, bundle_id: str, apply: Callable[[Transaction], None], size: int = 0
    ) -> Write[None]:
        def apply_and_notify(txn: Transaction) -> None:
            try:
                apply(txn)
            except CorruptError as error:
                error.id = bundle_id
                raise
            if self._wake_mirrors:
                txn.on_commit.append(self._wake_mirrors)

        write = _BundleWrite(apply_and_notify, rows.LOCK_KEYS, bundle_id, None, size)
        write.reads = entries.read_hints(write.touched())
        return write

    def change(self, change: CapturedWrite) -> Write[None]:
        """Redact and pack a captured request, which may take too long for an event loop."""
        self.db.check_writable()
        change, bundle_id = redacted(change), change.bundle_id
        transcript = b"" if change.transcript is None else schema.pack_transcript(change.transcript)
        prompts = b"" if change.prompts is None else rows.pack(prompts=change.prompts)
        metadata = b""
        if change.metadata:
            metadata = schema.pack_session(SessionContent(metadata=change.metadata))
        # Drop the unpacked copies, so that a queued write does not hold them twice.
        rest = replace(change, transcript=None, prompts=None)

        def apply(txn: Transaction) -> None:
            root = schema.read_root(txn, bundle_id)
            bundle, slot = applied(rest, root and schema.read_outline(txn, root.summary))
            if slot is not None:
                is_summary = rest.summary is not UNSET
                session = schema.pack_session(bundle.sessions[slot]) if is_summary else metadata
                schema.put_session(txn, self.db, bundle_id, slot, (session, prompts, transcript))
            schema.put_root(txn, bundle, [root.listing_row, root.change_row] if root else [])

        write = self._write(bundle_id, apply, len(transcript) + len(prompts) + len(metadata))
        if not metadata:
            write.early_result = UNSET  # It is refused if its bundle or session is unknown.
        return write

    def save(self, bundle: Bundle) -> Write[None]:
        """Replace a whole bundle, exactly as given: nothing is redacted or computed."""
        bundle = checked_copy(bundle)
        bundle_id, extra = bundle.bundle_id, rows.pack(extra=bundle.extra)
        metadata = [schema.pack_session(session) for session in bundle.sessions]
        prompts = [rows.pack(prompts=session.prompts) for session in bundle.sessions]
        transcripts = [schema.pack_transcript(session.transcript) for session in bundle.sessions]
        sessions = [SessionContent(metadata=session.metadata) for session in bundle.sessions]
        outline = replace(bundle, sessions=sessions)

        def apply(txn: Transaction) -> None:
            stale_rows = schema.index_rows(txn, bundle_id)
            schema.clear(txn, self.db, bundle_id, transcripts_kept=len(sessions))
            for slot, packed in enumerate(zip(metadata, prompts, transcripts, strict=True)):
                schema.put_session(txn, self.db, bundle_id, slot, packed)
            if outline.extra:
                rows.put(txn, schema.row(bundle_id, "extra"), extra)
            schema.put_root(txn, outline, stale_rows)

        size = sum(map(len, (*metadata, *prompts, *transcripts, extra)))
        return self._write(bundle_id, apply, size)

    def delete(self, bundle_id: str) -> Write[None]:
        """Delete a bundle, atomically. It need not exist."""
        bundle_id = check_id(bundle_id)

        def apply(txn: Transaction) -> None:
            stale_rows = schema.index_rows(txn, bundle_id)
            # A mirror may have the bundle even if this store does not, as after a restore.
            change_log.append_transient(txn, bundle_id, is_mirrored=bool(self._wake_mirrors))
            rows.delete(txn, *stale_rows)
            schema.clear(txn, self.db, bundle_id)

        write = self._write(bundle_id, apply)
        write.is_delete = True
        return write

    def forget_mirror(self, location: str | os.PathLike[str]) -> None:
        """Drop the record of what a mirror has, given its location or its name in `stats()`.

        If the mirror is still in use, it is filled again.
        """
        own_row = change_log.mirror_row(BackendLocation.parse(location).identity)
        name = str.__str__(os.fsdecode(location))  # A subclass's `__eq__` would be user code.

        def apply(txn: Transaction) -> None:
            known = change_log.read_mirrors(txn)
            for row in {own_row, *(row for row in known if known[row].name == name)}:
                change_log.store_mirror(txn, row, None)

        change_log.update_mirrors(self.db, apply)

    def _read(self, bundle_id: str, reading: Callable[[Snapshot, str], T]) -> T:
        bundle_id = check_id(bundle_id)
        try:
            return self.db.read(lambda snapshot: reading(snapshot, bundle_id))
        except CorruptError as error:
            error.id = bundle_id
            raise

    def _read_slot(
        self, bundle_id: str, index: int, reading: Callable[[Snapshot, str, int], T]
    ) -> T:
        def checked(snapshot: Snapshot, bundle_id: str) -> T:
            if not (root := schema.read_root(snapshot, bundle_id)):
                raise no_bundle(bundle_id)
            check_index(root.summary, index)
            return reading(snapshot, bundle_id, int(index))  # An enum would format as its name.

        return self._read(bundle_id, checked)

    def load(self, bundle_id: str) -> Bundle | None:
        """Return a whole bundle from one snapshot, or None if there is none."""
        return self._read(bundle_id, schema.read_bundle)

    def read(self, bundle_id: str) -> BundleSummary | None:
        """Return a bundle's root summary, or None if there is no such bundle."""
        root = self._read(bundle_id, schema.read_root)
        return root.summary if root else None

    def read_session_content(self, bundle_id: str, index: int) -> SessionContent:
        """Return the metadata, transcript and prompts of the session in a slot, from 0."""
        return self._read_slot(bundle_id, index, schema.read_content)

    def read_session_metadata(self, bundle_id: str, index: int) -> SessionMetadata:
        """Return a session's metadata, without touching its transcript."""
        return self._read_slot(bundle_id, index, schema.read_session).metadata

    def read_session_prompts(self, bundle_id: str, index: int) -> builtins.list[str]:
        """Return a session's prompts, without touching its transcript."""
        return self._read_slot(bundle_id, index, schema.read_prompts)

    def read_session_metadata_and_prompts(
        self, bundle_id: str, index: int
    ) -> tuple[SessionMetadata, builtins.list[str]]:
        """Return both from one snapshot, without touching the transcript."""

        def both(*slot: Any) -> tuple[SessionMetadata, builtins.list[str]]:
            return schema.read_session(*slot).metadata, schema.read_prompts(*slot)

        return self._read_slot(bundle_id, index, both)

    def ids(self, *, after: str | None = None, limit: int | None = None) -> builtins.list[str]:
        """Return the bundles' ids, sorted. For the next page, pass the last one as `after`."""
        check_limit(limit)
        found: dict[str, None] = {}
        last = None if after is None else check_id(after)
        while limit is None or len(found) < limit:
            start = "" if last is None else f"{last}/~"  # Past all the rows of that bundle.
            page = partial(rows.names, prefix=schema.BUNDLES, start=start, limit=4 * _PAGE)
            if not (names := self.db.read(page)):
                break
            found.update((name.split("/")[1], None) for name in names)
            last = next(reversed(found))
        return [*found][:limit]

    def list(
        self, *, session_prefix: str = "", after: str | None = None, limit: int | None = None
    ) -> builtins.list[BundleInfo]:
        """Describe the bundles, newest first by the `created_at` of their highest slot.

        `session_prefix` keeps those with a session whose id starts with it. For the next page,
        pass the last bundle's id as `after`.
        """
        check_listing(session_prefix, after, limit)

        def fetch(snapshot: Snapshot) -> builtins.list[BundleInfo]:
            before = None
            if after is not None:
                if not (root := schema.read_root(snapshot, check_id(after))):
                    raise no_bundle(after)
                before = root.listing_row
            infos: builtins.list[BundleInfo] = []
            size = _PAGE if session_prefix or limit is None else min(limit, _PAGE)
            while limit is None or len(infos) < limit:
                page = schema.read_listing(snapshot, before, size)
                infos += (info for info in page.values() if has_session(info, session_prefix))
                if len(page) < size:
                    break
                before = next(reversed(page))
            return infos[:limit]

        return self.db.read(fetch)
