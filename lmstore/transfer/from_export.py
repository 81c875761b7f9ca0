"""Reading an export: every line is checked, and turned into what `restore` takes."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from lmstore.bundles import Bundle
from lmstore.checkpoints.index_building import index_key
from lmstore.codec.json_form import from_form, is_tag
from lmstore.codec.keys import Space, encode_id
from lmstore.codec.values import Codec
from lmstore.extension.import_run import ImportRun, SourceError, UnreadableError, errors_at
from lmstore.maintenance.items import CounterItem, EntryItem, IndexesItem, SessionItem, StateItem
from lmstore.store.kinds import indexers
from lmstore.transfer import lines
from lmstore.transfer.json_text import JsonText
from lmstore.transfer.line_parser import parse_line
from lmstore.transfer.lines import OTHER_PARTS, Line, check_is_dict, field, time_in
from lmstore.transfer.session_reader import SessionReader
from lmstore.transfer.store_items import Record
from lmstore.util.limits import MAX_DEPTH

_MAX_COUNTER = 2**53
_PARTS = "messages", *OTHER_PARTS
_FIELDS = {
    "header": {"format", "version", "counter", "indexes"},
    "checkpoint": {"session", "id", "parent", "time", "base", "needs", "pinned", *_PARTS},
    "attachment": {"session", "checkpoint", "key", "base", "value"},
    "state": {"session", "revision", "time", "value"},
    "entry": {"id", "time", "expires", "value"},
    "bundle": {"id", "value"},
    "end": {"records"},
}


def _name(record: Line, label: str) -> bytes:
    space = field(record, "space", str)
    if space not in lines.SPACES:
        raise ValueError(f"{space!r} is not a space that this version of lmstore knows")
    return lines.SPACES[space] + encode_id(field(record, label), label)


def _bundle_in(record: Line) -> Bundle:
    document = Codec().unpack(from_form(field(record, "value"), "value"))
    match document:
        case {"sessions": list(sessions)}:
            for session in sessions:
                if isinstance(session, dict) and isinstance(session.get("transcript"), bytes):
                    session["transcript"] = b64encode(session["transcript"]).decode()
    return Bundle.from_json(document)


class _Reader:
    def __init__(self, text: JsonText) -> None:
        self._line_at = lambda offset: parse_line(text, 1, offset)
        self._session: SessionReader | None = None
        self._sessions_met: set[bytes] = set()
        self._last_keys: dict[tuple[str, bytes], bytes] = {}

    def _in_order(self, kind: str, key: bytes) -> bytes:
        """Check that keys ascend, which finds a repeated id without remembering every id."""
        if key <= self._last_keys.get((kind, key[:1]), b""):
            raise ValueError(f"the {kind} is repeated or out of order: ids must ascend")
        self._last_keys[kind, key[:1]] = key
        return key

    def items(self, record: Line, offset: int) -> list[Record]:
        kind = field(record, "type", str)
        if kind == "entry":
            key, value = self._in_order(kind, _name(record, "id")), field(record, "value")
            expires = time_in(record, "expires") if "expires" in record else None
            if expires is not None and key[:1] != Space.USER:
                raise ValueError("only an entry in the space 'user' can have 'expires'")
            return [EntryItem(key, time_in(record), from_form(value, "value"), expires)]
        if kind == "state":
            name, value = self._in_order(kind, _name(record, "session")), field(record, "value")
            check_is_dict(value, "a state's 'value'")
            packed = from_form(value, "value", MAX_DEPTH + 1)
            if is_tag(value) and not all(type(key) is str for key in Codec().unpack(packed)):
                raise ValueError("a state's keys must be strings")
            revision = encode_id(field(record, "revision"), "revision").decode()
            return [StateItem(name, revision, time_in(record), packed)]
        if kind == "bundle":
            bundle = _bundle_in(record)
            self._in_order(kind, Space.BUNDLES + bundle.bundle_id.encode())
            return [bundle]
        if kind not in ("checkpoint", "attachment"):
            raise ValueError(f"a line of type {kind!r} does not belong here")
        name, session, opening = _name(record, "session"), self._session, list[Record]()
        if not session or session.name != name:
            if name in self._sessions_met:
                raise ValueError("the lines of this session are not together")
            session, opening = SessionReader(name, self._line_at), [SessionItem(name)]
        item = (session.attachment if kind == "attachment" else session.checkpoint)(record, offset)
        # Only a line that was read opens its session, as a broken one may be skipped.
        self._session = session
        self._sessions_met.add(name)
        return [*opening, item]


def _counter_in(header: Line) -> CounterItem:
    if type(header) is not dict or header.get("format") != lines.FORMAT:
        raise ValueError("an export must start with its header line")
    if (version := field(header, "version", int)) != lines.VERSION:
        raise ValueError(
            f"the export has version {version}, and this lmstore reads version {lines.VERSION}"
            + (": upgrade lmstore to import it" if version > lines.VERSION else "")
        )
    if not 0 <= (counter := field(header, "counter", int)) < _MAX_COUNTER:
        raise ValueError("'counter' is out of range")
    return CounterItem(counter)


def _indexes_in(header: Line) -> list[IndexesItem]:
    items = []
    for name, keys in (field(header, "indexes", dict) if "indexes" in header else {}).items():
        if lines.SPACES.get(name) not in indexers() or type(keys) is not list:
            raise ValueError(
                "'indexes' must give an array of keys for a space that has checkpoints"
            )
        items.append(IndexesItem(lines.SPACES[name], tuple(map(index_key, keys))))
    return items


def _report_unknown_fields(run: ImportRun, text: JsonText, record: Line, kind: str) -> None:
    for name in sorted(record.keys() - _FIELDS[kind] - {"type", "space"}):
        run.leave_out(f"{text.name}, the field {name!r} of a {kind!r} line", "it is not known")


def read_export(run: ImportRun, text: JsonText) -> Iterator[Record]:
    reader, has_ended, remaining = _Reader(text), False, text.lines(is_cut=True)
    number, offset, start = next(remaining)
    try:
        with errors_at(text.where(number)):
            counter = _counter_in(header := parse_line(text, number, offset, start))
            indexes = _indexes_in(header)
    except UnreadableError as error:
        raise SourceError(str(error)) from None  # No line can be read without the version.
    _report_unknown_fields(run, text, header, "header")
    yield counter
    yield from indexes
    for count, (number, offset, start) in enumerate(remaining):
        items = list[Record]()
        with run.reading("record", text.where(number)):
            record = parse_line(text, number, offset, start)
            if type(record) is not dict or has_ended:
                raise ValueError("it follows the end line" if has_ended else "not a JSON object")
            if not (has_ended := record.get("type") == "end"):
                items = reader.items(record, offset)
            elif record.get("records", count) != count:
                raise ValueError(f"the export had {record['records']!r} records, and has {count}")
            _report_unknown_fields(run, text, record, record["type"])
            del record  # A long line's messages are freed before its items are stored.
        yield from items
    if not has_ended:
        complaint = f"{text.name} is cut off after line {number}: it has no end line"
        run.skip("record", UnreadableError(complaint))


def looks_like_export(first: Any) -> bool:
    """Recognize an export without its header too, so that it is not imported as messages."""
    if not isinstance(first, dict):
        return False
    is_record = first.get("type") in ("checkpoint", "attachment", "state", "entry", "bundle")
    return first.get("format") == lines.FORMAT or (is_record and "space" in first)
