"""The scanners of the built-in kinds."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lmstore.checkpoints import lookup
from lmstore.codec.native import Buffer
from lmstore.db.revisions import read_revision
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.extension.rows import entries, states
from lmstore.extension.scanner import CheckpointScanner, Scanner
from lmstore.extension.view import Detail
from lmstore.store.views.bundles import BundleView
from lmstore.store.views.collections import EntryView, SessionView, StateView


class SessionScanner(CheckpointScanner, SessionView):
    def prepare(self, snapshot: Snapshot, ids: list[str]) -> None:
        snapshot.prefetch(Table.CHECKPOINT_SESSIONS, map(self._key, ids))

    def packed(self, snapshot: Snapshot, id: str) -> Iterable[Buffer]:
        found = lookup.find_session(snapshot, self._key(id))
        if not (found and (newest := found[1].newest)):
            return ()
        object_id, state = found[0], found[1].revisions
        return [read_revision(snapshot, object_id, ref, b"", state) for ref in newest.refs]


class StateScanner(Scanner, StateView):
    def prepare(self, snapshot: Snapshot, ids: list[str]) -> None:
        states.prefetch(snapshot, map(self.collections.sessions.name_of, ids))

    def packed(self, snapshot: Snapshot, id: str) -> Iterable[Buffer]:
        return states.get(snapshot, self.collections.sessions.name_of(id)) or ()


class EntryScanner(Scanner, EntryView):
    def prepare(self, snapshot: Snapshot, ids: list[str]) -> None:
        entries.prefetch(snapshot, map(self.collections.entries.key_of, ids))

    def packed(self, snapshot: Snapshot, id: str) -> Iterable[Buffer]:
        entry = entries.get(snapshot, self.collections.entries.key_of(id))
        return [entry.read()] if entry else ()


class BundleScanner(Scanner, BundleView):
    def packed(self, snapshot: Snapshot, id: str) -> Iterable[Buffer]:
        """A bundle's few fields are decoded, but not its transcripts' lines."""
        from lmstore.bundles.schema import read_bundle  # Slow to import.

        if not (bundle := read_bundle(snapshot, id)):
            return
        fields: list[Any] = [bundle.summary.to_json()]
        for session in bundle.sessions:
            fields += session.metadata.to_json(), *session.prompts
            # The view spells out the bytes that are no UTF-8.
            yield session.transcript.decode(errors="backslashreplace").encode()
        yield self.db.codec.pack_items(fields, "bundle")

    def beside_messages(self, detail: Detail) -> Any:
        return [section.body for section in detail.sections or ()]
