"""Today's lmstore on the frozen samples, on each engine."""

from lmstore.bundles import WriteTranscript
from tests.golden import checks, contents
from tests.golden.frozen import content_of, frozen_store
from tests.golden.reader import adapters
from tests.golden.reader.export import Export
from tests.golden.values import TYPES, VALUES
from tests.support.damage import keys_of
from tests.support.processes import wait_until
from tests.support.sameness import assert_same


def assert_session(checkpoints, session_id, stored):
    steps = contents.SESSIONS[session_id][contents.PRUNED.get(session_id, 0) :]
    history = list(checkpoints.history(session_id))[::-1]
    listed = checkpoints.list(session_id)[::-1]

    for found, info, step, facts in zip(history, listed, steps, stored, strict=True):
        for each in found, checkpoints.get(session_id, facts.id):
            assert_same((each.messages, each.data, each.summary, each.metadata), step[1:])
        for each in found, info:
            assert (each.id, each.parent_id) == (facts.id, facts.parent)
            assert each.created_at == checks.moment(facts.time)
        assert info.message_count == len(step.messages)
    assert checkpoints.get(session_id).id == stored[-1].id


def test_a_read_only_store_gives_back_all_that_was_written(
    open_store, sample_location, sample_name
):
    store = open_store(sample_location, types=TYPES, readonly=True)
    # Ids and times were not given, so they are held to what the other reader finds.
    stored = frozen_store(sample_name).spaces[checks.USER]

    assert store.checkpoints.list_sessions() == sorted(contents.SESSIONS)
    recent = store.checkpoints.recent()
    assert [info.session_id for info in recent] == list(contents.SESSIONS)[::-1]
    assert store.checkpoints.recent(before=recent[0].id) == recent[1:]
    for session_id in contents.SESSIONS:
        assert_session(store.checkpoints, session_id, stored.checkpoints[session_id])

    assert_same({id: store.sessions.load(id) for id in store.sessions.ids()}, contents.STATES)
    for id, state in stored.states.items():
        assert store.sessions.state(id).revision == state.revision

    checks.assert_entries(dict(store.entries.scan()), VALUES)
    assert store.entries.list() == list(stored.entries)
    assert store.entries.load("value:attributes").length == 4
    assert store.entries.load("value:model")._tries == 3


def test_it_is_exported_with_the_same_contents(sample_location, sample_name, run_main, tmp_path):
    run_main("export", sample_location, tmp_path / "again.jsonl")
    again = Export((tmp_path / "again.jsonl").read_bytes())
    frozen = Export(content_of("export.jsonl", sample_name))

    assert_same(sorted(again.spaces.items()), sorted(frozen.spaces.items()))
    assert again.bundles == frozen.bundles


def test_it_takes_further_writes_and_is_pruned_swept_and_verified(sample, close_and_read):
    checkpoints, latest = sample.checkpoints, {}
    for session_id, steps in contents.SESSIONS.items():
        oldest = checkpoints.get(session_id, checkpoints.list(session_id)[-1].id)
        checkpoints.append(session_id, ["appended"])
        checkpoints.put(session_id, [*oldest.messages, "branch"], parent=oldest.id)
        assert checkpoints.prune(session_id, keep_last=2) > 0
        latest[session_id] = [[*steps[-1].messages, "appended"], [*oldest.messages, "branch"]]
    for session_id in contents.STATES:
        state = sample.sessions.state(session_id)
        state["new"] = 1
        sample.sessions.commit(session_id, state, expect=state.revision)
    sample.entries.append("last", prefix="log:")
    assert sample.entries.delete_prefix("value:") == len(VALUES | contents.ENTRIES)
    wait_until(lambda: not keys_of(sample, "trash"))
    assert sample.verify().ok

    after = close_and_read().spaces[checks.USER]

    assert {
        id: [each.messages for each in kept] for id, kept in after.checkpoints.items()
    } == latest
    assert {id: state.value for id, state in after.states.items()} == {
        id: state | {"new": 1} for id, state in contents.STATES.items()
    }
    assert [entry.value for entry in after.entries.values()] == [*contents.LOG, "last"]


def test_its_bundles_load_and_change(sample, source, close_and_read):
    bundles = sample.bundles
    assert bundles.ids() == sorted(contents.BUNDLES)
    for bundle_id, document in contents.BUNDLES.items():
        assert bundles.load(bundle_id).to_json() == contents.in_json_layout(document)
    assert {info.bundle_id: info.session_ids for info in bundles.list()} == {
        contents.MIRRORED: ["s1", "s2"],
        contents.OWED: ["s"],
    }
    # The mirror is owed one bundle and one deletion. An export leaves mirrors out.
    mirrors = [(mirror.name, mirror.lag) for mirror in sample.stats().mirrors]
    assert mirrors == ([] if source == "export" else [(contents.MIRROR, 2)])

    longer = contents.BUNDLES[contents.MIRRORED]["sessions"][0]["transcript"] + b"\nmore"
    bundles.write(WriteTranscript(contents.MIRRORED, "s1", transcript=longer, redact=False))
    bundles.delete(contents.OWED)

    (after,) = adapters.bundles(close_and_read().spaces[checks.BUNDLES]).values()
    assert [session["transcript"] for session in after["sessions"]] == [longer, b"{}\n"]
