"""`stats`, `verify`, `salvage`, `backup` and `compact`."""

import os
import sys

import pytest

import lmstore
from tests.support.command import run_command

COUNTS = {"checkpoint_sessions": 2, "checkpoints": 6, "sessions": 1, "entries": 3}
IN_WORDS = "6 checkpoints of 2 sessions, 1 state and 3 entries"


def test_stats_counts_each_collection(filled_anywhere):
    stats = run_command("stats", filled_anywhere, "--json").json
    assert stats["counts"] == COUNTS
    assert stats["kinds"] == {"checkpoints": 2, "sessions": 1, "entries": 3}


def test_stats_names_the_largest_session(filled):
    rows = [line.split() for line in run_command("stats", filled).lines]
    assert ["checkpoints", "2", "sessions,", "6", "checkpoints"] in rows
    assert [row[:2] for row in rows[-2:]] == [["run-7", "5"], ["run-8", "1"]]


def test_verify_passes_a_sound_store(filled_anywhere):
    assert run_command("verify", filled_anywhere) == (f"No damage in {IN_WORDS}.\n", "")


def test_verify_names_the_damage(damaged):
    assert run_command("verify", damaged, code=4).stdout.startswith("entry 'b': ")
    report = run_command("verify", damaged, "--json", code=4).json
    assert (report["ok"], [problem["id"] for problem in report["problems"]]) == (False, ["b"])


def test_salvage_saves_the_rest_and_leaves_its_source(damaged, tmp_path, open_store):
    before = (damaged / "data.mdb").read_bytes()
    outcome = run_command("salvage", damaged, tmp_path / "rescued", code=4)
    assert outcome.stdout.startswith("Lost: entry 'b': ")
    assert open_store(tmp_path / "rescued").entries.load_all() == [("a", 1), ("c", 3)]
    assert (damaged / "data.mdb").read_bytes() == before


def test_backup_copies_a_store_in_use_and_never_over_another(
    filled_anywhere, tmp_path, open_store, conversation
):
    open_store(filled_anywhere)
    assert run_command("backup", filled_anywhere, tmp_path / "b", "--json").json["saved"] == COUNTS
    run_command("backup", filled_anywhere, tmp_path / "b", code=5)
    assert open_store(tmp_path / "b").checkpoints.get("run-7").messages == conversation


@pytest.mark.skipif(sys.platform == "win32", reason="Windows compacts only a closed store")
def test_compact_shrinks_the_file_while_it_is_open(filled):
    with lmstore.open(filled) as store:
        store.entries.put("large", os.urandom(2_000_000))
        store.entries.delete("large")
        report = run_command("compact", filled, "--json").json
    assert report["bytes_before"] > 2_000_000 > 10 * report["bytes_after"]
    assert (filled / "data.mdb").stat().st_size <= report["bytes_after"]
