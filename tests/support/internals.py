"""The one module through which tests reach a store's private state."""

import sys

from lmstore import CorruptError
from lmstore.checkpoints.message_index import INDEX_FAULTS, new_index
from lmstore.db import chain_reading, trash
from lmstore.db.revisions import read_revision
from lmstore.db.transaction import Transaction
from lmstore.engines.base import TABLES
from lmstore.extension import import_run
from lmstore.extension.key_space import KeySpace
from lmstore.maintenance import items
from lmstore.maintenance import restore as restoring
from lmstore.maintenance.scans import EVERYTHING
from lmstore.store.kinds import KINDS, indexers
from lmstore.util.settings import settings as settings
from tests.support.processes import wait_until


class Space:
    """The first byte of each kind's keys."""

    USER = KINDS["checkpoints"].space
    LANGGRAPH_CHECKPOINTS = KINDS["langgraph"].space
    LANGGRAPH_STORE = KINDS["langgraph-store"].space
    OPENAI_AGENTS = KINDS["openai-agents"].space
    ADK = KINDS["adk"].space
    BUNDLES = KINDS["bundles"].space


def view(store, kind):
    return KINDS[kind].load(KINDS[kind].view)(store, kind)


def thread_view(saver):
    return view(saver._handle.store, "langgraph")


def database(store):
    return store._db


def restore(store, items, **options):
    return restoring.restore(store._db, items, indexers(), **options)


def saver_database(saver):
    return saver._handle.collections.db


def forget_outlines():
    from lmstore.integrations.langgraph import _layout

    _layout.unpack_outline.cache_clear()


def saver_thread_ids(saver):
    return list(saver._threads.ids())


def retain_thread(saver, thread_id, keep_last):
    """Take one pass over a thread, as `Retention` does."""
    pruning = saver._handle.collections.checkpoints
    pruning.remove(pruning.candidates(saver._threads.name_of(thread_id), keep_last))


def commit_queue(store):
    return store._db.commit_queue


def engine(store):
    return store._db.engine


def state_lock(state):
    return state._tracker.lock


def commit_lock(store):
    return commit_queue(store)._commit_lock


def queue_lock(store):
    return commit_queue(store)._lock


def run_commit_thread_once(store):
    """Return how long the thread would then pause."""
    return commit_queue(store)._run_due()


def postpone_sweeps(monkeypatch, store):
    monkeypatch.setattr(commit_queue(store)._committer, "sweep_once", lambda: None)


def commit_thread(store):
    return commit_queue(store)._job.thread


def capture_put(store, session_id, messages):
    return store.checkpoints._collection.put(session_id, messages)


def new_value_cache():
    from lmstore.integrations.langgraph._value_cache import ValueCache

    return ValueCache(())


def limit_saver_caches(monkeypatch, size):
    monkeypatch.setattr("lmstore.db.cache._MAX_BYTES", size)
    monkeypatch.setattr("lmstore.integrations.langgraph._value_cache._LISTS_SLACK", size)


def last_packed_messages(store, session_id):
    return store.checkpoints._collection._cached(session_id)._last_put[0][2].packed


def follow_up_now(store):
    """Seal and index every session as if it had gone quiet."""
    queue = commit_queue(store)
    queue.wait_for_buffered()
    while queue._committer.follow_ups:
        queue._follow_up(is_closing=True)


def postpone_follow_ups(monkeypatch):
    monkeypatch.setattr(settings, "follow_up_delay", 600)
    monkeypatch.setattr(settings, "quiet_time", 600)
    monkeypatch.setattr("lmstore.db.follow_ups._QUIET_COMMITS", 10**9)


def use_small_sizes(set_attribute):
    """Index, link and share values so small that a quick test reaches every case."""
    for name, size in [
        ("checkpoints.message_index._MIN_INDEXED_SIZE", 200),
        ("checkpoints.message_index._SEGMENT_SIZE", 700),
        ("checkpoints.message_index._READ_AHEAD", 64),
        ("checkpoints.message_index._REVISIONS_AT_ONCE", 5),
        ("checkpoints.session._QUIET_INDEX_GROWTH", 1),
        ("checkpoints.forking._MIN_LINKED_SIZE", 300),
    ]:
        set_attribute(f"lmstore.{name}", size)


def forbid_index_errors(monkeypatch):
    """A slice and a follow-up both get by without an index, which would hide a wrong one."""

    def read_unless_the_index_failed(*arguments, **options):
        assert not isinstance(sys.exc_info()[1], INDEX_FAULTS)
        return read_revision(*arguments, **options)

    def new_index_or_fail(*arguments):
        try:
            return new_index(*arguments)
        except CorruptError as error:
            raise AssertionError from error

    monkeypatch.setattr(
        "lmstore.checkpoints.message_index.read_revision", read_unless_the_index_failed
    )
    monkeypatch.setattr("lmstore.checkpoints.session.new_index", new_index_or_fail)


def record_ids_read_by_search(monkeypatch):
    """Return a list that gets each id which a search decodes."""
    from lmstore.store import search

    ids, matches = [], search._matches
    monkeypatch.setattr(search, "_matches", lambda *args: ids.append(args[1]) or matches(*args))
    return ids


def count_payload_bytes_read(monkeypatch):
    """Return a list that gets the size of every block that a read expands."""
    sizes, contents, first_block = [], chain_reading._contents, chain_reading._first_block

    def counted(rows):
        for key, content in contents(rows):
            sizes.append(len(content))
            yield key, content

    def counted_block(*arguments):
        sizes.append(len((block := first_block(*arguments)) or b""))
        return block

    monkeypatch.setattr(chain_reading, "_contents", counted)
    monkeypatch.setattr(chain_reading, "_first_block", counted_block)
    return sizes


def has_trash(store):
    return store._db.read(trash.has_trash)


def wait_for_sweep(store):
    queue = commit_queue(store)

    def is_swept():
        with queue._commit_lock:
            return not queue._committer.has_trash

    wait_until(is_swept)


def store_of(adapter):
    return adapter._handle.store


ADK_ADAPTER = "lmstore.integrations.adk._adapter"


def adk_sessions(service):
    return service._sessions


def adk_append_locks(service):
    return service._append_locks


def adk_location_of(uri):
    from lmstore.integrations.adk._adapter import _location_of

    return _location_of(uri)


def set_memory_page_size(monkeypatch, size):
    """Set how many items `LMStoreStore` reads from one snapshot, and removes in one step."""
    monkeypatch.setattr("lmstore.integrations.langgraph._store_layout._PAGE", size)
    monkeypatch.setattr("lmstore.extension.rows._PAGE", size)


def all_rows(store):
    return store._db.read(lambda rows: {table: rows.items(table, *EVERYTHING) for table in TABLES})


def key_space(store, space):
    return KeySpace.of(store._db, space)


def last_sequence(store):
    return store._db.read(lambda rows: rows.last_sequence())


def fix_commit_time(monkeypatch, microseconds):
    """Stamp every write with one time, whichever clock the engine has."""
    monkeypatch.setattr("lmstore.checkpoints.fast_path.local_now", lambda: microseconds)
    monkeypatch.setattr(Transaction, "now", property(lambda _: microseconds, lambda *_: None))


def isolate_backend_registry(monkeypatch):
    monkeypatch.setattr("lmstore.bundles.backends.registry._registered", {})


def replace_mirror_step(monkeypatch, step, function):
    method = {"decide": "_deliver", "read": "_read_progress", "back off": "_back_off"}[step]
    monkeypatch.setattr(f"lmstore.bundles.mirrors.worker.MirrorWorker.{method}", function)


def limit_import_cache(monkeypatch, size):
    monkeypatch.setattr("lmstore.transfer.session_reader._CACHED_BYTES", size)


def checkpoint_each_imported_message(monkeypatch):
    monkeypatch.setattr("lmstore.transfer.from_session.BYTES_PER_COMMIT", 1)


def limit_import_commits(writes):
    """For a child process only: the change is not undone."""
    import_run._WRITES_PER_COMMIT = writes


def _environment(store):
    return store._db.engine._environment


def reader_slots(store):
    lmdb = _environment(store).connection.lmdb
    return store._db.engine.read(lambda _: lmdb.info()["num_readers"])


def lmdb_handle(store):
    return _environment(store).connection.lmdb


def commits_so_far(store):
    """Count every process's commits, in the journal or in LMDB."""
    return engine(store).read(lambda _: _environment(store).connection.journal.epoch.commits)


def commits_before(txn):
    return getattr(txn._writer, "journal", txn._writer).commits


def set_initial_map_size(monkeypatch, size):
    monkeypatch.setattr("lmstore.engines.lmdb.connection._INITIAL_MAP_SIZE", size)


def resize_map(store, size):
    _environment(store).resize(size)


def shrink_map(store):
    resize_map(store, 1)


def memory_tables(store):
    return engine(store)._rows.tables


def rewind_memory_sequence(store, count):
    engine(store)._rows._sequence -= count


def connection_pool(store):
    return engine(store)._connections._pool


def stop_redialling(store):
    """Make the pool give up after its next failure to connect."""
    engine(store)._connections._dialer._timeout = 0


def limit_postgres_buffers(monkeypatch, size):
    monkeypatch.setattr("lmstore.engines.postgres.writer._MAX_HELD_BYTES", size)
    monkeypatch.setattr("lmstore.engines.postgres.reader._MAX_FETCHED_BYTES", size // 4)


def retention_queue(store):
    return store._collection._retention_job._trimmer.db.commit_queue


def set_restore_batch(set_attribute, count):
    set_attribute(items, "_ITEMS_PER_BATCH", count)


def limit_replay_window(monkeypatch, size):
    monkeypatch.setattr("lmstore.maintenance.replay._MAX_KEPT_BYTES", size)


# Each returns, for a store and a SessionState, a lock that a commit of the state can need.
COMMIT_LOCKS = {
    "memory engine": lambda store, _: store._db.engine._lock,
    "LMDB writer": lambda store, _: _environment(store).write_lock,
    "journal": lambda store, _: _environment(store).connection.journal.lock,
    "remap, as a reader": lambda store, _: _environment(store).remap_lock.this_thread.lock,
    "remap, as the remapper": lambda store, _: _environment(store).remap_lock.exclusive,
    "session cache": lambda store, _: store._db.cache._lock,
    "session state": lambda _, state: state._tracker.lock,
}
