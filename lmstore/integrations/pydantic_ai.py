"""A conversation store for Pydantic AI."""

from __future__ import annotations

import sys
from bisect import insort
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import lmstore
from lmstore import Checkpoint, CheckpointInfo, ConflictError, NotFoundError, Store
from lmstore.extension.bounded_cache import BoundedCache
from lmstore.extension.extras import needs_extra
from lmstore.extension.prefixed import PrefixedAdapter
from lmstore.extension.store_handle import Location

with needs_extra("pydantic-ai"):
    from pydantic import TypeAdapter
    from pydantic_ai.conversation_store import (
        ConversationConflict,
        ConversationDetails,
        ConversationEntry,
        ConversationRecord,
        ConversationStore,
    )
    from pydantic_ai.messages import ModelMessagesTypeAdapter

__all__ = ["LMStoreConversationStore"]

# An entry as it is stored: its message's JSON, with the keys "entry_id" and "parent_entry_id".
_Entry: TypeAlias = dict[str, Any]
_RECORD = TypeAdapter(ConversationRecord)


class LMStoreConversationStore(PrefixedAdapter, ConversationStore):
    """Keeps each conversation as a session of `store.checkpoints`.

    Its newest checkpoint has the history as `messages`, the entries of other branches as `data`,
    and the record as `metadata`. `store` is an open `Store` or a location. Ids start with `prefix`
    and a colon.

        conversations = LMStoreConversationStore("agent.lmstore")
        await conversations.save(await agent.run("Hello", conversation=conversation))
    """

    def __init__(self, store: Store | Location, *, prefix: str = "pydantic-ai") -> None:
        super().__init__(store, prefix, lmstore.open)
        # Pydantic AI reads a record, and then asks for its entries without naming the conversation.
        self._session_of_entry: BoundedCache[str, str] = BoundedCache(65536)

    def _note(self, session_id: str, *entry_ids: str | None) -> None:
        for entry_id in filter(None, entry_ids):
            self._session_of_entry.put(entry_id, session_id)

    def _record(self, info: CheckpointInfo) -> ConversationRecord:
        record = _RECORD.validate_python(info.metadata)
        self._note(info.session_id, record.head_id, *record.branches)
        return record

    async def _at_revision(self, conversation_id: str, revision: str | None) -> Any:
        """Return the conversation's `CheckpointInfo`, or None if no revision is expected."""
        info = await self._newest(self._id(conversation_id))
        if (info and info.metadata["revision"]) != revision:
            raise ConversationConflict(conversation_id)
        return info

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        """Return a conversation's record, or None, reading no message."""
        info = await self._newest(self._id(conversation_id))
        return self._record(info) if info else None

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> Sequence[ConversationRecord]:
        """Return the records, or those of one scope, the last saved first."""
        where = None if scope is None else {"scope": scope}
        most = sys.maxsize if limit is None else limit
        found: list[ConversationRecord] = []
        async for info in self._newest_under(self._root, where, 2 * most + 1):
            # A new title is a write but no save. Still, no record was saved after its last write.
            if len(found) == most and (
                not found or _saved(found[-1]) >= info.created_at.timestamp()
            ):
                break
            insort(found, self._record(info), key=lambda record: -_saved(record))
            del found[most:]
        return found

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        """Store a record with its new entries, atomically, if the revision is as expected."""
        id, new = self._id(record.conversation_id), _dump_entries(new_entries)
        fields = _RECORD.dump_python(record, mode="json")
        while True:  # A new title makes a checkpoint too, but leaves the revision.
            old = await self._at_revision(record.conversation_id, expected_revision)
            if old:
                fields |= {name: old.metadata[name] for name in ("title", "metadata")}
            parents = [entry.parent_id for entry in new_entries] + [record.head_id]
            line = [old and old.metadata["head_id"]] + [entry.id for entry in new_entries]
            with suppress(ConflictError, NotFoundError, lmstore.AlreadyExistsError):
                if parents == line:
                    options = {"summary": fields["title"], "metadata": fields}
                    await self._store.checkpoints.append(id, new, **options, expect=old and old.id)
                else:
                    await self._move_head(id, old, new, fields)
                return self._note(id, record.head_id)

    async def _move_head(
        self, id: str, old: CheckpointInfo | None, new: list[_Entry], fields: dict[str, Any]
    ) -> None:
        """Store a history that does not extend the last one: a branch, or a fork of another."""
        own = _by_id(await self._store.checkpoints.get(id) if old else None)
        own |= {entry["entry_id"]: entry for entry in new}
        history, missing = _take_line(fields["head_id"], own)
        source = await self._holder_of(missing) if missing else None
        if missing and not source:
            raise ConversationConflict(fields["conversation_id"])
        history[:0] = _take_line(missing, _by_id(source))[0]
        is_fork = source is not None and old is None
        async with self._store.batch() as batch:
            if source and is_fork:
                batch.checkpoints.fork(source.session_id, source.id, id)  # To share its bytes.
            batch.checkpoints.put(
                id,
                history,
                data=list(own.values()) or None,
                summary=fields["title"],
                metadata=fields,
                expect=old.id if old else lmstore.UNSET if is_fork else None,
            )
        if is_fork:
            await self._store.checkpoints.prune(id, keep_last=1)  # The copy has all of the source.

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        """Change a record's title or metadata, if its revision and details are as expected."""
        while True:
            old = await self._at_revision(conversation_id, expected_revision)
            record = self._record(old)
            if any(getattr(record, name) != value for name, value in (expected or {}).items()):
                raise ConversationConflict(conversation_id)
            fields = _RECORD.dump_python(replace(record, **details), mode="json")
            with suppress(ConflictError):
                await self._store.checkpoints.append(
                    old.session_id, [], summary=fields["title"], metadata=fields, expect=old.id
                )
                return _RECORD.validate_python(fields)

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        """Delete a conversation with its messages, if the revision is as expected. Forks stay."""
        while True:
            old = await self._at_revision(conversation_id, expected_revision)
            with suppress(ConflictError):
                return await self._store.checkpoints.delete_session(old.session_id, expect=old.id)

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        """Return an entry, or raise `KeyError`. This may have to search every conversation."""
        return (await self.read_history(entry_id, limit=1))[0]

    async def read_history(
        self, head_id: str | None, *, limit: int | None = None
    ) -> list[ConversationEntry]:
        """Return the entries up to `head_id`, oldest first, or the last `limit` of them."""
        if head_id is None or limit == 0:
            return []
        id, start = self._session_of_entry.get(head_id), -limit if limit else None
        history = await self._store.checkpoints.messages(id, start=start) if id else None
        if not (id and history and history[-1]["entry_id"] == head_id):
            if not (holder := await self._holder_of(head_id)):
                raise KeyError(head_id)
            id, history = holder.session_id, _take_line(head_id, _by_id(holder))[0][start:]
        # A save may next read further back, and a fork may start from any of these.
        self._note(id, *(entry["parent_entry_id"] for entry in history))
        return _load_entries(history)

    async def _holder_of(self, entry_id: str) -> Checkpoint | None:
        """Find a conversation that has this entry: a likely one, or else the last written."""
        if likely := self._session_of_entry.get(entry_id):
            newest = await self._store.checkpoints.get(likely)
            if entry_id in _by_id(newest):
                return newest
        async for info in self._newest_under(self._root, expected=16):
            if entry_id in _by_id(newest := await self._store.checkpoints.get(info.session_id)):
                return newest
        return None


def _saved(record: ConversationRecord) -> float:
    return record.updated_at.timestamp()


def _by_id(checkpoint: Checkpoint | None) -> dict[str, _Entry]:
    entries = [*(checkpoint.data or ()), *checkpoint.messages] if checkpoint else []
    return {entry["entry_id"]: entry for entry in entries}


def _take_line(entry_id: str | None, entries: dict[str, _Entry]) -> tuple[list[_Entry], str | None]:
    """Remove an entry and its ancestors. Return them, oldest first, and a missing one's id."""
    line = []
    while entry_id in entries:
        line.append(entries.pop(entry_id))
        entry_id = line[-1]["parent_entry_id"]
    return line[::-1], entry_id


def _dump_entries(entries: Sequence[ConversationEntry]) -> list[_Entry]:
    messages = ModelMessagesTypeAdapter.dump_python([it.message for it in entries], mode="json")
    return [
        {**message, "entry_id": entry.id, "parent_entry_id": entry.parent_id}
        for entry, message in zip(entries, messages, strict=True)
    ]


def _load_entries(entries: list[_Entry]) -> list[ConversationEntry]:
    ids = [(entry.pop("entry_id"), entry.pop("parent_entry_id")) for entry in entries]
    messages = ModelMessagesTypeAdapter.validate_python(entries)
    return [
        ConversationEntry(id=id, parent_id=parent_id, message=message)
        for (id, parent_id), message in zip(ids, messages, strict=True)
    ]
