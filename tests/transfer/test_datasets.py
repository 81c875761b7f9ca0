import json

import pytest

import lmstore
from lmstore.extension.import_run import Policy, SourceError
from tests.support.command import call_command
from tests.support.sameness import assert_same

CHATS = [
    [{"role": "user", "content": f"é {number}"}, {"role": "assistant", "content": None, "n": 1.0}]
    for number in range(3)
]
RECORDS = [{"id": 7, "messages": chat} for chat in CHATS]


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_saved_on_windows(records):
    return "\ufeff\r\n" + as_lines(records).replace("\n", "\r\n\r\n")


def sessions_of(store):
    found = {id: store.checkpoints.get(id) for id in sorted(store.checkpoints.list_sessions())}
    return {id: (checkpoint.messages, checkpoint.data) for id, checkpoint in found.items()}


@pytest.mark.parametrize("save", [as_lines, as_saved_on_windows, json.dumps])
@pytest.mark.parametrize("hold", [list, json.dumps])
@pytest.mark.parametrize(
    "field", ["messages", "conversations", "conversation", "traj", "trajectory", "history"]
)
def test_each_record_becomes_a_session(memory, bring_in, notes, write, field, hold, save):
    others = {"id": "same", "reward": 1.0, "tools": [{"name": "ls"}]}
    path = write("train.json", save([{field: hold(chat), **others} for chat in CHATS]))
    assert bring_in(memory, path) == {"conversation": {"written": 3}}
    expected = {f"train/{at}": (chat, others) for at, chat in enumerate(CHATS, 1)}
    assert_same(sessions_of(memory), expected)
    assert memory.checkpoints.get("train/1").metadata == {"messages_field": field}
    assert bring_in(memory, path) == {"conversation": {"unchanged": 3}}
    assert notes == []


@pytest.mark.parametrize("save", [as_lines, json.dumps])
def test_a_record_may_be_a_bare_list_or_have_several(memory, bring_in, write, save):
    steps = [{"action": "ls"}]
    records = [CHATS[0], {"trajectory": steps, "history": CHATS[1]}, {"messages": []}]
    bring_in(memory, write("a.jsonl", save(records)))
    assert sessions_of(memory) == {
        "a/1": (CHATS[0], None),
        "a/2": (CHATS[1], {"trajectory": steps}),
        "a/3": ([], None),
    }


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (RECORDS, {"session": "a"}),
        (RECORDS, {"format": "conversation"}),
        ([{"role": "user", "content": "", "history": chat} for chat in CHATS], {}),
        ([{"event": "start", "messages": []}, {"event": "tool"}, {"event": "end"}], {}),
        ([{"instruction": "Add", "output": "2", "history": []}] * 2, {}),
    ],
)
def test_what_stays_one_conversation(memory, bring_in, write, values, options):
    bring_in(memory, write("a.jsonl", as_lines(values)), **options)
    assert sessions_of(memory) == {"a": (values, None)}


def test_one_object_in_a_json_file_is_a_state_unless_the_format_is_given(memory, bring_in, write):
    path = write("a.json", json.dumps(RECORDS[0], indent=1))
    assert bring_in(memory, path) == {"state": {"written": 1}}
    bring_in(memory, path, format="dataset")
    bring_in(memory, write("b.jsonl", as_lines(RECORDS[:1])))
    assert sessions_of(memory) == dict.fromkeys(["a/1", "b/1"], (CHATS[0], {"id": 7}))


@pytest.mark.parametrize("bad", ['{"messages": [{"ro', '{"messages": null}', '{"messages": "[{"}'])
def test_a_skipped_record_keeps_its_number(memory, bring_in, notes, write, bad):
    path = write("a.jsonl", bad + "\n" + as_lines(RECORDS[1:]))
    with pytest.raises(SourceError, match=r"a.jsonl, line 1.*--skip-invalid"):
        bring_in(memory, path)
    tally = bring_in(memory, path, skip_invalid=True)
    assert tally == {"conversation": {"written": 2, "skipped": 1}} and "line 1" in notes[0]
    tally = bring_in(memory, write("a.jsonl", as_lines(RECORDS)))
    assert tally == {"conversation": {"written": 1, "unchanged": 2}}


def test_a_record_that_grew_is_added_and_one_that_changed_is_a_conflict(store, bring_in, write):
    bring_in(store, write("a.jsonl", as_lines(RECORDS)))
    store.checkpoints.append("a/3", ["on"], data="the agent's own")
    records = [{"id": 7, "messages": [*CHATS[0], "more"]}, RECORDS[1] | {"id": 8}, RECORDS[2]]
    path = write("a.jsonl", as_lines(records))
    with pytest.raises(lmstore.AlreadyExistsError, match=r"for conversation 'a/2'\."):
        bring_in(store, path)
    bring_in(store, path, Policy.OVERWRITE)
    assert sessions_of(store) == {
        "a/1": ([*CHATS[0], "more"], {"id": 7}),
        "a/2": (CHATS[1], {"id": 8}),
        "a/3": ([*CHATS[2], "on"], "the agent's own"),
    }


def test_a_record_and_a_file_cannot_share_a_session(memory, bring_in, write):
    write("a/2.jsonl", "1\n")
    with pytest.raises(SourceError, match=r"line 2 and .*2.jsonl would both be conversation 'a/2'"):
        bring_in(memory, write("a.jsonl", as_lines(RECORDS)).parent)


def test_the_command_names_and_counts_what_it_skips(directory):
    text = as_lines(RECORDS) + '{"mess'
    assert "--format dataset" in call_command("import", directory, "-", input=text, code=2).stderr
    flags = "--format", "dataset", "--session", "run", "--skip-invalid", "--json"
    done = call_command("import", directory, "-", *flags, input=text)
    assert done.json == {"written": 3, "unchanged": 0, "kept": 0, "skipped": 1}
    assert done.stderr.startswith("Skipped: standard input, line 4")
    with lmstore.open(directory) as store:
        assert list(sessions_of(store)) == ["run/1", "run/2", "run/3"]


@pytest.mark.parametrize(
    ("record", "field", "rest"),
    [
        ({"input": CHATS[0], "ideal": "4"}, "input", {"ideal": "4"}),
        (
            {"body": {"messages": CHATS[0], "n": 1}, "id": 2},
            "body.messages",
            {"body": {"n": 1}, "id": 2},
        ),
        (
            {"preferred_output": CHATS[1], "input": {"messages": CHATS[0]}},
            "input.messages",
            {"preferred_output": CHATS[1], "input": {}},
        ),
        ({"chat_messages": [{"sender": "human", "text": "Hi"}]}, "chat_messages", None),
        ({"prompt": CHATS[0], "completion": CHATS[1]}, "prompt", {"completion": CHATS[1]}),
        ({"right": CHATS[0], "left": CHATS[1]}, "left", {"right": CHATS[0]}),
        ({"dialog": ["Hi", "Hello"], "act": [1, 2]}, "dialog", {"act": [1, 2]}),
    ],
)
def test_messages_are_found_by_their_speakers_in_any_order_of_keys(
    memory, bring_in, write, record, field, rest
):
    path = write("a.jsonl", as_lines([record, dict(reversed(record.items()))]))
    assert bring_in(memory, path) == {"conversation": {"written": 2}}
    messages = record
    for name in field.split("."):
        messages = messages[name]
    assert sessions_of(memory) == dict.fromkeys(["a/1", "a/2"], (messages, rest))
    assert memory.checkpoints.get("a/2").metadata == {"messages_field": field}


def test_a_shorter_record_with_other_fields_is_not_taken_for_the_stored_one(
    memory, bring_in, write
):
    bring_in(memory, write("a.jsonl", as_lines([{"messages": CHATS[0], "id": "A"}] * 2)))
    changed = write("a.jsonl", as_lines([{"messages": CHATS[0][:1], "id": "B"}] * 2))
    with pytest.raises(lmstore.AlreadyExistsError):
        bring_in(memory, changed)
    bring_in(memory, changed, policy=Policy.OVERWRITE)
    assert sessions_of(memory)["a/1"] == (CHATS[0][:1], {"id": "B"})
