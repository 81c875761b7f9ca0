"""Uploads a store's segments and deletes expired ones. Processes take turns, under one lock."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from lmstore.db.scheduler import Job, is_exiting
from lmstore.engines.base import Engine, local_now
from lmstore.engines.lmdb import backlog
from lmstore.engines.lmdb.directory import DATA_FILE
from lmstore.engines.lmdb.failures import translate
from lmstore.errors import (
    ClosedError,
    ConflictError,
    EngineError,
    InvalidArgumentError,
    LMStoreError,
    format_1_error,
)
from lmstore.replication import drafting, segment, state
from lmstore.replication.bucket import Bucket, claim_obstore
from lmstore.replication.state import DAY, Place, ShippingLock, State
from lmstore.util.backoff import pauses
from lmstore.util.log import log_failure, logger
from lmstore.util.settings import settings

_MAX_CANDIDATES = 64
_DELETED_AT_ONCE = 1000
_EXPIRY_INTERVAL = DAY // 24
_MAX_BACKOFF = 16  # In multiples of the interval.


class Shipper:
    """`keep` is in microseconds. Without it, the replica keeps as much as it was last told to."""

    def __init__(self, engine: Engine, bucket: Bucket, keep: int | None = None) -> None:
        if engine.directory is None:
            raise InvalidArgumentError("only a store in a directory can have a replica")
        if engine.format_version < 2:
            raise format_1_error("replicas")
        bucket.check_is_outside(engine.directory)
        self._engine, self._path, self._bucket, self._keep = engine, engine.directory, bucket, keep
        self._process = os.getpid()
        self._error: str | None = None
        self._has_found_tip = self._is_closed = False
        self._needed_from = 0  # The first segment that a restore within `keep` needs.
        self._expiry_checked_at = 0
        self._backoff = self._ticks_to_skip = 0
        self._job = Job("replica", self._step, retry_seconds=1, is_daemon=False)

    def start(self) -> None:
        if not self._job.start():
            raise EngineError("no thread could be started to ship to the replica")

    def stop(self) -> None:
        self._job.stop()

    def status(self) -> state.ReplicaStatus | None:
        return state.status(self._engine, self._path, self._bucket.url, self._error)

    def close(self) -> None:
        """Ship what is left. After a failure it stays in the backlog, for the next to open."""
        # A forked child's commits are shipped by its parent. At finalization, imports fail.
        if not self._is_closed and self._process == os.getpid() and not sys.is_finalizing():
            self._is_closed = True
            self._stop_and_catch_up()

    def _stop_and_catch_up(self) -> None:
        self._job.stop()
        try:
            self.catch_up(settings.replica_close_timeout)
        except ClosedError:
            pass
        except LMStoreError as error:
            log_failure("%r is closing, and its replica may lack commits: %s", self._path, error)

    def catch_up(self, wait: float, *, with_upkeep: bool = False) -> None:
        """Ship until a restore would have every commit so far, waiting `wait` seconds for the lock.

        `with_upkeep`, also finish any snapshot and delete all that has expired.
        """
        with self._shipping_lock(wait) as is_locked:
            if not is_locked:
                raise EngineError(f"an upload to {self._bucket.url} has not ended in {wait:g} s")
            while True:
                place, is_current = self._ship()
                is_whole = not place.snapshot or (
                    not with_upkeep and place.header.base >= place.header.gap
                )
                if is_current and is_whole:
                    break
            while with_upkeep and self._expire(place):
                pass

    def _step(self) -> float:
        if is_exiting():
            self._stop_and_catch_up()  # An exit handler may still write, and then call `close`.
            return 0
        if self._ticks_to_skip:  # Short pauses, so that the end of the program is noticed.
            self._ticks_to_skip -= 1
            return settings.replica_interval
        try:
            with self._shipping_lock(0) as is_locked:
                if is_locked and not self._job.is_stopped and not self._has_just_shipped():
                    place, is_current = self._ship()
                    self._backoff = 0
                    if self._expire(place) or place.snapshot or not is_current:
                        return 0
        except ClosedError:
            self._job.stop()
        except LMStoreError:
            self._ticks_to_skip = self._backoff
            self._backoff = min(2 * self._backoff + 1, _MAX_BACKOFF)
        return settings.replica_interval

    def _has_just_shipped(self) -> bool:
        """Many processes on one store must not make many segments a second."""
        known = state.load(self._path)
        if not known or known.place.snapshot or not self._has_found_tip:
            return False
        return 0 <= local_now() - known.place.header.time < settings.replica_interval * 10**6 / 2

    @contextmanager
    def _shipping_lock(self, wait: float) -> Iterator[bool]:
        """Yield whether the lock came free in time. An error in the block is saved and logged."""
        deadline, pause = time.monotonic() + wait, pauses()
        try:
            claim_obstore()
            with closing(ShippingLock(self._path)) as lock:
                while not (is_locked := lock.try_to_take()) and time.monotonic() < deadline:
                    time.sleep(next(pause))
                try:
                    yield is_locked
                except (OSError, ConflictError) as error:
                    with suppress(OSError):
                        if is_locked and (known := self._load()).error != str(error):
                            self._save(known._replace(error=str(error)))
                    raise
        except (OSError, ConflictError) as error:
            self._has_found_tip = False
            if self._error != (message := str(error)):
                self._error = message
                log_failure("%r is not being shipped to its replica: %s", self._path, message)
            raise translate(error, self._path) from None

    def _load(self) -> State:
        return state.load(self._path) or State(Place(self._bucket.url))

    def _save(self, new: State) -> None:
        state.save(self._path, new, like=os.path.join(self._path, DATA_FILE))

    def _ship(self) -> tuple[Place, bool]:
        """Ship at most one segment. Return the new place, and whether it has every commit."""
        known, url = self._load(), self._bucket.url
        if (
            not self._has_found_tip
            or known.error
            or known.place.url != url
            or self._has_unanswered_upload(known)
        ):
            known = self._find_tip(known)
        place, is_current = known.place, True
        keep = place.header.keep if self._keep is None else self._keep
        if drafting.is_segment_due(self._engine, self._path, place, keep):
            # Creating the next number proves nothing if the replica has moved on so far that it
            # has expired. Then this store's own last segment has gone too, if it knows of one.
            if not place.header.number or not self._bucket.has(place.header.number):
                known = self._find_tip(known)
            place, content, is_current = drafting.draft(self._engine, self._path, known.place, keep)
            if content is not None:
                # Noted first, so that this store knows the segment as its own after any crash.
                known = known._replace(candidates=(*known.candidates, place)[-_MAX_CANDIDATES:])
                self._save(known)
                if not self._bucket.create(place.header.number, content):
                    found = self._find_tip(known).place
                    if found.header.number < place.header.number:
                        raise EngineError(f"{url} refuses a segment, and yet does not list it")
                    return found, False
            self._record_tip(known, place)
            backlog.trim(self._path, before=place.position.backlog_id)
        elif known.error:
            self._record_tip(known, place)
        self._error = None
        return place, is_current

    def _has_unanswered_upload(self, known: State) -> bool:
        return any(each.url == self._bucket.url for each in known.candidates)

    def _record_tip(self, known: State, place: Place, error: str | None = None) -> State:
        """Record the replica's tip. An upload that may still land stays a candidate."""
        candidates = known.candidates
        if known.place.url != place.url:  # The store may go back to its earlier replica.
            candidates = known.place, *candidates
        candidates = tuple(
            each
            for each in candidates
            if each.header.number > (place.header.number if each.url == place.url else 0)
        )
        if (new := State(place, candidates, error)) != known:
            self._save(new)
        return new

    def _find_tip(self, known: State) -> State:
        """Raise unless the replica is empty, or ends in a segment that this store descends from."""
        bucket, last = self._bucket, known.place.header.number
        numbers = bucket.numbers(after=max(last - 1, 0)) or bucket.numbers()
        place: Place | None = Place(bucket.url)
        if numbers:
            digest = segment.digest_of(bucket.get(numbers[-1]) or b"")
            place = next((p for p in (known.place, *known.candidates) if p.digest == digest), None)
        if place is None:
            raise ConflictError(
                f"the store does not descend from the last segment of {bucket.url}, so it ships "
                "nothing. Another store has written there, or that segment is damaged: restore "
                "from the replica, or give this store a new one"
            )
        if last and (known.place.url != bucket.url or not numbers):
            logger().warning("%r starts on %s, after %s", self._path, bucket.url, known.place.url)
        self._has_found_tip = True
        self._needed_from = self._expiry_checked_at = 0  # The numbers may have started anew.
        # The error stays for now, since a listing may work where an upload does not.
        return self._record_tip(known, place._replace(url=bucket.url), known.error)

    def _expire(self, place: Place) -> bool:
        """Delete some segments that no restore within `keep` needs. Return whether more remain.

        It lists nothing, since a week of segments takes hundreds of requests to list.
        """
        now, header = local_now(), place.header
        interval = min(max(header.keep, drafting.MIN_SNAPSHOT_INTERVAL), _EXPIRY_INTERVAL)
        if abs(now - self._expiry_checked_at) >= interval and header.base > place.oldest:
            numbers, cipher = range(place.oldest, header.number + 1), self._engine.cipher
            needed = segment.header_as_of(self._bucket, numbers, now - header.keep, cipher)
            self._needed_from, self._expiry_checked_at = needed.base if needed else 0, now
        if self._needed_from <= place.oldest:
            return False
        known = self._load()  # `place` may be from before the last deletion.
        first, needed_from = known.place.oldest, min(self._needed_from, header.base)
        if (stop := min(needed_from, first + _DELETED_AT_ONCE)) > first:
            self._bucket.delete(range(first, stop))
            self._save(known._replace(place=known.place._replace(oldest=stop)))
        return stop < needed_from
