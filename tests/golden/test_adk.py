from google.adk.events import Event

from lmstore.integrations.adk import LMStoreSessionService
from tests.golden import checks, contents
from tests.golden.reader import adapters
from tests.support.adapters import in_a_loop
from tests.support.sameness import assert_same


@in_a_loop
async def test_its_sessions_load_and_go_on(sample, close_and_read):
    service = LMStoreSessionService(sample)
    listed = (await service.list_sessions(app_name="shop")).sessions
    assert {(each.app_name, each.user_id, each.id) for each in listed} == contents.ADK.keys()
    for (app, user, session_id), (state, events) in contents.ADK.items():
        session = await service.get_session(app_name=app, user_id=user, session_id=session_id)
        assert_same(sorted(session.state.items()), sorted(state.items()))
        assert session.events == [Event.model_validate(event) for event in events]
        assert not events or session.last_update_time == events[-1]["timestamp"]
        await service.append_event(
            session, Event(id="new", author="user", actions={"state_delta": {"user:new": 1}})
        )

    after = adapters.adk_sessions(close_and_read().spaces[checks.ADK])
    for names, (state, events) in contents.ADK.items():
        assert after[names][0] == state | {"user:new": 1}
        assert [event["id"] for event in after[names][1]] == [*(e["id"] for e in events), "new"]
