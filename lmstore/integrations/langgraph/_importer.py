"""Imports the threads of LangGraph's `SqliteSaver` and `PostgresSaver`, or what is new in them."""

from __future__ import annotations

from typing import Any

from lmstore.extension.checkpoint_session import SessionSnapshot, StoredCheckpoint
from lmstore.extension.checkpoints import ExternalSessions
from lmstore.extension.import_run import ImportRun, errors_at
from lmstore.extension.importer import Importer
from lmstore.extension.source_database import Columns, SourceDatabase
from lmstore.extension.toolkit import Write
from lmstore.integrations.langgraph import _layout as layout
from lmstore.integrations.langgraph import _reading as reading
from lmstore.integrations.langgraph import _source_tables as sql
from lmstore.integrations.langgraph import _writing as writing
from lmstore.integrations.langgraph._finding import threads_in
from lmstore.integrations.langgraph._layout import CheckpointKey, TaskWrite
from lmstore.integrations.langgraph._source_checkpoints import Versions, read_checkpoint
from lmstore.integrations.langgraph._source_tables import SourceTables


class LangGraphImporter(Importer):
    reads_postgres = True

    def recognizes(self, database: SourceDatabase) -> bool:
        layouts = ("checkpoint_ns", "checkpoint_id", "type"), ("thread_ts",)
        return any(database.has("checkpoints", "thread_id", "checkpoint", *own) for own in layouts)

    def count(self, database: SourceDatabase) -> int:
        return database.count("checkpoints")

    def known_columns(self, database: SourceDatabase) -> Columns:
        return SourceTables(database).known_columns()

    def read(self, run: ImportRun, database: SourceDatabase) -> None:
        threads = threads_in(run.key_space("langgraph"))
        tables = SourceTables(database)
        for (thread_id,) in tables.rows(sql.THREADS):
            with run.skipping("LangGraph thread"):
                _import_thread(run, threads, tables, thread_id)
        for row in tables.rows(sql.WITHOUT_CHECKPOINT):
            run.leave_out(
                f"{tables.where(CheckpointKey(*row))}, pending writes",
                "their checkpoint has no row",
            )


def _is_readable(run: ImportRun, tables: SourceTables, place: CheckpointKey) -> bool:
    with run.reading("LangGraph checkpoint", tables.where(place)):
        read_checkpoint(run, tables, place)
        return True
    return False


def _stored(
    thread: SessionSnapshot, record: StoredCheckpoint
) -> tuple[tuple[Any, ...], dict[tuple[str, int], TaskWrite]]:
    """Return the parts of a checkpoint that an import compares, and its tasks' writes."""
    writes = {(task.id, w.idx): w for task in reading.tasks_of(thread, record) for w in task.writes}
    it = reading.load(thread, record)
    return (it.described.parent_id, it.described.metadata, it.core, it.channels), writes


def _missing(
    run: ImportRun, threads: ExternalSessions, tables: SourceTables, places: list[CheckpointKey]
) -> list[CheckpointKey] | None:
    """Return the checkpoints that the store lacks, or lacks writes of, or None on a conflict.

    A checkpoint that is absent and older than the store's newest counts as pruned, not as missing.
    """
    latest = [
        layout.split_id(stored_id)[1]
        for stored_id in reading.greatest_ids(threads, places[0].thread_id)
    ]
    if not latest:
        return places
    newest = max(latest)
    store_is_ahead = all(place.checkpoint_id != newest for place in places)
    missing, pruned, last_shared = [], 0, None
    for place in places:
        prefix = layout.id_prefix(place.namespace)
        found = reading.fetch(threads, place.thread_id, prefix, place.checkpoint_id, _stored)
        if found is None:
            if place.checkpoint_id > newest:
                missing.append(place)
            else:
                pruned += 1
            continue
        last_shared = place
        with errors_at(tables.where(place)):
            parent_id, _, captured, tasks = read_checkpoint(run, tables, place)
        stored, writes = found
        ours = {(task_id, w.idx): w for task_id in tasks for w in tasks[task_id]}
        is_rewritten = any(writes.get(key, write) != write for key, write in ours.items())
        source = parent_id or None, captured.metadata, captured.core, captured.channels
        if stored != source or (is_rewritten and not store_is_ahead):
            return None
        if not store_is_ahead and ours.keys() - writes.keys():
            missing.append(place)
    if store_is_ahead and last_shared != places[-1]:
        return None
    if pruned:
        run.leave_out(
            f"{tables.database.name}, thread {places[0].thread_id!r} (checkpoints: {pruned:,})",
            "the store has later ones, so these count as pruned; to have them, "
            "remove the thread with `lmstore rm` and import again",
        )
    return missing


def _import_thread(
    run: ImportRun, threads: ExternalSessions, tables: SourceTables, thread_id: str
) -> None:
    places = [CheckpointKey(*row) for row in tables.rows(sql.PLACES, thread_id)]
    total = len(places)
    if run.skip_invalid:  # What is skipped must not count as missing when this is run again.
        places = [place for place in places if _is_readable(run, tables, place)]
    if not places:
        return
    with errors_at(f"{tables.database.name}, thread {thread_id!r}"):
        missing = _missing(run, threads, tables, places)
    is_new, is_different = bool(missing), missing is None
    if not run.accept("LangGraph thread", thread_id, is_new=is_new, is_different=is_different):
        missing = []
    elif missing is None:
        run.write(threads.delete(thread_id))
        missing = places
    run.advance(total - len(missing))
    versions: Versions = {}
    for place in missing:
        writes: list[Write[Any]] = []
        with run.reading("LangGraph checkpoint", tables.where(place)):
            parent_id, created, captured, tasks = read_checkpoint(run, tables, place, versions)
            put = writing.put(threads, place, parent_id, captured, created)
            added = [writing.put_writes(threads, place, id, tasks[id], created) for id in tasks]
            writes = [put, *added]
        run.write(*writes)
        run.advance(1)
