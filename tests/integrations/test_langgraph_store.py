import asyncio
import dataclasses
import datetime
import enum
import gc
import random
import sys
import threading
import zlib
from collections import defaultdict
from decimal import Decimal
from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph
from langgraph.store.base import BaseStore, GetOp, InvalidNamespaceError, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore
from pydantic import BaseModel

import lmstore
from lmstore.engines.base import Table
from lmstore.integrations.langgraph import LMStoreStore
from tests.support import internals
from tests.support.adapters import (
    AWKWARD_NAMES,
    assert_space_is_empty,
    commits_held_up,
    export_and_overwrite,
    in_a_loop,
    run_example,
)
from tests.support.command import run_command
from tests.support.damage import flip_row, keys_of
from tests.support.internals import Space
from tests.support.processes import PATIENCE_SECONDS, run_in_threads, run_python, wait_until
from tests.support.versions import has

NS = ("users", "7")
LONG = "x" * 79  # Two of these fit in an id, and a third is hashed.
LABELS = ["a", "ab", "é", LONG, LONG + "y"]
MINUTE = 1 / (24 * 60)
# An older `SqliteStore` takes the label "a" for a prefix of "ab".
IS_SQLITE_EXACT = has("langgraph-checkpoint-sqlite", "3.2")


@pytest.fixture(autouse=True)
def short_pages_and_no_tracing(monkeypatch):
    internals.set_memory_page_size(monkeypatch, 5)
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


@pytest.fixture
def memory(store):
    return LMStoreStore(store)


@pytest.fixture
def on_disk(open_store, directory):
    """A store whose clock is this process's own."""
    return open_store(directory)


def keys(items):
    return [item.key for item in items]


def contents(items):
    return sorted(((item.namespace, item.key, item.value) for item in items), key=lambda i: i[:2])


def embed(texts):
    generators = [random.Random(zlib.crc32(text.encode())) for text in texts]
    return [[rng.uniform(-1, 1) for _ in range(8)] for rng in generators]


def count_sweepers():
    gc.collect(0)
    return sum(thread.name == "lmstore-ttl" for thread in threading.enumerate())


def random_namespace(rng, least=1, labels=LABELS):
    return tuple(rng.choices(labels, k=rng.choice([least, least, 1, 2, 3, 4])))


FILTERS = [
    None,
    {"n": 3},
    {"n": {"$gt": 2}},
    {"n": {"$gte": 2, "$lt": 4.5}},
    {"n": {"$lte": 1}, "kind": "fact"},
    {"kind": {"$ne": "fact"}},
    {"kind": {"$eq": "plan"}},
    {"flag": True},
    {"missing": None},
]


def test_random_operations_give_what_langgraphs_own_stores_give(open_store, location, durability):
    rng, live = random.Random(durability), {}  # `live` is in the order of writing.
    with SqliteStore.from_conn_string(":memory:") as sqlite:
        ours, memory = LMStoreStore(open_store(location, durability=durability)), InMemoryStore()
        for _ in range(120):
            is_known = live and rng.random() < 0.4
            name = rng.choice(list(live)) if is_known else (random_namespace(rng), rng.choice("kl"))
            value = {"n": rng.randrange(6), "kind": rng.choice(["fact", "plan"])}
            value = None if rng.random() < 0.2 else {**value, "flag": bool(is_known)}
            prefix, wanted = random_namespace(rng, 0)[:3], rng.choice(FILTERS)
            batch = [PutOp(*name, {"overwritten": 1}), PutOp(*name, value), GetOp(*name)]
            batch.append(SearchOp(prefix, wanted, limit=1000))
            results = [each.batch(batch) for each in (ours, sqlite, memory)]
            seen = [(a, b, got and got.value, contents(found)) for a, b, got, found in results]
            assert seen[0] == seen[2] and (seen[0] == seen[1] or not IS_SQLITE_EXACT)
            live.pop(name, None)
            if value:
                live[name] = value

            offset, limit = rng.randrange(3), rng.randrange(8)
            matching = {
                each[:2] for each in contents(memory.search(prefix, filter=wanted, limit=999))
            }
            page = ours.search(prefix, filter=wanted, offset=offset, limit=limit)
            newest_first = [each for each in reversed(live) if each in matching]
            assert [(i.namespace, i.key) for i in page] == newest_first[offset : offset + limit]

            listing = {
                "prefix": random_namespace(rng, 0, [*LABELS, "*"])[:3],
                "suffix": random_namespace(rng, 0, [*LABELS, "*"])[: rng.randrange(2)],
                "max_depth": rng.choice([None, 1, 2]),
                "offset": offset,
                "limit": rng.choice([limit, 100]),
            }
            if IS_SQLITE_EXACT:
                assert ours.list_namespaces(**listing) == sqlite.list_namespaces(**listing)
    ours.batch([PutOp(*name, None) for name in live])
    assert_space_is_empty(internals.store_of(ours), Space.LANGGRAPH_STORE)


def test_random_similarity_searches_rank_as_in_memory(store):
    rng, index = random.Random(0), {"dims": 8, "embed": embed, "fields": ["text", "tags[*]"]}
    stores = LMStoreStore(store, index=index), InMemoryStore(index=index)
    for n in range(40):
        value = {"text": f"text {n}", "tags": [f"tag {n} {t}" for t in range(n % 4)], "n": n % 6}
        fields, namespace = (
            rng.choice([None, None, ["text", "tags[-1]"], ["text"]]),
            (rng.choice("ab"),),
        )
        for each in stores:
            each.put(namespace, str(n), value, index=fields)
    for n in range(40):
        prefix = rng.choice([(), ("a",)])
        options = {"filter": rng.choice(FILTERS[:4]), "offset": n % 3, "limit": rng.randrange(1, 9)}
        ours, theirs = (each.search(prefix, query=f"query {n}", **options) for each in stores)
        assert keys(ours) == keys(theirs)
        assert [i.score for i in ours] == pytest.approx([i.score for i in theirs], abs=1e-6)


def test_items_without_vectors_follow_the_rest_and_old_vectors_go(store):
    memory = LMStoreStore(store, index={"dims": 8, "embed": embed})
    for key in "abc":
        memory.put(NS, key, {"same": "text"})
    memory.put(NS, "a", {"same": "text"}, index=False)
    pages = [memory.search(NS, query="q", offset=offset, limit=1) for offset in range(4)]
    assert list(map(keys, pages)) == [["c"], ["b"], ["a"], []]
    assert pages[0][0].score == pages[1][0].score
    assert pages[2][0].score is None


def test_a_query_is_ignored_without_an_index(memory):
    memory.put(NS, "k", {"text": "tea"}, index=["text"])
    assert [(item.key, item.score) for item in memory.search(NS, query="tea")] == [("k", None)]


def test_a_missing_numpy_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy", None)
    monkeypatch.delitem(sys.modules, "lmstore.integrations.langgraph._store_vectors", raising=False)
    with pytest.raises(ImportError, match=r"pip install 'lmstore\[langgraph\]'"):
        LMStoreStore(":memory:", index={"dims": 8, "embed": embed})


def test_a_zero_vector_scores_zero(store):
    memory = LMStoreStore(store, index={"dims": 2, "embed": lambda texts: [[0, 0]] * len(texts)})
    memory.put(NS, "k", {})
    assert memory.search(NS, query="q")[0].score == 0


@pytest.mark.parametrize(
    ("embeddings", "message"),
    [([], "0 embeddings for 1 texts"), ([[float("nan")]], "finite"), ([["a"]], "finite")],
)
def test_a_bad_embedding_stores_nothing(on_disk, embeddings, message):
    memory = LMStoreStore(on_disk, index={"dims": 1, "embed": lambda texts: embeddings})
    with pytest.raises(lmstore.InvalidArgumentError, match=message):
        memory.put(NS, "k", {})
    assert memory.get(NS, "k") is None


def test_a_change_of_embedding_model_is_named(store):
    LMStoreStore(store, index={"dims": 8, "embed": embed}).put(NS, "k", {})
    other = LMStoreStore(store, index={"dims": 2, "embed": lambda texts: [[1, 0]]})
    with pytest.raises(lmstore.InvalidArgumentError, match="2 dimensions, and a stored one has 8"):
        other.search(NS, query="q")


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({"who": {"name": "Ada"}}, "a"),
        ({"who.name": "Ada"}, "a"),
        ({"a.b": 1}, "c"),
        ({"who": {"age": {"$gte": 36}}}, "a"),
        ({"tags": ("x", {"y": 1})}, "b"),
        ({"day": {"$gt": datetime.date(2030, 1, 1)}}, "b"),
        ({"n": {"$gt": 9}}, "ab"),
        ({"n": {"$gt": 2**60}}, "a"),
        ({"n": {"$ne": "10"}}, "ac"),
        ({"n": {"$lt": float("inf")}}, "ab"),
    ],
)
def test_filters_reach_into_values_and_pass_over_odd_ones(wanted, expected):
    memory = LMStoreStore(":memory:")
    memory.put(NS, "a", {"who": {"name": "Ada", "age": 36}, "day": "2029-12-31", "n": 2**60 + 1})
    memory.put(NS, "b", {"who": "Bo", "tags": ["x", {"y": 1}], "day": "2030-01-02", "n": "10"})
    memory.put(NS, "c", {"a.b": 1, "tags": ["x"], "day": ["soon"]})
    assert "".join(sorted(keys(memory.search(NS, filter=wanted)))) == expected


@pytest.mark.parametrize(
    ("op", "error", "message"),
    [
        (SearchOp(NS, {"n": {"$in": [1]}}), lmstore.InvalidArgumentError, r"operator: \$in"),
        (SearchOp(NS, limit="5"), lmstore.InvalidArgumentError, "limit must be"),
        (PutOp(("a.b",), "k", {}), InvalidNamespaceError, "period"),
        (PutOp(NS, "k", {"f": len}), lmstore.UnsupportedValueError, r"value\['f'\]"),
        (PutOp(NS, "k", "text"), lmstore.UnsupportedValueError, "value must be a mapping"),
        (PutOp(NS, "k", {}, ttl="5"), lmstore.InvalidArgumentError, "number of minutes"),
        (PutOp(NS, 7, {}), lmstore.InvalidIdError, "key must be a str"),
        ("get", lmstore.InvalidArgumentError, "Unknown operation"),
    ],
)
def test_a_batch_with_a_bad_op_stores_nothing(op, error, message):
    memory = LMStoreStore(":memory:")
    with pytest.raises(error, match=message):
        memory.batch([PutOp(NS, "good", {}), op])
    assert memory.search(()) == []


class Kind(enum.Enum):
    FACT = "fact"


class Note(BaseModel):
    text: str
    kind: Kind = Kind.FACT
    day: datetime.date = datetime.date(2030, 1, 2)


def test_values_come_back_as_from_memory(memory):
    point = dataclasses.make_dataclass("Point", ["x"])(1)
    value = {"note": Note(text="tea"), "said": AIMessage("hi"), "t": (1, point), "tags": {"a"}}
    value |= {"raw": b"\xff", "big": 2**80, "inf": float("inf"), "by number": {1: Decimal("1.5")}}
    theirs = InMemoryStore()
    for each in memory, theirs:
        each.put(NS, "k", value)
    assert memory.get(NS, "k").value == memory.search(NS)[0].value == theirs.get(NS, "k").value


def test_filters_and_the_index_see_into_objects():
    index = {"dims": 8, "embed": embed, "fields": ["note.text"]}
    memory = LMStoreStore(":memory:", index=index)
    memory.put(NS, "a", {"note": Note(text="tea"), "tags": {"x"}, "price": Decimal("1.5")})
    memory.put(NS, "b", {"note": Note(text="milk", day=datetime.date(2029, 1, 1)), "price": 2})
    for wanted in [
        {"note": Note(text="tea")},
        {"note.text": "tea", "note": {"kind": "fact"}},
        {"note.day": {"$gt": "2030-01-01"}},
        {"note.day": datetime.date(2030, 1, 2)},
        {"tags": {"x"}},
        {"price": {"$lt": 2}},
    ]:
        assert keys(memory.search(NS, filter=wanted)) == ["a"], wanted
    best = memory.search(NS, query="tea")[0]
    assert (best.key, best.score) == ("a", pytest.approx(1))


def test_a_stored_class_is_found_once_it_is_loaded_and_is_never_imported(directory, tmp_path):
    (tmp_path / "notes.py").write_text("import enum\nclass Mood(enum.Enum):\n    GLAD = 1\n")
    program = f"""
        import sys
        sys.path.append({str(tmp_path)!r})
        from lmstore.integrations.langgraph import LMStoreStore
        from notes import Mood

        with LMStoreStore(sys.argv[1]) as memory:
            memory.put({NS}, "k", dict(m=Mood.GLAD))
    """
    run_python(program, directory)
    with LMStoreStore(directory) as memory, pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        assert memory.get(NS, "k").value["m"].name == "notes.Mood"
        assert "notes" not in sys.modules
        mood = __import__("notes").Mood
        assert memory.get(NS, "k").value["m"] is mood.GLAD
    del sys.modules["notes"]


def test_a_value_that_only_orjson_takes_comes_back_as_from_sqlite(memory):
    memory.put(NS, "k", {"counts": defaultdict(int, a=1)})
    assert memory.get(NS, "k").value == {"counts": {"a": 1}}


@in_a_loop
async def test_setting_up_may_be_awaited():
    async with LMStoreStore(":memory:") as memory:
        await memory.setup()
        await memory.start_ttl_sweeper()
        assert count_sweepers() == 1


@pytest.mark.parametrize("kind", [LMStoreStore, AsyncSqliteStore])
@in_a_loop
async def test_upkeep_may_be_awaited_as_on_the_async_sqlite_store(kind):
    async with kind.from_conn_string(":memory:", ttl={"default_ttl": 60}) as memory:
        assert await asyncio.create_task(memory.setup()) is None
        for sweep in memory.sweep_ttl, lambda: asyncio.create_task(memory.sweep_ttl()):
            await memory.aput(NS, "k", {}, ttl=-1)
            assert repr(await sweep()) == "1"
        assert await memory.stop_ttl_sweeper() is True
        task = await memory.start_ttl_sweeper()
        assert not task.done()
        assert await asyncio.wait_for(memory.stop_ttl_sweeper(), PATIENCE_SECONDS) is True
        assert await task is None
        task = await asyncio.create_task(memory.start_ttl_sweeper())
        task.cancel()
        await asyncio.wait([task])
        await asyncio.to_thread(wait_until, lambda: count_sweepers() == 0)


@pytest.mark.parametrize("kind", [LMStoreStore, SqliteStore])
def test_upkeep_may_be_called_plainly_as_on_the_sqlite_store(kind):
    with kind.from_conn_string(":memory:", ttl={"default_ttl": 60}) as memory:
        memory.setup()
        memory.put(NS, "k", {}, ttl=-1)
        swept = memory.sweep_ttl()
        assert (swept, type(swept)) == (1, int)
        future = memory.start_ttl_sweeper()
        assert not future.done()
        assert memory.stop_ttl_sweeper() is True
        assert future.result(PATIENCE_SECONDS) is None


@in_a_loop
async def test_upkeep_needs_no_await_in_a_coroutine():
    with LMStoreStore(":memory:") as memory:
        memory.put(NS, "k", {}, ttl=-1)
        assert f"{memory.sweep_ttl()} {memory.sweep_ttl() + 2}" == "1 2"
        memory.start_ttl_sweeper()
        assert count_sweepers() == 1
        assert (stopped := memory.stop_ttl_sweeper())
        assert (str(stopped), count_sweepers()) == ("True", 0)


def test_a_sweeper_outlives_any_error_and_its_event_loop_until_it_is_cancelled(caplog):
    errors = [asyncio.CancelledError, SystemExit, MemoryError]

    class Failing(LMStoreStore):
        def sweep_ttl(self):
            if errors:
                raise errors.pop()
            return super().sweep_ttl()

    async def start():
        await (future := memory.start_ttl_sweeper(1e-4))
        return [future]

    with Failing(":memory:") as memory:
        (future,) = asyncio.run(start())
        memory.put(NS, "k", {}, ttl=0)
        wait_until(lambda: memory.get(NS, "k", refresh_ttl=False) is None)
        assert future.cancel()
        wait_until(lambda: count_sweepers() == 0)
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 3


@pytest.mark.parametrize("page", [(-1, 0), (-7, 2), (3, -1), (-1, -1), (0, -1)])
def test_a_negative_limit_or_offset_means_none_as_on_sqlite(memory, page):
    options, found = dict(zip(["limit", "offset"], page, strict=True)), []
    with SqliteStore.from_conn_string(":memory:") as sqlite:
        for each in memory, sqlite:
            each.batch([PutOp((f"n{number:02}",), "k", {}) for number in range(12)])
            found.append((len(each.search((), **options)), each.list_namespaces(**options)))
    assert found[0] == found[1]


def test_a_distance_other_than_cosine_gets_a_warning(caplog):
    for distance in "cosine", "l2":
        LMStoreStore(":memory:", index={"dims": 8, "embed": embed, "distance_type": distance})
    assert caplog.messages == ["distance_type 'l2' is ignored: scores are cosine similarities"]


def test_no_user_code_runs_inside_a_transaction(open_store, location, monkeypatch):
    calls, transactions = [], []

    def tracked(run):
        def tracking(*args, **kwargs):
            transactions.append(run)
            try:
                return run(*args, **kwargs)
            finally:
                transactions.pop()

        return tracking

    class Watched:
        def __init__(self, *stored):
            calls.append(len(transactions))

        def __eq__(self, other):
            calls.append(len(transactions))
            return True

    def watched_embed(texts):
        calls.append(len(transactions))
        return embed(texts)

    store = open_store(location, types={Watched: (lambda watched: 0, Watched)})
    engine = type(internals.database(store).engine)
    for name in "read", "write":
        monkeypatch.setattr(engine, name, tracked(getattr(engine, name)))
    memory = LMStoreStore(store, index={"dims": 8, "embed": watched_embed})
    namespace = ("long enough to be hashed" * 9,)
    for call in (
        lambda: memory.put(namespace, "k", {"value": Watched()}, ttl=5, index=["none"]) is None,
        lambda: memory.get(namespace, "k"),
        lambda: memory.search(namespace, query="q", filter={"value": 1}),
        memory.list_namespaces,
    ):
        calls.clear()
        assert call()
        assert set(calls) == {0}


def test_lone_surrogates_are_kept_filtered_and_indexed(store):
    text, index = "a\ud83db", {"dims": 2, "embed": lambda texts: [[1, len(t)] for t in texts]}
    memory = LMStoreStore(store, index=index)
    memory.put((text,), text, {text: text})
    (found,) = memory.search((text,), query=text, filter={text: text})
    assert (found.namespace, found.key, found.value) == ((text,), text, {text: text})


def test_an_import_over_an_item_is_seen_and_can_be_put_over(shared_location, tmp_path):
    with LMStoreStore(shared_location) as memory:
        memory.put(NS, "k", {"text": "sk-123" * 2000})
        export_and_overwrite(shared_location, tmp_path, "sk-123", "gone")
        assert memory.get(NS, "k").value == {"text": "gone" * 2000}
        memory.put(NS, "k", {"text": "sk-123" * 2001})
        assert memory.get(NS, "k").value == {"text": "sk-123" * 2001}


@in_a_loop
async def test_a_conn_string_opens_for_with_and_for_async_with(shared_location):
    index = {"dims": 8, "embed": embed}
    with LMStoreStore.from_conn_string(shared_location, index=index, pipeline=True) as first:
        first.put(NS, "k", {"text": "tea"})
    async with LMStoreStore.from_conn_string(conn_string=shared_location, index=index) as second:
        (found,) = await second.asearch(NS, query='{"text": "tea"}')
    assert (found.value, found.score) == ({"text": "tea"}, pytest.approx(1))
    for closed in first, second:
        with pytest.raises(lmstore.ClosedError):
            closed.get(NS, "k")


def test_a_conn_string_of_keywords_is_not_taken_for_a_directory():
    with pytest.raises(lmstore.InvalidArgumentError, match="give a URL") as raised:
        LMStoreStore.from_conn_string("dbname=agents password=hunter2")
    assert "hunter2" not in str(raised.value)


def test_json_values_come_back_as_from_sqlite(store):
    memory = LMStoreStore(store, json_values=True)
    point = dataclasses.make_dataclass("Point", ["x"])(1)
    value = {
        "day": datetime.date(2030, 1, 2),
        "t": (1, point),
        "nan": float("nan"),
        "l": "l" * 10**5,
    }
    with SqliteStore.from_conn_string(":memory:") as sqlite:
        for each in memory, sqlite:
            each.setup()
            each.put(NS, "k", value)
        item = memory.get(NS, "k")
        assert item.value == sqlite.get(NS, "k").value
    age = datetime.datetime.now(datetime.timezone.utc) - item.updated_at
    assert item.created_at == item.updated_at and abs(age.total_seconds()) < 60


def test_any_text_is_a_key_or_a_label_of_its_own(memory):
    labels = [name for name in AWKWARD_NAMES if "\0" not in name and "." not in name]
    names = [((label,) * depth, "") for label in labels for depth in (1, 300)]
    names += [(NS, key) for key in AWKWARD_NAMES] + [((), "k")]
    memory.batch([PutOp(*name, {"number": number}) for number, name in enumerate(names)])
    assert [memory.get(*name).value["number"] for name in names] == list(range(len(names)))
    assert memory.list_namespaces() == sorted({namespace for namespace, _ in names})
    assert [item.namespace for item in memory.search(("a",) * 200)] == [("a",) * 300]
    assert memory.search(("a",) * 200 + ("b",)) == []


def test_a_label_that_is_an_enum_stands_for_its_value(memory):
    name = enum.Enum("Name", {"USERS": "users", "KEY": "k"}, type=str)
    memory.batch([PutOp((name.USERS, "7"), name.KEY, {})])
    (item,) = memory.search(("users",))
    assert repr((item.namespace, item.key)) == repr((NS, "k"))


@pytest.mark.parametrize("setting", [{"fields": "text"}, {"text_fields": ["text"]}])
def test_indexed_fields_may_be_named_as_the_sql_stores_take_them(setting):
    memory = LMStoreStore(":memory:", index={"dims": 8, "embed": embed, **setting})
    memory.put(NS, "k", {"text": "tea", "other": "not embedded"})
    assert memory.search(NS, query="tea")[0].score == pytest.approx(1)


def test_listing_skips_over_the_items_of_a_large_namespace(memory, monkeypatch):
    memory.batch([PutOp(ns, str(n), {}) for ns in [("a",), ("a", "b"), ("c",)] for n in range(100)])
    db, reads = internals.database(internals.store_of(memory)), []
    read = db.read
    monkeypatch.setattr(db, "read", lambda *args: reads.append(args) or read(*args))
    assert memory.list_namespaces() == [("a",), ("a", "b"), ("c",)]
    assert len(reads) == 4


def test_a_sweep_takes_what_was_not_read_or_written_in_time(on_disk, shift_clock):
    memory = LMStoreStore(on_disk, ttl={"default_ttl": 10}, index={"dims": 8, "embed": embed})
    for key in ["idle", "got", "found", "peeked", "rewritten", "made lasting"]:
        memory.put(NS, key, {"key": key})
    memory.put(NS, "lasting", {}, ttl=None)
    written = memory.get(NS, "got").updated_at
    shift_clock(days=6 * MINUTE)
    memory.get(NS, "got")
    memory.get(NS, "peeked", refresh_ttl=False)
    memory.search(NS, filter={"key": "found"})
    memory.put(NS, "rewritten", {})
    memory.put(NS, "made lasting", {}, ttl=None)
    assert memory.sweep_ttl() == 0
    shift_clock(days=12 * MINUTE)
    assert memory.get(NS, "idle", refresh_ttl=False)
    assert memory.sweep_ttl() == 2
    assert memory.get(NS, "got", refresh_ttl=False).updated_at == written
    shift_clock(days=17 * MINUTE)
    assert asyncio.run(memory.asweep_ttl()) == 3
    assert keys(memory.search(())) == ["made lasting", "lasting"]
    assert memory.cleanup_old(0) == 2
    assert_space_is_empty(on_disk, Space.LANGGRAPH_STORE)


def test_expired_items_can_be_left_out_before_a_sweep(store):
    memory = LMStoreStore(store, ttl={"omit_expired": True})
    memory.batch([PutOp((label,), str(n), {}, ttl=0) for label in "ab" for n in range(12)])
    memory.put(("b",), "z", {}, ttl=60)
    assert memory.get(("a",), "0") is None
    assert (keys(memory.search(())), memory.list_namespaces()) == (["z"], [("b",)])
    assert memory.sweep_ttl() == 24


def test_a_read_writes_only_to_restart_a_ttl(open_store, shared_location):
    store = open_store(shared_location)
    memory, queue = LMStoreStore(store), internals.commit_queue(store)
    memory.batch([PutOp(NS, "lasting", {}), PutOp(NS, "fading", {}, ttl=5)])
    commits = queue.commits
    memory.get(NS, "lasting")
    LMStoreStore(store, ttl={"refresh_on_read": False}).search(NS)
    assert LMStoreStore(open_store(shared_location, readonly=True)).get(NS, "fading")
    assert queue.commits == commits
    memory.get(NS, "fading")
    assert queue.commits == commits + 1


def test_a_sweeper_runs_until_its_store_is_closed_or_dropped(store):
    closed, dropped = (LMStoreStore(store, ttl={"sweep_interval_minutes": 1e-4}) for _ in "12")
    closed.put(NS, "k", {}, ttl=0)
    wait_until(lambda: closed.get(NS, "k", refresh_ttl=False) is None)
    closed.close()
    assert count_sweepers() == 1
    del dropped
    wait_until(lambda: count_sweepers() == 0)
    with pytest.raises(lmstore.ClosedError):
        closed.get(NS, "k")


def test_stopping_waits_for_a_sweep_that_is_under_way():
    entered, released = threading.Event(), threading.Event()

    class Slow(LMStoreStore):
        def sweep_ttl(self):
            entered.set()
            released.wait(PATIENCE_SECONDS)

    with Slow(":memory:") as memory:
        future = memory.start_ttl_sweeper(1e-4)
        assert entered.wait(PATIENCE_SECONDS)
        assert (memory.stop_ttl_sweeper(0), future.done()) == (False, False)
        released.set()
        assert (memory.stop_ttl_sweeper(), future.done()) == (True, True)


def test_cleanup_goes_by_the_last_put(on_disk, shift_clock):
    memory = LMStoreStore(on_disk)
    memory.batch([PutOp(NS, str(n), {}) for n in range(12)])
    shift_clock(days=10)
    memory.put(NS, "3", {})
    assert memory.cleanup_old(5, dry_run=True) == asyncio.run(memory.acleanup_old(5)) == 11
    assert keys(memory.search(NS)) == ["3"]


def test_batches_from_several_openings_do_not_mix(open_store, shared_location):
    memories = [LMStoreStore(open_store(shared_location)) for _ in range(3)]

    def write(who):
        for step in range(15):
            memories[who].batch([PutOp(NS, key, {"by": [who, step]}) for key in "abc"])
            assert len({str(item.value) for item in memories[who].search(NS)}) == 1

    run_in_threads(3, write)


@in_a_loop
async def test_an_async_graph_remembers_without_blocking_the_loop(store):
    class State(TypedDict):
        text: str

    async def embed_async(texts):
        return embed(texts)

    async def remember(state: State, *, store: BaseStore):
        await store.aput(NS, state["text"], state)
        return {"text": (await store.asearch(NS, query=state["text"], limit=1))[0].key}

    memory = LMStoreStore(store, index={"dims": 8, "embed": embed_async, "fields": ["text"]})
    graph = StateGraph(State).add_node(remember).add_edge(START, "remember").compile(store=memory)
    inputs = [{"text": f"fact {number}"} for number in range(8)]
    async with commits_held_up(store):
        running = asyncio.gather(*map(graph.ainvoke, inputs))
        await asyncio.sleep(0.05)
        assert not running.done()
    assert await running == inputs


def test_the_example_recalls_one_users_memories(capsys):
    assert run_example("langgraph_store.py", capsys)[2:] == [
        "user-7: What colour is my cat? You said: My cat is grey.",
        "user-70: What colour is my cat? I do not know.",
    ]


def test_the_command_removes_a_damaged_item(on_disk, directory):
    LMStoreStore(on_disk).put(NS, "drink", {"text": "tea"})
    flip_row(on_disk, Table.ENTRIES, *keys_of(on_disk, Table.ENTRIES))
    run_command("rm", directory, "users.7/drink", "--yes")
    assert keys_of(on_disk, Table.ENTRIES) == []
