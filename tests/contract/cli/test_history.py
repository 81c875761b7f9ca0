"""`log`, `show` and `diff`."""

from dataclasses import dataclass
from datetime import date

import pytest

import lmstore
from tests.support.command import call_command, run_command, run_in_terminal


def test_log_lists_checkpoints_newest_first_and_in_pages(filled_anywhere, open_store):
    infos = open_store(filled_anywhere).checkpoints.list("run-7")
    first = run_command("log", filled_anywhere, "run-7", "-n", 2, "--json")
    assert first.stderr.endswith("--before 4\n")
    rest = run_command("log", filled_anywhere, "run-7", "--before", 4, "--json")
    assert [
        (row["number"], row["checkpoint_id"], row["parent_id"], row["message_count"])
        for row in first.json_lines + rest.json_lines
    ] == [(5 - at, it.id, it.parent_id, it.message_count) for at, it in enumerate(infos)]


def test_log_shows_branches_and_keeps_its_numbers_after_pruning(directory):
    with lmstore.open(directory) as store:
        ids = [store.checkpoints.put("s", [step]) for step in range(3)]
        store.checkpoints.put("s", [], parent=ids[1], metadata={"try": 2})
        store.checkpoints.prune("s", keep_last=3)
    rows = [line.split("\t") for line in call_command("log", directory, "s").lines]
    assert [(row[0], row[-1]) for row in rows] == [
        ("4", "from 2; {'try': 2}"),
        ("3", ""),
        ("2", ""),
    ]


def test_show_prints_the_conversation_and_the_state_of_an_id(filled):
    lines = call_command("show", filled, "run-7").lines
    assert lines[0].startswith("run-7 (session, checkpoint 5, ")
    assert lines[-2].startswith("run-7 (session state, ")
    assert lines[1:-2] + lines[-1:] == [
        "",
        "[1] system",
        "    Be brief.",
        "",
        "[2] user",
        "    Where is order 17?",
        "    It is late.",
        "",
        "[3] assistant",
        "    → find_order",
        "      number: 17",
        "",
        "[4] tool",
        "    ← find_order",
        "      In Leeds",
        "",
        "[5] assistant",
        "    It is in Leeds.",
        "",
        "data",
        "    {'step': 5}",
        "",
        "    {'plan': ['read', 'patch']}",
    ]


def test_show_takes_a_checkpoint_by_number_or_by_id(filled_anywhere, conversation):
    shown = run_command("show", filled_anywhere, "run-7", 2, "--json").json
    assert (shown["messages"], shown["data"]) == (conversation[:2], {"step": 2})
    by_id = run_command("show", filled_anywhere, "run-7", shown["checkpoint_id"], "--json")
    assert by_id.json == shown


@dataclass
class Plan:
    due: date


def test_values_beyond_json_are_shown_without_their_classes(directory):
    with lmstore.open(directory, types=[Plan]) as store:
        store.entries.put("e", [Plan(date(2030, 1, 2)), b"\xff", float("nan")])
    assert call_command("show", directory, "e").lines[1].strip() == (
        r"[Plan(due=datetime.date(2030, 1, 2)), b'\xff', nan]"
    )
    as_json = call_command("show", directory, "e", "--json")
    assert "2030-01-02" in as_json.stdout and "NaN" not in as_json.stdout
    assert as_json.json["value"][1] == {"$base64": "/w=="}


def test_only_a_terminal_gets_long_messages_cut_and_wrapped(directory):
    text = "word " * 30 + "".join(f"\nline {number}" for number in range(100))
    with lmstore.open(directory) as store:
        store.checkpoints.put("s", [{"role": "user", "content": text, "mood": "calm"}])
    plain = {"env": {"NO_COLOR": "1"}, "columns": 60}
    cut = run_in_terminal("show", directory, "s", **plain)
    assert "line 99" not in cut and "more characters (--full)" in cut
    assert all(line.startswith("    ") and len(line) <= 60 for line in cut.splitlines()[3:])
    assert "line 99\n    mood: calm" in run_in_terminal("show", directory, "s", "--full", **plain)
    assert "line 99" in call_command("show", directory, "s").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "run"], "there is no id 'run' in this store. Did you mean 'run-7'?"),
        (["show", "run-7", "6"], "'run-7' has no checkpoint '6'"),
        (["log", "note:1"], "there is no session or LangGraph thread 'note:1', only the entry"),
    ],
)
def test_what_is_missing_is_named(filled, arguments, message):
    assert message in call_command(arguments[0], filled, *arguments[1:], code=3).stderr


def test_show_reports_damage(damaged):
    assert "'b' is damaged" in call_command("show", damaged, "b", code=4).stderr


def test_diff_defaults_to_the_last_step(filled):
    assert call_command("diff", filled, "run-7").lines[2:] == [
        "",
        "+ [5] assistant",
        "+     It is in Leeds.",
        "",
        "  data",
        "-     {'step': 4}",
        "+     {'step': 5}",
    ]


def test_diff_of_a_first_checkpoint_adds_everything(filled):
    assert call_command("diff", filled, "run-8").lines[3:] == ["+ [1] system", "+     Be brief."]


def test_diff_finds_an_edit_in_a_sliding_window(directory):
    def message(number, middle="b"):
        return {"role": "user", "content": f"a{number}\n{middle}"}

    with lmstore.open(directory) as store:
        store.checkpoints.put("s", [*map(message, range(4))])
        store.checkpoints.put("s", [message(1), message(2, "B"), message(3), message(4)])
    assert call_command("diff", directory, "s", 1, 2, "--json").json["messages"] == [
        {"old_index": 0, "new_index": 0, "removed": [message(0)], "added": []},
        {"old_index": 2, "new_index": 1, "removed": [message(2)], "added": [message(2, "B")]},
        {"old_index": 4, "new_index": 3, "removed": [], "added": [message(4)]},
    ]
    assert "  [2] user\n      a2\n-     b\n+     B\n" in call_command("diff", directory, "s").stdout


def test_diff_tells_apart_what_compares_equal_or_reads_the_same(directory):
    with lmstore.open(directory) as store:
        store.checkpoints.put("s", [{"role": "user", "content": "hi"}], data=1)
        store.checkpoints.put("s", [{"role": "user", "content": "hi\n"}], data=True)
    lines = call_command("diff", directory, "s").lines
    assert r"+     {'role': 'user', 'content': 'hi\n'}" in lines
    assert lines[-2:] == ["-     1", "+     True"]


def test_the_deepest_and_oddest_messages_are_shown(directory):
    deep = 0
    for _ in range(256):
        deep = [deep]
    with lmstore.open(directory) as store:
        store.checkpoints.put("deep", [deep])
        store.checkpoints.put(
            "odd", [{"role": "tool", "tool_call_ids": [10**5000], "content": "x"}]
        )
    assert run_command("show", directory, "deep", "--json").json["messages"] == [deep]
    assert run_command("show", directory, "odd").lines[-1].strip() == "x"
