"""The files of the frozen samples, and their rows on either engine.

`format-1` and `format-2` each have a data file with `contents`, its export, and the PostgreSQL
schema. `PLAIN` and `ENCRYPTED` each have a store with `additions`, and its replica in `bucket`.
"""

import functools
import gzip
import tempfile
from pathlib import Path

from tests.golden.reader.records import frame, unframe
from tests.golden.reader.store import COUNTER, MAIN, Store, records_in

FOLDER = Path(__file__).parent
FORMAT_1, FORMAT_2 = "format-1", "format-2"
PLAIN, ENCRYPTED = "format-2/plain", "format-2/encrypted"


def content_of(name, sample=FORMAT_1):
    return gzip.decompress((FOLDER / sample / f"{name}.gz").read_bytes())


def put_in_directory(directory, sample=FORMAT_1):
    Path(directory).mkdir(exist_ok=True)
    Path(directory, "data.mdb").write_bytes(content_of("data.mdb", sample))


def unpack(folder, destination):
    """Expand every file in a folder of a sample."""
    for file in (FOLDER / folder).rglob("*.gz"):
        copy = Path(destination, file.relative_to(FOLDER / folder)).with_suffix("")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(gzip.decompress(file.read_bytes()))


@functools.cache
def frozen_records(sample=FORMAT_1):
    with tempfile.TemporaryDirectory() as directory:
        put_in_directory(directory, sample)
        return records_in(directory)


@functools.cache
def frozen_store(sample=FORMAT_1):
    return Store(frozen_records(sample))


def put_on_server(server, schema, sample=FORMAT_1, records=None, wrapped_key=None):
    """Make the sample's schema, and fill it with the very rows of its data file, or `records`."""
    tables = dict(records or frozen_records(sample))
    own = tables.pop(MAIN)
    counter = int.from_bytes(unframe(COUNTER, own[COUNTER]), "big")
    with server.connect() as connection:
        connection.execute(f"CREATE SCHEMA sample; {content_of('schema.sql', sample).decode()}")
        connection.execute(
            "INSERT INTO sample.lmstore_format VALUES (%s)", [own[b"lmstore:format"]]
        )
        connection.execute("SELECT setval('sample.numbers', %s)", [counter])
        if wrapped_key:
            connection.execute("CREATE TABLE sample.lmstore_key (wrapped bytea NOT NULL)")
            connection.execute("INSERT INTO sample.lmstore_key VALUES (%s)", [wrapped_key])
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
    own = {b"lmstore:format": format, COUNTER: frame(COUNTER, counter)}
    tables = frozen_records().keys() - {MAIN}
    return {MAIN: own} | {table: dict(sorted(select("key, record", table))) for table in tables}
