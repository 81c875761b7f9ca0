import inspect
import pickle
from collections.abc import AsyncIterator, Coroutine, Iterator
from typing import Any, get_type_hints

import pytest

import lmstore
from lmstore import Checkpoint, Handle, ThreadState


def test_help_shows_what_each_face_really_returns(open_store):
    store = open_store(":memory:")
    results = {
        store.checkpoints.put: str,
        store.checkpoints.history: Iterator[Checkpoint],
        store.entries.extend: list[str],
        store.entries.scan: Iterator[tuple[str, Any]],
        store.aio.checkpoints.put: Coroutine[Any, Any, str],
        store.aio.checkpoints.history: AsyncIterator[Checkpoint],
        store.batch().checkpoints.put: Handle[str],
    }

    assert {method: get_type_hints(method)["return"] for method in results} == results
    assert str(inspect.signature(store.entries.append)) == (
        "(value: 'Any', *, prefix: 'str' = '', ttl: 'float | timedelta | None' = None) -> 'str'"
    )
    assert "return its id" in inspect.getdoc(store.aio.checkpoints.put)


def test_pickling_a_store_says_what_to_do_instead(open_store, directory):
    with pytest.raises(lmstore.UnsupportedValueError, match="pass its location"):
        pickle.dumps(open_store(directory))


def test_a_durability_prints_as_open_takes_it():
    assert f"{lmstore.Durability.BUFFERED}" == str(lmstore.Durability.BUFFERED) == "buffered"


def test_a_stored_thread_state_is_named_by_its_public_path(open_store, directory):
    open_store(directory, types=[ThreadState]).entries.put("id", ThreadState(["Hi"]))

    assert open_store(directory).entries.load("id").name == "lmstore.ThreadState"
