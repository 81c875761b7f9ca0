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
from lmstore.errors import CorruptError, InvalidArgumentError, InvalidIdError
from lmstore.extension.scanner import Scanner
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
    """One step of a search: every id up to this one has now been searched."""

    kind: str
    id: str
    matches: list[Match]
    damage: CorruptError | None = None


def search_steps(
    store: Store,
    phrase: Phrase,
    kind: str | None = None,
    prefix: str = "",
    after: tuple[str, str] | None = None,
) -> Iterator[Searched]:
    """Search kind by kind, and id by id. Each step is short, so a caller can stop between any two.

    The store must have no `types`. To go on from a step, pass its kind and id as `after`.
    """
    if kind is not None and not (isinstance(kind, str) and kind in KINDS):
        raise InvalidArgumentError(f"kind must be None or one of {', '.join(KINDS)}, not {kind!r}")
    encode_id(prefix, "prefix", 0)
    store._db.check_open()
    names = [kind] if kind else list(KINDS)
    if after:
        names = names[names.index(after[0]) :]

    def steps() -> Iterator[Searched]:
        for each in map(KINDS.__getitem__, names):
            start = after[1] if after and after[0] == each.name else None
            scanner = each.load(each.scanner)(store, each.name)
            yield from _search_kind(scanner, phrase, prefix, start)

    return steps()


def _search_kind(
    scanner: Scanner, phrase: Phrase, prefix: str, after: str | None
) -> Iterator[Searched]:
    ids: list[str] = []
    damage = None
    listing = _listing(scanner, prefix, after)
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
                step = Searched(scanner.kind, id, _matches(scanner, id, phrase))
            except CorruptError as error:
                step = Searched(scanner.kind, id, [], error)
            yield step
        after, ids = ids[len(verdicts) - 1], ids[len(verdicts) :]
        yield Searched(scanner.kind, after, [])
    if damage:
        yield Searched(scanner.kind, after or "", [], damage)


def _listing(scanner: Scanner, prefix: str, after: str | None) -> Iterator[str]:
    with suppress(InvalidIdError):  # No id of this kind can start with the prefix.
        yield from scanner.ids(prefix, after)


def _matches(scanner: Scanner, id: str, phrase: Phrase) -> list[Match]:
    if not (detail := scanner.read(id)):
        return []
    return [
        Match(kind=scanner.kind, id=id, index=index, excerpt=excerpt)
        for index, value in [*enumerate(detail.messages), (None, scanner.beside_messages(detail))]
        if (excerpt := next(filter(None, map(phrase.excerpt, scanner.texts(value))), None))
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
