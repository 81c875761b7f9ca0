"""How each kind of listed class is taken apart and put back together.

A shape's parts are a dict of fields, its kind, and whatever else that kind keeps.
Rebuilding runs no `__init__` and no validator: the object was valid when it was stored.
"""

from __future__ import annotations

import dataclasses
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum
from functools import cached_property
from types import MemberDescriptorType
from typing import Any, get_origin

from lmstore.codec.tags import Misfit, Refused, qualified_name
from lmstore.errors import InvalidArgumentError

_HEAP_TYPE = 1 << 9  # The flag of a class that was written in Python.


class Shape(ABC):
    kind: str

    def __init__(self, cls: Any) -> None:
        self.cls = self.listed_as = cls

    @abstractmethod
    def take_apart(self, value: Any) -> list[Any]:
        """Return the fields, then anything else that `rebuild` takes."""

    @abstractmethod
    def rebuild(self, fields: dict[str, Any], *rest: Any) -> Any:
        """Return the value, or raise if the parts no longer fit its class."""


def _fit(stored: dict[str, Any], names: Any, default: Callable[[str], Any]) -> dict[str, Any]:
    """Return the class's fields in order, with defaults for those that it has gained."""
    if not stored.keys() <= set(names):
        raise Misfit
    return {name: stored[name] if name in stored else default(name) for name in names}


class Converted(Shape):
    kind = "converted"

    def __init__(self, cls: type, to_value: Callable[[Any], Any], from_value: Callable[[Any], Any]):
        super().__init__(cls)
        self._to_value = to_value
        self._from_value = from_value

    def take_apart(self, value: Any) -> list[Any]:
        return [{"value": self._to_value(value)}]

    def rebuild(self, fields: dict[str, Any], *rest: Any) -> Any:
        return self._from_value(fields["value"])


class EnumShape(Shape):
    kind = "enum"

    def take_apart(self, value: Any) -> list[Any]:
        # A combination of flags has no name of its own.
        is_member = value.name in self.cls.__members__
        return [{"name": value.name} if is_member else {"value": value.value}]

    def rebuild(self, fields: dict[str, Any], *rest: Any) -> Any:
        return self.cls[fields["name"]] if "name" in fields else self.cls(fields["value"])


class NamedTupleShape(Shape):
    kind = "namedtuple"

    def take_apart(self, value: Any) -> list[Any]:
        return [dict(zip(self.cls._fields, value, strict=True))]

    def rebuild(self, fields: dict[str, Any], *rest: Any) -> Any:
        cls = self.cls
        return cls._make(_fit(fields, cls._fields, cls._field_defaults.__getitem__).values())


class DataclassShape(Shape):
    kind = "dataclass"

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self._fields = {field.name: field for field in dataclasses.fields(cls)}
        self._slots = {
            name
            for base in cls.__mro__
            for name, member in vars(base).items()
            if isinstance(member, MemberDescriptorType)
        }

    def take_apart(self, value: Any) -> list[Any]:
        fields = {name: getattr(value, name) for name in self._fields}
        # What __post_init__ set is state too; what can be computed again is not.
        slots = {name: getattr(value, name) for name in sorted(self._slots) if hasattr(value, name)}
        others = {
            name: attribute
            for name, attribute in (slots | getattr(value, "__dict__", {})).items()
            if name not in fields
            and name != "__orig_class__"
            and not isinstance(getattr(self.cls, name, None), cached_property)
        }
        return [fields, others] if others else [fields]

    def rebuild(self, fields: dict[str, Any], *rest: Any) -> Any:
        value = object.__new__(self.cls)
        for name, field in _fit(fields, self._fields, self._default).items():
            object.__setattr__(value, name, field)
        for name, attribute in rest[0].items() if rest else ():
            if name in self._slots:
                object.__setattr__(value, name, attribute)
            else:
                vars(value)[name] = attribute
        return value

    def _default(self, name: str) -> Any:
        field = self._fields[name]
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
        if field.default is dataclasses.MISSING:
            raise Misfit
        return field.default


class ModelShape(Shape):
    kind = "model"

    def take_apart(self, value: Any) -> list[Any]:
        names, state = self.cls.model_fields, value.__dict__
        if missing := names.keys() - state.keys():
            raise Refused(f"it lacks the field {min(missing)!r}")
        return [
            {name: state[name] for name in names},
            sorted(value.model_fields_set),
            value.__pydantic_extra__,
            value.__pydantic_private__,
        ]

    def rebuild(self, fields: dict[str, Any], *rest: Any) -> Any:
        fields_set, extra, private = rest
        cls = self.cls
        known = cls.model_fields
        allows_extra = cls.model_config.get("extra") == "allow"
        if extra and not allows_extra:
            raise Misfit
        # An extra may have become a field since it was stored.
        extra = dict(extra or {})
        fields = fields | {name: extra.pop(name) for name in known.keys() & extra.keys()}

        def default(name: str) -> Any:
            if known[name].is_required():
                raise Misfit
            return known[name].get_default(call_default_factory=True, validated_data=fields)

        value = cls.__new__(cls)
        value.__setstate__(
            {
                "__dict__": _fit(fields, known, default),
                "__pydantic_fields_set__": set(fields_set),
                "__pydantic_extra__": extra if allows_extra else None,
                "__pydantic_private__": self._with_private_defaults(private),
            }
        )
        return value

    def _with_private_defaults(self, stored: dict[str, Any] | None) -> dict[str, Any] | None:
        undefined = sys.modules["pydantic_core"].PydanticUndefined
        for name, attribute in self.cls.__private_attributes__.items():
            stored = stored or {}
            if name not in stored:
                factory = attribute.default_factory
                default = factory() if factory else attribute.get_default()
                if default is not undefined:
                    stored[name] = default
        return stored


def is_model(cls: type) -> bool:
    return hasattr(cls, "__pydantic_fields_set__") and hasattr(cls, "model_fields")


def shape_of(cls: type) -> Shape | None:
    """Return the shape of a class that needs no conversion functions."""
    if issubclass(cls, Enum):
        return EnumShape(cls)
    if is_model(cls):
        return ModelShape(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return NamedTupleShape(cls)
    # A builtin base, such as dict or Exception, holds state that no field shows.
    if dataclasses.is_dataclass(cls) and all(b.__flags__ & _HEAP_TYPE for b in cls.__mro__[:-1]):
        return DataclassShape(cls)
    return None


def shape_of_entry(entry: object) -> Shape:
    """Return the shape for one entry of `types=`."""
    if isinstance(origin := get_origin(entry), type):  # Such as Page[Point].
        generic = shape_of_entry(origin)
        generic.listed_as = entry
        return generic
    match entry:
        case (type() as cls, to_value, from_value) if callable(to_value) and callable(from_value):
            return Converted(cls, to_value, from_value)
        case type() as cls:
            if shape := shape_of(cls):
                return shape
            raise InvalidArgumentError(
                f"{qualified_name(cls)} is not a dataclass, enum, named tuple or Pydantic model: "
                "list it in types= as (cls, to_value, from_value)"
            )
    raise InvalidArgumentError(
        f"an entry of types= must be a class or (cls, to_value, from_value), not {entry!r}"
    )
