"""A large value is exported from its changed parts, and a long line is imported in pieces."""

import collections
import copy
import datetime as dt
import json
import random
import tracemalloc

import pytest

from lmstore.codec.json_form import fingerprint, to_form
from lmstore.codec.values import Codec
from lmstore.extension.import_run import SourceError
from lmstore.transfer import form_decoder, json_text, line_parser, session_reader
from lmstore.transfer.edits import steps_between
from tests.support.contents import fill, message
from tests.support.samples import noise
from tests.transfer.test_export import BREAKAGES, histories, outside_bundles

LEAVES = [0, 1, 1.0, True, None, "", "\ud800", b"\xff", 2**70, float("nan"), dt.date(2020, 1, 2)]
KEYS = [*"abcdefgh", "$tag", 1, "\ud800"]


def any_value(rng, depth):
    if not depth or rng.random() < 0.3:
        return rng.choice(
            [*LEAVES, noise(rng, 60), dt.datetime(2020, 1, 2, tzinfo=dt.timezone.utc)]
        )
    items = [any_value(rng, depth - 1) for _ in range(rng.choice([0, 1, 3, 6]))]
    pairs = list(zip(rng.sample(rng.choice([KEYS, KEYS[:9]]), len(items)), items, strict=True))
    kinds = items, tuple(items), collections.deque(items), collections.OrderedDict(pairs)
    return rng.choice([*kinds, dict(pairs), dict(pairs)])


def changed(rng, value):
    """Return a copy in which one part was replaced, added, removed or moved."""
    if not isinstance(value, dict | list | tuple | collections.deque) or not value:
        return any_value(rng, 2)
    is_map = isinstance(value, dict)
    pairs = list(value.items() if is_map else enumerate(value))
    key, item = pairs.pop(at := rng.randrange(len(pairs)))
    if (roll := rng.random()) < 0.6:
        pairs.insert(at, (key, changed(rng, item)))
    elif roll < 0.9:
        pairs.insert(rng.randint(0, len(pairs)), (key, item))
        pairs.insert(at, (rng.choice(KEYS), any_value(rng, 2)))
    return type(value)(pairs if is_map else [item for _, item in pairs])


@pytest.mark.parametrize("seed", range(5))
def test_a_form_built_from_the_last_one_is_the_same_and_gives_the_same_steps(seed, monkeypatch):
    monkeypatch.setattr(form_decoder, "_MIN_SPLIT", 8)
    rng, decoder, old = random.Random(seed), form_decoder.FormDecoder(), None
    value = {key: any_value(rng, 3) for key in "abcdefgh"}
    for _ in range(150):
        packed = bytes(Codec().pack(value := changed(rng, value), "value"))
        new = decoder.form_of(packed)
        assert fingerprint(new) == fingerprint(to_form(packed))
        unshared = steps_between(copy.deepcopy(old), to_form(packed))
        assert fingerprint(steps_between(old, new)) == fingerprint(unshared)
        old = new


@pytest.mark.parametrize("wrap", [dict, lambda keys: {"a": [keys]}, lambda keys: (0, keys)])
def test_exporting_a_large_data_decodes_only_what_changed(memory, exported, monkeypatch, wrap):
    keys, decoded = {f"key-{number}": number for number in range(1000)}, []
    for step in range(30):
        keys[f"key-{step * 31}"] = keys[f"new-{step}"] = "changed"
        del keys[f"key-{999 - step}"]
        memory.checkpoints.put("run", [], data=wrap(keys))
    monkeypatch.setattr(form_decoder, "to_form", lambda part: decoded.append(1) or to_form(part))
    assert exported(memory).read_text("utf-8").count('"data":{"$edit"') == 29
    assert 2000 <= len(decoded) < 3000


def use_pieces_of(monkeypatch, size):
    for module in json_text, line_parser:
        monkeypatch.setattr(module, "PIECE_SIZE", size)
    monkeypatch.setattr(session_reader, "_CACHED_BYTES", size)


@pytest.mark.parametrize("size", [1, 2, 7, 32])
def test_a_line_may_be_cut_into_pieces_anywhere(
    memory, open_store, exported, bring_in, size, monkeypatch
):
    messages = [1.5e300, -12.25, 1e-7, 123456, 'é🙂\\"', [], {"add": [1]}, b"\xff", (1,), None]
    first = memory.checkpoints.put("run", messages, data=12345.678)
    memory.checkpoints.append("run", messages)
    memory.checkpoints.put("run", [*messages[::-1], "x" * 200], parent=first)
    memory.checkpoints.put("empty", [])
    path = exported(memory)
    lines = [
        json.dumps(json.loads(line), indent=0, ensure_ascii=False)
        for line in path.read_bytes().splitlines()
    ]
    path.write_text(
        "\ufeff" + "".join(f" {line.replace(chr(10), ' ')} \r\n{' ' * 99}\n" for line in lines),
        "utf-8",
    )
    use_pieces_of(monkeypatch, size)
    with monkeypatch.context() as patch:
        patch.delattr(json_text.JsonText, "parse")  # No sound line is parsed again whole.
        bring_in(new := open_store(":memory:"), path, format="export")
    assert histories(new) == histories(memory)


def test_every_kind_of_line_is_read_in_pieces(memory, store, exported, bring_in, monkeypatch):
    fill(memory)
    use_pieces_of(monkeypatch, 100)
    bring_in(store, exported(memory))
    assert outside_bundles(store) == outside_bundles(memory)


def test_a_faulty_long_line_gets_the_same_complaint(
    memory, open_store, exported, bring_in, monkeypatch
):
    def complaint(content):
        path.write_bytes(content)
        with pytest.raises(SourceError) as raised:
            bring_in(open_store(":memory:"), path, format="export")
        return str(raised.value)

    for number in 1, 2:
        memory.checkpoints.append("run", [message(number)], data=message(1))
    memory.sessions.save("run", {"a": 1})
    for id in "ab":
        memory.entries.put(id, 1)
    files = [exported(memory, edit=edit).read_bytes() for edit in BREAKAGES.values()]
    whole = (path := exported(memory)).read_bytes()
    files += [whole[:size] for size in range(1, len(whole) - 2, 41)]
    for fault in b",]", b"\xff]", b"1 2]", b'{"$pickle":1},', b'{"$utf8":1},':
        files += [whole.replace(array, array + fault) for array in (b'"messages":[', b'"add":[')]
    files += [whole.replace(b"}\n", b"} 1\n"), whole.replace(b'"time"', b"1")]
    expected = list(map(complaint, files))
    use_pieces_of(monkeypatch, 16)
    assert list(map(complaint, files)) == expected


@pytest.mark.parametrize("is_appended", [False, True])
def test_a_long_line_is_imported_without_a_copy_as_text(
    memory, store, exported, bring_in, monkeypatch, is_appended
):
    rng = random.Random(0)
    messages = [{"text": noise(rng, 100) * 40 + "🙂"} for _ in range(1000)]
    if is_appended:
        memory.checkpoints.put("run", messages[:1])
    memory.checkpoints.put("run", messages)
    memory.checkpoints.put("run", [*messages[:500], "edited", *messages[501:]])
    path = exported(memory)
    use_pieces_of(monkeypatch, 2**14)
    tracemalloc.start()
    bring_in(store, path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert histories(store) == histories(memory)
    assert peak < 4.5 * memory.checkpoints.list("run")[0].size
