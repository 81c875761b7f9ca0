"""A value of every type. The sample holds these, so none may change."""

import dataclasses
import enum
from collections import OrderedDict, deque
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pydantic

from lmstore import Placeholder, SessionState
from tests.golden.reader.values import Array, Instance, Path, Scalar


class Point(NamedTuple):
    x: int
    y: float


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass
class Call:
    tool: str
    at: Point


@dataclasses.dataclass
class Word:
    text: str

    def __post_init__(self):
        self.length = len(self.text)


class Plan(pydantic.BaseModel, extra="allow"):
    steps: list[str]
    owner: str = "nobody"
    _tries: int = 3


class Bare(pydantic.BaseModel):
    count: int = 0


# Point is not listed: it comes along with Call, under its module's name.
TYPES = {
    "sample.Access": Access,
    "sample.Bare": Bare,
    "sample.Call": Call,
    "sample.Fraction": (Fraction, str, Fraction),
    "sample.Plan": Plan,
    "sample.Word": Word,
}

PLAIN = {
    "none": None,
    "json": {"z": [True, False, 1, 1.0, -0.0, "é🙂"], "a": {}, "": []},
    "ints": [-(2**63) - 1, -(2**63), 2**53, 2**64 - 1, 2**64, -(2**2000)],
    "floats": [float("nan"), float("inf"), float("-inf"), 5e-324, 0.1],
    "surrogate": "a\udc80b",
    "bytes": [b"", b"text", b"\xff\0\xc1"],
    "keys": {1: "int", None: "none", (1, "a"): "tuple", b"k": "bytes"},
    "key like a tag": {"$set": [1]},
    "complex": 1.5 - 2j,
    "tuple": ((), (1, ["a"])),
    "set": {1, "a"},
    "frozenset": frozenset({(1, 2)}),
    "ordered": OrderedDict(b=1, a=2),
    "deque": [deque([1, 2]), deque("ab", maxlen=5)],
    "naive": datetime(2024, 2, 29, 23, 59, 58, 123456),
    "utc": datetime(2024, 1, 2, tzinfo=timezone.utc),
    "offset": datetime(2024, 1, 2, tzinfo=timezone(-timedelta(hours=3, minutes=30))),
    "named offset": datetime(2024, 1, 2, tzinfo=timezone(timedelta(hours=9), "JST")),
    "repeated hour": datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    "date": date(1, 2, 3),
    "time": [time(4, 5, 6, 7), time(8, tzinfo=timezone.utc, fold=1)],
    "timedelta": timedelta(-1, 2, 3),
    "timezone": timezone(timedelta(microseconds=1)),
    "uuid": UUID("00112233-4455-6677-8899-aabbccddeeff"),
    "decimal": [Decimal("1.10"), Decimal("-1E+30"), Decimal("NaN")],
}

_POINT = Instance("tests.golden.values.Point", {"x": 1, "y": 2.5}, "namedtuple", ())

# Each as lmstore gives it, and as the independent reader does.
_PAIRS = {
    "pure path": (PurePosixPath("a/b"), Path("PurePosixPath", PurePosixPath("a/b"))),
    "path": (PosixPath("/a"), Path("PosixPath", PurePosixPath("/a"))),
    "drive": (PureWindowsPath("C:/a"), Path("PureWindowsPath", PureWindowsPath("C:/a"))),
    "no drive": (PureWindowsPath("./c:a"), Path("PureWindowsPath", PureWindowsPath("./c:a"))),
    "array": (numpy.array([[1, 2], [3, 4]], ">u2").T, Array(">u2", b"\0\1\0\3\0\2\0\4", (2, 2))),
    "days": (numpy.array(["1970-01-02"], "<M8[D]"), Array("<M8[D]", b"\1" + bytes(7), (1,))),
    "float32": (numpy.float32(1), Scalar("<f4", b"\0\0\x80\x3f")),
    "long long": (numpy.longlong(2), Scalar("<q", b"\2" + bytes(7))),
    "numpy text": (numpy.str_("é"), Scalar("U", "é")),
    "numpy bytes": (numpy.bytes_(b"b"), Scalar("S", b"b")),
    "named tuple": (Point(1, 2.5), _POINT),
    "dataclass": (
        Call("search", Point(1, 2.5)),
        Instance("sample.Call", {"tool": "search", "at": _POINT}, "dataclass", ()),
    ),
    "attributes": (
        Word("four"),
        Instance("sample.Word", {"text": "four"}, "dataclass", ({"length": 4},)),
    ),
    "member": (Access.READ, Instance("sample.Access", {"name": "READ"}, "enum", ())),
    "flags": (Access.READ | Access.WRITE, Instance("sample.Access", {"value": 3}, "enum", ())),
    "bare model": (Bare(), Instance("sample.Bare", {"count": 0}, "model", ([], None, None))),
    "model": (
        Plan(steps=["read"], note="extra"),
        Instance(
            "sample.Plan",
            {"steps": ["read"], "owner": "nobody"},
            "model",
            (["note", "steps"], {"note": "extra"}, {"_tries": 3}),
        ),
    ),
    "converted": (Fraction(1, 3), Instance("sample.Fraction", {"value": "1/3"}, "converted", ())),
    "state": (
        SessionState.with_data({"k": 1}),
        Instance("lmstore.SessionState", {"value": {"k": 1}}, "converted", ()),
    ),
    "placeholder": (Placeholder("made.Up", {"a": 1}), Instance("made.Up", {"a": 1}, None, ())),
}

VALUES = PLAIN | {name: value for name, (value, _) in _PAIRS.items()}
AS_STORED = PLAIN | {name: stored for name, (_, stored) in _PAIRS.items()}
