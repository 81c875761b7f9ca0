"""What a store keeps from one write of a session to the next, in the session cache."""

from __future__ import annotations

from typing import Any, TypeAlias

from lmstore.checkpoints import ids, indexes, schema
from lmstore.checkpoints.ids import ID_SIZE, StoredId
from lmstore.codec.changes import PackedList
from lmstore.codec.diagnosis import MAX_VALUE_BYTES, too_large
from lmstore.db.database import Database
from lmstore.engines.base import Table

# These are plain tuples, because making a NamedTuple would add a tenth to a buffered write.

# A checkpoint's packed data, summary and metadata.
Values: TypeAlias = tuple[bytes, bytes, bytes]
# A captured `put`: its id, its packed messages, their count, and its other values.
CapturedPut: TypeAlias = tuple[bytes, memoryview, int, Values]
# A checkpoint as an addition to its parent: its id, the count and the bytes of the added
# messages, and its data, summary and metadata. Each of those three is empty if it is the parent's.
# Last come the parent's data, which is empty if it is not known, and whether it needs the parent.
Addition: TypeAlias = tuple[StoredId, int, bytes, bytes, bytes, bytes, bytes, bool]
# A checkpoint as it was written: the key of its session's record, and its own packed record. An
# import can put other bytes under the same id, but never with the same record.
Place: TypeAlias = tuple[bytes, bytes]

_NO_PUT: CapturedPut = (b"", memoryview(b""), 0, (b"", b"", b""))
_SMALL = 32 * 1024


class CachedSession:
    """`last_place` is where this store last wrote a checkpoint of the session.

    That transaction may have been rolled back, or others may have written since, so each write
    checks the place against the stored session before it relies on it.
    """

    __slots__ = (
        "_last_data",
        "_last_put",
        "_size",
        "id_numbers",
        "last_place",
        "lock_keys",
        "name",
        "reads",
    )

    def __init__(self, name: bytes) -> None:
        self.name = name
        self.lock_keys = (schema.lock_key(name),)
        self.reads = (Table.CHECKPOINT_SESSIONS, name), indexes.definitions_row(name)
        self.id_numbers = ids.new_run(name)
        self.last_place: Place | None = None
        # The previous put's state, in a list of at most one item. `list.pop()` is atomic, so it
        # transfers ownership without a lock.
        self._last_put: list[tuple[CapturedPut, int, PackedList]] = []
        self._last_data = -1, b""  # The id number and the data of the last append that gave any.
        self._size = 0

    def replace_data(self, db: Database, number: int, data: bytes) -> bytes:
        """Note an append's data. Return that of the id before it, or b"" if it is not known."""
        (last_number, last), self._last_data = self._last_data, (number, data)
        if len(data) > max(self._size, _SMALL // 32):
            self._size = 2 * len(data)
            db.cache.set_capture_size(self.name, self._size)
        return last if last_number == number - 1 else b""

    def capture_put(
        self, db: Database, messages: list[Any], values: Values
    ) -> tuple[CapturedPut, CapturedPut, bytes | None]:
        """Pack the messages that have changed since the previous put.

        Return this put, the previous one, and the packed messages that this one adds. Those are
        None unless this put only adds messages, and its id directly follows the previous one's.
        """
        try:
            last, last_number, packed = self._last_put.pop()
        except IndexError:
            last, last_number, packed = _NO_PUT, -1, PackedList()
        codec = db.codec
        added = packed.update(
            messages, codec.trace_options, lambda new: codec.pack_items(new, "messages", messages)
        )
        if len(packed.packed) > MAX_VALUE_BYTES:
            raise too_large("messages")
        number = next(self.id_numbers)
        put = number.to_bytes(ID_SIZE, "big"), packed.packed, packed.count, values
        held = packed.memory + len(values[0]) + len(values[1]) + len(values[2])
        self._last_put = [(put, number, packed)]

        if held > self._size or held < self._size // 4:
            # Report more than is held, so that most puts need not take the cache's lock.
            self._size = held + min(held, _SMALL) + held // 8
            db.cache.set_capture_size(self.name, self._size)
        return put, last, added if number == last_number + 1 else None
