"""What a search decodes, what it does with damage, and its filter on packed bytes."""

import random

import msgpack
import pytest

import lmstore
from lmstore.bundles import WriteSession
from lmstore.codec.phrase import Phrase
from lmstore.codec.values import Codec
from lmstore.engines.base import Table
from tests.support import damage, internals
from tests.support.searching import phrases_from, random_message, strings_in


def noise(seed, size):
    return random.Random(seed).randbytes(size // 2).hex()


def test_only_what_may_match_is_decoded(store, monkeypatch):
    for id, text in ("000000000001", "a Needle"), ("000000000002", 'no "café", \\u00e9 or pin'):
        store.checkpoints.put(id, ["a Needle in an older checkpoint", noise(0, 9000)])
        store.checkpoints.put(id, [text, noise(0, 9000)])
        store.sessions.save(id, {"key": text})
        store.entries.put(id, text)
        store.bundles.write(WriteSession(id, "s", transcript=text.encode()))
    decoded = internals.record_ids_read_by_search(monkeypatch)

    assert len([*store.search("Needle"), *store.search("NEEDLE", ignore_case=True)]) == 8
    assert decoded == ["000000000001"] * 8


def test_a_fork_and_a_partly_shared_value_are_scanned_too(store, monkeypatch):
    start, text = noise(1, 400), noise(2, 20_000)
    first = store.checkpoints.put("run", [start, noise(3, 20_000)])
    store.checkpoints.put("run", [start + text])  # Its start is copied, and the rest is a link.
    store.checkpoints.fork("run", first, "fork")
    store.checkpoints.append("fork", ["more"])
    decoded = internals.record_ids_read_by_search(monkeypatch)

    assert [match.id for match in store.search(text[-20:])] == decoded == ["run"]


def test_the_filter_passes_every_value_that_holds_the_phrase():
    rng, passed, held = random.Random(5), 0, 0
    messages = [random_message(rng) for _ in range(300)]

    for message, other in zip(messages, reversed(messages), strict=True):
        for text, ignore_case in phrases_from(rng, message, 15):
            fold, phrase = str.casefold if ignore_case else str, Phrase(text, ignore_case)
            if any(fold(text) in fold(string) for string in strings_in(message)):
                assert phrase.may_be_in(msgpack.packb(message)), (text, ignore_case, message)
                held += 1
                passed += phrase.may_be_in(msgpack.packb(other))

    assert held > 3500 and passed < 0.6 * held


def test_a_scan_that_stops_early_loses_no_id(open_store):
    store = open_store(":memory:")
    for id in "abc":
        store.checkpoints.put(id, [noise(0, 1000) * 3000, "x"])  # Two fill a scan's snapshot.

    assert [match.id for match in store.search("x")] == [*"abc"]


def test_a_checkpoint_that_is_pruned_while_it_is_decoded_still_counts(store, monkeypatch):
    def prune_and_unpack(codec, packed):
        store.checkpoints.append("run", ["more"])
        store.checkpoints.prune("run", keep_last=1)
        return unpack(codec, packed)

    store.checkpoints.put("run", ["a needle"])
    unpack = Codec.unpack
    with monkeypatch.context() as patch:
        patch.setattr(Codec, "unpack", prune_and_unpack)
        assert [match.id for match in store.search("needle")] == ["run"]
    assert store.checkpoints.get("run").messages[-1] == "more"


def flip_first(table, prefix=None):
    return lambda store: damage.flip_row(store, table, damage.keys_of(store, table, prefix)[0])


def lose_a_block(store):
    key = damage.keys_of(store, Table.PAYLOADS, b"\xfe")[0]
    damage.change(store, lambda txn: txn.delete(Table.PAYLOADS, key))


@pytest.mark.damages_store
@pytest.mark.parametrize(
    ("harm", "kind"),
    [
        (flip_first(Table.CHECKPOINT_SESSIONS), "checkpoints"),
        (flip_first(Table.PAYLOADS), "checkpoints"),
        (lose_a_block, "checkpoints"),
        (flip_first(Table.SESSIONS), "sessions"),
        (flip_first(Table.ENTRIES), "entries"),
    ],
)
def test_damage_is_raised_after_every_other_match(store, harm, kind):
    for id in "ab":
        store.checkpoints.put(id, ["x", noise(0, 9000) if id == "a" else ""])
        store.sessions.save(id, {"key": "x"})
        store.entries.put(id, "x")
    everything = [(match.kind, match.id) for match in store.search("x")]
    harm(store)

    for text, limit in ("x", None), ("x", 5), ("in nothing", None):
        found = []
        with pytest.raises(lmstore.CorruptError, match="'a' is damaged"):
            found += ((match.kind, match.id) for match in store.search(text, limit=limit))
        assert found == [place for place in everything if place != (kind, "a") and text == "x"]
