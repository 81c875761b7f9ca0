"""Conversations, states and bundles."""

import base64
import json
from pathlib import Path

import pytest

import lmstore
from lmstore.extension.import_run import ImportRun, Policy, SourceError
from lmstore.transfer.detection import open_source
from lmstore.transfer.source import ImportOptions
from tests.support import internals
from tests.support.contents import contents
from tests.support.sameness import assert_same

MESSAGES = [
    {"role": "user", "content": "é\u2028🙂", "n": [1, 1.0, True, 2**70]},
    {"role": "tool", "content": {"$ref": "#"}},
    "plain",
]
BOM = "\ufeff"


def as_lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("chat.jsonl", as_lines(MESSAGES)),
        ("chat.JSONL", BOM + as_lines(MESSAGES).replace("\n", "\r\n\r\n").rstrip()),
        ("chat.json", BOM + "\n \n" + as_lines(MESSAGES)),
        ("chat.txt", as_lines(MESSAGES)),
        ("chat.json", json.dumps(MESSAGES)),
        ("chat.JSON", BOM + "\r\n" + json.dumps(MESSAGES, indent=2).replace("\n", "\r\n")),
    ],
    ids=range(6),
)
def test_a_conversation_is_the_same_however_it_was_saved(memory, bring_in, write, name, content):
    assert bring_in(memory, write(name, content)) == {"conversation": {"written": 1}}
    assert_same(memory.checkpoints.get("chat").messages, MESSAGES)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.jsonl", '{"a": 1}\n\n{"a": \n{"a": 3}\n', "a.jsonl, line 3, column 6: not JSON"),
        ("a.jsonl", '{"a": \n', "a.jsonl, line 1, column 6: not JSON"),
        ("a.jsonl", b'1\n"caf\xe9"\n', "a.jsonl, line 2: the text is not UTF-8"),
        ("a.jsonl", "1\n2\n".encode("utf-16"), "a.jsonl, line 1: the text is not UTF-8"),
        ("a.jsonl", "1\n" + "[" * 300 + "]" * 300, "a.jsonl, line 2: .* 256 levels"),
        ("a.jsonl", "1\n" + "[" * 100_000, "a.jsonl, line 2: .*nested too deeply"),
        ("a.json", "[\n1,\n2,\n]", "a.json, line [34], column .: not JSON"),
        ("a.json", '{\n"a": 1\n"b": 2}', "a.json, line 3, column 1: not JSON"),
        ("a.jsonl", "1\r2\r", "a.jsonl, line 1, column 3: .*not with CR alone"),
        ("a.jsonl", "// note\n1\n", "a.jsonl, line 1, column 1: .*found '/'"),
        ("a.json", '[{"format": "lmstore-export"}]', "a.json, message 1: .*of an export"),
        ("a.json", "7", "a.json: a session's state must be a JSON object"),
        ("a.json", BOM + "\n", "a.json is empty"),
    ],
    ids=range(13),
)
def test_a_broken_file_is_named_with_its_line_and_none_of_it_imported(
    memory, bring_in, write, monkeypatch, name, content, complaint
):
    internals.checkpoint_each_imported_message(monkeypatch)
    with pytest.raises(SourceError, match=complaint):
        bring_in(memory, write(name, content))
    assert not any(contents(memory).values())


def test_importing_again_adds_only_what_is_missing(store, bring_in, write):
    bring_in(store, write("chat.jsonl", as_lines(MESSAGES[:2])), session="run")
    reordered = [dict(reversed(message.items())) for message in MESSAGES[:2]]
    path = write("chat.jsonl", as_lines([*reordered, MESSAGES[2]]))
    assert bring_in(store, path, session="run") == {"conversation": {"written": 1}}
    store.checkpoints.append("run", ["the agent goes on"])
    assert bring_in(store, path, session="run") == {"conversation": {"unchanged": 1}}
    assert_same(store.checkpoints.get("run").messages, [*MESSAGES, "the agent goes on"])
    assert len(store.checkpoints.list("run")) == 3


def test_different_data_is_replaced_only_when_asked(store, bring_in, write):
    earlier = store.checkpoints.put("chat", [True])
    store.sessions.save("state", {"a": 1})
    write("chat.jsonl", "1\n2\n"), write("state.json", '{"a": 1.0}')
    folder, before = write("new.json", "[]").parent, contents(store)
    with pytest.raises(lmstore.AlreadyExistsError, match="conversation 'chat', state 'state'"):
        bring_in(store, folder)
    assert contents(store) == before

    kept = bring_in(store, folder, Policy.KEEP)
    assert kept == {"conversation": {"kept": 1, "written": 1}, "state": {"kept": 1}}
    assert_same(store.sessions.load("state"), {"a": 1})

    bring_in(store, folder, Policy.OVERWRITE)
    assert_same(store.checkpoints.get("chat").messages, [1, 2])
    assert_same(store.sessions.load("state"), {"a": 1.0})
    assert store.checkpoints.get("chat", earlier).messages == [True]


def test_a_folder_names_each_session_after_its_file(store, bring_in, write):
    write("team/a.b.jsonl", as_lines(MESSAGES)), write("README.md", "#"), write("._x.json", b"\xff")
    write("0123456789ab.json", '{"summary": "named like a bundle"}'), write(".git/x.json", "{")
    folder = write("two.JSON", json.dumps({"plan": [1]}, indent=1)).parent
    assert bring_in(store, folder) == {"conversation": {"written": 1}, "state": {"written": 2}}
    assert store.checkpoints.list_sessions() == ["team/a.b"]
    assert store.sessions.ids() == ["0123456789ab", "two"]
    assert store.sessions.load("two") == {"plan": [1]}


def test_every_problem_of_a_folder_is_named_at_once(memory, bring_in, write):
    write("a.jsonl", "1\n"), write("b.jsonl", "1\n{\n"), write("c.json", "[1]")
    folder = write("c.jsonl", "1\n").parent
    with pytest.raises(SourceError, match=r"b.jsonl, line 2.*c.json and .*c.jsonl would both be"):
        bring_in(memory, folder)
    assert memory.checkpoints.list_sessions() == []


def test_the_progress_bar_counts_each_byte_once(memory, write):
    write("lines.jsonl", as_lines(MESSAGES * 20) + "\n"), write("state.json", '{\n"a": 1}')
    folder, steps = write("array.json", json.dumps(MESSAGES, indent=1)).parent, []
    with open_source(str(folder), ImportOptions()) as source:
        source.run(ImportRun(memory, Policy.STOP, steps.append))
    assert sum(steps) == source.total == sum(path.stat().st_size for path in folder.iterdir())


def test_the_format_can_be_given(memory, bring_in, write):
    bring_in(memory, write("one.json", '{"role": "user"}'), format="conversation")
    bring_in(memory, write("two.txt", '{"a": 1}'), format="state")
    assert memory.checkpoints.get("one").messages == [{"role": "user"}]
    assert memory.sessions.load("two") == {"a": 1}


BUNDLE = "0123456789ab"
TRANSCRIPT = b'{"url": "postgres://app:Zq81xLm20Pw7@db/main"}'
SUMMARY = {"checkpoint_id": BUNDLE, "strategy": "manual", "checkpoints_count": 1, "novel": [1]}
METADATA = {"checkpoint_id": BUNDLE, "session_id": "s", "created_at": "2025-01-31T09:30:00Z"}


def document_layout(write):
    transcript = base64.b64encode(TRANSCRIPT + b"\n{}").decode()
    session = {"metadata": METADATA, "transcript": transcript, "prompts": "one\n\n---\n\ntwo"}
    document = {"summary": SUMMARY | {"sessions": [{}]}, "sessions": [session]}
    return write(f"{BUNDLE}.json", BOM + json.dumps(document, indent=1)).parent


def checkout_layout(write):
    own = Path(BUNDLE[:2], BUNDLE[2:])
    names = {"metadata": "metadata.json", "transcript": "full.jsonl", "prompt": "prompt.txt"}
    paths = {part: f"/{own}/3/{name}" for part, name in names.items()}
    write(own / "3/metadata.json", json.dumps(METADATA))
    write(own / "3/full.jsonl", TRANSCRIPT), write(own / "3/full.jsonl.001", "{}")
    write(own / "3/prompt.txt", "one\n\n---\n\ntwo")
    return write(own / "metadata.json", json.dumps(SUMMARY | {"sessions": [paths]})).parents[2]


@pytest.mark.parametrize("layout", [document_layout, checkout_layout])
def test_bundles_come_in_redacted_from_either_layout(store, bring_in, write, layout):
    folder = layout(write)
    assert bring_in(store, folder) == {"bundle": {"written": 1}}
    session = store.bundles.read_session_content(BUNDLE, 0)
    assert session.transcript == TRANSCRIPT.replace(b"Zq81xLm20Pw7", b"REDACTED") + b"\n{}"
    assert session.prompts == ["one", "two"]
    assert store.bundles.read(BUNDLE).extra == {"novel": [1]}
    assert bring_in(store, folder) == {"bundle": {"unchanged": 1}}

    with pytest.raises(lmstore.AlreadyExistsError, match=BUNDLE):
        bring_in(store, folder, redact=False)
    bring_in(store, folder, Policy.OVERWRITE, redact=False)
    assert store.bundles.read_session_content(BUNDLE, 0).transcript == TRANSCRIPT + b"\n{}"


def test_a_broken_bundle_is_bad_input_and_not_damage(memory, bring_in, write):
    folder = checkout_layout(write)
    write(f"{BUNDLE[:2]}/{BUNDLE[2:]}/3/metadata.json", "{\n\n!")
    with pytest.raises(SourceError, match=r"3.metadata.json.*line 3"):
        bring_in(memory, folder)


def test_what_a_folders_import_leaves_out_is_named(memory, bring_in, notes, write, tmp_path):
    folder = write("chat.jsonl", "1\n").parent
    write(".git/x.json", "{}")
    bring_in(memory, folder)
    assert notes == []
    (folder / "linked").symlink_to(tmp_path)
    (folder / "gone.json").symlink_to("nowhere")
    write("notes.txt", ""), write(".old/a.jsonl", "1"), write(".b.jsonl", "1")
    bring_in(memory, folder)
    assert [note.removeprefix("Not imported: in/") for note in notes] == [
        ".b.jsonl: it is hidden",
        "gone.json: it is not a regular file",
        "notes.txt: its name does not end in .json or .jsonl or .ndjson",
        ".old: it is hidden",
        "linked: it is a link to a folder",
    ]
    checkout_layout(write)
    bring_in(memory, folder, redact=False)
    assert len(notes) == 6
    assert "Not imported: in/chat.jsonl: no bundle of the checkout includes it" in notes


def test_a_repeated_key_is_named(memory, bring_in, notes, write):
    bring_in(memory, write("a.jsonl", '{}\n{"x": {"a": 1, "a": 2}}'))
    assert memory.checkpoints.get("a").messages == [{}, {"x": {"a": 2}}]
    assert notes == [
        "in/a.jsonl, line 2: an object repeats the key 'a', and its last value is kept"
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.log"])
@pytest.mark.parametrize(
    "bad", [b'{"role": "us', b"{", b'"caf\xe9"', b"\0\0", b"[" * 300 + b"]" * 300]
)
@pytest.mark.parametrize("at", [0, 1, 3])
def test_a_broken_line_is_skipped_only_when_asked(memory, bring_in, notes, write, name, bad, at):
    lines = as_lines(MESSAGES).encode().splitlines()
    path = write(name, b"\n".join([*lines[:at], bad, *lines[at:]]))
    with pytest.raises(SourceError, match=f"line {at + 1}.*--skip-invalid"):
        bring_in(memory, path)
    for outcome in "written", "unchanged":
        tally = bring_in(memory, path, skip_invalid=True)
        assert tally == {"conversation": {outcome: 1}, "message": {"skipped": 1}}
        assert len(notes) == 1 and notes[0].startswith(f"Skipped: in/{name}, line {at + 1}")
    assert_same(memory.checkpoints.get("a").messages, MESSAGES)


def test_a_broken_file_does_not_block_its_folder(memory, bring_in, notes, write):
    write("cut.json", json.dumps(MESSAGES, indent=0)[:-1]), write("empty.jsonl", "")
    write("state.json", json.dumps({"a": ["b"]}, indent=2)[:-1]), write("seven.json", "7")
    write("export.jsonl", '{"format": "lmstore-export"}'), write("deep.json", "[" * 300 + "]" * 300)
    folder = write("good.jsonl", "1\n").parent
    tally = bring_in(memory, folder, skip_invalid=True)
    assert tally == {
        "conversation": {"written": 1},
        "file": {"skipped": 5},
        "message": {"skipped": 1},
    }
    assert len(notes) == 6
    assert (memory.checkpoints.list_sessions(), memory.sessions.ids()) == (["good"], [])


def test_a_broken_bundle_does_not_block_its_checkout(memory, bring_in, notes, write):
    folder = checkout_layout(write)
    write("ff/ffffffffff/metadata.json", "{")
    with pytest.raises(SourceError, match="--skip-invalid"):
        bring_in(memory, folder)
    assert bring_in(memory, folder, skip_invalid=True) == {"bundle": {"written": 1, "skipped": 1}}
    redacted, skipped = notes
    assert "01/23456789ab" in redacted and "--no-redact" in redacted and "ff/ffffffffff" in skipped


def test_a_bundles_time_that_loses_digits_is_named(memory, bring_in, notes, write):
    folder = checkout_layout(write)
    metadata = METADATA | {"created_at": "2025-01-31T09:30:00.123456789Z"}
    write("01/23456789ab/3/metadata.json", json.dumps(metadata))
    bring_in(memory, folder, redact=False)
    assert memory.bundles.read_session_metadata(BUNDLE, 0).created_at.microsecond == 123456
    assert len(notes) == 1 and "microseconds" in notes[0]
