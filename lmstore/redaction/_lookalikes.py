"""Recognizes code and tool output that has the form of a secret's assignment, and holds none."""

import re
from typing import cast

from lmstore.redaction._literals import MAX_EXAMINED, Assignment


def _form(**patterns: str) -> list[tuple[int, re.Pattern[str]]]:
    """A form matches if each pattern is found in the `Assignment` field that its keyword names."""
    return [(Assignment._fields.index(name), re.compile(p)) for name, p in patterns.items()]


_TEST_NAME = (
    r"(?:Test|Example|Fuzz)_?[A-Z]\w*[a-z]{2}|test_[a-z]|[\w./-]+\.(?:sh|test|go|py|[jt]s|c)\b"
)
# A value that matches a form is not redacted, so keep each form narrow, and add the closest real
# secret to NEAR_LOOKALIKES in benchmarks/made_up_secrets.py.
_FORMS = (
    # Test results, and passes of an algorithm: `PASS: t/sha256.sh`, `forward_pass = conv3x3`.
    _form(name=r"\APASS\Z", separator=r"\A: ", value=rf"\A(?:{_TEST_NAME})"),
    _form(name=r"(?i)(?:first|second|forward|backward|render)_?pass\Z"),
    # Line numbers: `bin/reset-password:120:5:`, `LoginTest.checksPassword:142`.
    _form(separator=r"\A:\Z", lead=r"[\w.]/\Z", value=r"\A\d{1,5}(?::|\Z)", trail=r"\A(?!@)"),
    _form(separator=r"\A:\Z", name=r"Tests?\.", value=r"\A\d{1,5}(?:->|\Z)"),
    # Files and addresses: `/etc/passwd:root:x:0`, `PWD=/app`, an AWS secret's ARN.
    _form(name=r"\Apasswd\Z", lead=r"/etc/\Z", separator=r"\A:\Z", value=r"\A[\w-]+:x:"),
    _form(name=r"\A(?:OLD)?PWD\Z", lead=r"(?<!;)(?<!; )\Z", value=r"\A/[A-Z]?[a-z]{3,}\d*(?:/|\Z)"),
    _form(name=r"\Asecret\Z", lead=r":\d{12}:\Z"),
    # A host and its port, an image and its tag, and a Maven artifact: `http://secret:8080/`.
    _form(separator=r"\A:\Z", lead=r"://\Z", value=r"\A\d{2,5}(?:/[^@]*)?\Z"),
    _form(separator=r"\A:\Z", lead=r"\w[/:]\Z", value=r"\A(?:jar:|pom:|v)?\d+\.\d+\.\d[\w.:-]*\Z"),
    # A URL's user: `https://x-access-token:...@host`. The rule for URLs replaces the password.
    _form(separator=r"\A:\Z", lead=r"://\Z", value=r"\A[^#?,;')/]+@\w"),
    # The name of a key's file or of a script: `certs/server2024.key`.
    _form(value=r"\A(?:[a-z-]+ )?[\w./-]+(?:\.pem|\.p12|\.json|/[\w-]+\.(?:key|sh|py|[jt]s))\Z"),
    # Versions in manifests and lock files, and timestamps.
    _form(value=r"\A(?:[\^~v]|[<>]=?)?\d{1,4}\.\d{1,4}\.\d{1,4}(?:\Z|-[a-z]+[.\d]*\Z|\(@?[a-z])"),
    _form(value=r"\A(?:workspace:[*^~]|\d{4}-\d\d-\d\dT[\d:.+-]+Z?)\Z"),
    # Numeric constants: `SET_PASSWORD = 0x1f`, `ERROR_BAD_PASSWORD = 1326,`.
    _form(name=r"\A[A-Z0-9_]{5,}\Z", separator=" =", value=r"\A-?0x[0-9a-fA-F]{1,8}[uUlL]*\Z"),
    _form(name=r"\A[A-Z0-9]+_\w+\Z", separator=" =", value=r"\A-?\d{1,5}\Z", trail=r"\A[,;]"),
    # An address or a mask, in a debugger's output or in code: `token: 0x7ffee4b2c8a0`.
    _form(name=r"(?i)(?:token|secret|key)\Z", value=r"\A0x[0-9a-fA-F]{1,12}(?:\Z| [&|^<>])"),
    # The shell: `${DB_PASSWORD:?not set}`, `${DB_PASSWORD:+set}`, "PASSWORD=`cat file`".
    _form(lead=r"\$\{\Z", separator=r"\A:\Z", value=r"\A(?:[?+]|-\$[A-Z{(]|\d\d?:\d\d?\Z)"),
    _form(separator=r"\A=\Z", trail=r"\A`", value=r"\A[a-z]+ .*[/$|-]"),
    # A conditional expression: `hidden ? "password" : "text"`.
    _form(lead=r"""\? \\*["']\Z""", separator=r"""["'] :"""),
    # A type or a validator's message: `"password": "string"`, `"password": "is too short"`.
    _form(value=r"\A(?:[Ss]tring|[Rr]equired|Optional\[\w+\])\Z"),
    _form(value=r"\A(?:[Mm]ust (?:be|contain|have|not)|[Cc]an(?:not|'t) be|is (?:too|required))\b"),
    # The name of a header, property or action: `X-API-Key`, `app.db.password`, `auth/setPassword`.
    _form(value=r"\AX(?:-[A-Z][A-Za-z]+)*-(?:Key|Secret|Password)\Z"),
    _form(value=r"\A(?:(?!secret)[a-z]+\.){2,}password\Z|\A[a-z]+/[a-z]+Password\Z"),
    # A name whose value is a message or another object's name: `ErrBadPassword`, `tlsSecret`.
    _form(
        name=r"\A(?:[Ee]rr(?:or)?[A-Z_]|ERR(?:OR)?_|(?:forgot|show|hide)_?[Pp]assword)"
        r"|(?:[Pp]ull|existing|tls)Secret\W*\Z",
        value=r"\A[A-Za-z_ .!?-]+(?:-v?\d{1,4})?\Z",
    ),
    # Keys that identify: `CACHE_KEY=deps-v2-20240115`, and a public key's fingerprint.
    _form(name=r"(?:CACHE|SORT|PARTITION)_KEY\W*\Z", value=r"\A(?:v\d[_:-])?[a-z]{3,}[_:-]"),
    _form(name=r"\AGPG_KEY\W*\Z", value=r"\A[0-9A-F]{40}\Z"),
)


def is_lookalike(assignment: Assignment) -> bool:
    if len(assignment.value) > MAX_EXAMINED:
        return False  # Some patterns backtrack, so this limit keeps the time linear.
    for form in _FORMS:
        for field, pattern in form:
            if not pattern.search(cast("str", assignment[field])):
                break
        else:
            return True
    return False
