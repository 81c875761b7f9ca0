"""The source of an import or a copy, which is read in a dry run and then in the real one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from lmstore.db.transaction import Snapshot
from lmstore.extension.import_run import ImportRun
from lmstore.store.store import Store
from lmstore.transfer.lines import room_to_recurse
from lmstore.transfer.store_items import Record, bundles_of, import_bundle, import_records, items_of


class ImportSource(NamedTuple):
    """`read` is called once for each pass, and advances the progress bar by `total` in all."""

    read: Callable[[ImportRun], None]
    total: int | None = None
    unit: Literal["bytes", "items"] = "items"

    def run(self, run: ImportRun) -> ImportRun:
        """Make one pass, and return the finished run."""
        with room_to_recurse():
            self.read(run)
        run.finish()
        return run


def store_source(store: Store) -> ImportSource:
    def read(run: ImportRun) -> None:
        def counted(record: Record) -> Record:
            run.advance(1)
            return record

        store._db.engine.read_long(
            lambda rows: import_records(run, map(counted, items_of(Snapshot(rows))))
        )
        for bundle in bundles_of(store):
            import_bundle(run, bundle)

    return ImportSource(read)
