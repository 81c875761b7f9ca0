"""Makes a store from a replica, in a draft directory, so that it appears whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from lmstore.codec.framing import check_record
from lmstore.codec.public_names import publish
from lmstore.engines import MEMORY, is_url, shown
from lmstore.engines.base import TABLES, RowChanges, local_now
from lmstore.engines.encryption import checked_key, unlock
from lmstore.engines.lmdb.backlog import LogEnd, changes_in, time_of, trim
from lmstore.engines.lmdb.directory import (
    DATA_FILE,
    DRAFT_PREFIX,
    KEY_FILE,
    LOCK_FILE,
    is_empty_directory,
    make_directory,
)
from lmstore.engines.lmdb.directory_lock import DirectoryLock
from lmstore.engines.lmdb.engine import LmdbEngine
from lmstore.engines.lmdb.failures import translate
from lmstore.engines.lmdb.rows import STAMP_TABLE
from lmstore.engines.paths import expand_home
from lmstore.errors import AlreadyExistsError, CorruptError, InvalidArgumentError, NotFoundError
from lmstore.replication import segment, state
from lmstore.replication.bucket import Bucket, name_of
from lmstore.replication.segment import Segment
from lmstore.replication.state import BULK, UNIX_EPOCH, Header, Place, State, as_datetime
from lmstore.util.backoff import pauses
from lmstore.util.platform import sync_directory

if TYPE_CHECKING:
    from lmstore.codec.cipher import Cipher

_DOWNLOADS_AT_ONCE = 8
_BYTES_PER_COMMIT = 2**24
_COUNTER_LEAP = 2**32
_MAX_KEY_SIZE = 511  # LMDB's limit.


@dataclass(frozen=True, kw_only=True)
class RestoreReport:
    """`as_of` is the time of the last commit or snapshot that the restored store holds."""

    as_of: datetime
    file_bytes: int


def restore(
    url: str,
    destination: str | os.PathLike[str],
    *,
    at: datetime | None = None,
    key: bytes | str | None = None,
) -> RestoreReport:
    """Make a store from a replica, in a directory that is missing or empty.

    It holds every commit that was shipped, or with `at`, those up to that time. Every byte is
    checked, and the store appears whole or not at all. An encrypted one needs its newest `key`.

        lmstore.restore("s3://agents/prod", "agent.lmstore")
    """
    return restore_with_progress(url, destination, at, checked_key(key), lambda size: None)


def restore_with_progress(
    url: str,
    destination: str | os.PathLike[str],
    at: datetime | None,
    key: bytes | None,
    advance: Callable[[int], None],
) -> RestoreReport:
    bucket, path = Bucket(url), _directory(destination)
    bucket.check_is_outside(path)
    if at is not None and (not isinstance(at, datetime) or at.utcoffset() is None):
        raise InvalidArgumentError(f"at must be a datetime with a time zone, not {at!r}")
    until = None if at is None else (at - UNIX_EPOCH) // timedelta(microseconds=1)
    taken = AlreadyExistsError(f"{path!r} exists, and is not an empty directory")
    with _translating_errors(path):
        if (was_there := os.path.lexists(path)) and not is_empty_directory(path):
            raise taken
        if not (numbers := bucket.numbers()):
            raise NotFoundError(f"there is no replica at {bucket.url}")
        try:
            if report := _restore(bucket, numbers, path, until, key, advance):
                return report
        except BaseException:
            if not was_there:
                with suppress(OSError):
                    os.rmdir(path)
            raise
    raise taken


def restore_if_missing(bucket: Bucket, location: str | os.PathLike[str], key: bytes | None) -> None:
    """Run before a store is opened. With no store, a replica that cannot be listed is an error."""
    path = _directory(location)
    bucket.check_is_outside(path)
    with _translating_errors(path):
        if not os.path.isfile(path) and not _has_store(path) and (numbers := bucket.numbers()):
            _restore(bucket, numbers, path, None, key, lambda size: None)


def _directory(location: object) -> str:
    path = os.fsdecode(location) if isinstance(location, str | os.PathLike) else ""
    if not path or "\0" in path or location == MEMORY or is_url(path) or shown(path) != path:
        raise InvalidArgumentError("a store that has a replica must be in a directory")
    return os.path.realpath(expand_home(path))


@contextmanager
def _translating_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise translate(error, path) from None


def _has_store(path: str) -> bool:
    return os.path.exists(os.path.join(path, DATA_FILE))


def _restore(
    bucket: Bucket,
    numbers: list[int],
    path: str,
    until: int | None,
    key: bytes | None,
    advance: Callable[[int], None],
) -> RestoreReport | None:
    """Return None if another process has made a store there first."""
    make_directory(path)
    for pause in pauses():
        with suppress(BlockingIOError):
            lock = DirectoryLock(path, is_exclusive=True)
            break
        if _has_store(path):
            return None
        time.sleep(pause)
    try:
        if _has_store(path):
            return None
        for name in os.listdir(path):
            if name.startswith(DRAFT_PREFIX):  # A restore was killed.
                shutil.rmtree(os.path.join(path, name))
        draft = tempfile.mkdtemp(prefix=DRAFT_PREFIX, dir=path)
        try:
            as_of, place = _build(bucket, numbers, draft, until, key, advance)
            if _has_store(path):  # Windows has no directory lock to keep an `open` waiting.
                return None
            _move_in(draft, path, place)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        size = os.path.getsize(os.path.join(path, DATA_FILE))
        return RestoreReport(as_of=as_datetime(as_of), file_bytes=size)
    finally:
        lock.release()


def _move_in(draft: str, path: str, place: Place | None) -> None:
    """The data file makes it a store, so that comes last."""
    data_file = os.path.join(draft, DATA_FILE)
    trim(path)  # A store that lost its data file may have left a backlog, a key and a lock file.
    for name in KEY_FILE, LOCK_FILE:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(path, name))
    if os.path.exists(key_file := os.path.join(draft, KEY_FILE)):
        os.rename(key_file, os.path.join(path, KEY_FILE))
    if place:
        state.ShippingLock(path).close()
        state.save(path, State(place), like=data_file)
    sync_directory(path)
    os.link(data_file, os.path.join(path, DATA_FILE))
    sync_directory(path)


def _newest_wrapped_key(bucket: Bucket, numbers: list[int]) -> bytes:
    for number in reversed(numbers[1:]):
        with suppress(CorruptError):
            return segment.wrapped_key_in(bucket, number)
    return segment.wrapped_key_in(bucket, numbers[0])


def _reach(header: Header) -> int:
    """Return the latest time that a restore can be asked for without the segments after this."""
    return max(header.time, header.base_time)


def _naming_reach(error: CorruptError, header: Header) -> CorruptError:
    return CorruptError(f"{error}. A restore can reach {as_datetime(_reach(header)).isoformat()}")


def _read_tip(bucket: Bucket, numbers: list[int], cipher: Cipher | None) -> Segment:
    try:
        return segment.read(bucket, numbers[-1], cipher)
    except CorruptError as error:
        sound = segment.header_as_of(bucket, numbers[:-1], local_now(), cipher)
        raise (_naming_reach(error, sound) if sound else error) from None


def _build(
    bucket: Bucket,
    numbers: list[int],
    draft: str,
    until: int | None,
    key: bytes | None,
    advance: Callable[[int], None],
) -> tuple[int, Place | None]:
    """Return the time reached, and the store's place in the replica unless it is an earlier one."""
    wrapped = _newest_wrapped_key(bucket, numbers)
    cipher, tip, oldest = unlock(wrapped or None, key, bucket.url), None, numbers[0]
    if until is None:
        tip = _read_tip(bucket, numbers, cipher)
        if not (header := tip.header).base:
            raise CorruptError(f"the first snapshot in {bucket.url} was never completed")
    elif (found := segment.header_as_of(bucket, numbers, until, cipher)) and found.base >= oldest:
        header = found
    else:
        segment.read(bucket, oldest, cipher)  # Damage is the better explanation, if it has any.
        raise NotFoundError(f"{bucket.url} does not reach back to {as_datetime(until).isoformat()}")
    with closing(
        LmdbEngine(draft, create=True, max_size=None, will_write=True, key=cipher)
    ) as engine:
        loader, as_of = _Loader(engine, cipher), 0
        for commit in _commits(bucket, header.base, numbers[-1], until, cipher, advance):
            loader.add(commit)
            as_of = time_of(commit)
        loader.commit()

        def finish(rows: Any) -> None:
            # Skip the sequence numbers that the lost host gave out after its last segment. It
            # cannot have taken more than one each microsecond.
            rows.next_sequence(max(local_now(), header.sequence + _COUNTER_LEAP))
            if tip:
                rows.keep_backlog()

        engine.write(finish, BULK)
        log_end = engine.read(LogEnd)
    if tip is None:
        return as_of, None
    position = log_end.position if header.base >= header.gap else state.NOWHERE
    place = Place(bucket.url, tip.digest, header, position, log_end.count_commits(), as_of)
    key_digest = segment.digest_of(wrapped)
    return as_of, place._replace(key_digest=key_digest, has_history=True, oldest=oldest)


def _commits(
    bucket: Bucket,
    base: int,
    last: int,
    until: int | None,
    cipher: Cipher | None,
    advance: Callable[[int], None],
) -> Iterator[bytes]:
    """Yield all of the snapshot that starts at `base`, and the commits that follow it."""
    previous: Segment | None = None
    is_whole = False
    try:
        for each in _download(bucket, range(base, last + 1), cipher):
            if previous and each.header.previous != previous.digest:
                name = name_of(each.header.number)
                raise CorruptError(f"{name} of {bucket.url} does not follow the segment before it")
            # Past a gap, read on up to `until`: a damaged segment may hide a newer snapshot.
            if (is_past_gap := is_whole and each.header.gap > base) and until is None:
                return
            for commit in () if is_past_gap else each.commits():
                if is_whole and until is not None and time_of(commit) > until:
                    return
                yield commit
            advance(each.size)
            previous, is_whole = each, is_whole or each.header.base == base
            if is_whole and until is not None and each.header.time >= until:
                return
    except CorruptError as error:
        if not (is_whole and previous):
            raise
        if until is None or until > _reach(previous.header):
            raise _naming_reach(error, previous.header) from None
    if not is_whole:
        raise CorruptError(f"a snapshot in {bucket.url} is incomplete")


def _download(bucket: Bucket, numbers: range, cipher: Cipher | None) -> Iterator[Segment]:
    started: deque[Future[Segment]] = deque()
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        for number in numbers:
            started.append(pool.submit(segment.read, bucket, number, cipher))
            if len(started) == _DOWNLOADS_AT_ONCE:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


class _Loader:
    """Gathers many commits into one of the new store's."""

    def __init__(self, engine: LmdbEngine, cipher: Cipher | None) -> None:
        self._engine, self._cipher = engine, cipher
        self._tables: list[RowChanges] = [{} for _ in TABLES]
        self._size = 0

    def add(self, commit: bytes) -> None:
        for table, key, record in changes_in(commit):
            if not 0 < len(key) <= _MAX_KEY_SIZE:
                raise CorruptError(f"a commit in the replica has a key of {len(key)} bytes")
            if table < len(TABLES):
                self._tables[table][key] = record
            elif table != STAMP_TABLE:
                raise CorruptError(f"a commit in the replica changes an unknown table, {table}")
        self._size += len(commit)
        if self._size >= _BYTES_PER_COMMIT:
            self.commit()

    def commit(self) -> None:
        tables = dict(zip(TABLES, self._tables, strict=True))
        self._tables, self._size = [{} for _ in TABLES], 0
        if cipher := self._cipher:
            # Sealing gives a row a new checksum, which would hide damage that it came with.
            for table, changes in tables.items():
                changes |= cipher.seal(
                    table, {k: v for k, v in changes.items() if v and not check_record(k, v)}
                )

        def store(rows: Any) -> None:
            for table, changes in tables.items():
                rows.apply(table, changes)

        self._engine.write(store, BULK)


publish("lmstore", RestoreReport)
