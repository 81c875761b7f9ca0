import asyncio

import pytest

import lmstore
from tests.support.samples import KIB, conversation


@pytest.mark.parametrize("length", [0, 3, 150])
def test_a_slice_equals_that_of_the_whole_list(open_store, shared_location, length):
    messages = conversation(length, size=KIB)
    with lmstore.open(shared_location) as store:
        first = store.checkpoints.put("run", messages)
        store.checkpoints.append("run", ["later"])
    checkpoints = open_store(shared_location).checkpoints

    for start in None, -1000, -20, -1, 0, 2, 149, 1000:
        for stop in None, -1000, -2, 0, 1, 100, 1000:
            assert (
                checkpoints.messages("run", first, start=start, stop=stop) == messages[start:stop]
            )
    assert checkpoints.messages("run", start=-2) == [*messages, "later"][-2:]


def test_what_get_does_not_find_has_no_slice(store):
    store.checkpoints.put("run", ["a"])

    assert store.checkpoints.messages("other") is None
    assert store.checkpoints.messages("run", "no such id") is None
    assert asyncio.run(store.aio.checkpoints.messages("run", stop=1)) == ["a"]


@pytest.mark.parametrize("bound", [{"start": "1"}, {"stop": 1.5}])
def test_a_bound_that_is_no_int_is_named(store, bound):
    with pytest.raises(lmstore.InvalidArgumentError, match=next(iter(bound))):
        store.checkpoints.messages("run", **bound)


def test_an_append_branches_from_its_parent_with_that_ones_data(store):
    checkpoints = store.checkpoints
    trunk = checkpoints.put("run", ["a"], data={"at": "trunk"}, summary="short")
    checkpoints.append("run", ["b"], data={"at": "tip"}, summary="long")

    branch = checkpoints.get("run", checkpoints.append("run", ["c"], parent=trunk))
    root = checkpoints.get("run", checkpoints.append("run", ["d"], parent=None))

    assert (branch.messages, branch.data, branch.summary) == (["a", "c"], {"at": "trunk"}, "short")
    assert (branch.parent_id, root.parent_id) == (trunk, None)
    assert (root.messages, root.data) == (["d"], None)
    for session_id in "run", "other":
        with pytest.raises(lmstore.NotFoundError):
            checkpoints.append(session_id, ["refused"], parent="gone")
    assert checkpoints.list_sessions() == ["run"]
