import asyncio
import contextlib
import enum
import threading
from datetime import datetime, timedelta, timezone
from importlib.metadata import version

import pytest

import lmstore
from lmstore.bundles import (
    SessionMetadata,
    Summary,
    TokenUsage,
    WriteAttribution,
    WriteSession,
    WriteSummary,
    WriteTranscript,
    changes,
    check_id,
    new_id,
    open_backend,
    redactor,
)
from lmstore.engines.base import Table
from tests.support import internals
from tests.support.bundles import (
    ID,
    numbered,
    stored_rows,
    stored_size,
    transcript_of,
    write_some,
)
from tests.support.processes import python_process, run_python, wait_until

CYCLE = {}
CYCLE["self"] = CYCLE


def test_new_ids_are_valid_distinct_and_in_time_order(shift_clock):
    ids = {check_id(new_id()) for _ in range(1000)}
    shift_clock(days=1)
    assert len(ids) == 1000
    assert new_id() > max(ids)


def test_metadata_may_be_a_mapping_whose_unknown_keys_are_kept(store):
    given = {"created_at": "2025-03-01T12:00:00.123456789+01:00", "ticket": ("A", 1)}
    store.bundles.write(
        WriteSession(ID, "s", metadata=given | {"token_usage": {"input_tokens": 5}})
    )
    assert store.bundles.read_session_metadata(ID, 0) == SessionMetadata(
        checkpoint_id=ID,
        session_id="s",
        created_at=datetime(2025, 3, 1, 11, 0, 0, 123456, timezone.utc),
        token_usage=TokenUsage(input_tokens=5),
        extra={"ticket": ["A", 1]},
    )
    assert store.bundles.read(ID).cli_version == version("lmstore")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"session_id": ""}, lmstore.InvalidIdError, "session_id must be 1 to 400"),
        ({"transcript": "text"}, TypeError, "transcript must be bytes, not str"),
        ({"prompts": "one"}, TypeError, "prompts must be a list, not str"),
        ({"prompts": ["a", 1]}, TypeError, r"prompts\[1\] must be a str, not int"),
        ({"metadata": []}, TypeError, "metadata must be a SessionMetadata or a mapping"),
        (
            {"metadata": {"files_touched": "a.py"}},
            TypeError,
            "metadata.files_touched must be a list",
        ),
        (
            {"metadata": SessionMetadata(token_usage=TokenUsage(input_tokens="5"))},
            TypeError,
            "metadata.token_usage.input_tokens must be an int, not str",
        ),
        ({"metadata": {"created_at": datetime(2025, 1, 1)}}, TypeError, "must have a time zone"),
        ({"metadata": {"created_at": "2025-13-01T00:00:00Z"}}, TypeError, "RFC 3339"),
        ({"metadata": {"x": {1, 2}}}, TypeError, "one of JSON's types, not set"),
        ({"metadata": {"x": float("nan")}}, TypeError, "must be finite"),
        ({"metadata": {"x": CYCLE}}, lmstore.TooLargeError, "contains itself"),
        ({"redact": None}, ValueError, "redact must be a bool"),
        ({"patterns": iter(["a"])}, ValueError, "patterns must be a list"),
        ({"patterns": ["("], "prompts": ["p"]}, ValueError, "not a valid regular expression"),
    ],
)
def test_a_bad_request_names_its_fault_and_stores_nothing(open_store, arguments, error, message):
    store = open_store(":memory:")
    with pytest.raises(error, match=message) as raised:
        store.bundles.write(WriteSession(**{"bundle_id": ID, "session_id": "s"} | arguments))
    assert isinstance(raised.value, lmstore.LMStoreError)
    assert stored_rows(store) == []


def test_bad_arguments_to_the_other_calls_are_refused(open_store):
    bundles = open_store(":memory:").bundles
    bundles.write(WriteSession(ID, "s"))
    for call in (
        lambda: bundles.write({"bundle_id": ID}),
        lambda: bundles.read_session_content(ID, "0"),
        lambda: bundles.list(limit=-1),
    ):
        with pytest.raises(lmstore.InvalidArgumentError):
            call()
    with pytest.raises(lmstore.TooLargeError, match="transcript is past the limit of 512 MiB"):
        bundles.write(WriteSession(ID, "s", transcript=bytes(512 * 2**20 + 1)))


def test_a_closed_or_readonly_store_refuses(open_store, shared_location):
    store = open_store(shared_location)
    store.bundles.write(WriteSession(ID, "s"))
    store.close()
    with pytest.raises(lmstore.ClosedError):
        store.bundles.list()
    bundles = open_store(shared_location, readonly=True).bundles
    with pytest.raises(lmstore.ReadOnlyError):
        bundles.write(WriteSession(ID, "t"))
    with pytest.raises(lmstore.ReadOnlyError):
        bundles.delete(ID)
    assert bundles.read(ID).session_count == 1


def test_a_buffered_write_that_can_be_refused_waits(open_store, directory):
    bundles = open_store(directory, durability="buffered").bundles
    with pytest.raises(lmstore.NotFoundError):
        bundles.write(WriteAttribution(ID, {"agent_lines": 1}))
    bundles.write(WriteSession(ID, "s"))
    bundles.write(WriteAttribution(ID, {"agent_lines": 1}))
    assert bundles.read(ID).combined_attribution.calculated_at is not None


@pytest.mark.parametrize("reopens", [False, True])
def test_a_transcript_that_grew_costs_about_the_growth(open_store, shared_location, reopens):
    store, transcript = open_store(shared_location), transcript_of(760)
    store.bundles.write(WriteSession(ID, "s", transcript=transcript))
    before = stored_size(store)
    for step in range(20):
        if reopens:
            store.close()
            store = open_store(shared_location)
        transcript += transcript_of(1, 1000 + step)
        store.bundles.write(WriteTranscript(ID, "s", transcript=transcript))
    assert stored_size(store) - before < 1.2 * 20 * 1013
    assert store.bundles.read_session_content(ID, 0).transcript == transcript


def test_replaced_transcripts_do_not_pile_up_and_deleting_leaves_nothing(store):
    for step in range(30):
        store.bundles.write(WriteSession(ID, "s", transcript=transcript_of(100, 100 * step)))
    assert stored_size(store) < 2 * len(transcript_of(100))
    store.bundles.delete(ID)
    wait_until(lambda: stored_rows(store) == [])


def test_only_the_content_needs_a_transcript(store):
    store.bundles.write(WriteSession(ID, "s", transcript=transcript_of(50), prompts=["p"]))
    lost = [key for table, key, _ in stored_rows(store) if table == Table.PAYLOADS]
    internals.database(store).engine.write(
        lambda rows: rows.apply(Table.PAYLOADS, dict.fromkeys(lost)), ()
    )
    store.bundles.write(WriteSummary(ID, Summary(intent="i")))
    store.bundles.write(WriteTranscript(ID, "s", prompts=["q"]))
    store.bundles.write(WriteSession(ID, "t"))
    metadata, prompts = store.bundles.read_session_metadata_and_prompts(ID, 0)
    assert (metadata.summary.intent, prompts) == ("i", ["q"])
    assert store.bundles.list()[0].session_count == store.bundles.read(ID).session_count == 2
    with pytest.raises(lmstore.CorruptError) as raised:
        store.bundles.read_session_content(ID, 0)
    assert raised.value.id == ID
    store.bundles.delete(ID)


def test_bundles_are_apart_from_the_users_ids(store):
    write_some(store, 1)
    assert store.entries.list() == store.sessions.ids() == []
    assert store.entries.cleanup_old(0) == store.sessions.cleanup_old(0) == 0
    assert store.bundles.read_session_content(numbered(0), 0).transcript == b"0"


def test_long_listings_are_paged_in_order(open_store):
    bundles = open_store(":memory:").bundles
    start = datetime.min.replace(tzinfo=timezone(timedelta(hours=2)))
    ids = [numbered(number) for number in range(600)]
    for number, bundle_id in enumerate(ids):
        metadata = {"created_at": start + timedelta(days=6000 * number)}
        bundles.write(WriteSession(bundle_id, f"{number % 290}.", metadata=metadata))
    assert [info.bundle_id for info in bundles.list()] == ids[::-1]
    assert [info.bundle_id for info in bundles.list(session_prefix="7.")] == ids[587::-290]
    assert [info.bundle_id for info in bundles.list(after=ids[500], limit=300)] == ids[499:199:-1]
    assert bundles.ids() == ids
    assert bundles.ids(after=ids[10], limit=400) == ids[11:411]


WRITER = """
import sys
from lmstore.bundles import WriteSession, open_backend
with open_backend(sys.argv[1]) as backend:
    print("ready", flush=True)
    sys.stdin.read()
    for number in range(10):
        name = f"{sys.argv[3]}-{number}"
        parts = {"transcript": name.encode(), "metadata": {"checkpoints_count": 1}}
        backend.write(WriteSession(sys.argv[2], name, redact=False, **parts))
"""


def assert_all_processes_get_slots(location):
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(python_process(WRITER, location, ID, n)) for n in "abc"]
        assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * 3
        for writer in writers:
            writer.stdin.close()
        assert [writer.wait() for writer in writers] == [0] * 3
    with open_backend(location) as db:
        bundle = db.load(ID)
    assert all(s.transcript.decode() == s.metadata.session_id for s in bundle.sessions)
    assert len({s.transcript for s in bundle.sessions}) == bundle.summary.checkpoints_count == 30


def test_writers_in_several_processes_all_get_a_slot(shared_location):
    assert_all_processes_get_slots(shared_location)


def test_writers_of_one_json_file_all_get_a_slot(tmp_path):
    assert_all_processes_get_slots(f"json:{tmp_path}")


def test_the_async_api_captures_at_the_call_and_redacts_off_the_loop(store, monkeypatch):
    threads = []

    def redact(text, **options):
        threads.append(threading.current_thread())
        return text

    monkeypatch.setattr(redactor, "redact", redact)

    async def main():
        bundles, prompts = store.aio.bundles, ["first"]
        writing = bundles.write(
            WriteSession(ID, "s", transcript=new_id().encode(), prompts=prompts)
        )
        prompts.append("too late")
        await writing
        await asyncio.gather(*(bundles.write(WriteSession(ID, str(n))) for n in range(8)))
        assert await bundles.read_session_prompts(ID, 0) == ["first"]
        assert (await bundles.list())[0].session_count == 9
        assert await bundles.load(ID) == store.bundles.load(ID)
        refused = bundles.write(WriteSession("../x", "s"))
        with pytest.raises(lmstore.InvalidIdError):
            await refused
        await bundles.delete(ID)
        assert await bundles.read(ID) is None

    asyncio.run(main())
    assert threads
    assert threading.current_thread() not in threads


def test_the_sync_and_async_apis_have_the_same_methods(open_store):
    store = open_store(":memory:")
    assert set(dir(store.bundles)) ^ set(dir(store.aio.bundles)) == {"_write"}


def test_bundles_are_imported_on_first_use(directory):
    program = """
    import sys, lmstore
    with lmstore.open(sys.argv[1]) as store:
        store.entries.put("a", 1), store.flush(), store.stats()
    print([name for name in sys.modules if "bundles" in name], len(lmstore.bundles.new_id()))
    """
    assert run_python(program, directory) == "[] 26"


def test_an_id_that_is_an_enum_stands_for_its_value(store):
    name = enum.Enum("Name", {"BUNDLE": ID, "SESSION": "s"}, type=str)
    write_some(store, 1)
    store.bundles.write(WriteSession(name.BUNDLE, name.SESSION))
    store.bundles.write(WriteTranscript(name.BUNDLE, name.SESSION, transcript=b"x"))
    assert store.bundles.read_session_content(name.BUNDLE, 0).transcript == b"x"
    assert store.bundles.read_session_metadata(ID, 0).session_id == "s"
    assert len(store.bundles.list(after=name.BUNDLE, session_prefix=name.SESSION)) == 1
    store.bundles.delete(name.BUNDLE)
    assert store.bundles.ids() == [numbered(0)]


def test_a_copy_of_lmstore_without_its_metadata_can_write(open_store, monkeypatch):
    monkeypatch.setattr(changes, "lmstore_version", changes.lmstore_version.__wrapped__)
    monkeypatch.setattr(changes, "version", lambda name: version(f"{name}-not-installed"))
    bundles = open_store(":memory:").bundles
    bundles.write(WriteSession(ID, "s"))
    assert bundles.read(ID).cli_version == "unknown"


def test_a_listing_passes_over_a_bundle_that_is_deleted_while_it_is_described(store, monkeypatch):
    store.bundles.write(WriteSession(ID, "s"))
    read = type(store.bundles).read

    def read_then_delete(bundles, bundle_id):
        summary = read(bundles, bundle_id)
        bundles.delete(bundle_id)
        return summary

    monkeypatch.setattr(type(store.bundles), "read", read_then_delete)
    assert internals.view(store, "bundles").describe(ID) is None
