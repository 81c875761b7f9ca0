"""A message index, and the chain that it describes, in rows whose checksums are right."""

import functools
from unittest import mock

import lmstore
from fuzz.targets import refusable
from lmstore.codec.compression import RAW, expand_block
from lmstore.codec.keys import END
from lmstore.db.sharing import LINK, link_body
from lmstore.engines.base import Table
from tests.support import damage, internals

_MESSAGES = [f"message {number} " * (1 + number % 7) for number in range(60)]


@functools.cache
def _small_sizes():
    patches = []
    internals.use_small_sizes(lambda name, size: patches.append(mock.patch(name, size)))
    return patches


def _with_small_sizes(function):
    for patch in _small_sizes():
        function = patch(function)
    return function


@functools.cache
@_with_small_sizes
def _session():
    """Return a store with one session, and the key and body of its index and of its chain's row."""
    store = lmstore.open(":memory:")
    store.checkpoints.put("run", _MESSAGES[:40])
    store.checkpoints.put("run", [*_MESSAGES[3:20], "edited", *_MESSAGES[21:40]])
    for message in _MESSAGES[40:]:
        store.checkpoints.append("run", [message])
    internals.follow_up_now(store)
    *_, (chain_key, block), index = internals.all_rows(store)[Table.PAYLOADS]
    assert END in index[0]
    return store, [index, (chain_key, RAW + expand_block(block))]


@_with_small_sizes
def check(data):
    """The first byte chooses the row that the others replace."""
    store, rows = _session()
    bodies = dict(rows) | {rows[sum(data[:1]) % 2][0]: data[1:]}
    damage.change(store, lambda txn: txn.put_all(Table.PAYLOADS, [*bodies], [*bodies.values()]))
    for info in store.checkpoints.list("run")[::10]:
        with refusable():
            found = store.checkpoints.messages("run", info.id, start=-30, stop=-5)
            assert len(found) == 25
            if bodies == dict(rows):
                assert found == store.checkpoints.get("run", info.id).messages[-30:-5]


def seeds():
    for number, (_, body) in enumerate(_session()[1]):
        yield bytes([number]) + body
    yield b"\1" + link_body(0, 100)
    yield b"\1" + LINK + b"\1"
