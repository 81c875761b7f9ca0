from lmstore.integrations.openai_agents import LMStoreSession
from tests.golden import checks, contents
from tests.golden.reader import adapters
from tests.support.adapters import in_a_loop
from tests.support.sameness import assert_same


@in_a_loop
async def test_its_sessions_load_and_go_on(sample, close_and_read):
    new = contents.message("new", 10)
    for session_id, items in contents.AGENTS.items():
        session = LMStoreSession(session_id, sample)
        assert_same(await session.get_items(), items)
        assert await session.pop_item() == items[-1]
        await session.add_items([new])

    assert adapters.agents_sessions(close_and_read().spaces[checks.AGENTS]) == {
        session_id: [*items[:-1], new] for session_id, items in contents.AGENTS.items()
    }
