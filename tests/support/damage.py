"""Ways to damage a store, on any engine or in its file."""

import os
from pathlib import Path

from lmstore.checkpoints import lookup, schema
from lmstore.codec.framing import pack_fields
from lmstore.db.write import Write
from lmstore.engines.base import TABLES, Table
from lmstore.maintenance.scans import EVERYTHING, under
from tests.support import internals
from tests.support.disk import open_pages

PAGE = os.sysconf("SC_PAGESIZE")


def keys_of(store, table, prefix=None):
    bounds = EVERYTHING if prefix is None else under(prefix)
    return internals.database(store).read(lambda snapshot: snapshot.keys(table, *bounds))


def object_id_of(store, session_id, space=b"\0"):
    name = space + session_id.encode()
    return internals.database(store).read(lambda snapshot: lookup.find_session(snapshot, name))[0]


def change(store, apply):
    """Run `apply(txn)`, whose rows get sound checksums."""
    internals.database(store).write(Write(apply, ()))


def flip_row(store, table, key):
    def apply(txn):
        record = bytearray(txn.get_framed(table, key))
        record[len(record) // 2] ^= 0x10
        txn.change(table, {key: bytes(record)})

    change(store, apply)


def overwrite(directory, offset, content):
    with open(Path(directory, "data.mdb"), "r+b") as file:
        file.seek(offset)
        file.write(content)


def leaves_of(directory, table):
    """Return the numbers of a table's leaf pages, in key order."""
    with open_pages(directory) as pages:
        return [number for _, number in pages.survey.leaves[table]]


def root_of(directory, table):
    with open_pages(directory) as pages:
        return pages.survey.main[table.encode()].root


def files_of(directory):
    """This process must not have the store open, since closing its lock file drops the locks."""
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def replace_all_rows(store, rows):
    def apply(txn):
        for table in TABLES:
            txn.delete(table, *txn.keys(table, *EVERYTHING))
            for key, body in rows[table]:
                txn.put(table, key, body)

    change(store, apply)


def change_newest_header(store, session_id, changed):
    """Replace the newest checkpoint record and the session record's copy with `changed(it)`."""
    object_id = object_id_of(store, session_id)

    def apply(txn):
        session = lookup.read_session_record(txn, object_id)
        session = session._replace(newest=changed(session.newest))
        checkpoint_key = schema.checkpoint_key(object_id, session.newest_position)
        txn.put(Table.CHECKPOINT_HEADERS, checkpoint_key, pack_fields(session.newest))
        txn.put(
            Table.CHECKPOINT_HEADERS, schema.session_record_key(object_id), pack_fields(session)
        )

    change(store, apply)
