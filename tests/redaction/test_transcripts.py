import json
import random
import subprocess
import sys

import pytest

from benchmarks.made_up_secrets import OTHERS, VENDORS, make_secret, make_secrets
from lmstore.redaction import redact

TOKEN = make_secret("GitHub", random.Random(0)).value.encode()
SECRETS = [secret.text for secret in make_secrets(VENDORS | OTHERS, 1)]
# Pieces that lead a rule up to the edge of a string or an escape.
PIECES = [
    *"\"\"''`\\\\\n\t\b :=,;@/{}[]é😀",
    *("password", "password=", "password='", 'password: "', "API_KEY=", "token: ", "--password "),
    *(
        "mysql -p",
        "sshpass -p ",
        "CREATE USER a PASSWORD '",
        "@tcp(",
        "('A_PASSWORD',",
        "Pwd={",
        "abc1Q~",
    ),
    *("db://u:", "@host", "Bearer ", "curl -u a:", "hunter2", "n", "u0041", "\\u0022", "REDACTED"),
    *("-----BEGIN " + "PRIVATE KEY-----", "-----END " + "PRIVATE KEY-----", "pm_" + "a1" * 18),
]


class Nested(list):
    """A value that is written as JSON inside a string."""


def random_text(rng):
    pieces = (rng.choice(SECRETS if rng.random() < 0.08 else PIECES) for _ in range(9))
    return "".join(list(pieces)[: rng.randrange(10)])


def random_value(rng, depth=0):
    kind = rng.randrange(8 if depth < 3 else 4) if depth else 4
    if kind < 3:
        return random_text(rng)
    if kind == 3:
        return rng.choice([None, True, 10**24, -1.5e30])
    children = [random_value(rng, depth + 1) for _ in range(rng.randrange(1, 4))]
    if kind < 6:
        return {f"{i}{random_text(rng)}": child for i, child in enumerate(children)}
    return children if kind == 6 else Nested(children)


def write(value, rng):
    """Write JSON as some writer might, with any of the escapes that it allows."""
    comma, colon = rng.choice([(",", ":"), (", ", ": ")])
    if isinstance(value, Nested):
        return write(write(list(value), rng), rng)
    if isinstance(value, list):
        return f"[{comma.join(write(item, rng) for item in value)}]"
    if isinstance(value, dict):
        return f"{{{comma.join(write(k, rng) + colon + write(v, rng) for k, v in value.items())}}}"
    if isinstance(value, str) and rng.random() < 0.2:
        escape = {c: f"\\u{ord(c):04X}" for c in rng.sample('"\\/=:\nanu0', 4)}
        return '"' + "".join(escape.get(c) or json.dumps(c)[1:-1] for c in value) + '"'
    return json.dumps(value, ensure_ascii=rng.random() < 0.5)


def assert_same_shape(text, original):
    def compare(found, value):
        if isinstance(value, Nested):
            if found != "REDACTED":  # As the value of a "password", it goes whole.
                assert_same_shape(found, list(value))
        elif isinstance(value, dict):
            for (_, item), before in zip(found, value.values(), strict=True):
                compare(item, before)
        elif isinstance(value, list):
            for item, before in zip(found, value, strict=True):
                compare(item, before)
        else:
            assert isinstance(found, str) if isinstance(value, str) else found == value

    compare(json.loads(text, object_pairs_hook=list), original)


@pytest.mark.parametrize("patterns", [(), (r"hunter\S*", r"\d{24}")], ids=["built in", "patterns"])
def test_json_keeps_its_shape_at_every_depth(patterns):
    rng = random.Random(0)
    changed = 0
    for _ in range(400):
        value = random_value(rng)
        line = write(value, rng)
        redacted = redact(line, patterns=patterns)
        assert_same_shape(redacted, value)
        assert redact(redacted, patterns=patterns) == redacted
        changed += redacted != line
    assert changed > 100


def test_redacting_any_text_twice_changes_nothing_more():
    rng = random.Random(1)
    for _ in range(2000):
        redacted = redact(random_text(rng) + random_text(rng))
        assert redact(redacted) == redacted


def test_a_transcript_that_grows_keeps_its_earlier_lines():
    rng = random.Random(2)
    lines = [write(random_value(rng), rng).encode() + b"\n" for _ in range(300)]
    assert redact(b"".join(lines)) == b"".join(map(redact, lines))


def test_a_log_that_grows_through_a_private_key_keeps_its_earlier_lines():
    lines = f"a\n{make_secret('private key', random.Random(0)).text}\nb\n".splitlines(True)
    whole = redact("".join(lines))
    assert whole == "a\nREDACTED\nb\n"
    assert all(whole.startswith(redact("".join(lines[:n]))) for n in range(len(lines)))


@pytest.mark.parametrize(
    "template",
    [
        b'\xef\xbb\xbf{ "b" :1.50,\t"a":"\\u00E9\\/ @" }\r\n\r\n{"a":1,"a":2}',
        b'{"a":"caf\xe9 \x00\xff @ \xc3"}\n',
        b"\xff\xfe damaged @",
        b'{"a":"whole"}\n{"a":"cut off @',
        b'{"a":"cut off @ \\u00',
        b"not JSON: @\n" + bytes(range(256)),
    ],
)
def test_all_other_bytes_stay(template):
    assert redact(template.replace(b"@", TOKEN, 1)) == template.replace(b"@", b"REDACTED", 1)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_with_a_byte_order_mark_is_redacted_even_if_cut_off(encoding):
    text = f"\ufeffé {TOKEN.decode()} end"
    assert redact(text.encode(encoding)[:-1]) == "\ufeffé REDACTED end".encode(encoding)[:-1]


def test_text_keeps_its_lone_surrogates():
    assert redact(f"\ud800İ {TOKEN.decode()} \udfff") == "\ud800İ REDACTED \udfff"


def test_importing_loads_no_rules():
    program = "import sys, lmstore.redaction; print([m for m in sys.modules if 'redaction._' in m])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
