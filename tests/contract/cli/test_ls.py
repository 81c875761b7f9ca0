import json
import shlex
from datetime import datetime, timedelta, timezone

import lmstore
from tests.support.command import call_command, run_command, run_in_terminal


def listed(*arguments):
    return [(row["kind"], row["id"]) for row in call_command("ls", *arguments, "--json").json_lines]


def test_every_kind_is_listed_while_a_writer_has_the_store_open(filled_anywhere, open_store):
    open_store(filled_anywhere).entries.put("late", None)
    rows = run_command("ls", filled_anywhere, "--json").json_lines
    assert [(row["kind"], row["id"]) for row in rows] == [
        ("checkpoints", "run-7"),
        ("checkpoints", "run-8"),
        ("sessions", "run-7"),
        *(("entries", id) for id in ["late", "note:0", "note:1", "note:2"]),
    ]
    assert (rows[0]["checkpoint_count"], rows[0]["message_count"]) == (5, 5)
    for row in rows:
        updated = datetime.strptime(row["updated_at"], "%Y-%m-%dT%H:%M:%S.%fZ")
        age = datetime.now(timezone.utc) - updated.replace(tzinfo=timezone.utc)
        assert abs(age) < timedelta(minutes=5)


def test_a_pipe_gets_cells_parted_by_tabs(filled):
    (line,) = call_command("ls", filled, "run", "--kind", "sessions").lines
    id, kind, _, contents = line.split("\t")
    assert (id, kind, contents) == ("run-7", "sessions", "{'plan': ['read', 'patch']}")


def test_the_hint_leads_through_every_page(directory):
    ids = [f"it's {number:03}" for number in range(601)]
    with lmstore.open(directory) as store, store.batch() as batch:
        for id in ids:
            batch.entries.put(id, 0)
    first = call_command("ls", directory, "-n", 300)
    more = shlex.split(first.stderr.partition("next page:")[2])
    rest = call_command("ls", directory, "-n", 0, *more)
    assert [line.split("\t")[0] for line in first.lines + rest.lines] == ids
    assert (len(first.lines), rest.stderr) == (300, "")


def test_recent_puts_the_last_written_session_first(filled):
    assert listed(filled, "--recent") == [("checkpoints", "run-8"), ("checkpoints", "run-7")]
    cut = call_command("ls", filled, "--recent", "-n", 1)
    assert len(cut.lines) == 1 and "raise --limit" in cut.stderr


def test_finding_nothing_is_no_error(filled):
    assert call_command("ls", filled, "zebra") == ("", "Nothing matches.\n")


def test_damage_is_marked_and_hides_nothing_else(damaged):
    outcome = call_command("ls", damaged, code=4)
    assert [line.split("\t")[-1] for line in outcome.lines] == ["1", "DAMAGED", "3"]


def test_a_bundle_from_the_year_one_is_listed_west_of_greenwich(directory, tmp_path):
    id = "0123456789ab"
    metadata = {"checkpoint_id": id, "session_id": "s", "created_at": "0001-01-01T00:00:00Z"}
    summary = {"checkpoint_id": id, "sessions": [{}]}
    document = {"summary": summary, "sessions": [{"metadata": metadata}]}
    (file := tmp_path / f"{id}.json").write_text(json.dumps(document))
    run_command("import", directory, file)
    assert run_command("ls", directory, env={"TZ": "EST5"}).stdout.startswith(f"{id}\tbundles\t\t")


def test_a_terminal_cuts_the_contents_and_never_an_id(directory):
    id = "0123456789" * 3
    with lmstore.open(directory) as store:
        store.entries.put(id, list("abcdefghijklmnop"))
    heading, row = run_in_terminal("ls", directory, columns=80, env={"NO_COLOR": "1"}).splitlines()
    assert heading.split() == ["ENTRIES", "UPDATED", "CONTENTS"]
    assert row.startswith(id) and row.endswith("…") and len(row) == 80
    narrower = run_in_terminal("ls", directory, columns=50, env={"NO_COLOR": "1"})
    assert narrower.splitlines()[1] == f"{id}  ['a', 'b', 'c', '…"
    narrow = run_in_terminal("ls", directory, columns=25, env={"NO_COLOR": "1"})
    assert narrow.splitlines()[:2] == ["ENTRIES", id]
