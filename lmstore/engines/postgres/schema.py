"""A store's tables and functions, and making them on first use.

The hot statements are functions, whose plans the server keeps even behind a pooler. They are
part of the stored format: one that has to change gets a new name.
"""

from __future__ import annotations

from hashlib import blake2b

from lmstore.codec.native import unframe
from lmstore.codec.records import frame_all
from lmstore.engines.base import POINTER, TABLES, Table
from lmstore.engines.format import check_format, format_body
from lmstore.engines.postgres.wire import COMMIT, Statement, Wire, column
from lmstore.errors import IncompatibleFormatError, NotFoundError

# Whatever the server's default, each statement must see what the lock's last holder committed.
BEGIN_WRITE: Statement = (b"BEGIN ISOLATION LEVEL READ COMMITTED", ())
BEGIN_READ: Statement = (b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ())

CLOCK = "(extract(epoch FROM clock_timestamp()) * 1000000)::int8"
TOKEN_DAYS = 7

_FORMAT_TABLE = "lmstore_format"
_FORMAT_KEY = b"lmstore:format"
# Rows of these are rewritten at each commit, which is cheapest with room on the same page.
_REWRITTEN = (Table.CHECKPOINT_HEADERS, Table.SESSIONS)

_RELATIONS = b"""
    SELECT relname::text FROM pg_namespace LEFT JOIN pg_class ON relnamespace = pg_namespace.oid
    WHERE nspname = $1::text ORDER BY 1"""

_CLAIM = """
    BEGIN
        PERFORM set_config('lock_timeout', patience, true),
            set_config('idle_in_transaction_session_timeout', patience, true);
        IF current_setting('synchronous_commit') = 'off' THEN
            PERFORM set_config('synchronous_commit', 'on', true);
        END IF;
        IF locks IS NULL THEN
            PERFORM pg_advisory_xact_lock({store_lock});
        ELSE
            PERFORM pg_advisory_xact_lock_shared({store_lock});
            PERFORM pg_advisory_xact_lock(lock) FROM unnest(locks) AS lock;
        END IF;
        SELECT serial INTO last_serial FROM {schema}.commits WHERE writer = by_writer;
        numbers := '';
        FOR taken IN 1..wanted LOOP
            numbers := numbers || int8send(nextval({numbers}));
        END LOOP;
        now := {clock};
    END"""

# `next_key` is the least key from `of_key` on, which shows how far a gap reaches.
_FETCH = """
    BEGIN
        FOR at IN 1..cardinality(keys) LOOP
            of_table := tables[at];
            of_key := keys[at];
            CASE of_table {cases} END CASE;
            RETURN NEXT;
            IF of_table = '{pointer_table}' AND length(found_record) > 5 THEN
                of_table := '{pointed_table}';
                -- The body lies between a version byte and a checksum.
                of_key := substr(found_record, 2, length(found_record) - 5)
                    || decode('{pointer_suffix}', 'hex');
                SELECT record INTO found_record FROM {schema}.{pointed_table} WHERE key = of_key;
                next_key := of_key;
                RETURN NEXT;
            END IF;
        END LOOP;
    END"""

_FETCH_CASE = """
    WHEN '{table}' THEN
        SELECT key, CASE WHEN key = of_key THEN record END INTO next_key, found_record
            FROM {schema}.{table} WHERE key >= of_key ORDER BY key LIMIT 1;"""

_APPLY = """
    DECLARE
        of_table text;
        of_key bytea;
        new_record bytea;
    BEGIN
        FOR of_table, of_key, new_record IN SELECT * FROM unnest(tables, keys, records) LOOP
            CASE of_table {cases} END CASE;
        END LOOP;
        UPDATE {schema}.commits SET serial = new_serial, day = current_date
            WHERE writer = by_writer;
        IF NOT FOUND THEN
            INSERT INTO {schema}.commits VALUES (by_writer, new_serial, current_date);
            DELETE FROM {schema}.commits WHERE writer = ANY (ARRAY(
                SELECT writer FROM {schema}.commits WHERE day < current_date - {token_days}
                LIMIT 100 FOR UPDATE SKIP LOCKED));
        END IF;
    END"""

_APPLY_CASE = """
    WHEN '{table}' THEN
        IF new_record IS NULL THEN
            DELETE FROM {schema}.{table} WHERE key = of_key;
        ELSE
            INSERT INTO {schema}.{table} VALUES (of_key, new_record)
                ON CONFLICT (key) DO UPDATE SET record = excluded.record;
        END IF;"""

_FUNCTIONS = {
    """claim(locks int8[], patience text, by_writer bytea, wanted int8,
        OUT now int8, OUT last_serial int8, OUT numbers bytea)""": (_CLAIM, ""),
    """fetch(tables text[], keys bytea[])
        RETURNS TABLE (of_table text, of_key bytea, found_record bytea, next_key bytea)""": (
        _FETCH,
        _FETCH_CASE,
    ),
    """apply(tables text[], keys bytea[], records bytea[], by_writer bytea, new_serial int8)
        RETURNS void""": (_APPLY, _APPLY_CASE),
}


def _literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


class Schema:
    """The name is the only outside text that is ever part of a statement, and is quoted here."""

    def __init__(self, name: str) -> None:
        self.name = name.encode()
        self._quoted = '"' + name.replace('"', '""') + '"'
        self._hash = blake2b(self.name + b"\0", digest_size=8)
        self._store_lock = int.from_bytes(blake2b(self.name, digest_size=8).digest()[1:], "big")
        self._statements: dict[tuple[str, str], bytes] = {}

    def lock_of(self, claim: bytes) -> bytes:
        """Return the advisory lock for a claim. If two claims share one, they only take turns."""
        hashed = self._hash.copy()
        hashed.update(claim)
        return hashed.digest()

    def sql(self, template: str, table: str = "") -> bytes:
        if (statement := self._statements.get((template, table))) is None:
            statement = self._statements[template, table] = self._fill(template, table).encode()
        return statement

    def _fill(self, template: str, table: str = "", cases: str = "") -> str:
        return template.format(
            schema=self._quoted,
            table=table,
            cases=cases,
            numbers=_literal(self._quoted + ".numbers"),
            store_lock=self._store_lock,
            clock=CLOCK,
            token_days=TOKEN_DAYS,
            pointer_table=POINTER[0],
            pointer_suffix=POINTER[1].hex(),
            pointed_table=POINTER[2],
        )

    def prepare(self, wire: Wire, location: str, *, create: bool) -> None:
        """Check that the schema holds a store, after making one if it is missing or empty."""
        listing: Statement = (_RELATIONS, [self.name])
        found = column(wire.exchange(listing)[0], 0)
        if create and not any(found):
            lock: Statement = (self.sql("SELECT pg_advisory_xact_lock({store_lock})"), ())
            found = column(wire.exchange(BEGIN_WRITE, lock, listing)[-1], 0)
            if not any(found):
                wire.exchange(*self._definitions(has_schema=bool(found)), COMMIT)
                return
        if not any(found):
            raise NotFoundError(f"there is no store at {location}")
        if _FORMAT_TABLE.encode() not in found:
            raise IncompatibleFormatError(
                f"the schema {self.name.decode()!r} of {location} holds something else, such as "
                f"{found[0].decode()!r}: name an unused one with ?schema="
            )
        (result,) = wire.exchange(
            (self.sql("SELECT record FROM {schema}.{table}", _FORMAT_TABLE), ())
        )
        check_format(unframe(_FORMAT_KEY, b"".join(column(result, 0))), location)

    def _definitions(self, *, has_schema: bool) -> list[Statement]:
        # A role that was given an empty schema may have no right to make one.
        definitions = [] if has_schema else [self._fill("CREATE SCHEMA {schema}")]
        for table in TABLES:
            create = "CREATE TABLE {schema}.{table} (key bytea PRIMARY KEY, record bytea NOT NULL)"
            room = " WITH (fillfactor = 85)" if table in _REWRITTEN else ""
            definitions.append(self._fill(create + room, table))
        definitions += map(
            self._fill,
            [
                # Payloads are compressed already.
                "ALTER TABLE {schema}.payloads ALTER record SET STORAGE EXTERNAL",
                "CREATE SEQUENCE {schema}.numbers",
                "CREATE TABLE {schema}.commits"
                " (writer bytea PRIMARY KEY, serial int8 NOT NULL, day date NOT NULL)"
                " WITH (fillfactor = 50)",
                "CREATE INDEX ON {schema}.commits (day)",
                f"CREATE TABLE {{schema}}.{_FORMAT_TABLE} (record bytea PRIMARY KEY)",
            ],
        )
        for signature, (body, case) in _FUNCTIONS.items():
            cases = "".join(self._fill(case, table) for table in TABLES)
            # A plan that was made while a table was small must still suit it once it is large.
            definitions.append(
                f"CREATE FUNCTION {self._quoted}.{signature} LANGUAGE plpgsql"
                " SET enable_seqscan = off SET enable_sort = off"
                " SET plan_cache_mode = force_generic_plan"
                f" AS {_literal(self._fill(body, cases=cases))}"
            )
        ((_, record),) = frame_all({_FORMAT_KEY: format_body()})
        insert = self.sql("INSERT INTO {schema}.{table} VALUES ($1)", _FORMAT_TABLE)
        return [*((definition.encode(), ()) for definition in definitions), (insert, [record])]
