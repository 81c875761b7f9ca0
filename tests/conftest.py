"""The fixtures of the contract tests. Engines are chosen here and nowhere else."""

import itertools
import time

import pytest

import lmstore

# Engines whose location outlives a Store and can be opened by several at once.
SHARED_ENGINES = ["disk"]
ENGINES = [*SHARED_ENGINES, "memory"]


@pytest.fixture
def new_location(tmp_path):
    """Return a function from an engine's name to an unused location on it."""
    numbers = itertools.count()

    def new_location(engine):
        if engine == "memory":
            return ":memory:"
        return str(tmp_path / f"store-{next(numbers)}")

    return new_location


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture
def location(engine, new_location):
    """An unused location, on each engine in turn."""
    return new_location(engine)


@pytest.fixture(params=SHARED_ENGINES)
def shared_location(request, new_location):
    """An unused location that can be reopened, also by another process."""
    return new_location(request.param)


@pytest.fixture
def directory(tmp_path):
    """A path with nothing at it, for what is particular to a store on disk."""
    return tmp_path / "agent.lmstore"


@pytest.fixture
def open_store(tmp_path):
    """Return `lmstore.open`, with every store closed when the test ends."""
    opened = []

    def open_store(location, **options):
        opened.append(lmstore.open(location, **options))
        return opened[-1]

    yield open_store
    for store in reversed(opened):
        store.close()


@pytest.fixture
def store(open_store, location):
    return open_store(location)


@pytest.fixture(params=["crash_durable", "buffered"])
def durability(request):
    return request.param


@pytest.fixture
def shift_clock(monkeypatch):
    """Return a function that sets the wall clock some days off the true time."""
    true_time_ns = time.time_ns

    def shift_clock(*, days):
        offset = int(days * 86_400 * 10**9)
        monkeypatch.setattr(time, "time_ns", lambda: true_time_ns() + offset)
        monkeypatch.setattr(time, "time", lambda: (true_time_ns() + offset) / 10**9)

    return shift_clock
