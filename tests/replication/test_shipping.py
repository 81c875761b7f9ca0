"""What reaches a replica, through outages, gaps, rivals and expiry."""

import os
import random
import shutil
import time
from datetime import datetime, timedelta, timezone

import pytest

import lmstore
from lmstore.replication import segment
from lmstore.replication.bucket import Bucket
from tests.support import internals
from tests.support.command import run_command
from tests.support.contents import fill, message
from tests.support.processes import run_python
from tests.support.replicas import Objects, rows_of, ship, ship_one_segment

ALONE = pytest.mark.needs_no_server


def now():
    return datetime.fromtimestamp(0, timezone.utc) + timedelta(microseconds=time.time_ns() // 1000)


def backlog_bytes(directory):
    return sum(path.stat().st_size for path in directory.glob("replica/*.backlog"))


def test_a_restore_has_every_row_whoever_wrote_it(open_store, directory, url, key, restored):
    store = open_store(directory, replica=url, key=key)
    assert store.stats().replica == lmstore.ReplicaStatus(
        url=url, lag=1, shipped_at=None, last_error=None
    )
    ship(store)
    other = open_store(directory, key=key, durability="buffered")
    fill(other)
    other.checkpoints.delete_session("branched")
    assert other.stats().replica.lag > 10
    ship(store)
    assert other.stats().replica.lag == backlog_bytes(directory) == 0
    assert rows_of(restored(key)) == rows_of(store)


def test_a_snapshot_in_pages_is_exact_beside_writes(
    open_store, directory, url, key, restored, monkeypatch
):
    monkeypatch.setattr(internals.settings, "segment_size", 8000)
    store, rng = open_store(directory, replica=url, key=key), random.Random(1)
    with store.batch() as batch:
        for number in range(200):
            batch.entries.put(f"{number:03}", message(number))
    ship_one_segment(store)
    with pytest.raises(lmstore.CorruptError, match="never completed"):
        restored(key)
    while store.stats().replica.lag:
        store.entries.delete(f"{rng.randrange(200):03}")
        store.entries.put(f"{rng.randrange(200):03}", rng.random())
        store.checkpoints.append("run", [rng.random()])
        ship_one_segment(store)
    assert len(Objects(url).names()) > 5
    assert rows_of(restored(key)) == rows_of(store)


def test_a_lost_directory_is_restored_by_open_and_ships_on(
    open_store, directory, url, key, restored
):
    with lmstore.open(directory, replica=url, key=key) as store:
        first = store.entries.append("shipped")
    lost = open_store(directory, key=key)
    unshipped = lost.entries.append("lost")
    with lost.lease("job") as lease:
        token = lease.token
    lost.close()
    shutil.rmtree(directory)
    with lmstore.open(directory, replica=url, key=key) as store:
        assert store.stats().replica.lag == 0
        assert (second := store.entries.append("after")) > unshipped
        with store.lease("job") as lease:
            assert lease.token > token
    assert dict(restored(key).entries.load_all()) == {first: "shipped", second: "after"}


def test_each_commit_is_a_point_in_time(open_store, directory, url, key, restored):
    early, store = now(), open_store(directory, replica=url, key=key)
    ship(store)
    times = []
    for size in 1, 1, 1, 1, 1, 100_000, 1:  # In LMDB, in the journal, and too large for it.
        store.checkpoints.append("run", [os.urandom(size)])
        times.append(now())
    store.checkpoints.delete_session("run")
    store.close()
    assert restored(key).checkpoints.get("run") is None
    for count in 1, 5, 6, 7:
        assert len(restored(key, at=times[count - 1]).checkpoints.get("run").messages) == count
    with pytest.raises(lmstore.NotFoundError, match="reach back"):
        restored(key, at=early)


def test_an_hours_outage_stops_no_write(
    open_store, directory, host, url, restored, shift_clock, tmp_path
):
    store = open_store(directory, replica=url)
    ship(store)
    with host.down(store):
        for minute in range(60):
            shift_clock(days=minute / 1440)
            store.checkpoints.append("run", [message(minute, 3000)])
            if minute == 29:
                half_way = now()
        with pytest.raises(lmstore.EngineError):
            ship(store)
        status = open_store(directory, readonly=True).stats().replica
        assert status.lag >= 60 and url in status.last_error
        assert now() - status.shipped_at >= timedelta(minutes=59)
        with pytest.raises(lmstore.EngineError):
            lmstore.open(tmp_path / "new", replica=url)
        assert not (tmp_path / "new").exists()
    ship(store)
    assert (store.stats().replica.lag, store.stats().replica.last_error) == (0, None)
    assert rows_of(restored()) == rows_of(store)
    assert len(restored(at=half_way).checkpoints.get("run").messages) == 30


@ALONE
@pytest.mark.parametrize("fault", ["overflow", "lost file", "torn file"])
def test_a_gap_in_the_backlog_leads_to_a_snapshot(
    open_store, directory, url, restored, monkeypatch, fault
):
    bound = 300_000 if fault == "overflow" else 2**27
    monkeypatch.setattr(internals.settings, "backlog_size", bound)
    store = open_store(directory, replica=url)
    store.entries.put("deleted in the gap", 1)
    ship(store)
    before = now()
    store.entries.delete("deleted in the gap")
    for number in range(8):
        store.entries.put(str(number), os.urandom(70_000))
        assert backlog_bytes(directory) <= bound
    if fault != "overflow":
        victim = sorted(directory.glob("replica/*.backlog"))[2]
        victim.unlink() if fault == "lost file" else os.truncate(victim, 10)
    assert store.stats().replica.lag
    ship(store)
    assert rows_of(restored()) == rows_of(store)
    assert restored(at=before).entries.list() == ["deleted in the gap"]


def test_of_two_hosts_only_the_first_to_ship_goes_on(
    open_store, directory, url, restored, tmp_path, caplog
):
    first = open_store(directory, replica=url)
    ship(first)
    second = open_store(tmp_path / "second", replica=url)
    first.entries.put("by", "first")
    second.entries.put("by", "second")
    ship(first)
    for _ in range(2):
        with pytest.raises(lmstore.ConflictError, match="does not descend"):
            ship(second)
    assert "does not descend" in second.stats().replica.last_error
    assert "does not descend" in caplog.text
    assert restored().entries.load("by") == "first"


def test_a_stale_host_cannot_take_an_expired_number(
    open_store, directory, url, tmp_path, shift_clock
):
    first = open_store(directory, replica=url)
    ship(first)
    stale = open_store(tmp_path / "stale", replica=url)
    ship(stale)
    for day in 0, 2, 20:
        shift_clock(days=day)
        first.entries.put("day", day)
        ship(first, with_upkeep=True)
    names = Objects(url).names()
    stale.entries.put("day", "stale")
    with pytest.raises(lmstore.ConflictError):
        ship(stale)
    assert Objects(url).names() == names and int(names[0][:16]) > 2


@ALONE
def test_an_earlier_copy_never_ships(open_store, directory, url, tmp_path):
    with lmstore.open(directory, replica=url) as store:
        ship(store)
        earlier = now()
        store.backup(tmp_path / "backup")
        for number in range(3):
            store.entries.append(number)
    lmstore.restore(url, tmp_path / "earlier", at=earlier)
    shutil.copy(tmp_path / "backup" / "data.mdb", directory)
    for path in directory, tmp_path / "backup", tmp_path / "earlier":
        with pytest.raises(lmstore.ConflictError):
            ship(open_store(path, replica=url))


@pytest.mark.parametrize("lands", ["at once", "late", "never"])
def test_an_upload_with_no_answer(open_store, directory, url, restored, monkeypatch, lands):
    store, create, sent = open_store(directory, replica=url), Bucket.create, []
    ship(store)

    def time_out(*arguments):
        sent.append(arguments)
        raise lmstore.EngineError("timed out")

    def overtaken(*arguments):
        create(*sent[0])
        return create(*arguments)

    store.entries.put("a", 1)
    monkeypatch.setattr(Bucket, "create", time_out)
    with pytest.raises(lmstore.EngineError):
        ship(store)
    if lands == "at once":
        create(*sent[0])
    monkeypatch.setattr(Bucket, "create", overtaken if lands == "late" else create)
    store.entries.put("b", 2)
    ship(store)
    assert rows_of(restored()) == rows_of(store)


@ALONE
def test_a_buffered_commit_is_flushed_before_it_is_shipped(open_store, directory, url, monkeypatch):
    monkeypatch.setattr(internals.settings, "commit_delay", 3600)
    store, create, unflushed = (
        open_store(directory, replica=url, durability="buffered"),
        Bucket.create,
        [],
    )
    ship(store)
    for number in range(8):
        store.entries.append(number)
    journal = internals.engine(store)._journal

    def spy(*arguments):
        unflushed.append(journal.epoch.end - journal.epoch.flushed)
        return create(*arguments)

    assert journal.epoch.end > journal.epoch.flushed
    monkeypatch.setattr(Bucket, "create", spy)
    ship(store)
    assert unflushed == [0]


def test_old_segments_expire_and_the_rest_restore(
    open_store, directory, url, restored, shift_clock
):
    store, times = open_store(directory, replica=url), []
    ship(store)
    for day in range(12):
        shift_clock(days=day * 1.01)
        store.entries.put("day", day)
        if day == 7:  # As if a shipper had been killed while deleting.
            Objects(url).client.delete(Objects(url).names()[0])
        ship(store, with_upkeep=True)
        times.append(now())
    assert len(Objects(url).names()) == 8
    assert restored(at=now() - timedelta(days=7)).entries.load("day") == 4
    with pytest.raises(lmstore.NotFoundError):
        restored(at=times[3])
    assert rows_of(restored()) == rows_of(store)


def test_a_compaction_starts_a_snapshot_in_the_same_replica(
    open_store, directory, url, key, restored, shift_clock
):
    store, erased = open_store(directory, replica=url, key=key), os.urandom(40)
    store.entries.put("user", erased)
    for step in range(8):
        store.checkpoints.append("run", [step])
    ship(store)
    before = now()
    store.entries.put("user", erased + os.urandom(70_000))
    store.entries.delete("user")
    assert backlog_bytes(directory)
    store.compact()
    assert not backlog_bytes(directory) and store.stats().replica.lag
    store.checkpoints.append("run", ["after"])
    ship(store)
    assert rows_of(restored(key)) == rows_of(store)
    assert restored(key, at=before).entries.load("user") == erased
    assert is_in_replica(erased, url, store)
    shift_clock(days=7.1)
    ship(store, with_upkeep=True)
    assert not is_in_replica(erased, url, store)


def is_in_replica(text, url, store):
    bucket, cipher = Bucket(url), internals.engine(store).cipher
    return any(
        text in b"".join(segment.read(bucket, n, cipher).commits()) for n in bucket.numbers()
    )


def test_the_commands(directory, url, tmp_path):
    with lmstore.open(directory) as store:
        store.entries.put("a", 1)
    assert (
        run_command("replicate", directory, url, "--once", "--keep", "30d", "--json").json["lag"]
        == 0
    )
    with lmstore.open(directory, replica=url) as store:
        at = now().isoformat()
        store.entries.delete("a")
    assert f"Replica {url}: 0 commits behind" in run_command("stats", directory).lines
    assert "Restored" in run_command("restore", url, tmp_path / "new", "--at", at).stdout
    with lmstore.open(tmp_path / "new") as store:
        assert store.entries.load("a") == 1


@ALONE
def test_a_forked_child_and_a_program_that_never_closes_are_shipped(directory, url, restored):
    program = """
        import os, sys, lmstore
        from lmstore.util.settings import settings
        settings.replica_interval = 0.02
        store = lmstore.open(sys.argv[1], replica=sys.argv[2])
        if not os.fork():
            store.entries.put("child", 1)
            store.close()
            os._exit(0)
        assert os.wait()[1] == 0
        store.entries.put("parent", 2)
    """
    run_python(program, directory, url)
    assert restored().entries.list() == ["child", "parent"]


@ALONE
def test_a_store_without_a_replica_loads_and_keeps_nothing_for_one(directory):
    program = """
        import sys, lmstore
        with lmstore.open(sys.argv[1]) as store:
            for number in range(8):
                store.entries.append(number)
        print([name for name in sys.modules if "replica" in name or "backlog" in name])
    """
    assert run_python(program, directory) == "[]"
    assert sorted(os.listdir(directory)) == ["data.mdb", "lock.mdb"]


@ALONE
def test_a_store_that_has_lost_its_place_cannot_take_an_expired_number(
    open_store, directory, url, shift_clock
):
    store = open_store(directory, replica=url)
    for day in 0, 2, 20, 40:
        shift_clock(days=day)
        store.entries.put("day", day)
        ship(store, with_upkeep=True)
    names = Objects(url).names()
    shutil.rmtree(directory / "replica")
    with pytest.raises(lmstore.ConflictError):
        ship(store)
    assert Objects(url).names() == names and int(names[0][:16]) > 1


@ALONE
def test_close_in_an_exit_handler_ships_what_is_left(directory, url, restored):
    program = """
        import atexit, sys, lmstore
        from lmstore.util.settings import settings
        settings.replica_interval = 0.02
        store = lmstore.open(sys.argv[1], replica=sys.argv[2])
        atexit.register(store.close)
        atexit.register(store.entries.put, "last words", 1)
    """
    run_python(program, directory, url)
    assert restored().entries.list() == ["last words"]


@ALONE
def test_a_snapshot_that_has_to_start_again_is_logged(
    open_store, directory, url, monkeypatch, caplog
):
    monkeypatch.setattr(internals.settings, "segment_size", 1)
    monkeypatch.setattr(internals.settings, "backlog_size", 1000)
    store = open_store(directory, replica=url)
    for _ in range(2):
        assert not caplog.text
        store.entries.put("large", os.urandom(70_000))
        ship_one_segment(store)
    assert "starts its snapshot again" in caplog.text
