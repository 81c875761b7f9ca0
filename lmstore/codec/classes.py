"""The classes listed in `types=`, the classes of their fields, and the subclasses of both."""

from __future__ import annotations

import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from functools import partial
from types import UnionType
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from lmstore.codec import tags
from lmstore.codec.changes import Rules
from lmstore.codec.class_names import (
    find_loaded,
    find_subclass,
    full_name,
    generic_origin,
    is_class,
    parametrize,
)
from lmstore.codec.public_names import public_name
from lmstore.codec.shapes import Converted, Shape, is_model, shape_of, shape_of_entry
from lmstore.codec.standard_types import ORDERED_DICT_NAME
from lmstore.codec.tags import Attributes, Encoder, Misfit, Refused, Tag, qualified_name
from lmstore.errors import InvalidArgumentError

_Conversion: TypeAlias = Callable[[Any], Any]
# A class, an alias or `(cls, to_value, from_value)`. An alias has no type that checkers agree on.
_Entry: TypeAlias = Any
Types: TypeAlias = "Iterable[_Entry] | Mapping[Any, _Entry | tuple[_Conversion, _Conversion]]"


def is_typed_dict(cls: type) -> bool:
    """Unlike `typing.is_typeddict`, this also knows the TypedDict of typing_extensions."""
    return hasattr(cls, "__required_keys__")


def alias_target(hint: Any) -> Any:
    """Return what a NewType or a `type` statement stands for, or None for any other hint."""
    try:
        return getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None)
    except NameError:  # A `type` statement is evaluated only now.
        return None


def field_hints(cls: Any, known: Mapping[str, type] | None = None) -> dict[str, Any]:
    """Return a class's annotations, leaving out any that cannot be resolved."""
    if is_model(cls):
        if hasattr(cls, "__pydantic_generic_metadata__"):  # BaseModel itself cannot be rebuilt.
            cls.model_rebuild(raise_errors=False)  # Resolves names defined after the class.
        return {name: field.annotation for name, field in cls.model_fields.items()}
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
    classes = (get_origin(root) or root for root in roots)
    known = {cls.__name__: cls for cls in classes if isinstance(cls, type)}
    seen: dict[int, Any] = {}
    pending: list[Any] = list(roots)
    while pending:
        hint = pending.pop()
        if id(hint) not in seen:
            seen[id(hint)] = hint
            if isinstance(hint, type) and not get_origin(hint):
                yield hint
            pending += _mentioned_by(hint, known)


def _is_alias(entry: Any) -> bool:
    """Whether an entry of `types=` only mentions classes, as `A | B` and `list[A]` do."""
    origin = get_origin(entry)
    if origin is None:
        return is_typed_dict(entry) if isinstance(entry, type) else bool(alias_target(entry))
    return origin in (Annotated, UnionType) or not (isinstance(origin, type) and shape_of(origin))


def _entries(types: Types) -> Iterator[tuple[str | None, Any]]:
    """Yield each entry of `types=`, with the name that it was given."""
    if isinstance(types, Mapping):
        for key, entry in types.items():
            if isinstance(key, str):
                yield key, entry
            else:
                yield None, (key, *entry) if isinstance(entry, tuple) else entry
    elif isinstance(types, Iterable) and not (isinstance(types, str | type) or get_origin(types)):
        yield from ((None, entry) for entry in types)
    else:
        raise InvalidArgumentError(f"types= must be a list or a mapping of classes, not {types!r}")


def _encode(name: str, shape: Shape, value: Any) -> list[Any]:
    fields, *rest = shape.take_apart(value)
    if attributes := shape.attributes(value):
        rest.append(Attributes(attributes))
    return [Tag.OBJECT, name, fields, shape.kind, *rest]


_NAME_IS_TAKEN = "two classes would be stored as {!r}: name one with types={{'name': cls}}"
_ORDERED_DICT = Converted(OrderedDict, OrderedDict, OrderedDict)


class Classes:
    """Maps classes to stored names and back. A stored name is looked up, never imported.

    A subclass is added when it is first written or read. Threads do that without a lock, since
    `setdefault` lets only one class take a name. `own` returns lmstore's own classes. It is slow,
    so unless `types` lists some too, it is called only when an unknown class or name is met.
    """

    def __init__(self, types: Types, own: Callable[[], Types] = tuple) -> None:
        self.encoders: dict[type, Encoder] = {}
        self.shapes: dict[str, Shape] = {ORDERED_DICT_NAME: _ORDERED_DICT}
        self.unknown_names: set[str] = set()  # Avoids repeated searches within one value.
        self.rules: Rules = {}  # For the classes that the change detector may trace.
        self._bases: dict[type, Shape] = {}
        self._own = own
        if entries := list(_entries(types)):
            self._add_entries(entries)

    def _add_entries(self, entries: Iterable[tuple[str | None, Any]] = ()) -> None:
        """Add lmstore's own classes, and then these entries of `types=`."""
        listed, aliases = [], []
        for name, entry in (*_entries(self._own()), *entries):
            if not _is_alias(entry):
                listed.append((name, shape_of_entry(entry)))
            elif name is None:
                aliases.append(entry)
            else:
                raise InvalidArgumentError(f"the name {name!r} in types= needs one class: {entry}")
        for name, shape in listed:
            self._add_listed(name or qualified_name(shape.cls), shape)
        for cls in _reachable_classes([*(shape.listed_as for _, shape in listed), *aliases]):
            if cls not in self.encoders and (found := shape_of(cls)):
                self._add_listed(qualified_name(cls), found)
        for _, shape in listed:
            # A class given another name still reads what was stored under its own.
            self.shapes.setdefault(qualified_name(shape.cls), shape)

    def _add(self, name: str, shape: Shape) -> bool:
        """Return False if another class has the name."""
        holder = self.shapes.setdefault(name, shape).cls
        # `Box[int | None]` and `Box[Optional[int]]` are two classes, whose instances are equal.
        if generic_origin(holder) is not generic_origin(shape.cls):
            return False
        encoder = partial(_encode, name, shape)
        if self.encoders.setdefault(shape.cls, encoder) is encoder and (rule := shape.rule()):
            self.rules.setdefault(shape.cls, rule)
        return True

    def _add_listed(self, name: str, shape: Shape) -> None:
        if not self._add(name, shape):
            raise InvalidArgumentError(_NAME_IS_TAKEN.format(name))
        self._bases.setdefault(shape.cls, shape)

    def _subclass_shape(self, cls: Any) -> Shape | None:
        """Return a shape if `cls` derives from a class that is known."""
        ancestors = cls.__mro__ if is_class(cls) else ()
        base = next(filter(None, map(self._bases.get, ancestors)), None)
        if isinstance(base, Converted):
            return base.for_subclass(cls)
        return shape_of(cls) if base else None

    def _add_subclass(self, shape: Shape) -> bool:
        """Add its fields' classes first, so that no thread sees the subclass without them."""
        for cls in _reachable_classes([shape.cls]):
            if cls is shape.cls or cls in self.encoders:
                continue
            if found := self._subclass_shape(cls):
                self._add(full_name(cls), found)
            elif found := shape_of(cls):
                self._add(full_name(cls), found)
                self._bases[cls] = found
        return self._add(full_name(shape.cls), shape)

    def find_encoder(self, cls: type) -> Encoder | None:
        """Return the encoder of a subclass, or of a class that a subclass's fields mention."""
        if not self._bases:
            self._add_entries()
        if cls not in self.encoders and (shape := self._subclass_shape(cls)):
            name = full_name(cls)
            namesake = find_loaded(name)  # A reader would take this class for the stored one.
            is_known = self._subclass_shape(namesake)
            is_hidden = is_known and generic_origin(namesake) is not generic_origin(cls)
            if is_hidden or not self._add_subclass(shape):
                raise Refused(_NAME_IS_TAKEN.format(name))
        return self.encoders.get(cls)

    def _find_shape(self, name: str) -> Shape | None:
        if not self._bases:
            self._add_entries()
        if shape := self.shapes.get(public_name(name)):
            return shape
        if name not in self.unknown_names:
            shape = self._subclass_shape(find_loaded(public_name(name)))
            shape = shape or self._subclass_shape(find_subclass(name, self._bases.copy()))
            if not shape and self._subclass_shape(find_loaded(name.partition("[")[0])):
                shape = self._subclass_shape(parametrize(name))
            if shape:
                self._add_subclass(shape)
                return self.shapes.setdefault(name, shape)
            self.unknown_names.add(name)
        return None

    def decode(self, parts: list[Any]) -> Any:
        name, fields, kind, *rest = parts
        shape = self.shapes.get(name) or self._find_shape(name) if isinstance(name, str) else None
        if shape is None or (kind != shape.kind and kind != shape.kind + tags.WITH_ATTRIBUTES):
            raise Misfit
        try:
            if kind == shape.kind:
                return shape.rebuild(fields, *rest)
            value = shape.rebuild(fields, *rest[:-1])
            shape.restore(value, rest[-1])
            return value
        except MemoryError:
            raise
        except Exception:
            raise Misfit from None
