"""`rm` and `prune`."""

import pytest

import lmstore
from tests.support.command import call_command, run_command


def contents(location):
    with lmstore.open(location, readonly=True) as store:
        checkpoints = store.checkpoints
        counts = {id: len(checkpoints.list(id)) for id in checkpoints.list_sessions()}
        return counts, store.sessions.ids(), store.entries.list()


NOTES = ["note:0", "note:1", "note:2"]
UNTOUCHED = ({"run-7": 5, "run-8": 1}, ["run-7"], NOTES)


def test_rm_says_what_would_go_and_deletes_on_a_yes(filled_anywhere):
    outcome = run_command("rm", filled_anywhere, "run-7", "note:1", input="y\n")
    assert outcome.stderr.splitlines()[:3] == [
        "About to delete 1 session: 'run-7'",
        "About to delete 1 session state: 'run-7'",
        "About to delete 1 entry: 'note:1'",
    ]
    assert contents(filled_anywhere) == ({"run-8": 1}, [], ["note:0", "note:2"])


@pytest.mark.parametrize(
    ("arguments", "answer", "code", "said"),
    [
        (["rm", "run-7"], "n\n", 6, "nothing was changed"),
        (["prune", "--keep-last", 1], "", 6, "--yes was not given"),
        (["rm", "--prefix", "note", "--dry-run", "--yes"], "", 0, "Would delete 3 entries"),
        (["prune", "--keep-last", 2, "--dry-run"], "", 0, "Would delete 3 checkpoints"),
        (["rm", "run-7", "typo", "--yes"], "", 3, "'typo'"),
        (["prune", "typo", "--keep-last", 1, "--yes"], "", 3, "'typo'"),
        (["rm", "--prefix", "", "--yes"], "", 2, "would take everything"),
        (["prune", "--yes"], "", 2, "give --keep-last"),
        (["prune", "--prefix", "", "--keep-last", 0, "--yes"], "", 2, "would take everything"),
        (["prune", "--keep-last", -1], "", 2, "at least 0"),
        (["prune", "--older-than", "6m", "--yes"], "", 2, "such as 30d"),
    ],
)
def test_nothing_is_deleted_unless_it_is_meant(filled, arguments, answer, code, said):
    outcome = call_command(arguments[0], filled, *arguments[1:], input=answer, code=code)
    assert said in (outcome.stderr if code else outcome.stdout)
    assert contents(filled) == UNTOUCHED


def test_rm_keeps_to_the_kind_that_is_named(filled):
    outcome = call_command("rm", filled, "--prefix", "run-", "-k", "checkpoints", "-y", "--json")
    assert outcome.json == {"dry_run": False, "deleted": {"checkpoints": 2}}
    assert contents(filled) == ({}, ["run-7"], NOTES)


def test_rm_deletes_what_is_damaged(damaged):
    call_command("rm", damaged, "b", "--yes")
    assert contents(damaged) == ({}, [], ["a", "c"])


def test_prune_keeps_the_newest(filled_anywhere, conversation, open_store):
    outcome = run_command("prune", filled_anywhere, "run-7", "--keep-last", 2, "--yes")
    assert outcome == ("Deleted 3 checkpoints.\n", "")
    history = open_store(filled_anywhere).checkpoints.history("run-7")
    assert [it.messages for it in history] == [conversation, conversation[:4]]


def test_prune_by_age_spares_each_newest_checkpoint_and_other_kinds(directory, shift_clock):
    with lmstore.open(directory) as store:
        for days, ids in [(-40, ["idle", "idle", "busy"]), (-20, ["busy", "busy"])]:
            shift_clock(days=days)
            for id in ids:
                store.checkpoints.append(id, [days])
            store.entries.put(f"e{days}", 0)
    run_command("prune", directory, "--older-than", "30d", "--yes")
    assert contents(directory) == ({"busy": 2, "idle": 1}, [], ["e-20", "e-40"])
    run_command("prune", directory, "--older-than", "720h", "--keep-last", 0, "--yes")
    run_command("prune", directory, "--older-than", "4w", "--kind", "entries", "--yes")
    assert contents(directory) == ({"busy": 2}, [], ["e-20"])
