"""A `SessionState` inside another value, as an import or damage may leave it."""

import msgpack
import pytest

import lmstore
from lmstore.codec.values import Codec


@pytest.mark.parametrize("stored", [-1, None, "text", [["key", 1]]])
def test_one_that_holds_no_mapping_loads_as_a_placeholder(stored):
    packed = Codec().pack(lmstore.SessionState.with_data({"key": 1}), "state")
    packed = packed.replace(msgpack.packb({"key": 1}), msgpack.packb(stored))

    loaded = Codec().unpack(packed)

    assert type(loaded) is lmstore.Placeholder
    assert loaded.fields == {"value": stored}
