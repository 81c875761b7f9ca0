"""A request's parameters, checked, and the view and the checkpoint that they name."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import TypeVar

from lmstore.errors import InvalidArgumentError, NotFoundError
from lmstore.extension.checkpoint_view import CheckpointView
from lmstore.extension.view import View
from lmstore.store.kinds import KINDS
from lmstore.store.store import Store

T = TypeVar("T")

_INTEGER = re.compile(r"-?[0-9]{1,15}")


def view_of(store: Store, kind: str) -> View:
    view: View = KINDS[kind].load(KINDS[kind].view)(store, kind)
    return view


def _integer(name: str, text: str, least: int | None) -> int:
    if not _INTEGER.fullmatch(text) or (least is not None and int(text) < least):
        raise InvalidArgumentError(f"{name} must be a whole number, not {text!r}")
    return int(text)


class Query:
    """`is_abandoned` says whether the page has stopped waiting for the answer."""

    def __init__(
        self, store: Store, parameters: Mapping[str, str], is_abandoned: Callable[[], bool]
    ) -> None:
        self.store = store
        self.is_abandoned = is_abandoned
        self._parameters = parameters

    def text(self, name: str) -> str:
        return self._parameters.get(name, "")

    def number(self, name: str, default: int = 0, least: int | None = 0) -> int:
        return _integer(name, text, least) if (text := self.text(name)) else default

    def numbers(self, name: str) -> list[int]:
        """Return a list that is written with dots between its numbers."""
        return [_integer(name, text, 0) for text in self.text(name).split(".") if text]

    def choice(self, name: str, choices: Collection[str]) -> str:
        if (text := self.text(name)) not in choices:
            raise InvalidArgumentError(f"{name} must be one of {', '.join(choices)}, not {text!r}")
        return text

    @property
    def id(self) -> str:
        return self.text("id")

    @cached_property
    def view(self) -> View:
        view = view_of(self.store, self.choice("kind", KINDS))
        if (namespace := self.text("namespace")) and not view.use_namespace(self.id, namespace):
            raise NotFoundError(f"{self.id!r} has no subgraph {namespace!r}")
        return view

    @property
    def checkpoint_view(self) -> CheckpointView:
        if not isinstance(self.view, CheckpointView):
            raise InvalidArgumentError(f"the {self.view.noun} {self.id!r} has no checkpoints")
        return self.view

    @cached_property
    def checkpoint_id(self) -> str | None:
        """The parameter `checkpoint` is a number or an id. Without it, the newest is meant."""
        if not (reference := self.text("checkpoint")):
            return None
        return self.found(self.checkpoint_view.locate(self.id, reference))[1]

    def found(self, value: T | None) -> T:
        """Return what a view has read, unless that is None because it does not exist."""
        if value is not None:
            return value
        if (reference := self.text("checkpoint")) and self.view.holds(self.id):
            raise NotFoundError(f"{self.id!r} has no checkpoint {reference!r}")
        raise NotFoundError(f"there is no {self.view.noun} {self.id!r} in this store")
