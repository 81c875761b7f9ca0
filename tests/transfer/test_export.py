import json
import random
import tracemalloc

import pytest

import lmstore
from lmstore.bundles import WriteSession
from lmstore.db.revisions import read_revision, size_of
from lmstore.extension.import_run import Policy, SourceError
from lmstore.integrations.openai_agents._layout import AgentSessions
from lmstore.maintenance import comparison
from lmstore.transfer.export import export, is_header
from lmstore.transfer.replacing import replacing
from tests.support import internals
from tests.support.contents import contents, fill, message, put_chosen
from tests.support.internals import Space
from tests.support.sameness import assert_same
from tests.support.samples import AWKWARD_IDS, noise
from tests.support.soundness import verify_here
from tests.transfer.test_json_form import EVERY_VALUE, TYPES

BUNDLE = "0123456789ab"


def outside_bundles(store):
    return {key: value for key, value in contents(store).items() if key[0] != Space.BUNDLES}


def histories(store):
    return {id: list(store.checkpoints.history(id)) for id in store.checkpoints.list_sessions()}


def records_in(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_an_export_restores_every_collection_id_time_and_branch(memory, store, exported, bring_in):
    fill(memory)
    path = exported(memory)
    written = bring_in(store, path)["record"]["written"]
    assert outside_bundles(store) == outside_bundles(memory)
    assert bring_in(store, path) == {"record": {"unchanged": written}}
    first = records_in(path)
    assert records_in(exported(store))[1:] == first[1:]
    assert store.entries.append(0, prefix="log:") == store.entries.list("log:")[-1]


def test_a_copy_keeps_every_id_and_can_be_brought_up_to_date(memory, store, copy):
    fill(memory)
    copy(memory, store)
    memory.checkpoints.append("appended", [message(100)])
    assert copy(memory, store)["record"]["written"] == 1
    assert outside_bundles(store) == outside_bundles(memory)


def test_every_type_moves_through_a_process_that_lists_no_class(
    open_store, directory, tmp_path, exported, bring_in
):
    typed = open_store(directory, types=TYPES)
    for kind, values in EVERY_VALUE.items():
        typed.checkpoints.put(kind, values, data=values, summary=values, metadata={"m": values})
        typed.checkpoints.put(kind, values[::-1], data=values * 2)
        typed.sessions.save(kind, {"$only": values})
        typed.entries.put(kind, values)
    bring_in(open_store(tmp_path / "new"), exported(open_store(directory)))
    new = open_store(tmp_path / "new", types=TYPES)
    for kind in EVERY_VALUE.keys() - {"states"}:
        assert_same(list(new.checkpoints.history(kind)), list(typed.checkpoints.history(kind)))
        assert_same(new.sessions.load(kind), typed.sessions.load(kind))
        assert_same(new.entries.load(kind), EVERY_VALUE[kind])
    assert new.entries.load("states")[0].snapshot() == {"a": (1,)}


def test_awkward_ids_and_the_deepest_values_move(memory, open_store, exported, bring_in):
    deep = 0
    for _ in range(256):
        deep = {1: deep}
    for id in AWKWARD_IDS:
        memory.checkpoints.put(id, [id])
        memory.sessions.save(id, {id: id})
        memory.entries.put(id, id)
    memory.checkpoints.put("a", [deep], data=deep)
    memory.checkpoints.put("a", [{2: deep[1]}], data={2: deep[1]})
    memory.sessions.save("a", {"deep": deep})
    bring_in(new := open_store(":memory:"), exported(memory))
    assert outside_bundles(new) == outside_bundles(memory)


def test_the_file_holds_nothing_that_a_terminal_or_a_line_reader_acts_on(memory, exported):
    memory.entries.put("\x1b[2J", "\x9b\u2028\u202e\x85\x7f é")
    text = exported(memory).read_text("utf-8")
    assert "é" in text and all(line.isprintable() for line in text.split("\n"))


def grow(store, rng):
    """Write runs whose every checkpoint is large, and return the bytes that were new."""
    window, notes, log, blob, tips = [], [], "", b"", {}
    with store.batch() as batch:
        for step in range(200):
            window = [*window[-49:], {"text": noise(rng, 500)}]
            window[len(window) // 2] = {"text": window[len(window) // 2]["text"] + "!"}
            notes, log = [*notes, noise(rng, 500)], log + "é" + noise(rng, 500)
            blob = blob[:10] + b"\0" + blob[10:] + rng.randbytes(375)
            state = lmstore.SessionState.with_data({"step": step, "notes": tuple(notes)})
            batch.checkpoints.put("run", window, data=state, summary=log, metadata={"b": blob})
    for step in range(200):
        parent, history = tips.get(step % 5, (None, []))
        history = [*history, noise(rng, 500)]
        tips[step % 5] = store.checkpoints.put("tree", history, parent=parent), history
    return 5 * 200 * 500


def test_its_size_follows_what_changed(memory, open_store, exported, bring_in):
    changed = grow(memory, random.Random(0))
    path = exported(memory)
    assert path.stat().st_size < 1.6 * changed
    bring_in(new := open_store(":memory:"), path)
    assert histories(new) == histories(memory)


def test_a_long_conversation_is_exported_without_a_copy_as_text(memory, tmp_path):
    rng = random.Random(0)
    messages = [{"text": noise(rng, 2000) + "🙂"} for _ in range(2000)]
    memory.checkpoints.put("run", messages)
    memory.checkpoints.put("run", [*messages[:1000], "edited", *messages[1001:]])
    internals.follow_up_now(memory)  # Its work would count too.
    with (tmp_path / "out").open("wb") as file:
        tracemalloc.start()
        export(memory, file, "", lambda amount: None)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4.5 * memory.checkpoints.list("run")[0].size


def test_a_base_that_has_left_memory_is_read_again(memory, store, exported, bring_in, monkeypatch):
    internals.limit_import_cache(monkeypatch, 0)
    rng, made = random.Random(1), [(None, [])]
    for step in range(40):
        parent, history = rng.choice(made)
        history = [*history[rng.randrange(2) :], message(step)]
        made.append((memory.checkpoints.put("tree", history, data=history, parent=parent), history))
    bring_in(store, exported(memory))
    assert histories(store) == histories(memory)


@pytest.fixture
def reader_in_the_docs(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "export.md").read_text("utf-8")
    exec(page.split("```python\n")[1].split("```")[0], program := {})
    return program["checkpoints"]


def test_the_reader_in_the_docs_gives_every_checkpoint(memory, exported, reader_in_the_docs):
    grow(memory, random.Random(0))
    with exported(memory).open(encoding="utf-8") as file:
        read = {line["id"]: line for line in reader_in_the_docs(file)}
    stored = [checkpoint for history in histories(memory).values() for checkpoint in history]
    assert len(read) == len(stored)
    for checkpoint in stored:
        line = read[checkpoint.id]
        assert [line["messages"], line["summary"], line["metadata"]] == [
            checkpoint.messages,
            checkpoint.summary,
            checkpoint.metadata,
        ]


def shuffle_notes(store):
    """Write a large dict whose keys come, go, change and move, and return each version."""
    rng, versions = random.Random(0), []
    notes = [(noise(rng, 8), noise(rng, 200)) for _ in range(100)]
    for _ in range(50):
        notes.insert(rng.randrange(100), (noise(rng, 8), noise(rng, 200)))
        del notes[rng.randrange(100)]
        key, text = notes.pop(rng.randrange(100))
        notes.insert(rng.choice([0, 50, 99]), (key, rng.choice([text, text + "!", "short"])))
        versions.append(dict(notes))
        store.checkpoints.put("run", [], data=versions[-1])
    return versions


def test_a_dict_keeps_its_order_at_the_cost_of_what_changed(
    memory, store, exported, bring_in, reader_in_the_docs
):
    versions, path = shuffle_notes(memory), exported(memory)
    assert path.stat().st_size < 4 * len(json.dumps(versions[0]))
    bring_in(store, path)
    assert_same([it.data for it in store.checkpoints.history("run")], versions[::-1])
    with path.open(encoding="utf-8") as file:
        assert_same([line["data"] for line in reader_in_the_docs(file)], versions)


def test_sorting_the_files_keys_changes_no_value(memory, store, exported, bring_in):
    shuffle_notes(memory)
    records = records_in(path := exported(memory))
    path.write_text("".join(json.dumps(record, sort_keys=True) + "\n" for record in records))
    bring_in(store, path)
    assert histories(store) == histories(memory)


def test_a_prefix_takes_only_its_ids(memory, exported):
    for id in "acme/1", "other":
        memory.checkpoints.append(id, [1])
        memory.sessions.save(id, {})
        memory.entries.put(id, 1)
    memory.bundles.write(WriteSession(BUNDLE, "other"))
    records = records_in(exported(memory, "acme"))[1:-1]
    assert [record.get("session", record.get("id")) for record in records] == ["acme/1"] * 3


def test_a_session_can_be_renamed_in_the_file(memory, store, exported, bring_in):
    memory.checkpoints.append("old", [message(1)])
    memory.checkpoints.append("old", [message(2)])
    path = exported(memory, edit=lambda records: [r.update(session="new") for r in records[1:-1]])
    bring_in(store, path)
    newest, first = store.checkpoints.history("new")
    assert (newest.messages, newest.parent_id) == ([message(1), message(2)], first.id)
    assert store.checkpoints.recent(before=newest.id) == []


def test_bundles_move_whole_into_a_store_that_has_others(memory, store, exported, bring_in, copy):
    prompts = ["one\n\n---\n\ntwo", "three"]
    memory.bundles.write(WriteSession(BUNDLE, "s", transcript=b'{"a":1}\n', prompts=prompts))
    store.bundles.write(WriteSession("f" * 12, "own", transcript=b"\xff"))
    path = exported(memory)
    assert bring_in(store, path)["bundle"] == {"written": 1}
    assert store.bundles.load(BUNDLE) == memory.bundles.load(BUNDLE)
    assert records_in(path)[1]["value"]["sessions"][0]["transcript"] == {"$utf8": '{"a":1}\n'}
    assert copy(store, memory)["bundle"] == {"written": 1, "unchanged": 1}
    assert memory.bundles.list() == store.bundles.list()


@pytest.fixture
def small(memory):
    memory.checkpoints.append("run", [message(1)], data=message(1))
    memory.checkpoints.append("run", [message(2)])
    memory.sessions.save("run", {"a": 1})
    memory.entries.put("a", 1)
    memory.entries.put("b", 2)
    return memory


def setting(line, **fields):
    return lambda records: records[line - 1].update(fields)


BREAKAGES = {
    "cut off after line 6": lambda records: records.pop(),
    "line 1: an export must start with its header": lambda records: records.pop(0),
    "line 6: the export had 5 records, and has 4": lambda records: records.pop(4),
    "line 2: base names": lambda records: records.pop(1),
    "line 8: it follows the end line": lambda records: records.append(records[0]),
    "line 6: not a JSON object": lambda records: records.insert(5, [1]),
    "line 6: 'value' is missing": lambda records: records[5].pop("value"),
    "line 3: the checkpoint is repeated": lambda records: records.insert(2, records[1]),
    "line 1: the export has version 2": setting(1, version=2),
    "line 3: a step of an .edit does not fit": setting(3, messages={"$edit": [{"copy": [0, 9]}]}),
    "line 3: 'messages' must be an array": setting(3, messages="text"),
    "line 3: 'metadata' must be an object": setting(3, metadata=[]),
    "line 2: there is a .same, but no base": setting(2, data={"$same": True}),
    "line 2: id must be 28": setting(2, id="first"),
    "line 4: a state's 'value' must be an object": setting(4, value={"$set": []}),
    "line 4: a state's keys": setting(4, value={"$dict": [[1, 2]]}),
    "line 6: the entry is repeated": setting(6, id="a"),
    "line 6: id must be 1 to 400": setting(6, id="x" * 401),
    "line 6: 'moon' is not a space": setting(6, space="moon"),
    "line 6: a line of type 'note'": setting(6, type="note"),
    "line 6: the time '2024-01-01T00:00:00' has no offset": setting(6, time="2024-01-01T00:00:00"),
    "line 6: '.pickle' is not a known tag": setting(6, value={"$pickle": ""}),
    "line 6: .*base64": setting(6, value={"$base64": "!"}),
    "line 6: .*256 levels": setting(6, value=json.loads("[" * 300 + "]" * 300)),
}


@pytest.mark.parametrize("complaint", BREAKAGES)
def test_a_broken_export_is_named_and_none_of_it_imported(
    small, open_store, exported, bring_in, complaint
):
    new = open_store(":memory:")
    with pytest.raises(SourceError, match=f"export.jsonl.*{complaint}"):
        bring_in(new, exported(small, edit=BREAKAGES[complaint]))
    assert not any(contents(new).values())


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"key": {"$utf8": "short"}}, "'key' must be 12 bytes"),
        ({"value": "text"}, "'value' must be bytes"),
        ({"value": {"$edit": []}}, "there is a .edit, but no base"),
        ({"base": {"checkpoint": "b", "key": {"$utf8": "x" * 12}}}, "base names an attachment"),
        ({"checkpoint": "a"}, "the attachment is repeated"),
    ],
)
def test_a_broken_attachment_is_named(memory, open_store, exported, bring_in, fields, complaint):
    for id in "ab":
        put_chosen(memory, "thread", id, attachment=b"a write")
    with pytest.raises(SourceError, match=f"line 5: {complaint}"):
        bring_in(open_store(":memory:"), exported(memory, edit=setting(5, **fields)))


def test_an_unknown_adapters_data_is_not_silently_left_behind(memory, open_store, exported, copy):
    internals.database(memory).write(internals.key_space(memory, b"\x40").entries.put("a", 1))
    for move in exported, lambda source: copy(source, open_store(":memory:")):
        with pytest.raises(lmstore.IncompatibleFormatError, match="upgrade"):
            move(memory)


def test_a_file_cut_at_any_byte_is_refused(small, open_store, exported, bring_in):
    path, new = exported(small), open_store(":memory:")
    whole = path.read_bytes()
    for size in [*range(0, len(whole), 23), len(whole) - 2]:
        path.write_bytes(whole[:size])
        with pytest.raises(SourceError):
            bring_in(new, path)
    assert not any(contents(new).values())


def test_any_odd_field_is_refused_cleanly_or_gives_a_sound_store(
    small, open_store, exported, bring_in
):
    oddities = [None, True, -1, 1.5, "", [], [[]], {}, {"$edit": 1}, {"$edit": [[]]}, {"$same": 0}]
    for number, record in enumerate(records_in(exported(small)), 1):
        for name, oddity in ((name, oddity) for name in record for oddity in oddities):
            path = exported(small, edit=setting(number, **{name: oddity}))
            with lmstore.open(":memory:") as new:
                try:
                    bring_in(new, path, format="export")
                except SourceError:
                    assert not new.checkpoints.list_sessions()
                else:
                    assert histories(new) and verify_here(new).ok


def test_different_data_stops_the_import_before_anything_is_written(
    small, store, exported, bring_in
):
    store.checkpoints.append("run", ["mine"])
    store.entries.put("b", "mine")
    path, before = exported(small), contents(store)
    with pytest.raises(lmstore.AlreadyExistsError, match="session 'run', entry 'b'"):
        bring_in(store, path)
    assert contents(store) == before

    assert bring_in(store, path, Policy.KEEP) == {"record": {"written": 2, "kept": 3}}
    assert store.checkpoints.get("run").messages == ["mine"]
    assert store.entries.load_all() == [("a", 1), ("b", "mine")]

    bring_in(store, path, Policy.OVERWRITE)
    assert contents(store) == contents(small)


def test_a_session_that_has_gone_on_is_not_overwritten(small, store, exported, bring_in):
    bring_in(store, path := exported(small))
    newest = store.checkpoints.append("run", ["later"])
    assert bring_in(store, path, Policy.OVERWRITE) == {"record": {"unchanged": 5}}
    assert store.checkpoints.get("run").id == newest


@pytest.mark.parametrize(
    ("policy", "ours", "theirs", "left"),
    [(Policy.KEEP, [1], [1, 2, 3], [1]), (Policy.OVERWRITE, [1, 2, 3], [1], [1])],
)
def test_an_adapters_session_is_kept_or_replaced_whole(
    memory, store, copy, policy, ours, theirs, left
):
    for each, items in (store, ours), (memory, theirs):
        sessions = AgentSessions(internals.key_space(each, Space.OPENAI_AGENTS))
        internals.database(each).write(sessions.append("chat", items))
    copy(memory, store, policy)
    collections = internals.key_space(store, Space.OPENAI_AGENTS)
    assert AgentSessions(collections).load("chat").items == left
    assert collections.entries.count() == len(left)


def test_a_failed_export_leaves_the_earlier_one(small, exported):
    path = exported(small)
    earlier = path.read_bytes()
    with pytest.raises(OSError, match="full"), replacing(str(path), is_header) as file:
        file.write(b"half")
        raise OSError("the disk is full")
    assert path.read_bytes() == earlier
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("changed", [1, 30, 59])
def test_an_added_message_of_the_same_length_is_different_data(store, exported, bring_in, changed):
    def alter(records):
        [added] = records[1 + changed]["messages"]["$edit"][1]["add"]
        added["text"] = added["text"].swapcase()

    rng = random.Random(0)
    for _ in range(60):
        store.checkpoints.append("run", [{"text": noise(rng, 5000)}])
    with pytest.raises(lmstore.AlreadyExistsError, match="session 'run'"):
        bring_in(store, exported(store, edit=alter))


def test_a_value_said_to_be_its_bases_is_compared_too(memory, exported, bring_in):
    memory.checkpoints.put("run", [], data=1)
    memory.checkpoints.put("run", [], data=2)
    with pytest.raises(lmstore.AlreadyExistsError, match="session 'run'"):
        bring_in(memory, exported(memory, edit=setting(3, data={"$same": True})))


def test_comparing_a_run_does_not_read_each_checkpoint_whole(
    store, exported, bring_in, monkeypatch
):
    def read_whole(snapshot, object_id, ref, state):
        sizes.append(size_of(ref))
        return read_revision(snapshot, object_id, ref, state=state)

    rng, sizes, messages = random.Random(0), [], []
    for _ in range(50):
        messages.append(noise(rng, 5000))
        store.checkpoints.append("appended", messages[-1:])
        store.checkpoints.put("put", messages)
    monkeypatch.setattr(comparison, "read_revision", read_whole)
    assert bring_in(store, exported(store)) == {"record": {"unchanged": 100}}
    assert sum(sizes) < 50 * 5000


def test_a_broken_line_is_skipped_with_those_that_build_on_it(
    memory, store, bring_in, exported, notes
):
    for session_id in "a", "b":
        for number in range(3):
            memory.checkpoints.append(session_id, [number])
    memory.entries.put("kept", 1)

    def edit(records):
        records[2]["time"] = "never"
        records[4]["mine"] = True
        records.pop()

    path = exported(memory, edit=edit)
    with pytest.raises(SourceError, match=r"line 3.*line 4.*cut off.*--skip-invalid"):
        bring_in(store, path)
    assert bring_in(store, path, skip_invalid=True) == {"record": {"written": 5, "skipped": 3}}
    assert [store.checkpoints.get(id).messages for id in "ab"] == [[0], [0, 1, 2]]
    assert store.entries.load("kept") == 1
    assert len(notes) == 4 and "the field 'mine'" in notes[2]
