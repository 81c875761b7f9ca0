"""Finds logins in URLs, other addresses, authorization headers, shell commands and SQL."""

import binascii
import re
from collections.abc import Iterator

from lmstore.redaction._randomness import is_placeholder, is_technical_name, looks_random
from lmstore.redaction._spans import Span

# A password may contain a quote before a letter, since such a quote cannot end a JSON string.
_IN_PASSWORD = r"""(?:[^\s"\\/]|\\+[^\s"\\nrt/]|\\*"(?=\w))"""
_NOT_A_PORT = r"(?!\d{1,5}/|\d{2,5}[?#,;')])"
_HOST = r"@(?!sha256:)(?=[\w\[$<{/%])"
_URL = re.compile(
    rf"""://[^\s"'\\/:\[?#]*:{_NOT_A_PORT}"""
    rf"(?:({_IN_PASSWORD}+){_HOST}|(?![$<{{%])((?:{_IN_PASSWORD}|/(?!/))+?)(?<!/){_HOST})"
)
# A token in the place of a URL's user.
_URL_TOKEN = re.compile(r"://([A-Za-z0-9]{20,})(?::|:x-oauth-basic)?@(?=\w)")
_GENERATED_USER = re.compile(r"[0-9][A-Za-z]+[0-9]+[A-Za-z]")
_CURL_USER = re.compile(
    rf"""-u(?:(?<= -u)|(?<= --u)ser)[ =]?(?:\\*["'])?[\w.@$-]{{1,64}}:"""
    rf"((?:(?!')(?:{_IN_PASSWORD}|/)){{3,}})"
)
_CURL_LOOKBACK = 500
_GO_ADDRESS = re.compile(r"@(?:tcp|unix)\(")  # user:password@tcp(host:3306)/database
_GO_LOGIN = re.compile(r"""(?<![\w.-])[\w.-]+:([^\s"'`\\/]{3,})\Z""")
_GO_LOOKBACK = 100
_SIGNED_URL = re.compile(rb"g=(?<=[?&;]sig=)([\w%+/]{40,}=?)")  # Azure's SAS URLs.

_BEARER = re.compile(rb"bearer(?: |%20|\t|\\+t)+([\w.~+/-]{6,}=*)")
_BASIC = re.compile(rb"basic +([a-z0-9+/]{6,}={0,2})")
_REGISTRY_LOGIN = re.compile(rb"""auth\\*"? ?[:=] ?\\*"?([a-z0-9+/]{8,}={0,2})""")  # Docker, npm.
_OTHER_SCHEME = re.compile(
    rb"""authorization\\*["']?\]? ?[:=,] ?(?:\\*["'](?:[a-z-]+ )?|[a-z-]+ )([\w.~+/-]{12,}=*)"""
)
_GENERATED = re.compile(
    r"[0-9][A-Za-z]|[A-Za-z][0-9]{2}|[0-9]{6}|^[A-Za-z]{20}|^(?=.{20})(?=.*[a-z][A-Z])"
)

_COMMAND_LOOKBACK = 200

# The pattern starts at `-p` and looks behind for the space, because `re` finds rare text faster.
_SHORT_FLAG = re.compile(
    r"-p(?<= -p)(?!(?:rint[0f]?|erm|ath|rune)\b)"  # Not the flags of `find /var/lib/mysql`.
    r"""( ?)(?:\\*["'](?=\w))?(?!\d+:\d)([^\s"'`\\;|&-][^\s"'`\\;|&]{2,})"""
)
_ARGUMENTS = r"(?: [^\n;|&\\]*)?\Z"
# MySQL's clients take `-pPASSWORD`. In `-p NAME`, the argument is a database.
_JOINED_FLAG_COMMAND = re.compile(rf"(?:mysql|mariadb)(?:dump|admin)?{_ARGUMENTS}")
_SPACED_FLAG_COMMAND = re.compile(rf"sshpass \Z|(?:docker|podman|az|oc) login{_ARGUMENTS}")

_SQL_STRING = rb" '([^'\"\\\n]{3,200})'"
_SQL_PASSWORDS = [re.compile(word + _SQL_STRING) for word in (rb"password", rb"identified by")]
_SQL_STATEMENT = re.compile(rb"(?:create|alter) (?:user|role) |grant all")


def find_connection_secrets(text: str, lowered: bytes) -> Iterator[Span]:
    for url in _URL.finditer(text):
        group = 1 if url[1] else 2
        if not is_placeholder(url[group]):
            yield url.span(group)
    for url in _URL_TOKEN.finditer(text):
        if _GENERATED_USER.search(url[1]) or looks_random(url[1]):
            yield url.span(1)
    for user in _CURL_USER.finditer(text):
        command = text[max(user.start() - _CURL_LOOKBACK, 0) : user.start()].rpartition("\n")[2]
        if "curl" in command and not is_placeholder(user[1]):
            yield user.span(1)
    for address in _GO_ADDRESS.finditer(text):
        login = _GO_LOGIN.search(text, max(address.start() - _GO_LOOKBACK, 0), address.start())
        if login and not is_placeholder(login[1]):
            yield login.span(1)
    for signature in _SIGNED_URL.finditer(lowered):
        yield signature.span(1)
    for header in (*_BEARER.finditer(lowered), *_OTHER_SCHEME.finditer(lowered)):
        token = text[header.start(1) : header.end(1)].rstrip(".")
        generated = _GENERATED.search(token) or looks_random(token)
        if generated and not is_placeholder(token) and not is_technical_name(token):
            yield header.start(1), header.start(1) + len(token)
    for header in (*_BASIC.finditer(lowered), *_REGISTRY_LOGIN.finditer(lowered)):
        if _encodes_a_login(text[header.start(1) : header.end(1)]):
            yield header.span(1)


def _encodes_a_login(encoded: str) -> bool:
    try:
        login = binascii.a2b_base64(encoded)
    except binascii.Error:
        return False
    return b":" in login and login.isascii() and login.decode().isprintable()


def find_command_passwords(text: str, lowered: bytes) -> Iterator[Span]:
    for flag in _SHORT_FLAG.finditer(text):
        command = _SPACED_FLAG_COMMAND if flag[1] else _JOINED_FLAG_COMMAND
        is_password = command.search(text, max(flag.start() - _COMMAND_LOOKBACK, 0), flag.start())
        if is_password and not is_placeholder(flag[2]):
            yield flag.span(2)
    for form in _SQL_PASSWORDS:
        for clause in form.finditer(lowered):
            start = max(clause.start() - _COMMAND_LOOKBACK, 0)
            before = lowered[start : clause.start()].rpartition(b"\n{")[2]
            if _SQL_STATEMENT.search(before) and not is_placeholder(text[slice(*clause.span(1))]):
                yield clause.span(1)
