"""What the tests of the framework adapters share."""

import asyncio
import functools
import runpy
import threading
from contextlib import asynccontextmanager

import lmstore
from lmstore.codec.keys import END
from lmstore.db.write import Write
from lmstore.engines.base import Table
from tests.support import internals
from tests.support.command import run_command
from tests.support.processes import PATIENCE_SECONDS, PROJECT_ROOT, wait_until
from tests.support.replacing import export_of

# Names that are no valid ids, or that a careless join or hash would confuse.
AWKWARD_NAMES = ["a", "ab", "a\0", "a\0b", "\x1a", "é😀/..", "x" * 500, "x" * 501, "\ud800"]


def in_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


def run_example(name, capsys):
    """Return an example's lines. It runs in this process, where its framework is loaded already."""
    runpy.run_path(str(PROJECT_ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out.splitlines()


def export_and_overwrite(location, folder, old, new):
    """Replace `old` by `new` in an export, and import that over the store from another process."""
    with lmstore.open(location, readonly=True) as store:
        text = export_of(store).decode()
    assert old in text
    (path := folder / "edited.jsonl").write_text(text.replace(old, new), "utf-8")
    run_command("import", "--overwrite", location, path)


def keys_in(store, table, space):
    return internals.database(store).read(lambda snapshot: snapshot.keys(table, space, space + END))


def assert_space_is_empty(store, space):
    tables = Table.SESSIONS, Table.ENTRIES, Table.PAYLOADS
    wait_until(lambda: not any(keys_in(store, table, space) for table in tables))


@asynccontextmanager
async def commits_held_up(store):
    """Keep the store's commit thread inside a transaction until the block ends."""
    entered, released = threading.Event(), threading.Event()

    def apply(txn):
        entered.set()
        assert released.wait(PATIENCE_SECONDS)

    holding = asyncio.create_task(
        internals.commit_queue(store).write_async(Write(apply, [b"held"]))
    )
    await asyncio.to_thread(entered.wait)
    try:
        yield
    finally:
        released.set()
        await holding
