import base64
import hashlib
import json
import random
import string
import textwrap
import uuid

import pytest

from lmstore.redaction import redact

RNG = random.Random(0)
RANDOM = "".join(RNG.choices(string.ascii_letters + string.digits, k=40))
BLOB = base64.b64encode(RNG.randbytes(600)).decode()
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n\0" + RNG.randbytes(3000)).decode()


def assert_spared(text):
    for _ in range(3):
        assert redact(text) == text
        text = json.dumps({"text": text})


@pytest.mark.parametrize(
    "text",
    [
        f"commit {hashlib.sha1(b'').hexdigest()}",
        f"image@sha256:{hashlib.sha256(b'').hexdigest()}",
        f"docker://python:3@sha256:{hashlib.sha256(b'').hexdigest()}",
        str(uuid.UUID(int=RNG.getrandbits(128))),
        f"toolu_01{RANDOM} msg_01{RANDOM} call_{RANDOM} chatcmpl-{RANDOM}",
        json.dumps({"id": RANDOM, "requestId": RANDOM, "next_page_token": RANDOM}),
        json.dumps({"signature": BLOB, "thoughtSignature": BLOB, "encrypted_content": BLOB}),
        json.dumps({"type": "redacted_thinking", "data": BLOB}),
        f"data:image/avif;base64,{BLOB}",
        PNG,
        f"{PNG}/AIza{BLOB}",
        textwrap.fill(PNG, 76),
        f"-----BEGIN CERTIFICATE-----\n{textwrap.fill(BLOB, 64)}\n-----END CERTIFICATE-----",
        f"ssh-ed25519 AAAAC3NzaC1{RANDOM} me",
        f"sha512-{BLOB[:86]}==",
        f"/var/cache/build/{RANDOM}/output",
        f"{RANDOM}.png",
        string.ascii_letters + string.digits,
    ],
    ids=lambda text: text[:16],
)
def test_ids_hashes_paths_and_media_stay(text):
    assert_spared(text)


@pytest.mark.parametrize(
    "text",
    [
        "password = get_password()",
        'password = os.environ["DB_PASSWORD"]',
        "self.password = password",
        "connect(user=user, password=pw)",
        "connect(password=args.password2)",
        "def login(password: str, token: Optional[str] = None):",
        "    password: SecretStr\n",
        'input("Password: ") or fail("none")',
        'url = "?password=" + quote(value) + "&x=1"',
        "if password1 != password2 or password == other:",
        'PASSWORD = "password"',
        'token = "Identifier"',
        "api_key = process.env.OPENAI_API_KEY",
        'api_key="OPENAI_API_KEY"',
        "secret = base64.b64decode(value)",
        "PWD=/home/ada/project",
        "max_tokens=100000000, bypass=abc123def",
        '{"password": null, "token": 123456789, "prompt": "Password:", "next": "word"}',
        '{"password": "Enter a password"}',
        "The password is incorrect. Use Bearer authentication or basic validation.",
        "http://localhost:8080/users/ada@example.com",
        "The API key is missing. API key: required. Access key is case-sensitive.",
        "ssh://continuousintegration2024@example.com",
        "mysql -u root -p app && mkdir -p build/out",
        "docker run -p 3306:3306 mysql && sshpass -f file ssh -p 2222 host",
        "docker run mysql -p3306:3306",
        'fields = ("user", "password", "email")',
        'check("DB_PASSWORD", "DB_USER")',
        "the password 'field' is identified by 'name' here",
        "cache-key-" + "0a1b2c3d" * 4,
        "docker run -u 1000:1000 image",
        "sk-learn-compatible-estimators-and-more",
        "test_Base64Encoder_handles_UTF8_and_Latin1_input",
        'if line == "-----BEGIN ' + 'PRIVATE KEY-----": parse(line)',
    ],
)
def test_code_and_prose_stay(text):
    assert_spared(text)


@pytest.mark.parametrize(
    "placeholder",
    [
        "${TOKEN}",
        "$TOKEN",
        "${{ secrets.TOKEN }}",
        "{{ token }}",
        "{token}",
        "$(cat token)",
        "%TOKEN%",
        "%(token)s",
        "<your-token>",
        "YOUR_TOKEN_HERE",
        "********",
        "xxxxxxxx",
        "sk-...",
        "[REDACTED]",
    ],
)
def test_placeholders_stay(placeholder):
    for place in ("PASSWORD=#", 'password: "#"', "Authorization: Bearer #", "pg://me:#@db"):
        assert_spared(place.replace("#", placeholder))
