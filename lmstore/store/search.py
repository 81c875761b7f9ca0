"""`store.search`: finds a phrase in the newest state of every id."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, islice
from typing import TYPE_CHECKING, NamedTuple

from lmstore.codec.keys import check_limit, encode_id
from lmstore.codec.phrase import Phrase
from lmstore.codec.public_names import publish
from lmstore.codec.text import texts_in
from lmstore.errors import CorruptError, InvalidArgumentError, InvalidIdError
from lmstore.extension.scanner import Scanner
from lmstore.extension.view import damaged_key
from lmstore.store.kinds import KINDS

if TYPE_CHECKING:
    from lmstore.store.store import Store

_IDS_PER_SCAN = 256


@dataclass(frozen=True, kw_only=True)
class Match:
    """A message that holds the text, or with an `index` of None, anything else under that id.

    `kind` and `id` are as the command gives them. `excerpt` is the first occurrence, with up to 60
    characters on each side.
    """

    kind: str
    id: str
    index: int | None
    excerpt: str


class Searched(NamedTuple):
    """One step of a search: an id's matches or its damage, or neither if none may match."""

    kind: str
    matches: list[Match]
    damage: CorruptError | None = None


def search_steps(
    store: Store, phrase: Phrase, kind: str | None = None, prefix: str = ""
) -> Iterator[Searched]:
    """Search kind by kind, and id by id. Each step is short, so a caller can stop between any two.

    The store must have no `types`.
    """
    if kind is not None and not (isinstance(kind, str) and kind in KINDS):
        raise InvalidArgumentError(f"kind must be None or one of {', '.join(KINDS)}, not {kind!r}")
    encode_id(prefix, "prefix", 0)
    store._db.check_open()
    kinds = [KINDS[kind]] if kind else KINDS.values()
    scanners = (each.load(each.scanner)(store, each.name) for each in kinds)
    return (step for scanner in scanners for step in _search_kind(scanner, phrase, prefix))


def _search_kind(scanner: Scanner, phrase: Phrase, prefix: str) -> Iterator[Searched]:
    ids: list[str] = []
    damage = None
    listing = _listing(scanner, prefix)
    while True:
        try:
            ids += islice(listing, _IDS_PER_SCAN - len(ids))
        except CorruptError as error:  # This ends the listing. `ids` keeps those that came before.
            damage = error
        if not ids:
            break
        verdicts = scanner.scan(ids, phrase.may_be_in)
        for id in compress(ids, verdicts):
            try:
                step = Searched(scanner.kind, _matches(scanner, id, phrase))
            except CorruptError as error:
                step = Searched(scanner.kind, [], error)
            yield step
        del ids[: len(verdicts)]
        yield Searched(scanner.kind, [])
    if damage:
        yield Searched(scanner.kind, [], damage)


def _listing(scanner: Scanner, prefix: str) -> Iterator[str]:
    with suppress(InvalidIdError):  # No id of this kind can start with the prefix.
        for id in scanner.ids(prefix):
            # A key that is no longer UTF-8 is listed with U+FFFD, so as an id that nothing has.
            # Unlike an id that was deleted just now, it is then listed again.
            start, is_suspect, _ = id.partition("\ufffd")
            if is_suspect and not scanner.holds(id) and id in scanner.ids(start):
                raise damaged_key(id)
            yield id


def _matches(scanner: Scanner, id: str, phrase: Phrase) -> list[Match]:
    if not (detail := scanner.read(id)):
        return []
    return [
        Match(kind=scanner.kind, id=id, index=index, excerpt=excerpt)
        for index, value in [*enumerate(detail.messages), (None, scanner.beside_messages(detail))]
        if (excerpt := next(filter(None, map(phrase.excerpt, texts_in(value))), None))
    ]


def match_pages(steps: Iterator[Searched], limit: int | None) -> Iterator[list[Match]]:
    """Yield up to `limit` matches. Damage is raised after them, so that it hides none."""
    check_limit(limit)

    def pages(left: int | None) -> Iterator[list[Match]]:
        damage = None
        while left != 0 and (step := next(steps, None)):
            damage = damage or step.damage
            yield (page := step.matches[:left])
            left = left and left - len(page)
        if damage:
            raise damage

    return pages(limit)


publish("lmstore", Match)
