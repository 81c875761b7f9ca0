"""The SQL that makes a store. What it makes is part of the format, which docs/format.md gives.

The hot statements are functions, whose plans the server keeps even behind a pooler. They find
their tables by the transaction's search path, so a schema can be renamed. One that has to change
gets a new name.
"""

from __future__ import annotations

from lmstore.codec.keys import END
from lmstore.engines.base import TABLES, Table

# The stored function `lmstore_fetch` saves a round trip: with a row of the first table, it sends
# the row of the second whose key is that row's body plus the suffix. This is part of format 1.
_POINTER = Table.CHECKPOINT_SESSIONS, END, Table.CHECKPOINT_HEADERS

CLOCK = "(extract(epoch FROM clock_timestamp()) * 1000000)::int8"
TOKEN_DAYS = 7

# Rows of these are rewritten at each commit, which is cheapest with room on the same page.
_REWRITTEN = (Table.CHECKPOINT_HEADERS, Table.SESSIONS)

_CLAIM = f"""lmstore_claim(store_lock int8, locks int8[], by_writer bytea, wanted int8,
        OUT now int8, OUT last_serial int8, OUT taken bytea, OUT format bytea)
    LANGUAGE plpgsql AS $$ BEGIN
        IF locks IS NULL THEN
            PERFORM pg_advisory_xact_lock(store_lock);
        ELSE
            PERFORM pg_advisory_xact_lock_shared(store_lock);
            PERFORM pg_advisory_xact_lock(lock) FROM unnest(locks) AS lock;
        END IF;
        SELECT (SELECT serial FROM commits WHERE writer = by_writer),
            (SELECT record FROM lmstore_format) INTO last_serial, format;
        taken := '';
        FOR turn IN 1..wanted LOOP
            taken := taken || int8send(nextval('numbers'));
        END LOOP;
        now := {CLOCK};
    END $$"""

_FETCH_CASES = "".join(
    f"""
            WHEN '{table}' THEN
                SELECT key, CASE WHEN key = of_key THEN record END INTO next_key, found_record
                    FROM {table} WHERE key >= of_key ORDER BY key LIMIT 1;"""
    for table in TABLES
)

# `next_key` is the least key from `of_key` on, which shows how far a gap reaches.
_FETCH = f"""lmstore_fetch(tables text[], keys bytea[])
    RETURNS TABLE (of_table text, of_key bytea, found_record bytea, next_key bytea)
    LANGUAGE plpgsql AS $$ BEGIN
        FOR at IN 1..cardinality(keys) LOOP
            of_table := tables[at];
            of_key := keys[at];
            CASE of_table {_FETCH_CASES}
            END CASE;
            RETURN NEXT;
            IF of_table = '{_POINTER[0]}' AND length(found_record) > 5 THEN
                of_table := '{_POINTER[2]}';
                -- The body lies between a version byte and a checksum.
                of_key := substr(found_record, 2, length(found_record) - 5)
                    || decode('{_POINTER[1].hex()}', 'hex');
                SELECT record INTO found_record FROM {_POINTER[2]} WHERE key = of_key;
                next_key := of_key;
                RETURN NEXT;
            END IF;
        END LOOP;
    END $$"""

_APPLY_CASES = "".join(
    f"""
            WHEN '{table}' THEN
                IF new_record IS NULL THEN
                    DELETE FROM {table} WHERE key = of_key;
                ELSE
                    INSERT INTO {table} VALUES (of_key, new_record)
                        ON CONFLICT (key) DO UPDATE SET record = excluded.record;
                END IF;"""
    for table in TABLES
)

_APPLY = f"""lmstore_apply(
        tables text[], keys bytea[], records bytea[], by_writer bytea, new_serial int8)
    RETURNS void LANGUAGE plpgsql AS $$ DECLARE
        of_table text;
        of_key bytea;
        new_record bytea;
    BEGIN
        FOR of_table, of_key, new_record IN SELECT * FROM unnest(tables, keys, records) LOOP
            CASE of_table {_APPLY_CASES}
            END CASE;
        END LOOP;
        UPDATE commits SET serial = new_serial, day = current_date WHERE writer = by_writer;
        IF NOT FOUND THEN
            INSERT INTO commits VALUES (by_writer, new_serial, current_date);
            DELETE FROM commits WHERE writer = ANY (ARRAY(
                SELECT writer FROM commits WHERE day < current_date - {TOKEN_DAYS}
                LIMIT 100 FOR UPDATE SKIP LOCKED));
        END IF;
    END $$"""


def definitions(schema: str) -> list[str]:
    """Return the statements that fill an empty schema, whose name is given in quotes."""
    return [
        *(
            f"CREATE TABLE {schema}.{table} (key bytea PRIMARY KEY, record bytea NOT NULL)"
            + (" WITH (fillfactor = 85)" if table in _REWRITTEN else "")
            for table in TABLES
        ),
        # Payloads are compressed already.
        f"ALTER TABLE {schema}.{Table.PAYLOADS} ALTER record SET STORAGE EXTERNAL",
        f"CREATE SEQUENCE {schema}.numbers",
        f"CREATE TABLE {schema}.commits"
        " (writer bytea PRIMARY KEY, serial int8 NOT NULL, day date NOT NULL)"
        " WITH (fillfactor = 50)",
        f"CREATE INDEX ON {schema}.commits (day)",
        f"CREATE TABLE {schema}.lmstore_format (record bytea PRIMARY KEY)",
        *(f"CREATE FUNCTION {schema}.{function}" for function in (_CLAIM, _FETCH, _APPLY)),
    ]
