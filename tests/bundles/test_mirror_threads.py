"""Nothing that is raised on a mirror's threads ends them, or leaves `flush` waiting."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lmstore.bundles import WriteSession, register_backend
from lmstore.bundles.mirrors.lease import MirrorLease
from tests.bundles.conftest import Connection
from tests.support import internals
from tests.support.bundles import ID, everything_in, transcript_of, write_some
from tests.support.command import run_command
from tests.support.processes import PATIENCE_SECONDS, wait_until

ERRORS = [asyncio.CancelledError, KeyboardInterrupt, SystemExit, MemoryError]


class Unprintable(Exception):
    def __str__(self):
        raise asyncio.CancelledError


def flush(store):
    """Fail instead of hanging. Closing the store ends a flush that is still waiting."""
    pool = ThreadPoolExecutor(1)
    try:
        pool.submit(store.flush).result(PATIENCE_SECONDS)
    finally:
        pool.shutdown(wait=False)


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


def assert_catches_up(store, remote):
    remote.failure = None
    write_some(store, 1, first=9)
    wait_until(lambda: remote.bundles == everything_in(store.bundles))
    flush(store)


@pytest.mark.parametrize("error", [*ERRORS, Unprintable])
def test_a_backend_may_raise_anything_from_any_call(open_store, remote, error):
    class Failing(Connection):
        def close(self):
            raise error

    register_backend("failing", lambda location: Failing(remote))
    remote.failure = error()
    store = open_store(":memory:", bundle_mirrors=["failing://host"])
    write_some(store, 1)
    flush(store)

    assert error.__name__ in store.stats().mirrors[0].last_error
    assert_catches_up(store, remote)


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("step", ["decide", "read", "back off"])
def test_the_threads_own_steps_may_fail(open_store, remote, monkeypatch, step, error):
    remote.failure = ValueError()
    with monkeypatch.context() as patch:
        internals.replace_mirror_step(patch, step, raising(error))
        store = open_store(":memory:", bundle_mirrors=[remote.location])
        write_some(store, 1)
        flush(store)
    assert_catches_up(store, remote)


def test_a_log_handler_may_raise(open_store, remote, monkeypatch):
    handler = logging.Handler()
    handler.emit = raising(RuntimeError)
    monkeypatch.setattr(logging.getLogger("lmstore"), "handlers", [handler])
    remote.failure = ValueError()
    store = open_store(":memory:", bundle_mirrors=[remote.location])
    write_some(store, 1)
    flush(store)
    assert_catches_up(store, remote)


def test_leases_are_renewed_after_a_renewal_has_failed(open_store, remote, monkeypatch):
    errors = list(ERRORS)

    def renew(*arguments, **options):
        if errors:
            raise errors.pop()
        return True

    monkeypatch.setattr(internals.settings, "mirror_lease", 0.15)
    monkeypatch.setattr(MirrorLease, "renew", renew)
    remote.answers.clear()
    write_some(open_store(":memory:", bundle_mirrors=[remote.location]), 1)
    wait_until(lambda: not errors)
    assert "lmstore-leases" in {thread.name for thread in threading.enumerate()}


def test_a_location_is_not_compared_inside_a_transaction(open_store, tmp_path):
    class Place:
        def __fspath__(self):
            return str(tmp_path / "mirror")

        __eq__ = raising(AssertionError)

    with open_store(tmp_path / "store", bundle_mirrors=[Place()]) as store:
        write_some(store, 1)
    store = open_store(tmp_path / "store")
    store.bundles.forget_mirror(Place())
    assert not store.stats().mirrors


@pytest.mark.parametrize("replacement", ["sk-0987654321", "gone", "something a good deal longer"])
def test_an_open_store_and_its_mirror_follow_an_overwriting_import(
    open_store, shared_location, new_location, remote, replacement
):
    def write(store, key, lines):
        transcript = b'{"key": "%s"}\n' % key.encode() + transcript_of(lines)
        store.bundles.write(WriteSession(ID, "s", transcript=transcript, redact=False))
        return transcript

    store = open_store(shared_location, bundle_mirrors=[remote.location])
    write(store, "sk-1234567890", 20)
    store.flush()
    edited = open_store(elsewhere := new_location("disk"))
    write(edited, replacement, 20)
    exported = run_command("export", elsewhere, "-").stdout
    run_command("import", shared_location, "-", "--overwrite", input=exported)
    store.flush()
    assert remote.bundles[ID] == store.bundles.load(ID) == edited.bundles.load(ID)

    transcript = write(store, "sk-1234567890", 21)
    store.flush()
    assert store.bundles.read_session_content(ID, 0).transcript == transcript
    assert remote.bundles[ID].sessions[0].transcript == transcript
