import asyncio
import random

import pytest

import lmstore


def expected_page(ids, prefix, delimiter, after, limit, reverse):
    """What `list` should return, worked out from all the ids."""
    names = set()
    for id in ids:
        if id.startswith(prefix):
            at = id.find(delimiter, len(prefix)) if delimiter else -1
            names.add(id if at < 0 else id[: at + len(delimiter)])
    if after is not None:
        names = {name for name in names if (name < after if reverse else name > after)}
    return sorted(names, reverse=reverse)[:limit]


def random_text(rng, least, most):
    return "".join(rng.choices("ab//:\0é\U0010ffff", k=rng.randint(least, most)))


def random_query(rng):
    return {
        "prefix": random_text(rng, 0, 2),
        "delimiter": rng.choice(["/", "/", "//", "a/", "\0", "é", None]),
        "after": rng.choice([None, random_text(rng, 0, 4)]),
        "limit": rng.choice([None, 0, 1, 3, 20]),
        "reverse": rng.random() < 0.5,
    }


def test_a_folder_appears_once_and_after_skips_it(store):
    for id in ["a/1", "a/2/x", "a/2/y", "a0", "b/", "b/1", "c"]:
        store.entries.put(id, None)

    assert store.entries.list(delimiter="/") == ["a/", "a0", "b/", "c"]
    assert store.entries.list("a/", delimiter="/") == ["a/1", "a/2/"]
    assert store.entries.list(delimiter="/", after="a/", limit=2) == ["a0", "b/"]
    assert store.entries.list(delimiter="/", after="b/", reverse=True) == ["a0", "a/"]
    assert asyncio.run(store.aio.entries.list("b/", delimiter="/")) == ["b/", "b/1"]


def test_every_page_is_that_of_a_plain_model(store):
    rng = random.Random(17)
    ids = {random_text(rng, 1, 6) for _ in range(400)}
    with store.batch() as batch:
        for id in ids:
            batch.entries.put(id, None)

    for query in (random_query(rng) for _ in range(600)):
        assert store.entries.list(**query) == expected_page(ids, **query), query


@pytest.mark.parametrize("delimiter", ["", b"/", 1, "\ud800"])
def test_a_bad_delimiter_is_named(open_store, delimiter):
    with pytest.raises(lmstore.InvalidArgumentError, match="delimiter"):
        open_store(":memory:").entries.list(delimiter=delimiter)
