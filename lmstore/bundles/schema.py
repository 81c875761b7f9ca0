"""One bundle's rows: the only code that reads or changes them. docs/format.md lists them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from lmstore.bundles import change_log, rows
from lmstore.bundles.bundle import Bundle, SessionContent, describe, listing_key
from lmstore.bundles.fields import read_record
from lmstore.bundles.model import BundleInfo, BundleSummary, SessionMetadata
from lmstore.db.database import Database
from lmstore.db.large_values import PART_SIZE
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.errors import CorruptError
from lmstore.extension.rows import entries, states, under

BUNDLES, LISTING = "bundle/", "listing/"


class Root(NamedTuple):
    summary: BundleSummary
    listing_row: str
    change_row: str


def row(bundle_id: str, *parts: str | int) -> str:
    """Name one of a bundle's rows. With an empty last part, it is the prefix of several."""
    return BUNDLES + "/".join(map(str, (bundle_id, *parts)))


def _required(snapshot: Snapshot, name: str) -> rows.Fields:
    if (fields := rows.get(snapshot, name)) is None:
        raise CorruptError(f"the record {name} is missing")
    return fields


def read_root(snapshot: Snapshot, bundle_id: str) -> Root | None:
    if (fields := rows.get(snapshot, row(bundle_id, "root"))) is not None:
        summary = read_record(BundleSummary, fields["summary"], "summary")
        return Root(summary, fields["listing"], fields["change"])
    # One damaged page can take all of a bundle's entries, so its transcripts count too. If the
    # bundle were taken for deleted, a mirror would be told to delete the only sound copy.
    own_rows = under(rows.key_of(row(bundle_id, "")))
    if entries.keys(snapshot, *own_rows, 1) or states.keys(snapshot, *own_rows, 1):
        raise CorruptError("the bundle's root summary is missing")
    return None


def read_session(snapshot: Snapshot, bundle_id: str, index: int) -> SessionContent:
    """Return a session without its transcript and prompts."""
    return _session_of(_required(snapshot, row(bundle_id, "metadata", index)))


def _session_of(fields: rows.Fields) -> SessionContent:
    metadata = read_record(SessionMetadata, fields["metadata"], "metadata")
    return SessionContent(metadata=metadata, extra=fields["extra"])


def read_prompts(snapshot: Snapshot, bundle_id: str, index: int) -> list[str]:
    prompts: list[str] = _required(snapshot, row(bundle_id, "prompts", index))["prompts"]
    return prompts


def read_content(snapshot: Snapshot, bundle_id: str, index: int) -> SessionContent:
    if not (state := states.get(snapshot, rows.key_of(row(bundle_id, "transcript", index)))):
        raise CorruptError(f"the transcript of session {index} is missing")
    return replace(
        read_session(snapshot, bundle_id, index),
        transcript=b"".join(rows.unpack(state.saved)["parts"]),
        prompts=read_prompts(snapshot, bundle_id, index),
    )


def read_outline(snapshot: Snapshot, summary: BundleSummary) -> Bundle:
    """Return a bundle without its transcripts and prompts."""
    found = dict(rows.items_in_reverse(snapshot, row(summary.bundle_id, "metadata", "")))
    names = [row(summary.bundle_id, "metadata", index) for index in range(summary.session_count)]
    sessions = [_session_of(found.get(name) or _required(snapshot, name)) for name in names]
    return Bundle(summary=summary, sessions=sessions)


def read_bundle(snapshot: Snapshot, bundle_id: str) -> Bundle | None:
    if not (root := read_root(snapshot, bundle_id)):
        return None
    extra = rows.get(snapshot, row(bundle_id, "extra"))
    return Bundle(
        summary=root.summary,
        sessions=[read_content(snapshot, bundle_id, i) for i in range(root.summary.session_count)],
        extra=extra["extra"] if extra else {},
    )


def read_listing(snapshot: Snapshot, before: str | None, limit: int) -> dict[str, BundleInfo]:
    """Return a page of the listing, newest first, by row name."""
    page = {}
    for name, fields in rows.items_in_reverse(snapshot, LISTING, before, limit):
        fields["created_at"] = datetime.fromisoformat(fields["created_at"])
        page[name] = BundleInfo(bundle_id=name.rpartition("/")[2], **fields)
    return page


def pack_transcript(transcript: bytes) -> bytes:
    """Pack a transcript as parts, which bundles that start alike can share.

    A packed byte string starts with its length, so in one piece an append would change its start.
    """
    view = memoryview(transcript)
    return rows.pack(parts=[view[at : at + PART_SIZE] for at in range(0, len(view), PART_SIZE)])


def pack_session(session: SessionContent) -> bytes:
    return rows.pack(metadata=session.metadata.to_json(), extra=session.extra)


def put_session(
    txn: Transaction, db: Database, bundle_id: str, slot: int, packed: Sequence[bytes]
) -> None:
    """Store a session's packed metadata, prompts and transcript. An empty one is left as it is."""
    metadata, prompts, transcript = packed
    if metadata:
        rows.put(txn, row(bundle_id, "metadata", slot), metadata)
    if prompts:
        rows.put(txn, row(bundle_id, "prompts", slot), prompts)
    if transcript:
        states.put(txn, db, rows.key_of(row(bundle_id, "transcript", slot)), transcript)


def put_root(txn: Transaction, bundle: Bundle, stale_rows: list[str]) -> None:
    """Store the root summary, give the bundle a new change number, and list it."""
    info, change_row = describe(bundle), change_log.append(txn, bundle.bundle_id)
    rows.delete(txn, *stale_rows)
    listing_row = LISTING + listing_key(info)
    listed = rows.pack(
        session_ids=info.session_ids,
        files_touched=info.files_touched,
        agent=info.agent,
        created_at=info.created_at.isoformat(),
    )
    rows.put(txn, listing_row, listed)
    root = rows.pack(summary=bundle.summary.to_json(), listing=listing_row, change=change_row)
    rows.put(txn, row(bundle.bundle_id, "root"), root)


def index_rows(snapshot: Snapshot, bundle_id: str) -> list[str]:
    """Return a bundle's rows in the listing and the change log, even if its root is damaged."""
    try:
        root = read_root(snapshot, bundle_id)
    except CorruptError:
        everything = rows.names(snapshot, LISTING) + rows.names(snapshot, change_log.CHANGES)
        return [name for name in everything if name.endswith(f"/{bundle_id}")]
    return [root.listing_row, root.change_row] if root else []


def clear(txn: Transaction, db: Database, bundle_id: str, transcripts_kept: int = 0) -> None:
    """Delete a bundle's rows, however damaged, except the first `transcripts_kept` transcripts."""
    rows.delete(txn, *rows.names(txn, row(bundle_id, "")))
    kept = {rows.key_of(row(bundle_id, "transcript", index)) for index in range(transcripts_kept)}
    for key in states.keys(txn, *under(rows.key_of(row(bundle_id, "")))):
        if key not in kept:
            states.delete(txn, db, key)
