import json
import random
import re

import pytest

from benchmarks.made_up_secrets import SPELLINGS, make_secret
from lmstore.errors import InvalidArgumentError
from lmstore.redaction import redact

TOKEN = make_secret("GitHub", random.Random(0)).value


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_pattern_sees_decoded_text(spelling):
    line = '{"a":"' + SPELLINGS[spelling]('see\nacme/"42" now') + '"}'
    text = json.loads(redact(line, patterns=[r'\bacme/"\d+"']))["a"]
    if "JSON in JSON" in spelling:
        text = json.dumps(json.loads(text)).replace("\\n", "\n")
    assert "see\nREDACTED now" in text


def test_a_pattern_stays_inside_json_strings():
    line = '{"a":"pin 1234","n":1234}\n'
    assert redact(line + "pin 1234", patterns=[r"\d{4}\S*"]) == (
        '{"a":"pin REDACTED","n":1234}\npin REDACTED'
    )


def test_a_pattern_finds_escaped_text_in_a_line_that_was_cut_off():
    assert redact(b'{"a":"caf\\u00e9-7 an', patterns=[r"café-\d"]) == b'{"a":"REDACTED an'


def test_a_group_named_secret_narrows_the_match():
    pattern = re.compile(r"pin (?P<secret>\d+)", re.IGNORECASE)
    assert redact({"a": ["PIN 1234"]}, patterns=[pattern]) == {"a": ["PIN REDACTED"]}


def test_a_pattern_that_matches_the_marker_or_nothing_is_harmless():
    assert redact("a WXYZ b REDACTED", patterns=["[A-Z]{4}", "q*"]) == "a REDACTED b REDACTED"


def test_exempt_fields_keep_everything_under_them():
    def value(other):
        return {"keep": TOKEN, "in": {"keep": [{"a": "]"}, TOKEN], "keeper": other}, "z": other}

    before, after = value(TOKEN), value("REDACTED")
    for _ in range(4):
        assert redact(before, exempt_fields=["keep"]) == after
        before, after = json.dumps(before), json.dumps(after)


def test_an_exempt_field_that_was_cut_off_hides_nothing():
    text = f'{{"keep":["{TOKEN}",\n{{"a":"{TOKEN}"}}]}}'
    assert redact(text, exempt_fields=["keep"]) == text.replace(TOKEN, "REDACTED")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patterns": TOKEN}, "patterns must be a list, found str"),
        ({"patterns": None}, "patterns must be a list, found NoneType"),
        ({"patterns": [TOKEN.encode()]}, r"patterns\[0\] must be a str"),
        ({"patterns": ["a", f"(?P={TOKEN})"]}, r"patterns\[1\] is not a valid .* position 4"),
        ({"patterns": ["a{99999999999999999999}"]}, "too large"),
        ({"exempt_fields": "keep"}, "exempt_fields must be a list"),
        ({"exempt_fields": [1]}, r"exempt_fields\[0\] must be a str, found int"),
    ],
)
def test_a_bad_option_is_named_but_not_quoted(options, message):
    with pytest.raises(InvalidArgumentError, match=message) as raised:
        redact("text", **options)
    assert TOKEN not in str(raised.value)
    assert raised.value.__context__ is None


def test_a_pair_that_is_named_like_an_exempt_field_is_not_exempt():
    pair, clean = ({"name": "fixture", "value": value} for value in (TOKEN, "REDACTED"))
    assert redact(pair, exempt_fields=["fixture"]) == clean
    assert redact(json.dumps(pair), exempt_fields=["fixture"]) == json.dumps(clean)
