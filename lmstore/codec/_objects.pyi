"""The functions of csrc/python/, by the file that defines them."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from typing_extensions import Self

# rows.c

_Changes: TypeAlias = dict[bytes, bytes | None]

def frame(key: bytes, body: bytes, /) -> bytes:
    """Return the record for a row's body, with its version and checksum."""

def check_record(key: bytes, record: bytes, /) -> int:
    """Return 0 if the record is sound and belongs to this key, or else an `LMS_` code."""

# These are defined in lmstore/checkpoints/capture.py.
_Place: TypeAlias = tuple[bytes, bytes]
_Addition: TypeAlias = tuple[bytes | str, int, bytes, bytes, bytes, bytes, bytes, bool]

def encode_append(
    parent: _Place,
    checkpoint: _Addition,
    now: int,
    session_record: bytes,
    last_sequence: int,
    next_sequence: Callable[[], int],
    /,
) -> tuple[_Changes, _Changes, _Changes, bytes, int, int] | None:
    """Return the changes to the checkpoint records, payloads and index.

    After those come the new checkpoint's record, and the most loose bytes and loose rows that any
    of the session's chains has.

    The result is None, and `next_sequence` is not called, if the general path is needed.
    """

def stage_append(
    parent: _Place, checkpoint: _Addition, now: int, journal: Journal, tables: bytes, /
) -> tuple[int, bytes, int, int] | None:
    """Like `encode_append`, but stage the changes, under the three table numbers that are given.

    The last sequence number takes their place in the result. That is also None if the journal has
    no room, or lacks the session's record or the counter.
    """

# journal.c

class Journal:
    """One epoch's records, and their changes in key order. csrc/core/journal.h has the details.

    `file` is a descriptor, or a copy of a file that nobody is writing. `with` locks the file, reads
    every whole record, and gives the status. Leaving the block drops what was not appended.
    """

    descriptor: int
    salt: int
    size: int
    end: int  # Where the records that have been read end.
    flushed: int
    commits: int  # It rises by one with each record.
    sequence: int  # The last sequence number that a record has stated.
    staged: int  # The size of the next record's body so far.
    is_half_full: bool

    def __new__(cls, file: int | bytes, salt: int, size: int, /) -> Self: ...
    def __enter__(self) -> int: ...
    def __exit__(self, *exception: object) -> None: ...
    def catch_up(self) -> int:
        """Read the records that have been published, and return the status."""

    def is_damaged(self) -> bool:
        """Return whether a broken journal had been flushed past its break."""

    def get(self, table: int, key: bytes, end: int, /) -> bytes | Literal[False] | None:
        """Return a row's last record before `end`, None if it was deleted, or else False."""

    def scan(
        self,
        table: int,
        start: bytes,
        stop: bytes,
        limit: int | None,
        reverse: bool,
        since: int,
        end: int,
        /,
    ) -> _Changes:
        """Return a range's changes between two offsets, in order. `limit` counts only puts."""

    def records(self, since: int, end: int, /) -> bytes:
        """Return the bytes between two offsets, which must not be past `self.end`."""

    def stage(self, table: int, changes: _Changes, /) -> bool:
        """Add changes to the next record. Return False if they do not all fit."""

    def append(self, sequence: int, flush: bool, /) -> bool:
        """Write the staged record. False means that it is absent, and OSError that it may not be.

        A record with no changes is written only if there is something to flush.
        """

    def mark(self, status: int, /) -> None:
        """Write the end mark or the closing mark after the last record."""

    def flush(self, descriptor: int, /) -> None: ...

# ids.c

def into_ids(keys: list[bytes], /) -> list[str]:
    """Return the same list, with each key replaced by its id, as `decode_id` gives it."""

def count_up(first: bytes, count: int, /) -> list[bytes]:
    """Return `count` keys from `first` on, each one more in the hex digits that it ends with."""

# unpack.c

def unpack_plain(packed: bytes, /) -> Any:
    """Return one value, or NotImplemented if it is malformed, has a tag or is otherwise unusual."""

# size.c

def estimate_size(value: Any, room: int, /) -> tuple[int, bool | None]:
    """Return what is left of `room` bytes, and whether msgpack alone can pack the value.

    The second is None if the value nests too deep or does not fit. The estimate is a lower bound,
    and enters only built-in containers.
    """

def detach(value: Any, /) -> Any:
    """Return a copy of the value's lists and dicts, which shares all else."""

# layout.c

class Layout:
    """The attributes that hold all the state of one class's instances."""

def make_layout(cls: type, names: tuple[str, ...], /) -> Layout:
    """The names after `__dict__` are fields, which are read only if that dict lacks one."""

# trace.c and repack.c. `options` is a `TraceOptions` of lmstore/codec/changes.py.

def take_trace(value: Any, options: tuple[Any, ...], /) -> tuple[object, Any]:
    """Return a trace of the value, and what to pack: the value, or a copy built from the trace."""

def is_unchanged(value: Any, trace: object, /) -> bool:
    """Return whether the value holds what was traced. Anything but a trace gives False."""

def copy_traced(trace: object, /) -> Any:
    """Return a new value that holds what was traced. It shares only immutable leaves."""

def size_of_trace(trace: object, /) -> int:
    """Return the bytes that a trace takes, with the leaves that it keeps alive."""

def repack(
    items: list[Any],
    traces: list[object],
    buffer: object,
    options: tuple[Any, ...],
    pack: Callable[[list[Any]], bytes],
    /,
) -> tuple[int, bytes, int]:
    """Make `traces` describe `items`, and call `pack` once with those that match no old trace.

    `buffer` is the bytes or bytearray that the old traces describe. Return how many of its first
    bytes still hold, the bytes that follow them, and the memory that the traces keep alive.
    """
