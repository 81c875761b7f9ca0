import asyncio
import sqlite3
from contextlib import closing

import pytest
from google.adk import Agent, Runner
from google.adk.models import BaseLlm, LlmResponse
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai.types import Content, Part

import lmstore
from lmstore.extension.import_run import Policy, SourceError
from lmstore.integrations.adk import LMStoreSessionService
from tests.support.versions import since


class Counting(BaseLlm):
    model: str = "counting"

    async def generate_content_async(self, llm_request, stream=False):
        yield LlmResponse(
            content=Content(role="model", parts=[Part(text=str(len(llm_request.contents)))])
        )


def turn(service, session_id, **state):
    """Run one turn, and return how many contents the model was given."""

    async def run():
        agent = Agent(name="a", model=Counting())
        runner = Runner(
            app_name="shop", agent=agent, session_service=service, auto_create_session=True
        )
        parts = [Part(text="é"), Part.from_bytes(data=b"\xff\0", mime_type="image/png")]
        events = runner.run_async(
            user_id="ada",
            session_id=session_id,
            new_message=Content(role="user", parts=parts),
            state_delta=state,
        )
        return int([event async for event in events][-1].content.parts[0].text)

    return asyncio.run(run())


def load(service, session_id="monday"):
    session = asyncio.run(
        service.get_session(app_name="shop", user_id="ada", session_id=session_id)
    )
    return session.model_dump()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "session.db"


@pytest.fixture
def source(path):
    service = SqliteSessionService(str(path))
    turn(service, "monday", **{"basket": [0.1, None], "user:visits": 1, "app:open": True})
    turn(service, "friday", **{"user:visits": 2})
    return service


@since("google-adk", "2.9")
def test_a_runner_goes_on_from_an_imported_session(source, path, store, bring_in):
    assert bring_in(store, path) == {
        "ADK session": {"written": 2},
        "ADK shared state": {"written": 2},
    }
    ours = LMStoreSessionService(store)
    assert [load(ours), load(ours, "friday")] == [load(source), load(source, "friday")]
    assert load(ours)["state"] == {"basket": [0.1, None], "user:visits": 2, "app:open": True}
    assert turn(ours, "monday") == 3


@since("google-adk", "2.9")
def test_importing_again_adds_what_is_new_and_overwrites_nothing(source, path, store, bring_in):
    ours = LMStoreSessionService(store)
    bring_in(store, path)
    turn(source, "monday", basket=[], **{"user:name": "Ada"})
    assert bring_in(store, path)["ADK session"] == {"written": 1, "unchanged": 1}
    assert load(ours) == load(source)

    turn(ours, "monday", **{"user:visits": 3})
    with pytest.raises(lmstore.AlreadyExistsError, match="for ADK shared state 'shop/ada'"):
        bring_in(store, path)
    assert bring_in(store, path, Policy.KEEP)["ADK session"] == {"unchanged": 2}
    assert load(ours)["state"]["user:visits"] == 3

    turn(source, "monday")
    bring_in(store, path, Policy.OVERWRITE)
    assert load(ours) == load(source)


def test_a_copy_replaces_a_session_with_its_own_state(source, path, memory, store, bring_in, copy):
    bring_in(memory, path)
    copy(memory, store)
    turn(ours := LMStoreSessionService(store), "friday", later=True)
    copy(memory, store, Policy.OVERWRITE)
    assert load(ours, "friday") == load(source, "friday")
    assert turn(ours, "friday") == 3


def test_the_schema_with_pickled_events_is_refused(source, path, memory, bring_in):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("ALTER TABLE events RENAME COLUMN event_data TO actions")
    with pytest.raises(SourceError, match="adk migrate session"):
        bring_in(memory, path)


def change(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@since("google-adk", "2.9")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_event_stored_as_bytes_can_be_read(source, path, memory, bring_in, encoding):
    expected = load(source)["events"]
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.create_function("encoded", 1, lambda text: text.encode(encoding))
        connection.execute("UPDATE events SET event_data = encoded(event_data)")
    bring_in(memory, path)
    assert load(LMStoreSessionService(memory))["events"] == expected


def test_broken_rows_are_skipped_and_stray_events_named(source, path, memory, bring_in, notes):
    expected = load(source)["events"][1:]
    change(
        path,
        """
        UPDATE events SET event_data = '{' WHERE rowid = 1; UPDATE user_states SET state = '[';
        DELETE FROM sessions WHERE id = 'friday'; DROP TABLE app_states;
        """,
    )
    with pytest.raises(SourceError, match=r"'monday', event .*'shop/ada'.*--skip-invalid"):
        bring_in(memory, path)
    assert bring_in(memory, path, skip_invalid=True) == {
        "ADK session": {"written": 1},
        "ADK event": {"skipped": 1},
        "ADK shared state": {"skipped": 1},
    }
    assert load(LMStoreSessionService(memory))["events"] == expected
    assert len(notes) == 3 and "the events of 'shop/ada/friday'" in notes[1]


def test_a_database_services_events_take_their_ids_and_order_from_columns(
    source, path, memory, bring_in, notes
):
    change(
        path,
        """
        CREATE TABLE adk_internal_metadata (key, value);
        INSERT INTO adk_internal_metadata VALUES ('schema_version', '1');
        UPDATE events SET id = 9 - rowid, timestamp = '2025-01-01 00:00:00.500000',
            event_data = json_remove(event_data, '$.id', '$.timestamp');
        """,
    )
    bring_in(memory, path)
    events = load(LMStoreSessionService(memory))["events"]
    assert [(event["id"], event["author"]) for event in events] == [("7", "a"), ("8", "user")]
    assert (events[0]["timestamp"], notes) == (1735689600.5, [])


@since("google-adk", "2.9")
def test_a_copy_names_a_conflict_as_the_command_lists_it(memory, store, copy):
    for each, visits in (memory, 1), (store, 2):
        turn(LMStoreSessionService(each), "monday", **{"user:visits": visits})
    with pytest.raises(lmstore.AlreadyExistsError) as raised:
        copy(memory, store)
    assert "session 'shop/ada/monday'" in str(raised.value)
    assert "state 'shop/ada'" in str(raised.value)


def test_an_update_time_in_milliseconds_is_kept_and_an_endless_one_named(
    source, path, memory, bring_in, exported
):
    change(path, "UPDATE sessions SET create_time = 9e999")
    with pytest.raises(SourceError, match="session 'monday': inf is not a time"):
        bring_in(memory, path)
    change(path, "UPDATE sessions SET create_time = 1.7e12, update_time = 1.8e12")
    bring_in(memory, path)
    assert load(LMStoreSessionService(memory))["last_update_time"] == 1.8e12
    assert "monday" in exported(memory).read_text("utf-8")


def test_a_session_is_as_old_as_its_last_update_in_the_source(source, path, memory, bring_in):
    change(path, "UPDATE sessions SET update_time = 1e9 WHERE id = 'monday'")
    bring_in(memory, path)
    assert asyncio.run(LMStoreSessionService(memory).cleanup_old(365)) == 1
