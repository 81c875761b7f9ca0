"""The fixtures of the contract tests. Engines are chosen here and nowhere else."""

import contextlib
import gc
import itertools
import signal
import sys
import time
from pathlib import Path

import pytest

import lmstore
from tests.support import internals
from tests.support.disk import make_format_1
from tests.support.soundness import assert_sound

pytest.register_assert_rewrite("tests.faults.rig")

# The engines of each fixture. With --postgres, both have that one alone.
ENGINES = {"engine": ["disk", "memory"], "shared_engine": ["disk"]}
POSTGRES_TESTS = Path(__file__).parent / "engines" / "postgres"
RELEASE_TESTS = Path(__file__).parent / "release"

if sys.version_info < (3, 11):  # ADK, Agent Framework, LangGraph and Pydantic AI need 3.11.
    collect_ignore_glob = [
        "contract/cli/test_frameworks.py",
        "engines/postgres/test_round_trips.py",
        "contract/integrations/test_sharing_a_store.py",
        "golden/test_make.py",
        "integrations/frameworks/test_agent_framework.py",
        "integrations/frameworks/test_pydantic_ai.py",
        "maintenance/test_indexes.py",
        "native/test_external_append.py",
        "viewer/browser",
        "replication",
        "*/langgraph_saver",
        "*/test_adk*.py",
        "*/test_langgraph*.py",
    ]


def pytest_addoption(parser):
    parser.addoption(
        "--postgres",
        action="store_true",
        help="start a PostgreSQL server, and run only the tests that can use it",
    )


def pytest_configure(config):
    # A shell's background job starts with SIGINT ignored, and so would every child of a test.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "damages_store: its stores are not verified when it ends")
    config.addinivalue_line("markers", "needs_no_server: `make test-s3` leaves it out")


def pytest_ignore_collect(collection_path, config):
    if collection_path == RELEASE_TESTS:  # They run only when their folder is named.
        return True
    return True if collection_path == POSTGRES_TESTS and not config.option.postgres else None


def pytest_generate_tests(metafunc):
    for fixture, engines in ENGINES.items():
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(
                fixture, ["postgres"] if metafunc.config.option.postgres else engines
            )


def pytest_collection_modifyitems(config, items):
    def can_use_server(item):
        return POSTGRES_TESTS in item.path.parents or ENGINES.keys() & set(item.fixturenames)

    if config.option.postgres:
        config.hook.pytest_deselected(items=[item for item in items if not can_use_server(item)])
        items[:] = filter(can_use_server, items)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from walking the objects of seven frameworks, now and later."""
    gc.disable()
    result = yield
    gc.freeze()
    gc.enable()
    return result


@pytest.fixture(scope="session")
def server():
    from tests.support.postgres import Server

    with Server() as server:
        yield server


@pytest.fixture
def new_schema(server):
    """Return a function that gives an unused schema's name. It is dropped when the test ends."""
    names = []

    def new_schema():
        names.append(server.new_schema())
        return names[-1]

    yield new_schema
    for name in names:
        server.run("DROP SCHEMA IF EXISTS {name} CASCADE", name=name)


@pytest.fixture
def new_location(request, tmp_path):
    """Return a function from an engine's name to an unused location on it."""
    numbers = itertools.count()
    if request.config.option.postgres:
        server, new_schema = map(request.getfixturevalue, ["server", "new_schema"])

    def new_location(engine):
        if engine == "memory":
            return ":memory:"
        if engine == "postgres":
            return server.url(new_schema())
        return str(tmp_path / f"store-{next(numbers)}")

    return new_location


@pytest.fixture
def location(engine, new_location):
    """An unused location, on each engine in turn."""
    return new_location(engine)


@pytest.fixture
def shared_location(shared_engine, new_location):
    """An unused location that can be reopened, also by another process."""
    return new_location(shared_engine)


@pytest.fixture
def directory(tmp_path):
    """A path with nothing at it, for what is particular to a store on disk."""
    return tmp_path / "agent.lmstore"


@pytest.fixture
def format_1_directory(directory):
    """An empty store of format 1, which a reader keeps from being upgraded.

    Its buffered writes wait in the queue, as they do on PostgreSQL.
    """
    make_format_1(directory)
    with lmstore.open(directory, readonly=True):
        yield directory


@pytest.fixture
def no_journal(monkeypatch):
    """Commit straight to LMDB, so that the data file shows what each write costs."""
    monkeypatch.setattr(internals.settings, "commits_before_journal", sys.maxsize)


@pytest.fixture
def open_store(request, new_location):
    """Return `lmstore.open`, with every store verified and closed before its location goes."""
    opened = []

    def open_store(location, **options):
        opened.append(lmstore.open(location, **options))
        return opened[-1]

    yield open_store
    with contextlib.ExitStack() as closing:
        for store in opened:
            closing.callback(store.close)
        if not request.node.get_closest_marker("damages_store"):
            for store in opened:
                assert_sound(store)


@pytest.fixture
def store(open_store, location):
    return open_store(location)


@pytest.fixture(params=["crash_durable", "buffered"])
def durability(request):
    return request.param


@pytest.fixture
def shift_clock(request, monkeypatch):
    """Return a function that sets the wall clock, and a server's, some days off the true time."""
    true_time_ns = time.time_ns

    def shift_clock(*, days):
        offset = int(days * 86_400 * 10**9)
        monkeypatch.setattr(time, "time_ns", lambda: true_time_ns() + offset)
        monkeypatch.setattr(time, "time", lambda: (true_time_ns() + offset) / 10**9)
        if request.config.option.postgres:
            from tests.support.postgres import shift_server_clock

            shift_server_clock(monkeypatch, offset // 1000)

    return shift_clock
