"""The change detector's answers for classes, checked against the bytes that the codec gives."""

import copy
import dataclasses
import decimal
import enum
import gc
import io
import itertools
import sys
import weakref
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, ConfigDict, RootModel

from lmstore.codec._objects import make_layout
from lmstore.codec.changes import PackedList, PackedValue, TraceOptions
from lmstore.codec.values import Codec


@dataclasses.dataclass
class Plain:
    body: Any = None

    @cached_property
    def cached(self):
        return [1]


@dataclasses.dataclass(frozen=True)
class Frozen:
    body: Any = None


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    body: Any = None
    größe: int = 0


@dataclasses.dataclass(frozen=True)
class Mixed(Slotted):
    more: Any = None


class Model(BaseModel):
    model_config = ConfigDict(extra="allow")
    body: Any = None


class Root(RootModel):
    pass


class Pair(NamedTuple):
    body: Any
    other: int = 0


class Color(str, enum.Enum):
    RED = "red"
    BLUE = "blue"


class Mode(enum.Flag):
    READ = 1
    WRITE = 2


class Shape(enum.Enum):
    SQUARE = (1, 1)

    @classmethod
    def _missing_(cls, value):
        member = object.__new__(cls)
        member._name_, member._value_ = "OTHER", value
        return member


class Zone(tzinfo):
    hours = 1

    def utcoffset(self, _):
        return timedelta(hours=self.hours)


CLASSES = [Plain, Frozen, Slotted, Mixed, Model, Root, Pair, Color, Mode, Shape]
HOUR, NOON, PARIS = timedelta(hours=1), datetime(2025, 1, 1, 12), ZoneInfo("Europe/Paris")


def lookalikes():
    """Return new values, many of which are `==` to another that packs differently."""
    zones = None, timezone.utc, timezone(timedelta(0), "Z"), timezone(HOUR), PARIS
    moments = [
        NOON.replace(hour=hour, tzinfo=zone, fold=fold)
        for hour, zone, fold in itertools.product((12, 13), zones, (0, 1))
    ]
    return [
        *moments,
        *map(datetime.timetz, moments),
        *zones,
        *map(Decimal, ["1", "1.0", "1.00", "0", "-0", "1E+3", "NaN", "sNaN", "NaN7"]),
        *(cls(body) for cls in (Plain, Frozen, Slotted, Mixed, Pair, Root) for body in (1, True)),
        *(Model(), Model(body=None), Model(a=1, b=2), Model(b=2, a=1), {Frozen(1): (1, 0)}),
        *(date(2025, 1, 1), date(2025, 1, 2), timedelta(1), timedelta(2), UUID(int=1), UUID(int=2)),
        *(Color.RED, Color.BLUE, "red", Mode.READ, Mode.READ | Mode.WRITE, Shape.SQUARE, (1, 0), 1),
    ]


def traced(codec, value):
    codec.pack(value, "value")  # A class whose module is imported lazily is known from here on.
    return PackedValue(value, codec.trace_options, lambda it: codec.pack(it, "value"))


def test_a_trace_matches_just_the_values_that_pack_the_same():
    codec = Codec(CLASSES)
    others = [(other, codec.pack(other, "value")) for other in lookalikes()]
    for value in lookalikes():
        packed = traced(codec, value)
        assert packed.packed == codec.pack(value, "value")
        for other, expected in others:
            assert packed.matches(other) == (expected == packed.packed), (value, other)


@pytest.mark.parametrize(
    ("value", "equal"),
    [
        (complex(0.0, 0.0), complex(0.0, -0.0)),
        (frozenset({(1, NOON)}), frozenset({(True, NOON)})),
        (PurePosixPath("a"), PurePosixPath("b")),
    ],
)
def test_some_types_match_only_the_same_object(value, equal):
    packed = traced(Codec(), value)
    assert (packed.matches(value), packed.matches(equal)) == (True, False)


def test_a_zone_from_a_file_is_not_the_zone_of_its_name():
    utc = b"TZif" + bytes(32) + b"\0\0\0\1\0\0\0\4" + bytes(6) + b"UTC\0"
    forged = ZoneInfo.from_file(io.BytesIO(utc), key="UTC")
    packed = traced(Codec(), NOON.replace(tzinfo=ZoneInfo("UTC")))
    assert not packed.matches(NOON.replace(tzinfo=forged))


def test_a_decimal_packs_the_same_in_every_context():
    codec, number = Codec(), Decimal("1E+3")
    packed = traced(codec, number).packed
    with decimal.localcontext(decimal.Context(capitals=0)):
        assert codec.pack(number, "value") == packed


def setting(name, value):
    return lambda target: object.__setattr__(target, name, value)


@pytest.mark.parametrize(
    ("cls", "edit"),
    [
        *itertools.product(
            [Plain, Frozen, Slotted, Mixed, Model, Pair], [lambda value: value.body.append(2)]
        ),
        *itertools.product([Plain, Frozen, Slotted, Mixed, Model], [setting("body", [True])]),
        *itertools.product([Plain, Frozen, Mixed, Model], [setting("not_a_field", 1)]),
        (Slotted, setting("größe", 1)),
        (Slotted, lambda value: object.__delattr__(value, "body")),
        (Plain, lambda value: value.cached),
        (Plain, setting("__class__", Frozen)),
        (Model, lambda value: value.model_fields_set.clear()),
        (Model, setting("__pydantic_fields_set__", {"other"})),
        (Model, setting("__pydantic_fields_set__", {enum.Enum("Name", {"A": "body"}, type=str).A})),
        (lambda body: Root(body), lambda value: value.root.append(2)),
        (lambda body: UUID(int=1), setting("int", 2)),
    ],
)
def test_an_edit_in_place_is_seen(cls, edit):
    value = cls(body=[1])
    packed = traced(Codec(CLASSES), value)
    assert packed.matches(value)
    edit(value)
    assert not packed.matches(value)


def test_a_field_that_the_class_supplies_is_traced():
    @dataclasses.dataclass
    class Counter:
        count: int = dataclasses.field(default=0, init=False)

    codec, value = Codec([Counter]), Counter()
    vars(value).clear()
    packed = traced(codec, value)
    assert (packed.matches(value), packed.packed) == (True, codec.pack(value, "value"))
    Counter.count = 1
    assert not packed.matches(value)


@pytest.mark.parametrize(
    "members",
    [
        {"body": property(lambda _: 1, lambda *_: None)},
        {"__getattribute__": lambda self, name: object.__getattribute__(self, name)},
        {"__del__": lambda _: None},
    ],
    ids=lambda members: next(iter(members)),
)
def test_a_dataclass_that_runs_its_own_code_always_counts_as_changed(members):
    value = type("Unusual", (Plain,), members)(1)
    assert not traced(Codec([type(value)]), value).matches(value)


@pytest.mark.parametrize(
    "value",
    [NOON, Decimal(1), UUID(int=1), Color.RED, Plain(), Pair(1), Model(), frozenset(), (), 2**70],
    ids=lambda value: type(value).__name__,
)
def test_a_class_with_a_conversion_always_counts_as_changed(value):
    assert not traced(Codec([(type(value), str, str)]), [value]).matches([value])


@pytest.mark.parametrize(
    "value",
    [NOON.replace(tzinfo=Zone()), time(tzinfo=Zone()), frozenset({Frozen()}), Shape([1])],
    ids=["datetime", "time", "frozenset", "enum"],
)
def test_an_immutable_value_with_a_mutable_part_always_counts_as_changed(value):
    codec = Codec([*CLASSES, (Zone, lambda zone: zone.hours, str)])
    assert not traced(codec, value).matches(value)


def test_items_that_were_loaded_again_and_moved_are_not_packed():
    codec, packed, given = Codec(CLASSES), PackedList(), []
    names = [f"extra{at}" for at in range(40)]
    items = [Model(body=[at, Plain(NOON), Color.RED], **dict.fromkeys(names)) for at in range(9)]

    def pack(new):
        given.append(len(new))
        return codec.pack_items(new, "items")

    packed.update(items, codec.trace_options, pack)
    items = copy.deepcopy(items[:2:-1])
    for item in items:  # A set that has shrunk has another order.
        item.model_fields_set.update(range(999))
        item.model_fields_set.difference_update(range(999))
    packed.update(items, codec.trace_options, pack)

    assert (given, packed.packed) == ([9], codec.pack_items(items, "items"))


def test_a_trace_counts_the_items_of_a_frozenset():
    packed = traced(Codec(), frozenset({("x" * 10_000,)}))
    assert packed.memory > 20_000


def test_a_layout_is_used_only_for_its_own_class():
    options = TraceOptions(None, rules={Plain: make_layout(Slotted, ("body",))})
    value = Plain()
    assert not PackedValue(value, options, lambda _: b"").matches(value)


def test_no_reference_is_leaked():
    cls = dataclasses.make_dataclass("Local", ["body"], slots=True)
    zone = timezone(HOUR, "Here")
    value = cls([NOON.replace(tzinfo=zone), frozenset({zone}), Model(body=zone)])
    before, cls.codec = sys.getrefcount(zone), Codec([cls, Model])
    assert traced(cls.codec, value).matches(value)
    assert not traced(cls.codec, value).matches(copy.deepcopy(value))
    assert sys.getrefcount(zone) == before

    reference = weakref.ref(cls)
    del cls, value
    gc.collect()
    assert reference() is None
