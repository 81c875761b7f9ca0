import re

import lmstore
from tests.support.command import call_command, run_command, run_in_terminal


def test_it_prints_a_line_for_each_match(filled_anywhere):
    assert run_command("grep", filled_anywhere, "-i", "LATE").lines == [
        "run-7\tcheckpoints\t2\tWhere is order 17?\\nIt is late."
    ]
    options = "--kind", "checkpoints", "--prefix", "run-", "--limit", 1, "--json"
    assert run_command("grep", filled_anywhere, "Leeds", *options).json_lines == [
        {"kind": "checkpoints", "id": "run-7", "index": 3, "excerpt": "In Leeds"}
    ]


def test_no_match_is_no_error_but_no_text_is(filled):
    assert call_command("grep", filled, "late", "--prefix", "note") == ("", "No match.\n")
    assert "is empty" in call_command("grep", filled, "", code=2).stderr


def test_a_terminal_gets_matches_marked_and_stored_text_escaped(directory):
    key = "ab" * 32
    with lmstore.open(directory, key=key) as store:
        store.entries.put("id\x1b[2J", "ß Straße \x1b]0;title\a [bold]\u202e STRASSE")

    sent = run_in_terminal("grep", directory, "-i", "strasse", env={"LMSTORE_KEY": key})

    assert re.findall("\x1b\\[1;31m(.*?)\x1b", sent) == ["Straße", "STRASSE"]
    assert re.sub("\x1b\\[[0-9;]+m", "", sent) == (
        "id\\x1b[2J (entries)  ß Straße \\x1b]0;title\\x07 [bold]\\u202e STRASSE\n"
    )


def test_damage_is_named_and_the_rest_is_searched(damaged):
    with lmstore.open(damaged) as store:
        store.entries.put("d", "in the file")

    outcome = call_command("grep", damaged, "in the file", code=4)

    assert outcome.lines == ["d\tentries\t\tin the file"]
    assert "entries: 'b' is damaged" in outcome.stderr
