import inspect

import pytest

import lmstore

METHODS = ["append", "extend", "put", "load", "contains", "delete", "list", "load_all", "scan"]
METHODS += ["count", "delete_prefix", "cleanup_old", "update", "follow"]


@pytest.mark.parametrize(
    ("method", "arguments"),
    [("append", [1]), ("extend", [[1]]), ("put", ["id", 1]), ("update", ["id", str])],
)
def test_writes_say_that_no_store_is_configured(method, arguments):
    with pytest.raises(lmstore.NotConfiguredError):
        getattr(lmstore.NullEntries(), method)(*arguments)


def test_reads_are_empty():
    entries = lmstore.NullEntries()

    assert (entries.load("id"), entries.load("id", "default")) == (None, "default")
    assert (entries.contains("id"), entries.count("a")) == (False, 0)
    assert entries.list("a", after="a1", limit=5, reverse=True) == []
    assert entries.load_all() == []
    assert next(entries.scan(), "ended") == next(entries.follow("a"), "ended") == "ended"


def test_deletes_succeed():
    entries = lmstore.NullEntries()

    assert entries.delete("id") is None
    assert (entries.delete_prefix("a"), entries.cleanup_old(1)) == (0, 0)


def test_an_empty_prefix_is_refused_as_by_a_store():
    with pytest.raises(lmstore.InvalidIdError):
        lmstore.NullEntries().delete_prefix("")


@pytest.mark.parametrize("method", METHODS)
def test_signatures_are_those_of_a_store(open_store, method):
    def parameters(entries):
        signature = inspect.signature(getattr(entries, method))
        return [(each.name, each.kind, each.default) for each in signature.parameters.values()]

    assert parameters(lmstore.NullEntries()) == parameters(open_store(":memory:").entries)
    assert hasattr(lmstore.EntryLog, method)
