"""With a key, no file or server row holds a user's text, and no other key opens the store."""

import hashlib
import itertools
import os
import signal
import subprocess
import traceback
from pathlib import Path

import pytest
import zstandard

import lmstore
from lmstore.codec.framing import frame
from lmstore.engines.base import TABLES, Table
from lmstore.engines.lmdb.directory import KEY_FILE
from tests.support import damage, internals
from tests.support.command import run_command
from tests.support.contents import contents, fill
from tests.support.processes import python_process

KEY, OTHER_KEY = bytes(range(32)), bytes(range(1, 33))
SECRET = "078-05-1120"
DOCUMENT = SECRET * 1000


def plant(store):
    store.checkpoints.create_index("user")
    for step in range(8):
        store.checkpoints.append("run", [SECRET], data={SECRET: step}, metadata={"user": SECRET})
    store.checkpoints.append("run", [DOCUMENT], metadata={"user": SECRET})
    store.sessions.save("run", {SECRET: SECRET})
    store.entries.put("note", SECRET, ttl=600)


def stored_rows(store):
    """Return what the engine holds, beneath the cipher."""
    engine = internals.engine(store)
    return getattr(engine, "_engine", engine).read(
        lambda rows: {table: rows.rows(table, b"", b"\xff" * 3, None, False) for table in TABLES}
    )


def files_in(directory):
    return b"".join(path.read_bytes() for path in Path(directory).rglob("*") if path.is_file())


def revealed_by(content):
    signs = {
        "text": SECRET.encode(),
        "a compressed block": zstandard.FRAME_HEADER,
        "a value's hash": hashlib.sha256(DOCUMENT.encode()).digest(),
    }
    return [name for name, sign in signs.items() if sign in content]


@pytest.mark.parametrize("key", [KEY, None], ids=["encrypted", "plain"])
def test_no_row_reveals_what_was_planted(open_store, location, key):
    store = open_store(location, key=key)
    plant(store)

    rows = b"".join(itertools.chain.from_iterable(itertools.chain(*stored_rows(store).values())))
    assert len(revealed_by(rows)) == (0 if key else 3)
    assert store.checkpoints.get("run").messages == [SECRET] * 8 + [DOCUMENT]
    assert [info.session_id for info in store.checkpoints.recent(where={"user": SECRET})] == ["run"]


def test_two_stores_give_an_indexed_value_different_hashes(open_store):
    def lists_in(key):
        plant(store := open_store(":memory:", key=key))
        return {row[:11] for row in damage.keys_of(store, Table.CHECKPOINT_INDEX, b"\0x")}

    assert lists_in(None) == lists_in(None)
    assert len(lists_in(KEY) | lists_in(KEY) | lists_in(None)) == 3


_PLANT_AND_DIE = """
    import os, signal, sys, lmstore
    from tests.store.test_encryption import plant
    plant(lmstore.open(sys.argv[1], key=sys.argv[2] or None, durability="buffered"))
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("key", [KEY, None], ids=["encrypted", "plain"])
def test_no_file_reveals_it_after_a_kill_nor_does_any_copy(directory, tmp_path, open_store, key):
    with python_process(_PLANT_AND_DIE, directory, key.hex() if key else "") as writer:
        assert writer.wait() == -signal.SIGKILL
    assert bool(revealed_by((directory / "journal").read_bytes())) == (key is None)
    assert lmstore.verify(directory, key=key).ok
    assert lmstore.salvage(directory, tmp_path / "salvaged", key=key).ok
    with lmstore.open(directory, key=key) as store:
        (tmp_path / "backup").mkdir()
        store.backup(tmp_path / "backup")
    before_compacting = files_in(tmp_path)
    lmstore.compact(directory, key=key)

    assert bool(revealed_by(before_compacting + files_in(tmp_path))) == (key is None)
    for copy in directory, tmp_path / "salvaged", tmp_path / "backup":
        assert open_store(copy, key=key).entries.load("note") == SECRET


def test_every_kind_of_data_reads_back_and_goes_into_a_backup(open_store, location, tmp_path):
    fill(store := open_store(location, key=KEY.hex().upper()))
    store.backup(tmp_path / "backup")

    assert contents(open_store(tmp_path / "backup", key=bytearray(KEY))) == contents(store)
    assert store.verify().ok


@pytest.mark.parametrize(
    ("own", "given", "complaint"),
    [(KEY, OTHER_KEY, "another key"), (KEY, None, "give its key"), (None, KEY, "not encrypted")],
)
def test_the_wrong_key_is_refused_and_changes_nothing(
    shared_location, tmp_path, own, given, complaint
):
    with lmstore.open(shared_location, key=own) as store:
        store.entries.put("note", 1)
    files = files_in(tmp_path)

    calls = [
        lmstore.open,
        lmstore.verify,
        lambda at, key: lmstore.salvage(at, tmp_path / "x", key=key),
    ]
    for call in calls + [lmstore.compact] * os.path.isdir(shared_location):
        with pytest.raises(lmstore.WrongKeyError, match=complaint) as refusal:
            call(shared_location, key=given)
        assert isinstance(refusal.value, PermissionError)
    lmstore.upgrade(shared_location)
    assert files_in(tmp_path) == files


@pytest.mark.parametrize("key", [KEY[:31], KEY.hex()[:-1] + "g", KEY.hex() + "00", b"", "", 7])
def test_a_malformed_key_is_refused_without_being_shown(directory, key):
    with pytest.raises(lmstore.InvalidArgumentError, match="32 bytes, or 64 hex") as refusal:
        lmstore.open(directory, key=key)

    assert KEY.hex()[:16] not in "".join(traceback.format_exception(refusal.value))
    assert not directory.exists()


def test_no_new_store_replaces_the_key_of_a_moved_data_file(open_store, directory, tmp_path):
    with lmstore.open(directory, key=KEY) as store:
        store.entries.put("kept", 1)
    moved = (directory / "data.mdb").rename(tmp_path / "moved")
    for key in KEY, None:
        with pytest.raises(lmstore.CorruptError, match=KEY_FILE):
            lmstore.open(directory, key=key)

    moved.rename(directory / "data.mdb")
    assert open_store(directory, key=KEY).entries.load("kept") == 1


def test_a_lost_or_damaged_key_file_is_named(directory):
    lmstore.open(directory, key=KEY).close()
    (directory / KEY_FILE).write_bytes((directory / KEY_FILE).read_bytes()[:-1])
    with pytest.raises(lmstore.CorruptError, match="wrapped key"):
        lmstore.open(directory, key=KEY)

    (directory / KEY_FILE).unlink()
    for call, key in itertools.product([lmstore.open, lmstore.verify], [KEY, None]):
        with pytest.raises(lmstore.WrongKeyError, match=r"wrapped.key"):
            call(directory, key=key)


@pytest.mark.damages_store
@pytest.mark.parametrize("fault", ["changed", "cut", "swapped", "moved", "another store's"])
def test_a_tampered_row_with_a_sound_checksum_is_refused(open_store, location, fault):
    store, other = open_store(location, key=KEY), open_store(":memory:", key=KEY)
    for each in store, other:
        each.entries.put("mine", "balance: 1")
        each.entries.put("theirs", "balance: 9")
        each.sessions.save("mine", {})
    rows = stored_rows(store)
    (key, mine), (_, theirs) = rows[Table.ENTRIES]
    body = {
        "changed": mine[1:-5] + bytes([mine[-5] ^ 1]),
        "cut": mine[1:9],
        "swapped": theirs[1:-4],
        "moved": rows[Table.SESSIONS][0][1][1:-4],
        "another store's": stored_rows(other)[Table.ENTRIES][0][1][1:-4],
    }[fault]

    tampered = {key: frame(key, body)}
    internals.engine(store)._engine.write(lambda rows: rows.apply(Table.ENTRIES, tampered), ())

    with pytest.raises(lmstore.CorruptError, match="'mine' is damaged"):
        store.entries.load("mine")
    assert [problem.id for problem in store.verify().problems] == ["mine"]


def test_a_mirror_is_refused(directory, tmp_path):
    with pytest.raises(lmstore.InvalidArgumentError, match="plain text"):
        lmstore.open(directory, key=KEY, bundle_mirrors=[tmp_path / "mirror"])


def keys_that_open(location):
    found = []
    for key in KEY, OTHER_KEY:
        try:
            with lmstore.open(location, key=key, readonly=True) as store:
                found += [key] * (store.entries.load("note") == SECRET)
        except lmstore.WrongKeyError:
            pass
    return found


REKEYING = {"LMSTORE_KEY": KEY.hex(), "LMSTORE_NEW_KEY": OTHER_KEY.hex()}


def test_rekey_changes_the_key_of_a_store_in_use(open_store, shared_location, tmp_path):
    store = open_store(shared_location, key=KEY)
    old = internals.engine(store).cipher.wrap()

    run_command("rekey", shared_location, env=REKEYING)

    store.entries.put("note", SECRET)
    assert keys_that_open(shared_location) == [OTHER_KEY]
    assert old not in files_in(tmp_path)
    assert "another key" in run_command("rekey", shared_location, env=REKEYING, code=1).stderr


_REKEY_AND_DIE = """
    import os, signal, sys
    import lmstore.cli.commands.rekey, lmstore.codec.cipher
    from lmstore.cli import main

    def die_at_a_line(frame, event, argument):
        global lines_left
        if frame.f_code.co_name in ("replace_wrapped_key", "_write_wrapped_key"):
            lines_left -= 1
            if not lines_left:
                os.kill(os.getpid(), signal.SIGKILL)
            return die_at_a_line

    for lines_left in range(1, 99):
        sys.stdin.readline()
        if not (child := os.fork()):
            sys.argv = ["lmstore", "rekey", sys.argv[1], "--json"]
            sys.settrace(die_at_a_line)
            main()
        print("killed" if os.waitpid(child, 0)[1] else "", flush=True)
"""


def test_a_rekey_killed_at_any_line_leaves_exactly_one_key(shared_location, monkeypatch):
    with lmstore.open(shared_location, key=KEY) as store:
        store.entries.put("note", SECRET)
    outcomes, back = [], dict(zip(REKEYING, reversed(REKEYING.values()), strict=True))
    for variable, key in REKEYING.items():
        monkeypatch.setenv(variable, key)

    with python_process(_REKEY_AND_DIE, shared_location) as rekeyer:
        while print(file=rekeyer.stdin, flush=True) or rekeyer.stdout.readline() == "killed\n":
            outcomes.append(keys_that_open(shared_location))
            if outcomes[-1] == [OTHER_KEY]:
                run_command("rekey", shared_location, env=back)

    assert sorted(set(map(tuple, outcomes))) == [(KEY,), (OTHER_KEY,)]


def test_the_command_encrypts_by_copying_and_says_that_an_export_is_plain(directory, tmp_path):
    with lmstore.open(directory) as store:
        plant(store)
    secret, own = tmp_path / "secret", {"LMSTORE_KEY": KEY.hex()}

    run_command("copy", directory, secret, env={"LMSTORE_NEW_KEY": KEY.hex()})

    assert not revealed_by(files_in(secret))
    assert "LMSTORE_KEY" in run_command("ls", secret, code=1).stderr
    exported = run_command("export", secret, "-", env=own)
    assert "plain text" in exported.stderr and SECRET in exported.stdout


def test_no_key_is_in_a_childs_arguments_or_a_repr(directory, tmp_path, monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append((a, k)) or popen(*a, **k)
    )
    with lmstore.open(directory, key=KEY) as store:
        reports = store.verify(), store.backup(tmp_path / "backup"), store.stats()
        shown = repr((started, reports, store, internals.engine(store).cipher))

    assert len(started) == 2 and KEY.hex() not in shown and repr(KEY)[2:-1] not in shown
