"""The keys that `--json` prints are promised. One may be added here, and none removed."""

import pytest

from tests.support.command import run_command

COUNTS = {"checkpoint_sessions", "checkpoints", "sessions", "entries"}
CHECKPOINT = {"number", "checkpoint_id", "parent_id", "created_at"}
PROBLEM = {"kind", "space", "id", "detail", "checkpoint_id"}
NAMED = {"kind", "id"}
DATED = NAMED | {"updated_at"}
MERGED = {"written", "unchanged", "kept"}


def printed(*arguments, **options):
    return run_command(*arguments, "--json", **options).json_lines


def keys_by_kind(lines):
    return {line["kind"]: set(line) for line in lines}


def test_ls_and_show(filled):
    assert keys_by_kind(printed("ls", filled)) == {
        "checkpoints": DATED | {"checkpoint_count", "message_count", "size"},
        "sessions": DATED | {"revision"},
        "entries": DATED | {"size"},
    }
    assert keys_by_kind(printed("show", filled, "run-7") + printed("show", filled, "note:0")) == {
        "checkpoints": NAMED | CHECKPOINT | {"messages", "data", "summary", "metadata"},
        "sessions": DATED | {"revision", "state"},
        "entries": DATED | {"value"},
    }


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("log run-7", CHECKPOINT | {"message_count", "size", "summary", "metadata"}),
        ("tail run-7", NAMED | {"index", "message"}),
        ("tail note:", DATED | {"value"}),
        ("compact", {"bytes_before", "bytes_after"}),
        ("prune --keep-last 1 --dry-run", {"dry_run", "deleted"}),
        ("rm run-7 --yes", {"dry_run", "deleted"}),
        ("export out.jsonl", {"written"}),
        ("copy other", MERGED),
        ("import - --session new", MERGED),
    ],
)
def test_a_flat_result(filled, tmp_path, command, keys):
    name, *arguments = command.split()
    assert set(printed(name, filled, *arguments, cwd=tmp_path, input="[1]")[0]) == keys


def test_diff(filled):
    [diff] = printed("diff", filled, "run-7")
    assert set(diff) == NAMED | {"old", "new", "messages", "data"}
    assert set(diff["old"]) == set(diff["new"]) == CHECKPOINT
    assert set(diff["messages"][0]) == {"old_index", "new_index", "removed", "added"}
    assert set(diff["data"]) == {"old", "new"}


def test_stats(filled):
    [stats] = printed("stats", filled)
    assert set(stats) == {
        *("kinds", "engine", "counts", "spaces", "live_bytes", "file_bytes"),
        *("largest_sessions", "readers", "reader_lag", "mirrors", "replica"),
    }
    assert set(stats["counts"]) == set(stats["spaces"]["user"]) == COUNTS
    assert set(stats["largest_sessions"][0]) == {"space", "id", "checkpoints", "size"}


def test_backup(filled, tmp_path):
    [backup] = printed("backup", filled, tmp_path / "backup")
    assert set(backup) == {"saved", "file_bytes"} and set(backup["saved"]) == COUNTS


def test_reports_of_damage(damaged, tmp_path):
    [verify] = printed("verify", damaged, code=4)
    [salvage] = printed("salvage", damaged, tmp_path / "rescued", code=4)
    assert set(verify) == {"ok", "problems", "checked", "unreachable_rows"}
    assert set(salvage) == {"ok", "saved", "lost"}
    assert set(verify["problems"][0]) == set(salvage["lost"][0]) == PROBLEM
    assert set(verify["checked"]) == set(salvage["saved"]) == COUNTS
    assert set(printed("ls", damaged, code=4)[1]) == DATED | {"damaged"}
