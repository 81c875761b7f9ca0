import asyncio
import itertools
import os
import signal
import threading
import time

import pytest

import lmstore
from lmstore.bundles import (
    MirrorStatus,
    WriteAttribution,
    WriteSession,
    WriteSummary,
    WriteTranscript,
    change_log,
    open_backend,
    register_backend,
)
from lmstore.bundles.mirrors import attempt
from tests.support import internals
from tests.support.bundles import (
    ID,
    decompressed_records,
    everything_in,
    numbered,
    stored_rows,
    transcript_of,
    write_some,
)
from tests.support.disk import write_lock_held
from tests.support.processes import python_process, run_in_threads, run_python, wait_until


def status(store):
    (only,) = store.stats().mirrors
    return only


def assert_equal(store, location):
    with open_backend(location) as mirror:
        assert everything_in(mirror) == everything_in(store.bundles)


def test_every_kind_of_change_reaches_both_kinds_of_mirror(
    open_store, location, shared_location, tmp_path, durability
):
    places = [shared_location, f"json:{tmp_path}/files"]
    store = open_store(location, bundle_mirrors=places, durability=durability)
    write_some(store, 2)
    for request in (
        WriteSession(ID, "a", transcript=transcript_of(3), prompts=["x\n\n---\n\ny"]),
        WriteSession(ID, "b"),
        WriteTranscript(ID, "a", transcript=transcript_of(4)),
        WriteSummary(ID, {"intent": "i"}),
        WriteAttribution(ID, {"agent_percentage": 1 / 3}),
        None,
    ):
        store.bundles.write(request) if request else store.bundles.delete(numbered(0))
        store.flush()
        for place in places:
            assert_equal(store, place)
    assert [(each.lag, each.last_error) for each in store.stats().mirrors] == [(0, None)] * 2


def test_delivery_needs_no_flush_and_no_poll(open_store, location, remote, monkeypatch):
    monkeypatch.setattr(internals.settings, "mirror_interval", 1000)
    store = open_store(location, bundle_mirrors=[remote.location])
    store.flush()
    write_some(store, 1)
    wait_until(lambda: remote.bundles == everything_in(store.bundles))


def test_another_stores_bundle_that_lands_just_after_a_look_is_delivered(
    open_store, shared_location, remote, monkeypatch
):
    store = open_store(shared_location, bundle_mirrors=[remote.location])
    others, read = [open_store(shared_location)], (db := internals.database(store)).read
    store.flush()
    time.sleep(0.1)  # The worker is now waiting for a commit.

    def read_then_write(reading, id=None):
        found = read(reading, id)
        if getattr(reading, "__name__", "") == "_read_progress" and others:
            write_some(others.pop(), 1)
            time.sleep(0.1)  # The notice reports it.
        return found

    monkeypatch.setattr(db, "read", read_then_write)
    store.flush()
    wait_until(lambda: remote.bundles)


def test_closing_delivers_and_leaves_nothing_running(open_store, location, remote):
    async def main():
        async with open_store(location, bundle_mirrors=[remote.location]) as store:
            await store.aio.bundles.write(WriteSession(numbered(0), "s"))
            await store.aio.flush()
            assert len(remote.bundles) == 1
            await store.aio.bundles.write(WriteSession(numbered(1), "s"))

    asyncio.run(main())
    assert len(remote.bundles) == 2
    wait_until(lambda: not remote.connections)
    names = {"lmstore-mirror", "lmstore-leases"}
    wait_until(lambda: names.isdisjoint(thread.name for thread in threading.enumerate()))


def test_a_mirror_added_later_is_filled_and_keeps_what_it_had(
    open_store, shared_location, remote, monkeypatch
):
    monkeypatch.setattr(attempt, "PAGE_SIZE", 4)
    with open_store(shared_location) as store:
        write_some(store, 12)
        write_some(store, 5)
        store.bundles.delete(numbered(3))
    remote.bundles[ID] = "another primary's"
    assert status(open_store(shared_location, readonly=True, bundle_mirrors=[remote.location])) == (
        MirrorStatus(name=remote.location, lag=11, last_error=None)
    )
    store = open_store(shared_location, bundle_mirrors=[remote.location])
    store.flush()
    assert remote.bundles == everything_in(store.bundles) | {ID: "another primary's"}
    assert len(remote.calls) == 11


def test_changes_made_with_no_mirror_configured_are_caught_up(open_store, shared_location, remote):
    with open_store(shared_location, bundle_mirrors=[remote.location]) as store:
        write_some(store, 3)
    plain = open_store(shared_location)
    plain.bundles.delete(numbered(2))
    write_some(plain, 1, first=7)
    assert status(plain).lag == 2
    open_store(shared_location, bundle_mirrors=[remote.location])
    wait_until(lambda: not status(plain).lag)
    plain.bundles.delete(numbered(7))  # The other notices by itself.
    wait_until(lambda: not status(plain).lag)
    assert remote.calls == [numbered(n) for n in (0, 1, 2, 2, 7, 7)]
    assert remote.bundles == everything_in(plain.bundles)


def test_a_failing_mirror_is_retried_ever_more_slowly_and_recovers(
    open_store, location, remote, caplog
):
    remote.failure = ConnectionError("no route")
    store = open_store(location, bundle_mirrors=[remote.location])
    write_some(store, 5)
    store.flush()
    assert status(store).lag == 5
    assert status(store).last_error.endswith("ConnectionError: no route")
    start, calls = time.monotonic(), len(remote.calls)
    wait_until(lambda: len(remote.calls) > calls + 2 * 2)
    assert time.monotonic() - start > 0.04 + 0.08
    store.bundles.delete(numbered(0))
    remote.failure = None
    wait_until(lambda: status(store) == MirrorStatus(name=remote.location, lag=0, last_error=None))
    assert remote.bundles == everything_in(store.bundles)
    assert (caplog.text.count("will be retried"), remote.connections) == (1, 1)


def test_what_a_failing_mirror_lacks_survives_a_restart(
    open_store, shared_location, remote, monkeypatch
):
    monkeypatch.setattr(attempt, "MAX_OWED", 3)
    remote.failure = SystemExit("even this")
    with open_store(shared_location, bundle_mirrors=[remote.location]) as store:
        write_some(store, 8)
        for _ in range(4):
            store.flush()
    assert status(open_store(shared_location)).lag == 8
    monkeypatch.setattr(change_log, "MAX_EXACT_LAG", 0)
    assert status(open_store(shared_location)).lag == 8
    remote.failure = None
    store = open_store(shared_location, bundle_mirrors=[remote.location])
    store.flush()
    assert remote.bundles == everything_in(store.bundles)


def test_bundles_that_a_mirror_refuses_hold_up_no_other(open_store, location, remote, monkeypatch):
    monkeypatch.setattr(internals.settings, "mirror_first_backoff", 1000)
    remote.refused = {numbered(0), numbered(2)}
    store = open_store(location, bundle_mirrors=[remote.location])
    write_some(store, 4)
    store.flush()
    write_some(store, 1, first=4)
    wait_until(lambda: sorted(remote.bundles) == [numbered(1), numbered(3), numbered(4)])
    wait_until(lambda: status(store).lag == 2)
    assert status(store).last_error in {
        f"bundle {id}: ValueError: refused" for id in remote.refused
    }
    remote.refused = set()
    store.flush()
    assert remote.bundles == everything_in(store.bundles)


def test_a_hung_mirror_delays_no_write_and_no_other_mirror(open_store, location, new_remote):
    hung, sound = new_remote(), new_remote()
    hung.answers.clear()
    store = open_store(location, bundle_mirrors=[hung.location, sound.location])
    write_some(store, 1)
    wait_until(lambda: hung.calls)
    store.bundles.write(WriteSession(numbered(0), "newer"))
    write_some(store, 3, first=1)
    wait_until(lambda: [each.lag for each in store.stats().mirrors] == [4, 0])
    assert (hung.bundles, sound.bundles) == ({}, everything_in(store.bundles))
    hung.answers.set()
    store.flush()
    assert hung.bundles == sound.bundles


def test_a_hung_mirror_is_reported_and_blocks_neither_flush_nor_close(
    open_store, shared_location, remote, monkeypatch
):
    monkeypatch.setattr(internals.settings, "mirror_call_timeout", 0.05)
    monkeypatch.setattr(internals.settings, "mirror_lease", 0.1)
    remote.answers.clear()
    store = open_store(shared_location, bundle_mirrors=[remote.location])
    write_some(store, 1)
    wait_until(lambda: remote.calls)
    store.flush()
    assert "has not answered" in status(store).last_error
    other = open_store(shared_location, bundle_mirrors=[remote.location])
    other.flush()
    assert "has not answered" in status(other).last_error
    store.close()
    other.bundles.write(WriteSession(numbered(0), "newer"))
    other.flush()
    assert len(remote.calls) == 1
    remote.answers.set()
    wait_until(lambda: not status(other).lag)
    assert (remote.bundles, remote.most_in_progress) == (everything_in(other.bundles), 1)


def test_closing_gives_up_on_a_slow_mirror(open_store, location, remote, monkeypatch):
    monkeypatch.setattr(internals.settings, "mirror_close_timeout", 0.02)
    monkeypatch.setattr(internals.settings, "mirror_stop_timeout", 0.02)
    remote.answers.clear()
    with open_store(location, bundle_mirrors=[remote.location]) as store:
        write_some(store, 3)
        wait_until(lambda: remote.calls)
    remote.answers.set()
    wait_until(lambda: not remote.connections)
    assert len(remote.calls) == 1


def test_a_call_that_outlives_its_store_blocks_no_later_flush(
    open_store, shared_location, remote, monkeypatch
):
    monkeypatch.setattr(internals.settings, "mirror_close_timeout", 0.02)
    monkeypatch.setattr(internals.settings, "mirror_stop_timeout", 0.02)
    monkeypatch.setattr(internals.settings, "mirror_lease", 0.1)
    remote.answers.clear()
    with open_store(shared_location, bundle_mirrors=[remote.location]) as store:
        write_some(store, 1)
        wait_until(lambda: remote.calls)
    store = open_store(shared_location, bundle_mirrors=[remote.location])
    store.bundles.write(WriteSession(numbered(0), "newer"))
    wait_until(lambda: "has not returned" in (status(store).last_error or ""))
    store.flush()
    remote.answers.set()
    wait_until(lambda: not status(store).lag)
    assert (remote.bundles, remote.most_in_progress) == (everything_in(store.bundles), 1)


def test_a_deletion_reaches_a_mirror_that_got_the_bundle_elsewhere(
    open_store, location, remote, monkeypatch
):
    monkeypatch.setattr(
        internals.settings, "mirror_batch_delay", 1000
    )  # So it has no cursor until the flush.
    remote.bundles[ID] = "the file that was imported, or one newer than a backup"
    store = open_store(location, bundle_mirrors=[remote.location])
    store.bundles.delete(ID)
    store.flush()
    assert (remote.bundles, len(stored_rows(store))) == ({}, 1)


def test_several_stores_deliver_one_at_a_time(open_store, shared_location, remote):
    stores = [open_store(shared_location, bundle_mirrors=[remote.location]) for _ in range(3)]

    def work(number):
        for step in range(8):
            name = f"{number}-{step}"
            stores[number].bundles.write(WriteSession(ID, name))
            stores[number].flush()
            assert name in [session.metadata.session_id for session in remote.bundles[ID].sessions]

    run_in_threads(3, work)
    assert (remote.bundles, remote.most_in_progress) == (everything_in(stores[0].bundles), 1)


def test_a_deletion_is_remembered_only_until_every_mirror_has_it(open_store, location, new_remote):
    quick, down = new_remote(), new_remote()
    store = open_store(location, bundle_mirrors=[quick.location, down.location])
    write_some(store, 5)
    store.flush()
    down.failure = OSError()
    for number in range(5):
        store.bundles.delete(numbered(number))
    store.flush()
    assert (len(quick.bundles), len(down.bundles)) == (0, 5)
    down.failure = None
    store.flush()
    assert (down.bundles, len(stored_rows(store))) == ({}, 2)
    write_some(store, 1)
    store.flush()
    assert len(quick.bundles) == len(down.bundles) == 1


def test_a_forgotten_mirror_is_dropped_or_filled_again(open_store, shared_location, remote):
    with open_store(shared_location, bundle_mirrors=[remote.location]) as store:
        write_some(store, 2)
        store.flush()
        remote.bundles.clear()
        store.bundles.forget_mirror(remote.location)
        store.flush()
        assert len(remote.bundles) == 2
    store = open_store(shared_location)
    store.bundles.delete(numbered(0))
    store.bundles.delete(numbered(1))
    store.bundles.forget_mirror(status(store).name)
    assert (store.stats().mirrors, stored_rows(store)) == ((), [])


def test_a_password_is_never_stored_and_may_change(open_store, shared_location, remote, caplog):
    first, second = (remote.location.replace("@", f":{word}@") for word in ("ti%40ger", "lion"))
    with open_store(shared_location, bundle_mirrors=[first]) as store:
        write_some(store, 1)
        store.flush()
        remote.failure = OSError(f"cannot reach {first} with ti@ger")
        write_some(store, 1, first=1)
    store = open_store(shared_location)
    said = decompressed_records(store) + caplog.text.encode()
    assert b"cannot reach" in decompressed_records(store)
    assert (b"@ger" in said, b"40ger" in said, status(store).name) == (
        False,
        False,
        remote.location,
    )
    remote.failure, remote.calls = None, []
    open_store(shared_location, bundle_mirrors=[second]).flush()
    assert remote.calls == [numbered(1)]


def test_a_store_does_not_mirror_itself_under_another_name(
    open_store, shared_location, own_registry
):
    register_backend("alias", lambda location: open_backend(shared_location))
    store = open_store(shared_location, bundle_mirrors=["alias:"])
    write_some(store, 1)
    store.flush()
    assert (status(store).lag, "mirror of itself" in status(store).last_error) == (1, True)


def test_a_relative_mirror_stays_put(open_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = open_store(":memory:", bundle_mirrors=["json:files", f"json:{tmp_path}/files/"])
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    write_some(store, 1)
    store.flush()
    assert_equal(store, f"json:{tmp_path}/files")
    assert status(store).lag == 0


def test_a_full_store_still_fills_its_mirror(open_store, directory, remote):
    remote.answers.clear()
    store = open_store(directory, bundle_mirrors=[remote.location], max_size=2**20)
    with pytest.raises(lmstore.StoreFullError):
        for number in itertools.count():
            store.bundles.write(WriteSession(numbered(number), "s", transcript=transcript_of(20)))
    remote.answers.set()
    store.flush()
    assert (remote.bundles, status(store).lag) == (everything_in(store.bundles), 0)


# Its mirror says when it is called, and waits for a line before and after it writes the file.
STEPPED = """
import sys, lmstore
from lmstore.bundles import WriteSession
from lmstore.util.settings import settings
from lmstore.bundles.backends.json_files import JsonBackend

def save(self, bundle, save=JsonBackend.save):
    print("before", flush=True), input()
    save(self, bundle)
    print("after", flush=True), input()

JsonBackend.save, settings.mirror_lease = save, float(sys.argv[4])
store = lmstore.open(sys.argv[1], bundle_mirrors=[sys.argv[2]])
store.bundles.write(WriteSession(sys.argv[3], "first"))
store.flush()
"""


def step(process, expected):
    process.stdin.write("\n")
    process.stdin.flush()
    assert process.stdout.readline() == expected


@pytest.mark.parametrize("has_written", [False, True])
def test_a_process_killed_in_mid_delivery_loses_nothing(
    open_store, shared_location, tmp_path, monkeypatch, has_written
):
    monkeypatch.setattr(
        internals.settings, "mirror_lease", 1000
    )  # It is seen to be dead, and not waited for.
    files = f"json:{tmp_path}/files"
    with python_process(STEPPED, shared_location, files, ID, 1000) as process:
        assert process.stdout.readline() == "before\n"
        if has_written:
            step(process, "after\n")
    assert open_backend(files).ids() == [ID] * has_written
    assert status(open_store(shared_location)).lag == 1
    store = open_store(shared_location, bundle_mirrors=[files])
    store.flush()
    assert (store.bundles.ids(), status(store).lag) == ([ID], 0)
    assert_equal(store, files)


def test_a_live_holder_keeps_its_lease_through_a_long_call(open_store, shared_location, tmp_path):
    files = f"json:{tmp_path}/files"
    with python_process(STEPPED, shared_location, files, ID, 1) as process:
        assert process.stdout.readline() == "before\n"
        store = open_store(shared_location, bundle_mirrors=[files])
        time.sleep(1.5)  # Longer than its lease.
        assert open_backend(files).ids() == []
    store.flush()
    assert_equal(store, files)


def test_a_lease_that_the_first_release_stored_is_respected_until_it_expires(
    open_store, format_1_directory, remote, shift_clock
):
    with open_store(format_1_directory, bundle_mirrors=[remote.location]) as store:
        store.flush()
    store = open_store(format_1_directory)
    write_some(store, 1)

    def lease_to_another_machine(txn):
        ((row, record),) = change_log.read_mirrors(txn).items()
        holder = {"token": "0f" * 8, "machine": "another", "process": 1, "is_silent": True}
        record.lease = holder | {"expires": txn.now + 15 * 10**6}
        change_log.store_mirror(txn, row, record)

    change_log.update_mirrors(internals.database(store), lease_to_another_machine)
    store = open_store(format_1_directory, bundle_mirrors=[remote.location])
    store.flush()
    assert not remote.bundles
    shift_clock(days=1)
    store.flush()
    assert remote.bundles == everything_in(store.bundles)


# It has loaded the bundle, and waits for a line before it opens the mirror. By then it has closed.
LATE = """
import sys, threading, lmstore
from lmstore.bundles import WriteSession, open_backend, register_backend
from lmstore.util.settings import settings

def connect(location):
    connecting.set(), input()
    return open_backend(sys.argv[2])

register_backend("late", connect)
connecting, settings.mirror_lease = threading.Event(), 0.3
settings.mirror_close_timeout = settings.mirror_stop_timeout = 0
with lmstore.open(sys.argv[1], bundle_mirrors=["late:"]) as store:
    store.bundles.write(WriteSession(sys.argv[3], "first"))
    connecting.wait()
(thread,) = [each for each in threading.enumerate() if each.name == "lmstore-mirror"]
print("closed", flush=True)
thread.join()
print("ended", flush=True)
"""


@pytest.mark.parametrize("is_json", [False, True])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_call_that_outlives_its_lease_is_not_made(
    open_store, directory, shared_location, tmp_path, own_registry, is_json, is_deleted
):
    primary, mirror = tmp_path / "primary", f"json:{directory}" if is_json else shared_location
    register_backend("late", lambda location: open_backend(mirror))
    with python_process(LATE, primary, mirror, ID) as process:
        assert process.stdout.readline() == "closed\n"
        store = open_store(primary, bundle_mirrors=["late:"])
        store.bundles.delete(ID) if is_deleted else store.bundles.write(WriteSession(ID, "second"))
        store.flush()
        step(process, "ended\n")
    assert_equal(store, mirror)


NO_SHARED_LOCK = """
from lmstore.bundles.backends.json_files import JsonBackend
del JsonBackend.locked
"""


def test_a_late_write_to_a_mirror_with_no_shared_lock_is_mended(open_store, directory, tmp_path):
    files = f"json:{tmp_path}/files"
    store = open_store(directory)
    with python_process(NO_SHARED_LOCK + STEPPED, directory, files, ID, 1.5) as process:
        assert process.stdout.readline() == "before\n"
        with write_lock_held(directory):  # So that it is not paused in a commit.
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
        with open_store(directory, bundle_mirrors=[files]) as other:
            other.bundles.write(WriteSession(ID, "second"))
            other.flush()
        assert open_backend(files).read(ID).session_count == 2
        process.send_signal(signal.SIGCONT)
        step(process, "after\n")
        assert open_backend(files).read(ID).session_count == 1
        step(process, "before\n")
        step(process, "after\n")
    assert_equal(store, files)


def test_a_mirror_with_no_thread_is_reported_and_catches_up(open_store, remote, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        store = open_store(":memory:", bundle_mirrors=[remote.location])
        write_some(store, 1)
        store.flush()
        assert (status(store).lag, "no thread" in status(store).last_error) == (1, True)
    store.flush()
    assert (remote.bundles, status(store).last_error) == (everything_in(store.bundles), None)


def test_a_forked_child_and_an_exit_without_close_both_deliver(open_store, directory, tmp_path):
    program = """
    import os, sys, lmstore
    from lmstore.bundles import WriteSession, open_backend
    store = lmstore.open(sys.argv[1], bundle_mirrors=[sys.argv[2]], durability="buffered")
    store.flush()
    if not os.fork():
        store.bundles.write(WriteSession("0" * 12, "child"))
        store.flush()
        os._exit(len(open_backend(sys.argv[2]).ids()))
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    store.bundles.write(WriteSession("1" * 12, "parent"))
    """
    files = f"json:{tmp_path}/files"
    assert run_python(program, directory, files) == "1"
    assert len(open_backend(files).ids()) == 2
    assert status(open_store(directory)).lag == 0
