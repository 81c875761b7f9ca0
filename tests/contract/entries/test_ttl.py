import asyncio
import random
from datetime import timedelta

import pytest

import lmstore
from tests.contract.entries.test_folders import expected_page, random_query, random_text

DAY = 86_400


def test_an_expired_entry_is_absent_from_every_read(open_store, location, durability, shift_clock):
    store = open_store(location, durability=durability)
    entries = store.entries
    entries.put("a/kept", 1, ttl=timedelta(days=3))
    entries.put("b/large", "x" * 20_000, ttl=DAY)
    entries.extend(range(300), prefix="b/log:", ttl=DAY)
    asyncio.run(store.aio.entries.append(1, prefix="c/", ttl=DAY))
    with store.batch() as batch:
        batch.entries.put("d", 1, ttl=DAY)
    assert (entries.count(), len(entries.load("b/large"))) == (304, 20_000)

    shift_clock(days=2)

    assert (entries.load("b/large", "gone"), entries.contains("d")) == ("gone", False)
    assert entries.list() == entries.list(limit=1, reverse=True) == ["a/kept"]
    assert entries.load_all(limit=1, reverse=True) == [*entries.scan()] == [("a/kept", 1)]
    assert entries.list(delimiter="/") == ["a/"]
    assert entries.count() == store.stats().counts.entries == 1
    assert (entries.cleanup_old(0, dry_run=True), entries.delete_prefix("b/")) == (1, 0)
    entries.put("d", 2, overwrite=False)
    assert entries.load("d") == 2


def test_reads_are_those_of_a_plain_model_as_time_passes(store, shift_clock):
    rng, entries, today = random.Random(17), store.entries, 0
    values, last_days = {}, {}  # An entry lives through its last day.

    for step in range(250):
        id, days = random_text(rng, 1, 3), rng.choice([None, 0, 1, 3])
        ttl = None if days is None else (days + 0.5) * DAY
        last_day = float("inf") if days is None else today + days
        action = rng.choice(["put", "put", "append", "update", "update ttl", "delete", "wait"])
        if action == "wait" and rng.random() < 0.5:
            shift_clock(days=(today := today + 1))
            values = {id: value for id, value in values.items() if last_days[id] >= today}
        elif action == "delete":
            entries.delete(id)
            values.pop(id, None)
        elif action == "put":
            entries.put(id, step, ttl=ttl)
            values[id], last_days[id] = step, last_day
        elif action == "append":
            id = entries.append(step, prefix=id, ttl=ttl)
            values[id], last_days[id] = step, last_day
        elif action.startswith("update"):
            id = rng.choice([id, *sorted(values)[:3]])
            options = {"ttl": ttl} if action == "update ttl" else {}
            entries.update(id, lambda value: value + 1, default=0, **options)
            last_days[id] = last_day if options else last_days[id] if id in values else float("inf")
            values[id] = values.get(id, 0) + 1

        query = random_query(rng)
        assert entries.list(**query) == expected_page(values, **query), query
        page = expected_page(values, **query | {"delimiter": None})
        del query["delimiter"]
        assert entries.load_all(**query) == [(id, values[id]) for id in page], query
        assert (entries.count(), entries.load(id)) == (len(values), values.get(id))


@pytest.mark.parametrize(
    "ttl", [0, -1, True, "60", float("nan"), float("inf"), 10**400, timedelta(0)], ids=type
)
def test_a_bad_ttl_is_named_and_nothing_is_stored(open_store, ttl):
    store = open_store(":memory:")
    for call in [
        lambda: store.entries.put("id", 1, ttl=ttl),
        lambda: store.entries.append(1, ttl=ttl),
        lambda: store.entries.extend([], ttl=ttl),
        lambda: store.entries.update("id", str, ttl=ttl),
        lambda: store.lease("name", ttl=ttl),
    ]:
        with pytest.raises(lmstore.InvalidArgumentError, match="ttl must be"):
            call()
    assert not store.entries.count()


def test_format_1_refuses_a_ttl_and_a_lease_and_names_the_cure(open_store, format_1_directory):
    store = open_store(format_1_directory, durability="buffered")

    with pytest.raises(lmstore.ConflictError, match="upgrade"):
        store.entries.put("id", 1, ttl=5)
    with pytest.raises(lmstore.ConflictError, match="upgrade"), store.lease("name", wait=None):
        pass
    assert store.entries.update("a/b", lambda value: [value]) == [None]
    assert store.entries.list(delimiter="/") == ["a/"]
