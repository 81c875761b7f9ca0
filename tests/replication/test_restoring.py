"""What a restore refuses: damage, tampering, wrong keys and credentials, and bad arguments."""

import os
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import datetime, timezone

import pytest

import lmstore
from lmstore.codec.framing import frame, pack_fields, unpack_fields
from lmstore.engines.lmdb import backlog
from lmstore.replication import segment
from lmstore.replication.bucket import Bucket, name_of
from lmstore.replication.restoring import restore_with_progress
from lmstore.replication.state import Header
from tests.support import internals
from tests.support.command import run_command
from tests.support.replicas import ACCESS_KEY, SECRET_KEY, Objects, ship

KEY, NEW_KEY = bytes(range(32)), bytes(range(1, 33))


def ship_four_segments(path, url, key):
    times = []
    with lmstore.open(path, replica=url, key=key) as store:
        for number in range(4):
            store.entries.put("number", number)
            times.append(datetime.now(timezone.utc))
            ship(store)
    return times


def test_a_missing_or_changed_segment_is_refused(directory, host, url, key, restored, tmp_path):
    times = ship_four_segments(directory, url, key)
    ship_four_segments(tmp_path / "other", other_url := host.url("other"), key)
    objects, name = Objects(url), name_of(3)
    sound = objects.get(name)
    faults = {
        "missing": None,
        "cut short": sound[:-1],
        "a flipped bit": sound[:40] + bytes([sound[40] ^ 1]) + sound[41:],
        "moved": objects.get(name_of(2)),
        "moved, with a new checksum": frame(name.encode(), objects.get(name_of(2))[1:-4]),
        "another store's": Objects(other_url).get(name),
    }
    for content in faults.values():
        objects.client.delete(name) if content is None else objects.client.put(name, content)
        with pytest.raises(lmstore.CorruptError, match=f"{name}.*can reach"):
            lmstore.restore(url, tmp_path / "new", key=key)
        assert not (tmp_path / "new").exists()
    assert restored(key, at=times[1]).entries.load("number") == 1
    objects.client.put(name, sound)
    objects.client.put(name_of(4), b"")
    with pytest.raises(lmstore.CorruptError):
        lmstore.open(tmp_path / "new", replica=url, key=key)
    assert os.listdir(tmp_path / "new") == []
    assert restored(key, at=times[2]).entries.load("number") == 2


def test_with_a_key_a_forged_last_segment_is_refused(directory, url, restored):
    ship_four_segments(directory, url, KEY)
    objects, name = Objects(url), name_of(4)
    version, wrapped, sealed = unpack_fields(objects.get(name)[1:-4])
    changed = frame(name.encode() + wrapped, sealed[1:30] + bytes([sealed[30] ^ 1]) + sealed[31:-4])
    header = Header(4, segment.digest_of(objects.get(name_of(3))), base=1)
    for forged, error in [
        (frame(name.encode(), pack_fields((version, wrapped, changed))), lmstore.CorruptError),
        (segment.encode(header, [], None, wrapped), lmstore.CorruptError),
        (segment.encode(header, [], None, b""), lmstore.WrongKeyError),
    ]:
        objects.client.put(name, forged)
        with pytest.raises(error):
            restored(KEY)


@pytest.mark.parametrize(
    ("table", "key_size", "cause"), [(5, 0, "0 bytes"), (5, 512, "512 bytes"), (99, 1, "table")]
)
def test_a_change_that_no_store_can_hold_is_refused(
    directory, url, restored, table, key_size, cause
):
    ship_four_segments(directory, url, None)
    commit = backlog.encode_change(table, bytes(key_size), b"record") + backlog.stamp(1)
    Objects(url).client.put(name_of(9), segment.encode(Header(9, base=9), [commit], None, b""))

    with pytest.raises(lmstore.CorruptError, match=cause):
        restored(None)


def test_no_plain_text_leaves_an_encrypted_store_and_a_rekey_follows(directory, url, restored):
    planted = os.urandom(40)  # It does not compress, so only encryption can hide it.
    with lmstore.open(directory, replica=url, key=KEY) as store:
        store.entries.put("in the snapshot", planted)
        ship(store)
        for _ in range(6):
            store.checkpoints.append("run", [planted])
        ship(store)
        run_command(
            "rekey", directory, env={"LMSTORE_KEY": KEY.hex(), "LMSTORE_NEW_KEY": NEW_KEY.hex()}
        )
    for wrong in KEY, None:
        with pytest.raises(lmstore.WrongKeyError):
            restored(wrong)
    assert restored(NEW_KEY).entries.load("in the snapshot") == planted
    objects = Objects(url)
    files = [
        path.read_bytes()
        for path in directory.parent.rglob("*")
        if path.is_file() and path.name != "lock.mdb"
    ]
    for content in [*map(objects.get, objects.names()), *files]:
        assert not any(secret in content for secret in (planted, KEY, NEW_KEY))


def test_workers_that_open_at_once_share_one_restore(directory, url, tmp_path):
    ship_four_segments(directory, url, None)

    def work(_):
        with lmstore.open(tmp_path / "new", replica=url) as store:
            return store.entries.load("number")

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [3] * 3


def test_an_open_that_names_no_replica_waits_for_a_restore(directory, url, tmp_path):
    def read():
        with lmstore.open(tmp_path / "new") as store:
            return store.entries.load("number")

    def start_reading(size):
        if not readers:
            readers.append(pool.submit(read))
            assert not wait(readers, 0.3).done

    ship_four_segments(directory, url, None)
    with ThreadPoolExecutor(1) as pool:
        readers = []
        restore_with_progress(url, tmp_path / "new", None, None, start_reading)
    assert readers[0].result() == 3


def test_a_listing_of_several_pages(directory, url, restored):
    ship_four_segments(directory, url, None)
    client = Objects(url).client
    with ThreadPoolExecutor(4) as pool:  # These sort first, and push the segments off page one.
        list(pool.map(lambda number: client.put(f"-{number}", b""), range(1001)))
    assert Bucket(url).numbers() == [1, 2, 3, 4]
    assert restored().entries.load("number") == 3


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials(s3_server, directory, url, tmp_path, monkeypatch, caplog, variable):
    ship_four_segments(directory, url, None)
    monkeypatch.setenv(variable, "wrong-credential")
    with pytest.raises(lmstore.EngineError, match="403") as raised:
        lmstore.open(tmp_path / "new", replica=url)
    with lmstore.open(directory, replica=url) as store:
        store.entries.put("number", "still written")
    with lmstore.open(directory) as store:
        status = store.stats().replica
    assert status.lag == 1 and "403" in status.last_error
    shown = "".join(traceback.format_exception(raised.value)) + caplog.text + repr(status)
    assert not any(secret in shown for secret in ("wrong-credential", ACCESS_KEY, SECRET_KEY))


def test_a_missing_bucket_is_not_an_empty_replica(s3_server, directory):
    with pytest.raises(lmstore.EngineError):
        lmstore.open(directory, replica="s3://no-such-bucket/prod")


@pytest.mark.parametrize(
    "bad",
    [
        "s3://id:hunter2@bucket",
        "s3://id:hunter2/x@bucket",
        "s3://b/p?sig=hunter2",
        "file://here",
        "",
        7,
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(bad):
    with pytest.raises(lmstore.InvalidArgumentError) as raised:
        Bucket(bad)  # This sends no request, whatever it accepts.
    assert "hunter2" not in str(raised.value)


def test_bad_arguments(directory, url, tmp_path):
    for call in [
        lambda: lmstore.open(":memory:", replica=url),
        lambda: lmstore.open(directory, replica=url, readonly=True),
        lambda: lmstore.open(directory, replica=(directory / "inside").as_uri()),
        lambda: lmstore.restore(url, directory, at=datetime(2030, 1, 1)),
    ]:
        with pytest.raises(lmstore.InvalidArgumentError):
            call()
    with pytest.raises(lmstore.NotFoundError):
        lmstore.restore(url, directory)
    assert not directory.exists()
    lmstore.open(directory, replica=url).close()
    with pytest.raises(lmstore.AlreadyExistsError):
        lmstore.restore(url, directory)


@pytest.mark.parametrize("number", [2, 4], ids=["after the snapshot", "the last"])
def test_the_time_that_an_error_names_can_be_restored(directory, url, restored, number):
    ship_four_segments(directory, url, None)
    Objects(url).client.put(name_of(number), b"")
    with pytest.raises(lmstore.CorruptError, match="can reach") as raised:
        restored()
    reach = datetime.fromisoformat(str(raised.value).split()[-1])
    assert restored(at=reach).entries.load("number") == number - 2


def test_damage_after_a_gap_is_not_taken_for_the_gap(directory, url, restored, monkeypatch):
    ship_four_segments(directory, url, None)
    monkeypatch.setattr(internals.settings, "segment_size", 1)
    monkeypatch.setattr(internals.settings, "backlog_size", 1)
    with lmstore.open(directory, replica=url) as store:
        store.entries.put("number", "after the gap")
    objects = Objects(url)
    objects.client.put(objects.names()[-1], b"")
    with pytest.raises(lmstore.CorruptError, match="can reach"):
        restored(at=datetime.now(timezone.utc))


def test_no_file_keeps_the_wrapped_key_that_a_rekey_replaced(directory, url):
    lmstore.open(directory, replica=url, key=KEY).close()
    lmstore.restore(url, copy := directory.with_name("copy"), key=KEY)
    wrapped = (directory / "wrapped.key").read_bytes()
    for path in directory, copy:
        holders = [it.name for it in path.rglob("*") if it.is_file() and wrapped in it.read_bytes()]
        assert holders == ["wrapped.key"]
