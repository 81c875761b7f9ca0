"""The order and the filter of a listing, which are the same on every backend."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone

from lmstore.bundles.ids import check_id
from lmstore.bundles.model import BundleInfo
from lmstore.codec.keys import check_limit, encode_id

# The first instant that a time can name, whatever its offset.
_ORIGIN = datetime.min.replace(tzinfo=timezone(timedelta(hours=23, minutes=59)))


def place_of(info: BundleInfo) -> str:
    """Return text that sorts by time, and then by id."""
    return f"{(info.created_at - _ORIGIN) // timedelta(microseconds=1):016x}/{info.bundle_id}"


def has_session(info: BundleInfo, prefix: str) -> bool:
    return not prefix or any(session_id.startswith(prefix) for session_id in info.session_ids)


def check_listing(session_prefix: str, after: str | None, limit: int | None) -> None:
    encode_id(session_prefix, "session_prefix", 0)
    check_limit(limit)
    if after is not None:
        check_id(after)
