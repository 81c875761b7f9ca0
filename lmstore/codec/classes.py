"""The classes listed in `types=`, and the classes of their fields."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from functools import partial
from typing import Any, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from lmstore.codec.shapes import Shape, is_model, shape_of, shape_of_entry
from lmstore.codec.tags import Encoder, Misfit, Tag, qualified_name
from lmstore.errors import InvalidArgumentError

_Conversion: TypeAlias = Callable[[Any], Any]
_Entry: TypeAlias = "type | tuple[type, _Conversion, _Conversion]"
Types: TypeAlias = "Iterable[_Entry] | Mapping[Any, _Entry | tuple[_Conversion, _Conversion]]"


def is_typed_dict(cls: type) -> bool:
    """Unlike `typing.is_typeddict`, it knows those of typing_extensions too."""
    return hasattr(cls, "__required_keys__")


def alias_target(hint: Any) -> Any:
    """Return what a NewType or a `type` statement stands for, or None for any other hint."""
    try:
        return getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None)
    except NameError:  # A `type` statement is evaluated only now.
        return None


def field_hints(cls: type, known: Mapping[str, type] | None = None) -> dict[str, Any]:
    """Return a class's annotations, leaving out any that cannot be resolved."""
    if is_model(cls):
        return {name: field.annotation for name, field in _model_fields(cls).items()}
    hints: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        scope = {
            **(known or {}),
            **getattr(sys.modules.get(base.__module__), "__dict__", {}),
            **{name: inner for name, inner in vars(base).items() if isinstance(inner, type)},
            **{parameter.__name__: parameter for parameter in getattr(base, "__type_params__", ())},
            base.__name__: base,
        }
        for name, hint in _own_annotations(base).items():
            # One at a time, so that a name imported only for type checkers hides no other field.
            holder = type("Holder", (), {"__annotations__": {name: hint}})
            try:
                hints |= get_type_hints(holder, scope, scope)
            except (NameError, TypeError, AttributeError):
                continue
    return hints


def _own_annotations(cls: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):  # Reading `__annotations__` evaluates them all, and may raise.
        from annotationlib import Format, get_annotations

        return get_annotations(cls, format=Format.FORWARDREF)
    return getattr(cls, "__annotations__", {})


def _model_fields(cls: Any) -> Mapping[str, Any]:
    if hasattr(cls, "__pydantic_generic_metadata__"):  # BaseModel itself cannot be rebuilt.
        cls.model_rebuild(raise_errors=False)  # Resolves names defined after the class.
    fields: Mapping[str, Any] = cls.model_fields
    return fields


def _mentioned_by(hint: Any, known: Mapping[str, type]) -> Iterator[Any]:
    if origin := get_origin(hint):
        yield origin
        yield from get_args(hint)
    elif isinstance(hint, TypeVar):
        yield hint.__bound__
        yield from hint.__constraints__
    elif isinstance(hint, Enum):  # In a Literal.
        yield type(hint)
    elif isinstance(hint, type):
        if shape_of(hint) or is_typed_dict(hint):
            yield from field_hints(hint, known).values()
            yield from getattr(hint, "__orig_bases__", ())
    else:
        yield alias_target(hint)


def _reachable_classes(roots: list[Any]) -> Iterator[type]:
    known = {root.__name__: get_origin(root) or root for root in roots}
    seen: dict[int, Any] = {}
    pending: list[Any] = list(roots)
    while pending:
        hint = pending.pop()
        if id(hint) not in seen:
            seen[id(hint)] = hint
            if isinstance(hint, type) and not get_origin(hint):
                yield hint
            pending += _mentioned_by(hint, known)


def _listed(types: Types) -> Iterator[tuple[str | None, Shape]]:
    if isinstance(types, Mapping):
        for key, entry in types.items():
            if isinstance(key, str):
                yield key, shape_of_entry(entry)
            else:
                yield None, shape_of_entry((key, *entry) if isinstance(entry, tuple) else entry)
    elif isinstance(types, Iterable) and not isinstance(types, str | type):
        yield from ((None, shape_of_entry(entry)) for entry in types)
    else:
        raise InvalidArgumentError(f"types= must be a list or a mapping of classes, not {types!r}")


def _encode(name: str, shape: Shape, value: Any) -> list[Any]:
    fields, *rest = shape.take_apart(value)
    return [Tag.OBJECT, name, fields, shape.kind, *rest]


class Classes:
    """Maps classes to stored names and back. A stored name is looked up, never imported."""

    def __init__(self, types: Types, own: Types) -> None:
        self.encoders: dict[type, Encoder] = {}
        self._shapes: dict[str, Shape] = {}
        listed = [*_listed(own), *_listed(types)]
        for name, shape in listed:
            self._add(name or qualified_name(shape.cls), shape)
        for cls in _reachable_classes([shape.listed_as for _, shape in listed]):
            if cls not in self.encoders and (found := shape_of(cls)):
                self._add(qualified_name(cls), found)
        for _, shape in listed:
            # A class given another name still reads what was stored under its own.
            self._shapes.setdefault(qualified_name(shape.cls), shape)

    def _add(self, name: str, shape: Shape) -> None:
        if self._shapes.setdefault(name, shape).cls is not shape.cls:
            raise InvalidArgumentError(
                f"two classes would be stored as {name!r}: name one with types={{'name': cls}}"
            )
        self.encoders.setdefault(shape.cls, partial(_encode, name, shape))

    def decode(self, parts: list[Any]) -> Any:
        name, fields, kind, *rest = parts
        shape = self._shapes.get(name) if isinstance(name, str) else None
        if shape is None or shape.kind != kind:
            raise Misfit
        try:
            return shape.rebuild(fields, *rest)
        except MemoryError:
            raise
        except Exception:
            raise Misfit from None
