"""The files of format 1's sample, and its rows on either engine."""

import functools
import gzip
import tempfile
from pathlib import Path

from tests.golden.reader.store import MAIN, Store, frame, records_in

FOLDER = Path(__file__).with_name("format-1")


def content_of(name):
    return gzip.decompress((FOLDER / f"{name}.gz").read_bytes())


def put_in_directory(directory):
    Path(directory).mkdir(exist_ok=True)
    Path(directory, "data.mdb").write_bytes(content_of("data.mdb"))


@functools.cache
def frozen_records():
    with tempfile.TemporaryDirectory() as directory:
        put_in_directory(directory)
        return records_in(directory)


@functools.cache
def frozen_store():
    return Store(frozen_records())


def put_on_server(server, schema):
    """Make the schema as format 1 did, and fill it with the very rows of the data file."""
    tables = dict(frozen_records())
    own = tables.pop(MAIN)
    with server.connect() as connection:
        connection.execute(f"CREATE SCHEMA sample; {content_of('schema.sql').decode()}")
        connection.execute(
            "INSERT INTO sample.lmstore_format VALUES (%s)", [own[b"lmstore:format"]]
        )
        connection.execute("SELECT setval('sample.numbers', %s)", [frozen_store().counter])
        for table, rows in tables.items():
            with connection.cursor().copy(f"COPY sample.{table} FROM STDIN") as copy:
                for row in rows.items():
                    copy.write_row(row)
    server.run("ALTER SCHEMA sample RENAME TO {schema}", schema=schema)


def records_on(server, schema):
    """Return what `records_in` does for a directory."""

    def select(columns, table):
        return server.run(f"SELECT {columns} FROM {{schema}}.{table}", schema=schema)

    ((format,),) = select("record", "lmstore_format")
    ((counter,),) = select("int8send(last_value)", "numbers")
    own = {b"lmstore:format": format, b"lmstore:counter": frame(b"lmstore:counter", counter)}
    tables = frozen_records().keys() - {MAIN}
    return {MAIN: own} | {table: dict(sorted(select("key, record", table))) for table in tables}
