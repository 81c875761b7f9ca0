import collections
import dataclasses
import datetime
import decimal
import enum
import pathlib
import random
import uuid

import numpy
import pydantic
import pytest

from benchmarks.made_up_secrets import make_secret
from lmstore.errors import TooLargeError, UnsupportedValueError
from lmstore.redaction import redact

RNG = random.Random(0)
TOKEN, OTHER_TOKEN = (make_secret("GitHub", RNG).value for _ in range(2))
Pair = collections.namedtuple("Pair", "left right")


class Role(str, enum.Enum):
    USER = "user"


@dataclasses.dataclass(frozen=True, slots=True)
class Note:
    text: str


class Message(pydantic.BaseModel, extra="allow", frozen=True):
    content: list[str]
    role: Role = Role.USER


def holders(text):
    return [
        {"a": [text], 1: text, text: None},
        (text, 1.5, True, Role.USER, decimal.Decimal(1), uuid.UUID(int=1), datetime.date.min),
        Pair(text, None),
        {text},
        frozenset([text]),
        collections.OrderedDict(b=text, a=2),
        collections.defaultdict(list, a=text),
        collections.deque([text], maxlen=3),
        {"data": text.encode(), "raw": b"\xff " + text.encode()},
        bytearray(text.encode()),
        pathlib.PurePosixPath("/tmp", text),
        Note(text),
        Message(content=[text], extra=text),
    ]


def test_a_copy_has_the_same_types_and_the_original_is_untouched():
    original = holders(TOKEN)
    assert repr(redact(original)) == repr(holders("REDACTED"))
    assert repr(original) == repr(holders(TOKEN))


def test_a_model_keeps_the_fields_that_were_set():
    assert redact(Message(content=[TOKEN])).model_fields_set == {"content"}


def test_numeric_arrays_are_copied():
    array = numpy.arange(3)
    copy = redact([array])[0]
    assert copy is not array and copy.tolist() == [0, 1, 2]


def test_a_key_says_what_its_value_is():
    signature = make_secret("random base64", RNG).value

    def value(password, blob):
        variable = {"name": "DB_PASSWORD", "value": password}
        return {"password": password, "env": [variable], "signature": signature, "note": blob}

    assert redact(value('a "b" c', signature)) == value("REDACTED", "REDACTED")


def test_keys_that_differ_only_in_a_secret_keep_their_values():
    redacted = redact({TOKEN: 1, OTHER_TOKEN: 2, "REDACTED": 3})
    assert redacted == {"REDACTED (0)": 1, "REDACTED (1)": 2, "REDACTED": 3}


@pytest.mark.parametrize("unknown", [object(), numpy.array([TOKEN])], ids=["object", "strings"])
def test_an_object_that_cannot_be_searched_is_refused_by_a_redacted_path(unknown):
    with pytest.raises(UnsupportedValueError, match=r"at value\['REDACTED'\]\[1\]") as raised:
        redact({TOKEN: [0, unknown]})
    assert TOKEN not in str(raised.value)


def test_nesting_is_limited_to_256():
    value, expected = TOKEN, "REDACTED"
    for _ in range(256):
        value, expected = {"a": value}, {"a": expected}
    assert redact(value) == expected
    with pytest.raises(TooLargeError, match="256"):
        redact([value])


def test_a_value_that_contains_itself_is_refused():
    value = []
    value += [value, value]
    with pytest.raises(TooLargeError, match="contains itself"):
        redact(value)


@pytest.mark.parametrize("password", ["sésame42".encode(), b"s\xe9same42"])
def test_a_key_names_bytes_that_are_not_ascii_too(password):
    assert redact({"password": password}) == {"password": b"REDACTED"}
