"""`View`: how a tool lists, reads and deletes one kind of data, without its framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from lmstore.codec.json_form import to_form
from lmstore.errors import CorruptError, InvalidArgumentError, InvalidIdError
from lmstore.extension.key_space import AnyStore, key_space
from lmstore.util.wording import format_time

IDS_PER_PAGE = 256


class Preview(NamedTuple):
    """A stored value, of which a listing shows as much as fits."""

    value: Any


class ListRow(NamedTuple):
    """One id in a listing. `facts` are for programs, and `description` is for people."""

    updated_at: datetime | None
    facts: dict[str, Any]
    description: str | Preview


class Section(NamedTuple):
    title: str
    body: Any
    is_conversation: bool = False


class Detail(NamedTuple):
    """All that one id holds. `facts` describe it, and `contents` are its stored values by name."""

    heading: str
    facts: dict[str, Any]
    contents: dict[str, Any]
    sections: list[Section] | None = None  # For display, if `contents` do not read well as is.

    @classmethod
    def updated(cls, at: datetime, contents: dict[str, Any], **facts: Any) -> Detail:
        return cls(format_time(at), {"updated_at": at, **facts}, contents)

    @property
    def messages(self) -> list[Any]:
        messages: list[Any] = self.contents.get("messages", [])
        return messages

    @property
    def state(self) -> dict[str, Any]:
        """The contents but for the messages, and for what is no part of one checkpoint.

        Pending writes belong to the step after their checkpoint, and namespaces to the thread.
        """
        others = "messages", "pending_writes", "namespaces"
        return {name: value for name, value in self.contents.items() if name not in others}

    def to_sections(self) -> list[Section]:
        """Return what there is to show. The conversation's own messages have no title."""
        if self.sections:
            return self.sections
        if len(self.contents) == 1 and "messages" not in self.contents:
            return [Section("", *self.contents.values())]
        return [
            Section("", body, True) if name == "messages" else Section(name, body)
            for name, body in self.contents.items()
            if body is not None and not (isinstance(body, dict | list) and not body)
        ]


class MessageSlice(NamedTuple):
    """Consecutive messages of a conversation of `total`. The first has the index `start`."""

    start: int
    messages: list[Any]
    total: int

    @classmethod
    def of(cls, messages: list[Any], bounds: slice) -> MessageSlice:
        return cls(range(len(messages))[bounds].start, messages[bounds], len(messages))


class View(ABC):
    """An integration subclasses this, and names the class in its entry of the registry of kinds.

    Writers run meanwhile, so `describe` and `read` return None for an id that has been deleted.
    """

    noun: str  # What one id names, such as "ADK session".
    has_namespaces = False

    def __init__(self, store: AnyStore, kind: str) -> None:
        self.store = store
        self.kind = kind
        self.collections = key_space(store, kind)
        self.db = self.collections.db

    @abstractmethod
    def ids(self, prefix: str, after: str | None = None) -> Iterator[str]: ...

    @abstractmethod
    def has(self, id: str) -> bool:
        """Return whether the id exists, however damaged its data is."""

    @abstractmethod
    def describe(self, id: str) -> ListRow | None: ...

    @abstractmethod
    def read(self, id: str) -> Detail | None: ...

    @abstractmethod
    def delete(self, id: str) -> None: ...

    def holds(self, id: str) -> bool:
        """Like `has`, for an id that may be valid only in another kind."""
        try:
            return self.has(id)
        except InvalidIdError:
            return False

    def first_under(self, prefix: str) -> str | None:
        try:
            return next(self.ids(prefix), None)
        except InvalidIdError:
            return None

    def count(self, prefix: str) -> int:
        return sum(1 for _ in self.ids(prefix))

    def recent(self, prefix: str, limit: int, where: dict[str, Any]) -> list[str] | None:
        """Return the most recently written ids whose metadata matches, or None if it cannot."""
        return None

    def namespaces(self, id: str) -> list[str]:
        return []

    def use_namespace(self, id: str, namespace: str) -> bool:
        """Restrict the view to one of an id's namespaces. Return False if it has no such one."""
        return False

    def delete_prefix(self, prefix: str) -> int:
        return self.delete_each(self.ids(prefix))

    def delete_each(self, ids: Iterable[str]) -> int:
        count = 0
        for id in ids:
            self.delete(id)
            count += 1
        return count

    def cleanup_old(self, days: float, prefix: str, dry_run: bool) -> int:
        """Delete whatever was last written over `days` ago, and return how many ids that is."""
        raise InvalidArgumentError(f"a {self.noun} is not deleted by its age")

    def to_json(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return stored values in the form that they have in an export."""
        pack = self.db.codec.pack_fields  # A list of messages or a state is one level deeper.
        return {name: to_form(pack(value, name)) for name, value in values.items()}


class ConversationView(View):
    """A view whose ids hold messages, which can be followed as they are written."""

    @abstractmethod
    def changes(self, id: str, seen: str | None) -> Iterator[tuple[str, list[Any]]]:
        """Yield each version after the one `seen`, or else the newest, with its messages."""

    @abstractmethod
    def messages(self, id: str, bounds: slice) -> MessageSlice | None:
        """Return `read(id).messages[bounds]`, at the cost of the slice where the layout allows."""

    def last_messages(self, id: str, count: int) -> tuple[int, list[Any]]:
        """Return the index of the first of the newest version's last messages, and those."""
        found = self.messages(id, slice(-count, None)) if count else None
        return (found.start, found.messages) if found else (0, [])


def paged(page: Callable[..., list[str]], prefix: str, after: str | None) -> Iterator[str]:
    while ids := page(prefix, after=after, limit=IDS_PER_PAGE):
        if ids[-1] == after:  # Its key sorts after the id that it is listed as.
            raise damaged_key(ids[-1])
        yield from ids
        after = ids[-1]


def damaged_key(id: str) -> CorruptError:
    return CorruptError("its key is not UTF-8", id)


def escape_slashes(name: str) -> str:
    """Escape a name so that it can be joined with slashes. `urllib.parse.unquote` undoes it."""
    return name.replace("%", "%25").replace("/", "%2F")
