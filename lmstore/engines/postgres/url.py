"""A store's URL: libpq's own form, plus a few options. No message here quotes a password."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote

from lmstore.errors import InvalidArgumentError

_DEFAULTS = {"schema": "lmstore", "timeout": "30", "pool_size": "8"}
_MAX_SCHEMA_BYTES = 63  # The server would cut a longer name short, and two stores would merge.
_MAX_TIMEOUT = 86_400
_HOST = r"(?:\[[^]@/?]*]|[^:@/?,[=]*)(?::[0-9]*)?"
_OPTION = r"[^@&=]*(?:=[^@&=]*)?"
# A URL that does not match has a misplaced delimiter, so any part of it may be the password.
_FORM = re.compile(
    r"(?P<scheme>[\w+]+://)(?:(?P<user>[^:@/?]*)(?::[^@/?]*)?@)?"
    rf"(?P<place>{_HOST}(?:,{_HOST})*(?:/[^@?=]*)?)(?:\?(?P<query>{_OPTION}(?:&{_OPTION})*))?"
)


class Url(NamedTuple):
    shown: str
    for_libpq: str
    schema: str
    timeout: float
    pool_size: int
    names_schema: bool  # If not, `schema` is the default.

    def __repr__(self) -> str:
        return f"Url({self.shown!r})"


def _parameters(form: re.Match[str]) -> list[str]:
    return [parameter for parameter in (form["query"] or "").split("&") if parameter]


def shown_url(text: str) -> str:
    if not (form := _FORM.fullmatch(text)):
        return re.split(r"[^\w+]", text, maxsplit=1)[0] + "://..."
    user = f"{form['user']}@" if form["user"] else ""
    schemas = [f"?{each}" for each in _parameters(form) if each.startswith("schema=")]
    return "".join([form["scheme"], user, form["place"], *schemas[:1]])


def parse_url(text: str) -> Url:
    if not (form := _FORM.fullmatch(text)) or not text.isprintable():
        raise InvalidArgumentError(
            "the URL is not of the form postgresql://user:password@host:port/database?option=value"
            ": join options with &, and percent-encode any @, /, ?, = or unprintable character "
            "within a part (@ is %40)"
        )
    given: dict[str, str] = {}
    libpq_parameters = []
    for parameter in _parameters(form):
        name, _, value = parameter.partition("=")
        if name in given:
            raise InvalidArgumentError(f"the URL gives {name} twice")
        if name in _DEFAULTS:
            given[name] = value
        else:
            libpq_parameters.append(parameter)
    schema, timeout, pool_size = (_DEFAULTS | given).values()
    try:
        name = unquote(schema, errors="strict")
    except UnicodeDecodeError:
        name = ""
    if not 1 <= len(name.encode()) <= _MAX_SCHEMA_BYTES or "\0" in name:
        raise InvalidArgumentError(
            f"the URL's schema must be 1 to {_MAX_SCHEMA_BYTES} bytes of UTF-8 without NUL, "
            f"not {schema!r}"
        )
    if name == "$user":
        raise InvalidArgumentError("the URL's schema cannot be $user, which stands for a role's")
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", timeout) or not 1 <= float(timeout) <= _MAX_TIMEOUT:
        raise InvalidArgumentError(
            f"the URL's timeout must be 1 to {_MAX_TIMEOUT} seconds, not {timeout!r}"
        )
    if not re.fullmatch("[0-9]{1,4}", pool_size) or int(pool_size) < 2:
        raise InvalidArgumentError(f"the URL's pool_size must be 2 to 9999, not {pool_size!r}")
    query = "?" + "&".join(libpq_parameters) if libpq_parameters else ""
    for_libpq = text[: form.end("place")] + query
    return Url(shown_url(text), for_libpq, name, float(timeout), int(pool_size), "schema" in given)
