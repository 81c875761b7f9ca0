"""A store's own records on their way into another: what an export holds, and a copy moves."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TypeAlias

from lmstore.bundles import Bundle
from lmstore.bundles.collection import BundleCollection
from lmstore.codec.keys import decode_id
from lmstore.db.transaction import Snapshot
from lmstore.errors import IncompatibleFormatError
from lmstore.extension.import_run import ImportRun, Policy
from lmstore.extension.key_space import KeySpace
from lmstore.extension.logs import Logs, new_revision
from lmstore.maintenance.comparison import differences
from lmstore.maintenance.items import (
    CounterItem,
    EntryItem,
    IndexesItem,
    Item,
    SessionItem,
    StateItem,
)
from lmstore.maintenance.restore import restore
from lmstore.maintenance.walker import Walker, refuse, walk
from lmstore.store.kinds import KINDS, SPACE_NAMES, indexers
from lmstore.store.store import Store
from lmstore.store.views.bundles import BundleView
from lmstore.transfer.lines import SPACES
from lmstore.transfer.source import IMPORTERS, ImportSource

Record: TypeAlias = "Item | Bundle"

_KEYED_BY_ID = sorted({kind.space for kind in KINDS.values() if kind.is_keyed_by_id})
_LAYOUTS = {KINDS[name].space: each.layout for name, each in IMPORTERS.items() if each.layout}
# The first byte of a unit's key. See `_unit_of`.
_LOG, _CHECKPOINTS, _STATE, _ENTRY = b"l", b"c", b"s", b"e"
_NOUNS = {_LOG: "session", _CHECKPOINTS: "session", _STATE: "state", _ENTRY: "entry"}


def items_of(snapshot: Snapshot, prefix: str = "") -> Iterator[Item]:
    """Return all that is to be moved but the bundles."""
    if not set(Walker(snapshot, refuse).spaces()) <= SPACE_NAMES.keys():
        raise IncompatibleFormatError(
            "the store has data of an adapter that this lmstore does not know: upgrade lmstore"
        )
    return walk(snapshot, prefix=prefix, spaces=_KEYED_BY_ID if prefix else SPACES.values())


def bundles_of(store: Store, prefix: str = "") -> Iterator[Bundle]:
    return filter(None, map(store.bundles.load, BundleView(store, "bundles").ids(prefix)))


def import_bundle(run: ImportRun, bundle: Bundle) -> None:
    collection = BundleCollection(run.db)
    stored = collection.load(id := bundle.bundle_id)
    if run.accept("bundle", id, is_new=not stored, is_different=stored not in (None, bundle)):
        run.write(collection.save(bundle))


def _unit_of(item: Item) -> bytes:
    """Return the key of what is kept or replaced as a whole: a session, log, state or entry."""
    if isinstance(item, CounterItem | IndexesItem):
        return b""
    key = item[0]
    if not isinstance(item, EntryItem | StateItem):
        return _CHECKPOINTS + key
    if key[:1] in _LAYOUTS and (log := _LAYOUTS[key[:1]].log_key_of(key)):
        return _LOG + log
    return (_ENTRY if isinstance(item, EntryItem) else _STATE) + key


def _without_bundles(run: ImportRun, records: Iterable[Record]) -> Iterator[Item]:
    for record in records:
        if isinstance(record, Bundle):
            import_bundle(run, record)
        else:
            yield record


def _apply_policy(run: ImportRun, items: Iterable[Item]) -> Iterator[Item]:
    for item in items:
        is_different = bool(run.differing) and _unit_of(item) in run.differing
        if is_different and run.policy is Policy.KEEP:
            run.totals["record"]["kept"] += not isinstance(item, SessionItem)
        elif is_different and isinstance(item, StateItem) and _unit_of(item)[:1] == _LOG:
            # A running adapter may have cached the old items under the exported revision.
            yield item._replace(revision=new_revision())
        elif is_different or not isinstance(item, SessionItem):
            yield item  # A SessionItem tells `restore` to replace that session.


def _remove_logs(run: ImportRun) -> None:
    """Delete the logs to be overwritten, since a shorter log would leave old items behind."""
    for key in (unit[1:] for unit in run.differing if unit[:1] == _LOG):
        logs = _LAYOUTS[key[:1]](KeySpace.of(run.db, key[:1]))
        run.write(logs.write(partial(logs.remove, key=key), None, [key]))
    run.commit()


def import_records(run: ImportRun, records: Iterable[Record]) -> None:
    items = _without_bundles(run, records)
    if run.is_dry_run:
        for unit in map(_unit_of, differences(run.db, items)):
            if unit not in run.differing:
                run.differing.add(unit)
                name = decode_id(unit[1:])[len(_LAYOUTS.get(unit[1:2], Logs).tag) :]
                run.conflict(_NOUNS[unit[:1]], name.strip("\0").replace("\0", "/"))
        return
    if overwrite := run.policy is Policy.OVERWRITE:
        _remove_logs(run)
    written, unchanged = restore(run.db, _apply_policy(run, items), indexers(), overwrite=overwrite)
    run.totals["record"].update(written=written, unchanged=unchanged)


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
