"""One object of a replica as bytes: a header and some commits, compressed and then sealed.

Ciphertext does not compress. So an encrypted store's rows are opened for a segment, which is
sealed as a whole under the same data key, and a restore seals each row again.
"""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple

from lmstore.codec.compression import compress_whole, expand_whole
from lmstore.codec.framing import frame, pack_fields, unframe, unpack_fields
from lmstore.engines.base import TABLES
from lmstore.engines.lmdb.backlog import changes_in, encode_change, stamp, time_of
from lmstore.errors import CorruptError, IncompatibleFormatError
from lmstore.replication.bucket import Bucket, name_of
from lmstore.replication.state import Header

if TYPE_CHECKING:
    from lmstore.codec.cipher import Cipher

_VERSION = 1
_MAX_NUMBER = 2**57  # Above any counter. As microseconds, it is still a date.
_CIPHER_TABLE = "replica"  # No table has this name, so no row can pass for a segment.


class Segment(NamedTuple):
    header: Header
    digest: bytes
    size: int
    compressed: bytes

    def commits(self) -> tuple[bytes, ...]:
        commits = unpack_fields(expand_whole(self.compressed))
        if type(commits) is not tuple or not all(map(_is_stamped, commits)):
            raise CorruptError(f"{name_of(self.header.number)} has a malformed commit")
        return commits


def _is_stamped(commit: object) -> bool:
    if type(commit) is not bytes:
        return False
    return (time := time_of(commit)) < _MAX_NUMBER and commit.endswith(stamp(time))


def digest_of(content: bytes) -> bytes:
    return sha256(content).digest()


def with_rows_opened(commit: bytes, cipher: Cipher) -> bytes:
    return b"".join(
        [
            encode_change(table, key, record and cipher.open(TABLES[table], key, record))
            for table, key, record in changes_in(commit)
        ]
    )


def encode(header: Header, commits: list[bytes], cipher: Cipher | None, wrapped: bytes) -> bytes:
    name = name_of(header.number).encode()
    key = name + wrapped
    inner = frame(key, pack_fields((header, compress_whole(pack_fields(commits)))))
    sealed = cipher.seal(_CIPHER_TABLE, {key: inner})[key] if cipher else inner
    return frame(name, pack_fields((_VERSION, wrapped, sealed)))


def _damage(bucket: Bucket, number: int, fault: str) -> CorruptError:
    return CorruptError(f"{name_of(number)} of the replica {bucket.url} {fault}")


def _fetch(bucket: Bucket, number: int) -> tuple[bytes, bytes, bytes]:
    """Return an object, its wrapped key and its inner record."""
    if (content := bucket.get(number)) is None:
        raise _damage(bucket, number, "is missing")
    try:
        fields = unpack_fields(unframe(name_of(number).encode(), content))
    except (CorruptError, IncompatibleFormatError):
        fields = None
    match fields:
        case int(version), *_ if version > _VERSION:
            raise IncompatibleFormatError(f"a later lmstore wrote {bucket.url}: upgrade lmstore")
        case version, bytes(wrapped), bytes(inner) if version == _VERSION:
            return content, wrapped, inner
    raise _damage(bucket, number, "is damaged, or was moved")


def wrapped_key_in(bucket: Bucket, number: int) -> bytes:
    return _fetch(bucket, number)[1]


def read(bucket: Bucket, number: int, cipher: Cipher | None) -> Segment:
    content, wrapped, inner = _fetch(bucket, number)
    key = name_of(number).encode() + wrapped
    try:
        opened = cipher.open(_CIPHER_TABLE, key, inner) if cipher else inner
        fields = unpack_fields(unframe(key, opened))
    except CorruptError:
        fields = None
    match fields:
        case tuple(header), bytes(compressed) if _is_header_of(number, header):
            return Segment(Header(*header), digest_of(content), len(content), compressed)
    raise _damage(bucket, number, "was changed or moved, or is another store's")


def _is_header_of(number: int, fields: tuple[Any, ...]) -> bool:
    """Without a key, anyone who can write to the bucket can give an object a right checksum."""
    if list(map(type, fields)) != list(map(type, Header())):
        return False
    header = Header(*fields)
    is_placed = header.number == number and 0 <= header.base <= number
    numbers = header.time, header.base_time, header.sequence
    return is_placed and all(0 <= each < _MAX_NUMBER for each in numbers)


def header_as_of(
    bucket: Bucket, numbers: Sequence[int], time: int, cipher: Cipher | None
) -> Header | None:
    """Return a header whose `base` is the newest snapshot that was complete at `time`.

    It passes over damaged segments, since a restore to that time may not need them.
    """
    below = numbers[-1] + 1 if numbers else 0
    for number in reversed(numbers):
        if number < below:
            try:
                header = read(bucket, number, cipher).header
            except CorruptError:
                continue
            if header.base and header.base_time <= time:
                return header
            below = header.base
    return None
