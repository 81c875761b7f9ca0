"""The format record, which says whether this version can read a store."""

from __future__ import annotations

from lmstore.codec.framing import frame, pack_fields, unframe, unpack_fields
from lmstore.errors import IncompatibleFormatError

FORMAT_VERSION = 2
KNOWN_FEATURES: frozenset[str] = frozenset({"encryption"})
FORMAT_KEY = b"lmstore:format"
FORMAT_RECORD, ENCRYPTED_FORMAT_RECORD = (
    frame(FORMAT_KEY, pack_fields({"version": FORMAT_VERSION, "features": features}))
    for features in ([], ["encryption"])
)


def check_format(framed: bytes | None, location: str) -> int:
    """Return the format's version, if this lmstore can read it."""
    if framed in (FORMAT_RECORD, ENCRYPTED_FORMAT_RECORD):
        return FORMAT_VERSION
    if framed is None:
        raise IncompatibleFormatError(f"{location!r} is an LMDB database, but not an lmstore")
    record = unpack_fields(unframe(FORMAT_KEY, framed))
    if record["version"] > FORMAT_VERSION:
        raise IncompatibleFormatError(
            f"{location!r} has format {record['version']}, and this lmstore reads up to "
            f"{FORMAT_VERSION}: upgrade lmstore"
        )
    if unknown := sorted(set(record["features"]) - KNOWN_FEATURES):
        raise IncompatibleFormatError(f"{location!r} uses the features {unknown}: upgrade lmstore")
    return int(record["version"])
