"""Checks a length of time that a caller gives."""

from __future__ import annotations

from datetime import timedelta

from lmstore.errors import InvalidArgumentError

# A longer time could end after the last date that a `datetime` can show.
_MAX_YEARS = 1000


def seconds_in(duration: object, name: str, *, may_be_zero: bool = False) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise InvalidArgumentError(
            f"{name} must be a number of seconds or a timedelta, not {type(duration).__name__}"
        )
    if not 0 <= seconds <= _MAX_YEARS * 366 * 86_400 or not (seconds or may_be_zero):
        least = "at least 0" if may_be_zero else "above 0"
        raise InvalidArgumentError(
            f"{name} must be {least} seconds and at most {_MAX_YEARS} years, not {duration!r}"
        )
    return seconds
