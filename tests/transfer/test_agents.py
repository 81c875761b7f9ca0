"""The OpenAI Agents SDK's databases, which also serve to show that no source is changed."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest
from agents import Agent, RunConfig, Runner, SQLiteSession
from agents.extensions.memory.advanced_sqlite_session import AdvancedSQLiteSession

import lmstore
from lmstore.extension.import_run import Policy, SourceError
from lmstore.extension.sqlite_file import open_sqlite
from lmstore.integrations.openai_agents import LMStoreSession
from tests.support.scripted_agents import ScriptedModel, assistant_message
from tests.support.versions import since


def turn(session, question):
    """Run one turn, and return what the model was given."""
    given = []

    def note(data):
        given.extend(data.model_data.input)
        return data.model_data

    agent = Agent(name="a", model=ScriptedModel([[assistant_message("Yes", item_id="reply")]]))
    config = RunConfig(tracing_disabled=True, call_model_input_filter=note)
    asyncio.run(Runner.run(agent, question, session=session, run_config=config))
    return given


def items(session):
    return asyncio.run(session.get_items())


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a ?#%folder").mkdir()
    return tmp_path / "a ?#%folder" / "agent.db"


@pytest.fixture
def source(path):
    with closing(SQLiteSession("user'7", path)) as session:
        turn(session, "Is it raining? é")
        yield session


def test_a_runner_goes_on_from_an_imported_session(source, path, store, bring_in):
    with closing(SQLiteSession("other", path, "my_sessions", "my_items")) as other:
        turn(other, "Hello")
        assert bring_in(store, path) == {"Agents session": {"written": 2}}
        assert items(LMStoreSession("other", store)) == items(other)
    given = turn(LMStoreSession("user'7", store), "Still?")
    assert len(given) == 3 and given == turn(source, "Still?")


def test_importing_again_adds_what_is_new_and_overwrites_nothing(source, path, store, bring_in):
    ours = LMStoreSession("user'7", store)
    bring_in(store, path)
    turn(source, "Second")
    assert bring_in(store, path) == {"Agents session": {"written": 1}}
    assert items(ours) == items(source)
    turn(ours, "Ours")
    assert bring_in(store, path) == {"Agents session": {"unchanged": 1}}
    turn(source, "Theirs")
    with pytest.raises(lmstore.AlreadyExistsError, match="user'7"):
        bring_in(store, path)
    assert items(ours)[4]["content"] == "Ours"
    bring_in(store, path, Policy.OVERWRITE)
    assert items(ours) == items(source)


def change(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize(
    "cell", ["'{'", "CAST(x'22ff22' AS TEXT)", "printf('%.999c%.999c', '[', ']')"]
)
def test_a_broken_row_is_named_and_can_be_skipped(source, path, memory, bring_in, notes, cell):
    expected = items(source)[:1]
    change(path, f"UPDATE agent_messages SET message_data = {cell} WHERE id = 2")
    with pytest.raises(SourceError, match=r"table 'agent_messages', row 2: .*--skip-invalid"):
        bring_in(memory, path)
    tally = bring_in(memory, path, skip_invalid=True)
    assert tally == {"Agents session": {"written": 1}, "Agents item": {"skipped": 1}}
    assert items(LMStoreSession("user'7", memory)) == expected and "row 2" in notes[0]


@since("openai-agents", "0.28")
def test_all_else_in_the_database_is_named(source, path, memory, bring_in, notes):
    bring_in(memory, path)
    assert notes == []
    change(
        path,
        """
        CREATE TABLE users (name); INSERT INTO users VALUES ('ada'); CREATE TABLE unused (a);
        ALTER TABLE agent_sessions ADD COLUMN title DEFAULT 'Rain';
        ALTER TABLE agent_messages ADD COLUMN never_set;
        INSERT INTO agent_sessions (session_id) VALUES ('idle');
        INSERT INTO agent_messages VALUES (3, 'user''7', 'null', NULL, NULL);
        INSERT INTO agent_messages VALUES (4, 'user''7', '{}', NULL, NULL);
        """,
    )
    bring_in(memory, path)
    assert items(LMStoreSession("user'7", memory)) == items(source)
    named = "row 3: it is null", "row 4: None is not a time", "'idle'", "column 'title'", "'users'"
    assert all(what in note for what, note in zip(named, notes, strict=True))


@pytest.fixture
def advanced(path):
    with closing(AdvancedSQLiteSession(session_id="s", db_path=path, create_tables=True)) as source:
        turn(source, "One"), turn(source, "Two")
        yield source


def test_branches_are_refused_or_skipped_and_not_run_together(advanced, path, memory, bring_in):
    main = items(advanced)
    asyncio.run(advanced.create_branch_from_turn(2, "other"))
    turn(advanced, "Elsewhere")
    with pytest.raises(SourceError, match=r"branch 'other'.*branches.*--skip-invalid"):
        bring_in(memory, path)
    assert bring_in(memory, path, skip_invalid=True)["Agents branch"] == {"skipped": 1}
    assert items(LMStoreSession("s", memory)) == main


def test_only_the_rows_that_the_branch_lists_arrive(advanced, path, memory, bring_in, notes):
    asyncio.run(advanced.create_branch_from_turn(2, "other"))
    turn(advanced, "Deleted")
    asyncio.run(advanced.switch_to_branch("main"))
    change(path, "DELETE FROM message_structure WHERE branch_id = 'other'")
    change(path, "UPDATE message_structure SET sequence_number = 99 WHERE message_id = 1")
    with (
        closing(SQLiteSession("plain", path)) as plain,
        closing(SQLiteSession("t", path, "a", "b")) as t,
    ):
        turn(plain, "Hello"), turn(t, "Hello")
        bring_in(memory, path)
        for source in advanced, plain, t:
            assert items(LMStoreSession(source.session_id, memory)) == items(source)
    assert len(items(advanced)) == 4
    assert sum("no branch of the AdvancedSQLiteSession lists it" in note for note in notes) == 2


def test_rows_stay_out_even_if_no_branch_lists_any(advanced, path, memory, bring_in, notes):
    change(path, "DELETE FROM message_structure")
    bring_in(memory, path)
    assert items(LMStoreSession(advanced.session_id, memory)) == items(advanced) == []
    assert sum("no branch of the AdvancedSQLiteSession lists it" in note for note in notes) == 4


def everything_in(folder):
    files = {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}
    return files, folder.stat().st_mtime_ns


@pytest.mark.parametrize("left", [["-wal", "-shm"], ["-wal"], []], ids=["killed", "copied", "shut"])
def test_a_database_and_its_folder_stay_untouched(source, path, tmp_path, memory, bring_in, left):
    (folder := tmp_path / "read-only").mkdir()
    with closing(sqlite3.connect(path)) as holder:
        holder.execute("SELECT * FROM agent_sessions").fetchall()
        turn(source, "This is only in the log")
        expected = items(source)
        assert b"only in the log" not in path.read_bytes()
        if not left:
            holder.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        for suffix in ["", *left]:
            shutil.copyfile(f"{path}{suffix}", folder / f"copy.db{suffix}")
    folder.chmod(0o500)
    before = everything_in(folder)
    bring_in(memory, folder / "copy.db")
    assert items(LMStoreSession("user'7", memory)) == expected
    assert everything_in(folder) == before


def test_a_database_that_changes_without_a_lock_is_noticed(source, path):
    source.close()
    with open_sqlite(str(path)) as database:
        with closing(SQLiteSession("new", path)) as session:
            asyncio.run(session.add_items([{"content": "x" * 20_000}]))
        with pytest.raises(SourceError, match="written to while it was read"):
            list(database.rows("SELECT 1"))


def test_a_damaged_or_foreign_database_is_refused(source, path, tmp_path, memory, bring_in):
    with pytest.raises(SourceError, match="none of the tables of adk"):
        bring_in(memory, path, format="adk")
    source.close()
    (cut := tmp_path / "cut.db").write_bytes(path.read_bytes()[:5000])
    with pytest.raises(SourceError, match="SQLite cannot read it"):
        bring_in(memory, cut)


@pytest.mark.parametrize("time", ["1700000000000", "'9999-12-31 23:59:59-05:00'", "9e999"])
def test_a_time_that_no_date_can_show_is_replaced(source, path, memory, bring_in, exported, time):
    change(path, f"UPDATE agent_messages SET created_at = {time}")
    change(path, f"UPDATE agent_sessions SET updated_at = {time}")
    bring_in(memory, path)
    assert items(LMStoreSession("user'7", memory)) == items(source)
    assert "Is it raining?" in exported(memory).read_text("utf-8")
