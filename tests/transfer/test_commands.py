import json
import signal
import sqlite3
import stat
import sys
from contextlib import closing

import pytest

import lmstore
from tests.support.command import call_command, run_command, start_command
from tests.support.contents import contents, message
from tests.support.processes import python_process

CHAT = "".join(json.dumps(message(number)) + "\n" for number in range(3))
NEWER = '{"format": "lmstore-export", "version": 2}\nwhatever a later version writes\n'


def test_a_store_moves_by_file_by_pipe_and_by_copy(open_store, shared_location, tmp_path):
    done = run_command("import", shared_location, "-", "--session", "\x1b[2J", input=CHAT)
    assert done.stdout == "1 conversation: 1 written\n"
    expected = contents(open_store(shared_location))
    assert expected[b"\0", "checkpoints", "\x1b[2J"][0][0].messages == [*map(message, range(3))]

    counts = run_command("export", shared_location, file := tmp_path / "out", "--json").json
    assert counts == {"written": 1}
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    piped = run_command("export", shared_location, "-")
    assert piped == (file.read_text(), "")
    run_command("import", tmp_path / "piped", "-", input=piped.stdout)
    run_command("copy", shared_location, tmp_path / "copied")
    back = run_command("copy", tmp_path / "copied", shared_location, "--json").json
    assert back == {"written": 0, "unchanged": 1, "kept": 0}
    assert contents(open_store(tmp_path / "piped")) == expected
    assert contents(open_store(tmp_path / "copied")) == expected


@pytest.mark.parametrize(
    ("arguments", "input", "code", "complaint"),
    [
        ("import new -", CHAT, 2, "give its session's id with --session"),
        ("import new - --session a", CHAT + "{\n", 2, "standard input, line 4"),
        ("import new typo.jsonl", "", 3, "no file or folder 'typo.jsonl'"),
        ("import new store", "", 2, "use `lmstore copy`"),
        ("import new . --session a", "", 2, "--session is for one"),
        ("import store - --session run", CHAT, 5, "--overwrite or --keep-existing"),
        ("import store - --overwrite --keep-existing", "", 2, "not both"),
        ("export typo out.jsonl", "", 3, "no store"),
        ("export store typo/out.jsonl", "", 3, "no folder"),
        ("export store store/data.mdb", "", 5, "is not an export"),
        ("export store out.jsonl --prefix=", "", 2, "would take everything"),
        ("import new -", NEWER, 2, "version 2, and this lmstore reads version 1: upgrade"),
        ("copy typo new", "", 3, "no store"),
        ("copy . new", "", 3, "use `lmstore import`"),
        ("copy store ./store", "", 2, "are the same"),
        ("import . .", "", 2, "are the same"),
    ],
    ids=lambda value: value if isinstance(value, str) and "{" not in value else "",
)
def test_a_mistake_is_named_and_makes_nothing(
    tmp_path, monkeypatch, arguments, input, code, complaint
):
    monkeypatch.chdir(tmp_path)
    with lmstore.open(tmp_path / "store") as store:
        store.checkpoints.put("run", ["other"])
    failed = call_command(*arguments.split(), input=input, code=code)
    assert complaint in failed.stderr and not failed.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


def test_a_closed_pipe_ends_an_export_quietly(directory):
    with lmstore.open(directory) as store:
        store.entries.extend([message(number, 3000) for number in range(200)])
    with start_command("export", directory, "-") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_damaged_store_does_not_replace_a_good_export(directory, tmp_path):
    with lmstore.open(directory) as store:
        store.entries.put("a", "a marker to damage")
    call_command("export", directory, file := tmp_path / "out.jsonl")
    good, data = file.read_bytes(), directory / "data.mdb"
    data.write_bytes(data.read_bytes().replace(b"a marker", b"A marker"))
    assert "'a' is damaged" in call_command("export", directory, file, code=4).stderr
    assert file.read_bytes() == good and len(list(tmp_path.iterdir())) == 2


def test_an_export_replaces_only_an_export_and_not_with_nothing(directory, tmp_path):
    with lmstore.open(directory) as store:
        store.entries.put("a", 1)
    (notes := tmp_path / "notes.txt").write_text(text := "Run lmstore-export every night\n")
    call_command("export", directory, notes, code=5)
    assert notes.read_text() == text

    call_command("export", directory, file := tmp_path / "out.jsonl")
    good = file.read_bytes()
    assert "'typo'" in call_command("export", directory, file, "--prefix", "typo", code=3).stderr
    assert "no folder" in call_command("export", directory, f"{tmp_path}/backups/", code=3).stderr
    assert file.read_bytes() == good and len(list(tmp_path.iterdir())) == 3
    file.write_bytes(b"\xef\xbb\xbf" + good.replace(b"\n", b"\r\n"))
    call_command("export", directory, file)
    assert file.read_bytes() == good


def test_a_missing_driver_is_named_as_a_missing_package(directory, tmp_path):
    (tmp_path / "psycopg.py").write_text("raise ModuleNotFoundError('No module named psycopg')")
    url = f"postgresql:///graph?host={tmp_path}"
    assert "lmstore[postgres]" in run_command("import", directory, url, code=1, cwd=tmp_path).stderr


KILLED_AFTER_TWO_COMMITS = """
    import os, signal, sys
    from lmstore.db.database import Database
    from lmstore.cli import main
    from tests.support import internals

    internals.limit_import_commits(3)
    write, commits = Database.write, []

    def write_and_die(db, each):
        commits.append(write(db, each))
        if len(commits) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return commits[-1]

    Database.write = write_and_die
    main()
"""


def long_conversation(path, exported):
    path.write_text("".join(json.dumps(f"{n}" * 2**20) + "\n" for n in range(10)))
    return lambda store: store.checkpoints.get("source").messages


def folder_of_states(path, exported):
    path.mkdir()
    for number in range(10):
        (path / f"{number}.json").write_text(json.dumps(message(number)))
    return lambda store: {id: store.sessions.load(id) for id in store.sessions.ids()}


def an_export(path, exported):
    with lmstore.open(":memory:") as store:
        for number in range(1200):
            store.checkpoints.append("run", [number])
        store.entries.extend(range(600))
        exported(store).rename(path)
    return lambda store: (store.checkpoints.list("run"), store.entries.load_all())


def a_graph(path, exported):
    from langgraph.checkpoint.sqlite import SqliteSaver

    from lmstore.integrations.langgraph import LMStoreSaver
    from tests.transfer.test_langgraph import listed, start

    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        start(SqliteSaver(connection))
    return lambda store: listed(LMStoreSaver(store))


SOURCES = [long_conversation, folder_of_states, an_export, a_graph]


@pytest.mark.parametrize("make", SOURCES if sys.version_info >= (3, 11) else SOURCES[:-1])
def test_an_import_that_was_killed_is_finished_by_running_it_again(
    make, tmp_path, directory, open_store, memory, bring_in, exported
):
    read = make(path := tmp_path / "source", exported)
    with python_process(KILLED_AFTER_TWO_COMMITS, "import", directory, path) as process:
        assert process.wait() == -signal.SIGKILL
    bring_in(memory, path)
    store = open_store(directory)
    assert read(store) and read(store) != read(memory)
    bring_in(store, path)
    assert read(store) == read(memory)
