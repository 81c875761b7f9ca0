import asyncio
import datetime
import enum
import json
import random
import runpy
from contextlib import ExitStack

import pytest
from google import adk
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.sessions import InMemorySessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai.types import Content, Part

import lmstore
from lmstore.integrations.adk import LMStoreSessionService, _adapter
from lmstore.integrations.adk._layout import Names, NewEvent
from tests.support import internals
from tests.support.adapters import (
    AWKWARD_NAMES,
    assert_space_is_empty,
    commits_held_up,
    export_and_overwrite,
    in_a_loop,
    run_example,
)
from tests.support.internals import Space
from tests.support.processes import python_process
from tests.support.versions import has, since

StaleSessionError = adk.errors.StaleSessionError if has("google-adk", "2.9") else ValueError
WHO = {"app_name": "app", "user_id": "user"}
WHICH = {**WHO, "session_id": "s"}


@pytest.fixture
def service(store):
    return LMStoreSessionService(store)


def event(text="", delta=None, **fields):
    content = Content(role="user", parts=[Part(text=str(text))])
    actions = EventActions(state_delta=delta or {})
    return Event(author="user", content=content, actions=actions, **fields)


def texts(session):
    return [each.content.parts[0].text for each in session.events]


def random_state(rng):
    keys = [scope + key for scope in ["", "app:", "user:", "temp:"] for key in ["a", "b", "app:c"]]
    values = [None, 1, 0.1 + 0.2, True, "é😀", 2**70, [1, {"x": None}], {"y": "long " * 2000}]
    return {rng.choice(keys): rng.choice(values) for _ in range(rng.randrange(4))}


async def load_and_append(service, events, **which):
    session = await service.get_session(**which)
    session = session or Session(id="gone", app_name=which["app_name"], user_id=which["user_id"])
    copies = [each.model_copy(deep=True) for each in events]
    if len(copies) == 1:
        return await service.append_event(session, *copies), session
    return await service.append_events(session, copies), session


def random_call(rng, now):
    who = {"app_name": rng.choice(["app", "app2"]), "user_id": rng.choice(["u", "u2"])}
    which = {**who, "session_id": rng.choice(["s", " s ", "s2"])}
    state = random_state(rng)
    events = [
        event(now, random_state(rng), timestamp=now, partial=rng.random() < 0.1)
        for _ in range(rng.choice([1, 1, 3]))
    ]
    config = GetSessionConfig(
        num_recent_events=rng.choice([None, None, 0, 1, 4]),
        after_timestamp=rng.choice([None, None, 0, now - rng.randrange(40)]),
    )
    listed = {**who, "user_id": rng.choice([None, who["user_id"]])}
    return rng.choice(
        [lambda service: service.create_session(**which, state=state)] * 3
        + [lambda service: load_and_append(service, events, **which)] * 8
        + [lambda service: service.get_session(**which, config=config)] * 4
        + [lambda service: service.list_sessions(**listed)] * 2
        + [lambda service: service.get_user_state(**who)]
        + [lambda service: service.delete_session(**which)]
    )


def plain(result):
    if isinstance(result, list | tuple):
        return list(map(plain, result))
    return result.model_dump() if hasattr(result, "model_dump") else result


async def outcome(call, service):
    try:
        return plain(await call(service))
    except (AlreadyExistsError, SessionNotFoundError) as error:
        return type(error), str(error)


@since("google-adk", "2.17")
@in_a_loop
async def test_random_operations_give_what_adks_own_services_give(service, engine, monkeypatch):
    rng, sqlite, memory = random.Random(engine), SqliteSessionService(""), InMemorySessionService()
    for now in range(1000, 1200):
        for place in ["google.adk.platform.time.get_time", f"{internals.ADK_ADAPTER}.get_time"]:
            monkeypatch.setattr(place, lambda now=now: float(now))
        call = random_call(rng, now)
        ours = await outcome(call, service)
        assert ours == await outcome(call, sqlite)
        assert ours == await outcome(call, memory)
    await sqlite.close()


@since("google-adk", "2.17")
@in_a_loop
async def test_values_that_are_not_json_come_back_as_from_sqlite(service):
    delta = {"day": datetime.date(2030, 1, 2), "raw": b"\xff", "user:f": len, "t": (1, {2: 3})}
    sent = event("odd", delta)
    sent.content.parts.append(Part.from_bytes(data=bytes(range(256)), mime_type="image/png"))
    sqlite, found = SqliteSessionService(""), []
    for each in service, sqlite:
        session = await each.create_session(**WHICH, state=delta)
        created = dict(session.state)
        session.last_update_time += 1
        await each.append_event(session, sent)
        found.append((created, plain(await each.get_session(**WHICH))))
    await sqlite.close()
    assert found[0] == found[1]
    assert found[0][1]["state"]["day"] == "2030-01-02"


@in_a_loop
async def test_any_text_names_an_app_a_user_or_a_session_of_its_own(service):
    every = [{**WHICH, field: name} for field in WHICH for name in AWKWARD_NAMES]
    for number, which in enumerate(every):
        await service.create_session(**which, state={"number": number})
    for number, which in enumerate(every):
        assert (await service.get_session(**which)).state == {"number": number}
    listed = await service.list_sessions(**WHO)
    assert [session.id for session in listed.sessions] == AWKWARD_NAMES


@in_a_loop
async def test_lone_surrogates_are_kept_in_events_and_in_state(service):
    text = "a\ud83db"
    state = {"own": text, "user:list": [text], "app:nested": {"key": text}}
    sent = event(text, state, id=text, branch=text, custom_metadata={"key": text})
    sent.content.parts += [
        Part.from_function_response(name="tool", response={"output": text}),
        Part.from_bytes(data=bytes(range(256)), mime_type="image/png"),
    ]
    session = await service.create_session(**WHICH, state={"first": text})
    await service.append_events(session, [sent, event("next"), sent])
    stored = await service.get_session(**WHICH)
    assert (stored.events, stored.state) == ([sent, session.events[1]], {"first": text, **state})


@in_a_loop
async def test_an_event_nested_deeper_than_pydantic_parses_can_be_loaded(service):
    deep = json.loads("[" * 220 + "]" * 220)
    sent = event(custom_metadata={"deep": deep})
    await service.append_event(await service.create_session(**WHICH), sent)
    assert (await service.get_session(**WHICH)).events == [sent]


@in_a_loop
async def test_deleting_takes_positional_arguments_as_the_database_service_does(service):
    await service.create_session(**WHICH)
    await service.delete_session("app", "user", "s")
    assert await service.get_session(**WHICH) is None


@in_a_loop
async def test_a_missing_or_blank_id_is_generated(service):
    made = [await service.create_session(**WHO, session_id=id) for id in [None, "", " "]]
    assert len({session.id.strip() for session in made} - {""}) == 3


@in_a_loop
async def test_a_refused_session_changes_no_shared_state(service):
    await service.create_session(**WHICH)
    with pytest.raises(AlreadyExistsError):
        await service.create_session(**WHICH, state={"user:a": 1})
    assert await service.get_user_state(**WHO) == {}


@in_a_loop
async def test_a_stale_session_is_refused_whole_even_when_timestamps_tie(service):
    first = await service.create_session(**WHICH)
    second, now = await service.get_session(**WHICH), first.last_update_time
    await service.append_event(first, event("first", timestamp=now))
    late = event("second", {"a": 1, "app:b": 2, "temp:c": 3}, timestamp=now)
    with pytest.raises(StaleSessionError):
        await service.append_event(second, late)
    assert (second.events, second.state, len(late.actions.state_delta)) == ([], {}, 3)
    stored = await service.get_session(**WHICH)
    assert (texts(stored), stored.state) == (["first"], {})


@in_a_loop
async def test_a_session_that_was_deleted_and_made_again_is_another_one(service):
    old = await service.create_session(**WHICH)
    await service.delete_session(**WHICH)
    await service.create_session(**WHICH)
    with pytest.raises(StaleSessionError):
        await service.append_event(old, event())


@in_a_loop
async def test_a_session_rebuilt_from_json_is_checked_by_its_time(service):
    text = (await service.create_session(**WHICH)).model_dump_json()
    await service.append_event(Session.model_validate_json(text), event())
    with pytest.raises(StaleSessionError):
        await service.append_event(Session.model_validate_json(text), event())


@in_a_loop
async def test_a_session_built_by_hand_is_current_if_it_has_the_last_event(service):
    def by_hand(*events):
        return Session(id="s", **WHO, events=list(events))

    await service.create_session(**WHICH)
    first = await service.append_event(by_hand(), event("first"))
    await service.append_event(by_hand(first), event("second"))
    for stale in by_hand(), by_hand(first):
        with pytest.raises(StaleSessionError):
            await service.append_event(stale, event("third"))
    assert texts(await service.get_session(**WHICH)) == ["first", "second"]


@pytest.mark.parametrize("edited", ["in an event", "in the state"])
@in_a_loop
async def test_an_import_over_a_session_makes_it_stale(shared_location, tmp_path, edited):
    async with LMStoreSessionService(shared_location) as service:
        session = await service.create_session(**WHICH, state={"key": "in the state"})
        untouched = await service.create_session(**WHO)
        await service.append_event(session, event("in an event"))
        export_and_overwrite(shared_location, tmp_path, edited, "gone")
        with pytest.raises(StaleSessionError):
            await service.append_event(session, event("late"))
        await service.append_event(untouched, event())
        await service.append_event(await service.get_session(**WHICH), event("next"))
        stored = await service.get_session(**WHICH)
    expected = ["in the state", "in an event", "next"]
    assert [stored.state["key"], *texts(stored)] == [e.replace(edited, "gone") for e in expected]


@in_a_loop
async def test_large_states_stay_right_after_an_import_over_them(shared_location, tmp_path):
    keys, padding = ["big", "user:big", "app:big"], random.Random(0).randbytes(20_000).hex()
    async with LMStoreSessionService(shared_location) as service:
        await service.create_session(**WHICH, state=dict.fromkeys(keys, padding + "sk-123"))
        export_and_overwrite(shared_location, tmp_path, "sk-123", "gone")
        session = await service.get_session(**WHICH)
        assert session.state == dict.fromkeys(keys, padding + "gone")
        for step in range(3):
            state = dict.fromkeys(keys, f"{padding}sk-123{step}")
            await service.append_event(session, event(step, state))
            assert (await service.get_session(**WHICH)).state == state


@in_a_loop
async def test_tasks_may_share_one_session_object(service):
    session = await service.create_session(**WHICH)
    await asyncio.gather(*(service.append_event(session, event(n, {"n": n})) for n in range(20)))
    assert plain(await service.get_session(**WHICH)) == plain(session)
    assert texts(session) == list(map(str, range(20)))
    assert not internals.adk_append_locks(service)


@in_a_loop
async def test_a_cancelled_append_leaves_its_session_usable(service, store):
    session = await service.create_session(**WHICH)
    async with commits_held_up(store):
        appending = asyncio.create_task(service.append_event(session, event("cancelled")))
        await asyncio.sleep(0.01)
        appending.cancel()
        with pytest.raises(asyncio.CancelledError):
            await appending
    await service.append_event(session, event("next"))
    assert texts(await service.get_session(**WHICH)) == texts(session) == ["cancelled", "next"]


@since("google-adk", "2.17")
@in_a_loop
async def test_odd_timestamps_and_repeats_are_treated_as_in_memory(service):
    rng = random.Random(0)
    events = [event(n, {"n": n}, timestamp=n + rng.randrange(-9, 9), id="same") for n in range(60)]
    found = []
    for each in service, InMemorySessionService():
        session = await each.create_session(**WHICH)
        await each.append_events(session, [*events[:30], events[3], events[29]])
        await each.append_events(session, [*events[30:], events[0]])
        configs = [
            GetSessionConfig(after_timestamp=since, num_recent_events=limit)
            for since in [None, -9, 20, 55, 99]
            for limit in [None, 3]
        ]
        found.append(
            plain([session, *[await each.get_session(**WHICH, config=c) for c in configs]])
        )
        assert texts(session) == list(map(str, range(60)))
    assert found[0] == found[1]


@in_a_loop
async def test_a_batch_with_an_event_that_could_not_be_loaded_stores_nothing(service):
    session = await service.create_session(**WHICH)
    with pytest.raises(lmstore.UnsupportedValueError, match="timestamp must be a finite number"):
        await service.append_events(session, [event(1, {"a": 1}), event(timestamp=float("nan"))])
    assert plain(await service.get_session(**WHICH)) == plain(session)
    assert session.events == []


@in_a_loop
async def test_a_subclass_sees_each_event_of_a_batch(store):
    class Shouting(LMStoreSessionService):
        async def append_event(self, session, sent):
            return await super().append_event(session, event(sent.content.parts[0].text.upper()))

    service = Shouting(store)
    await service.append_events(await service.create_session(**WHICH), [event("a"), event("b")])
    assert texts(await service.get_session(**WHICH)) == ["A", "B"]


@since("google-adk", "2.17")
@pytest.mark.filterwarnings("ignore:.EXPERIMENTAL")
@in_a_loop
async def test_adks_buffered_service_can_wrap_it(service):
    buffered = adk.sessions.BufferedSessionService(service)
    session = await buffered.create_session(**WHICH)
    for number in range(10):
        await buffered.append_event(session, event(number, {"n": number}))
        if number % 4 == 1:
            await buffered.flush()
    stored = await service.get_session(**WHICH)
    assert (texts(stored), stored.state) == (list("0123456789"), {"n": 9})


@pytest.mark.parametrize("name", ["make_json_safe_state", "StaleSessionError", "marker"])
@in_a_loop
async def test_it_works_with_an_adk_that_lacks_a_name(monkeypatch, name):
    if name == "marker":
        monkeypatch.delitem(Session.__private_attributes__, "_storage_update_marker")
    for module in adk.errors, adk.sessions._session_util:
        monkeypatch.delattr(module, name, raising=False)
    service = runpy.run_path(_adapter.__file__)["LMStoreSessionService"](":memory:")
    session = await service.create_session(**WHICH, state={"user:day": datetime.date(2030, 1, 2)})
    stale = await service.get_session(**WHICH)
    await service.append_events(session, [event("a", {"n": (1, 2), "temp:t": len}), event("b")])
    with pytest.raises(ValueError, match="stale session"):
        await service.append_event(stale, event("late"))
    stored = await service.get_session(**WHICH)
    assert (texts(stored), stored.state) == (["a", "b"], {"user:day": "2030-01-02", "n": [1, 2]})


WORKER = """
    import sys
    from lmstore import ConflictError
    import lmstore
    from lmstore.extension.store_handle import StoreHandle
    from lmstore.extension.extras import deferring_adapters

    with deferring_adapters():
        from lmstore.integrations.adk._layout import AdkSessions, Names, NewEvent

    handle, me = StoreHandle(sys.argv[1], "adk", lmstore.open), sys.argv[2]
    sessions = AdkSessions(handle.collections)
    common, own = Names("app", "user", "s"), Names("app", "user", me)
    revision = sessions.db.write(sessions.create(own, [], 0.0))
    print("ready", flush=True)
    input()
    for step in range(20):
        change = {f"{me} {step}": step}
        write = sessions.append(own, [NewEvent(step, "{}", [change, change])], revision, 0)
        revision = sessions.db.write(write)[0]
        while True:
            found = sessions.load(common, 0)
            count = found.state["count"] + 1
            events = [NewEvent(count, "{}", [{}, {}, {"count": count}])]
            try:
                sessions.db.write(sessions.append(common, events, found.record.revision, 0))
                break
            except ConflictError:
                pass
    assert "google.adk" not in sys.modules
"""


@in_a_loop
async def test_processes_lose_no_update_of_a_session_or_of_shared_state(shared_location):
    async with LMStoreSessionService(shared_location) as service:
        await service.create_session(**WHICH, state={"count": 0})
        with ExitStack() as stack:
            workers = [
                stack.enter_context(python_process(WORKER, shared_location, me)) for me in "xyz"
            ]
            assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 3
            for worker in workers:
                print(file=worker.stdin, flush=True)
            assert [worker.wait() for worker in workers] == [0] * 3
        state = (
            await service.get_session(**WHICH, config=GetSessionConfig(num_recent_events=0))
        ).state
    assert (state["count"], len(state)) == (60, 1 + 2 * 60)


@in_a_loop
async def test_cleanup_goes_by_the_last_write_and_spares_shared_state(
    open_store, directory, shift_clock
):
    service = LMStoreSessionService(open_store(directory))
    await service.create_session(**WHO, session_id="idle", state={"user:a": 1})
    await service.create_session(app_name="app2", user_id="user")
    active = await service.create_session(**WHICH)
    shift_clock(days=10)
    await service.append_event(active, event(timestamp=1.0))
    assert await service.cleanup_old(5, dry_run=True) == 2
    assert await service.cleanup_old(5, app_name="app") == 1
    listed = (await service.list_sessions(app_name="app")).sessions
    assert [(session.id, session.state) for session in listed] == [("s", {"user:a": 1})]


@in_a_loop
async def test_a_deleted_session_leaves_nothing_behind(service, store):
    session = await service.create_session(**WHICH, state={"a": "long " * 5000})
    await service.append_events(session, [event("long " * 5000, {"b": n}) for n in range(3)])
    await service.delete_session(**WHICH)
    assert_space_is_empty(store, Space.ADK)


@in_a_loop
async def test_an_imported_session_keeps_its_times_and_the_spaces_in_its_id(service):
    sessions, sent = (
        internals.adk_sessions(service),
        event("old", {"not": "replayed"}, timestamp=5.0),
    )
    events = [NewEvent(5.0, sent.model_dump_json())]
    names, states = Names("app", "user", " s"), [{}, {}, {"a": 1}]
    write = sessions.create(names, states, 1.0, events=events, updated=6.0, written=6 * 10**6)
    sessions.db.write(write)
    found = await service.get_session(**WHO, session_id=" s")
    assert (found.id, found.state, found.events, found.last_update_time) == (
        " s",
        {"a": 1},
        [sent],
        6.0,
    )
    assert await service.cleanup_old(365) == 1


@pytest.mark.parametrize(
    ("uri", "location"),
    [
        ("lmstore:///data/agent.lmstore", "data/agent.lmstore"),
        ("lmstore://data", "data"),
        ("lmstore:////var/my%20data", "/var/my data"),
        ("lmstore:///:memory:", ":memory:"),
        ("lmstore+postgresql:///agents?schema=a%20b", "postgresql:///agents?schema=a%20b"),
    ],
)
def test_a_uri_names_a_location(uri, location):
    assert internals.adk_location_of(uri) == location


@pytest.mark.parametrize("uri", ["lmstore://", "lmstore:///", "data", "lmstore:///a?password=hush"])
def test_a_bad_uri_is_refused_and_not_repeated(uri, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lmstore.InvalidArgumentError, match="lmstore:///relative/path") as refusal:
        LMStoreSessionService(uri=uri)
    assert "hush" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_it_takes_a_store_or_a_uri():
    for arguments in {}, {"store": ":memory:", "uri": "lmstore:///:memory:"}:
        with pytest.raises(lmstore.InvalidArgumentError, match="either a store or a uri"):
            LMStoreSessionService(**arguments)


def test_the_example_runs_an_agent_whose_tool_changes_state(capsys):
    assert run_example("adk_session_service.py", capsys) == [
        "monday: 4 events, {'basket': ['tea'], 'user:purchases': 1}",
        "monday: 8 events, {'basket': ['tea', 'bread'], 'user:purchases': 2}",
        "friday: 4 events, {'basket': ['honey'], 'user:purchases': 3}",
    ]


@in_a_loop
async def test_a_name_that_is_an_enum_stands_for_its_value(service):
    name = enum.Enum("Name", {"APP": "app", "USER": "user", "SESSION": "s"}, type=str)
    await service.create_session(app_name=name.APP, user_id=name.USER, session_id=name.SESSION)
    assert (await service.get_session(**WHICH)).id == "s"
