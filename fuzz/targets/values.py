"""Packed values: the decoders, repacking, the JSON form, messages, and the scan of a search."""

import contextlib
from datetime import datetime, timezone

import msgpack

import lmstore
from fuzz.targets import refusable
from lmstore.codec._objects import unpack_plain
from lmstore.codec.changes import PackedList
from lmstore.codec.foreign import peek, unpack_foreign
from lmstore.codec.json_form import from_form, to_form
from lmstore.codec.packed_items import group_values, slice_values
from lmstore.codec.phrase import Phrase
from lmstore.codec.text import texts_in
from lmstore.codec.values import NIL, Codec
from lmstore.store.views.messages import read_message
from lmstore.transfer.lines import room_to_recurse
from tests.contract.codec.test_classes import LISTED
from tests.contract.codec.test_values import VALUES

_CODEC, _WITHOUT_TYPES = Codec([cls for cls, _ in LISTED.values()]), Codec()
_MESSAGES = [
    {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '"\\u00df"'}}]},
    {"role": "user", "content": [{"type": "tool_result", "content": [{"text": "Straße"}]}]},
    {"role": "user", "content": [{"type": "image", "source": {"data": "iVBORw0K"}}]},
    {"author": "user", "content": {"parts": [{"function_call": {"name": "f", "args": {}}}]}},
]


def _check_repacking(data):
    value = _CODEC.unpack(data)
    packed = PackedList()  # It finds where each item ends in what the function returns.
    packed.update([value, None], _CODEC.trace_options, lambda _: data + NIL)
    packed.update([value], _CODEC.trace_options, lambda _: data)
    assert packed.packed == data
    assert slice_values(NIL + data + NIL, 1, 1) == data


def _check_search(value, data):
    """The scan of the bytes must never rule out a text that the value has."""
    for text in list(filter(None, texts_in(value)))[:8]:
        for ignore_case in False, True:
            phrase = Phrase(text[len(text) // 3 :][:20], ignore_case)
            assert phrase.may_be_in(data) and phrase.excerpt(text)


def _check_json_form(data):
    """What an import accepts must export, and come back unchanged."""
    with room_to_recurse():
        try:
            packed = from_form(to_form(data), "value")
        except (ValueError, TypeError, lmstore.LMStoreError):
            return
        assert from_form(to_form(packed), "value") == packed


def check(data):
    if (plain := unpack_plain(data)) is not NotImplemented:
        assert repr(plain) == repr(msgpack.unpackb(data, strict_map_key=False))
    peek(data)
    with contextlib.suppress(ValueError, TypeError):
        unpack_foreign(data, lambda code, content: content)
    if groups := group_values([data[:7], data[7:]], 16):
        assert sum(size for size, _ in groups) == len(data)
    with refusable():
        slice_values(data, 1, 2)
    with refusable():
        _check_repacking(data)
    # The decoder leaves a tag that starts no array as it is, and a SessionState then refuses it.
    with refusable(), contextlib.suppress(lmstore.UnsupportedValueError):
        read_message(value := _WITHOUT_TYPES.unpack(data))
        _check_search(value, data)
    with refusable(), room_to_recurse():
        to_form(data)
    _check_json_form(data)


def seeds():
    state = lmstore.SessionState.with_data({"at": datetime(2024, 1, 1, tzinfo=timezone.utc)})
    for value in [*VALUES.values(), *(value for _, value in LISTED.values()), state, *_MESSAGES]:
        if len(packed := _CODEC.pack(value, "seed")) < 4096:
            yield packed
    nested = b"\1"
    for depth in range(500):
        nested = msgpack.packb(msgpack.ExtType(5, nested))
        if depth in (1, 499):
            yield nested
