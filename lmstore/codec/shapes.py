"""How each kind of listed class is taken apart and put back together.

A shape's parts are a dict of fields, its kind, and whatever else that kind keeps.
Rebuilding runs no `__init__` and no validator: the object was valid when it was stored.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from enum import Enum
from functools import cached_property
from types import BuiltinFunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, get_origin

from lmstore.codec._objects import Layout, make_layout
from lmstore.codec.changes import Rule, model_base
from lmstore.codec.tags import Misfit, Refused, qualified_name
from lmstore.errors import InvalidArgumentError

_MODEL_PARTS = "__pydantic_extra__", "__pydantic_fields_set__", "__pydantic_private__"


class Shape(ABC):
    kind: str

    def __init__(self, cls: Any) -> None:
        self.cls = self.listed_as = cls
        members = {name: of for base in cls.__mro__[::-1] for name, of in vars(base).items()}
        self._members = members
        self._slots = {name for name in members if isinstance(members[name], MemberDescriptorType)}
        self._cached = {name for name in members if isinstance(members[name], cached_property)}

    @abstractmethod
    def take_apart(self, value: Any) -> list[Any]:
        """Return the fields, then anything else that `rebuild` takes."""

    @abstractmethod
    def rebuild(self, fields: dict[str, Any], *rest: Any) -> Any:
        """Return the value, or raise if the parts no longer fit its class."""

    def attributes(self, value: Any) -> dict[str, Any]:
        """Return the state that `take_apart` leaves out. The value can be stored without it."""
        if not self._cached:
            return {}
        state = dict(getattr(value, "__dict__", {}))
        return {name: state[name] for name in state if name in self._cached}

    def restore(self, value: Any, attributes: dict[str, Any]) -> None:
        for name, attribute in attributes.items():
            if name in self._slots:
                object.__setattr__(value, name, attribute)
            else:
                vars(value)[name] = attribute

    def rule(self) -> Rule | Layout | None:
        """Return how the change detector can see all that is stored of an instance, if it can."""
        return None

    def _layout(self, names: Collection[str]) -> Layout | None:
        """Return the layout of a class from whose instances `take_apart` reads these names.

        The detector also copies an object, so the class must hold and read its state as usual.
        """
        members, unslotted = self._members, [name for name in names if name not in self._slots]
        has_dict = isinstance(members.get("__dict__"), GetSetDescriptorType)
        if (
            members["__getattribute__"] is not object.__getattribute__
            or "__del__" in members
            or (not has_dict and (unslotted or members.keys() & {"__dict__", "__getattr__"}))
            or any(_is_descriptor(members.get(name)) for name in unslotted)
        ):
            return None
        in_dict = ["__dict__", *unslotted] if has_dict else []
        return make_layout(self.cls, (*sorted(self._slots), *in_dict))

    def _others(self, value: Any, fields: Collection[str] = ()) -> dict[str, Any]:
        """Return an object's `__dict__`, without its fields and its cached properties."""
        return {
            name: attribute
            for name, attribute in getattr(value, "__dict__", {}).items()
            if name not in fields and name != "__orig_class__" and name not in self._cached
        }


def _is_descriptor(member: object) -> bool:
    return hasattr(member, "__get__") or hasattr(member, "__set__")


def _fit(
    stored: dict[str, Any], names: Collection[str], default: Callable[[str], Any]
) -> dict[str, Any]:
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

    def attributes(self, value: Any) -> dict[str, Any]:
        return {}  # The conversion decides what is stored.

    def for_subclass(self, cls: type) -> Converted:
        """Return a shape that uses the same conversions, as long as they keep the subclass."""

        def to_value(value: Any) -> Any:
            converted = self._to_value(value)
            if type(self._from_value(converted)) is not cls:
                raise Refused(
                    f"the conversions of {qualified_name(self.cls)} do not give back a "
                    f"{qualified_name(cls)}: list it in types= with its own"
                )
            return converted

        def from_value(converted: Any) -> Any:
            if type(value := self._from_value(converted)) is not cls:
                raise Misfit
            return value

        return Converted(cls, to_value, from_value)


class EnumShape(Shape):
    kind = "enum"

    def take_apart(self, value: Any) -> list[Any]:
        # A combination of flags is no member. A class may give `name` and `value` other meanings.
        is_member = self.cls.__members__.get(value._name_) is value
        return [{"name": value._name_} if is_member else {"value": value._value_}]

    def rebuild(self, fields: dict[str, Any], *rest: Any) -> Any:
        return self.cls[fields["name"]] if "name" in fields else self.cls(fields["value"])

    def attributes(self, value: Any) -> dict[str, Any]:
        return {}  # A member belongs to its class, so loading must not change it.

    def rule(self) -> Rule:
        return Rule.BY_VALUE


class NamedTupleShape(Shape):
    kind = "namedtuple"

    def take_apart(self, value: Any) -> list[Any]:
        if attributes := self._others(value):
            raise Refused(f"its attribute {min(attributes)!r} is not a field of the named tuple")
        return [dict(zip(self.cls._fields, tuple.__iter__(value), strict=True))]

    def rebuild(self, fields: dict[str, Any], *rest: Any) -> Any:
        fitted = _fit(fields, self.cls._fields, lambda name: self.cls._field_defaults[name])
        return tuple.__new__(self.cls, fitted.values())

    def rule(self) -> Rule | None:
        is_bare = self._members.keys().isdisjoint(("__dict__", "__getattr__", "__del__"))
        return Rule.BY_ITEMS if is_bare else None


class DataclassShape(Shape):
    kind = "dataclass"

    def __init__(self, cls: Any) -> None:
        import dataclasses  # Slow to import, and loaded by now.

        super().__init__(cls)
        self._fields = {field.name: field for field in dataclasses.fields(cls)}
        self._cached -= self._fields.keys()
        self._other_slots = sorted(self._slots - self._fields.keys())
        # What a property or other descriptor shows as a field is not what the object holds.
        self._plain_fields = {
            name
            for name in self._fields
            if name in self._slots or not hasattr(self._members.get(name), "__set__")
        }

    def take_apart(self, value: Any) -> list[Any]:
        fields = {name: getattr(value, name) for name in self._fields}
        slots = {name: getattr(value, name) for name in self._other_slots if hasattr(value, name)}
        others = slots | self._others(value, self._plain_fields)  # Such as what __post_init__ set.
        return [fields, others] if others else [fields]

    def rebuild(self, fields: dict[str, Any], *rest: Any) -> Any:
        value = object.__new__(self.cls)
        for name, field in _fit(fields, self._fields, self._default).items():
            try:
                object.__setattr__(value, name, field)
            except AttributeError:
                pass  # A property with no setter, or with one that needs what is restored below.
        if rest:
            self.restore(value, rest[0])
        return value

    def rule(self) -> Layout | None:
        return self._layout(self._fields)

    def _default(self, name: str) -> Any:
        from dataclasses import MISSING

        field = self._fields[name]
        if field.default_factory is not MISSING:
            return field.default_factory()
        if field.default is MISSING:
            raise Misfit
        return field.default


class ModelShape(Shape):
    kind = "model"

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self._field_count = len(cls.model_fields)  # Pydantic's property is slow to read.
        self._own_slots = sorted(name for name in self._slots if not name.startswith("__pydantic"))

    def rule(self) -> Layout | None:
        members, base = self._members, model_base()
        # A RootModel has None in place of two slots.
        parts = {name for name in _MODEL_PARTS if members.get(name) is not None}
        is_usual = members.get("model_fields_set") is getattr(base, "model_fields_set", 0)
        return self._layout(parts) if is_usual and parts <= self._slots else None

    def attributes(self, value: Any) -> dict[str, Any]:
        if len(value.__dict__) == self._field_count and not self._own_slots:
            return {}
        names, state = self.cls.model_fields, value.__dict__
        slots = {name: getattr(value, name) for name in self._own_slots if hasattr(value, name)}
        return slots | {name: held for name, held in state.copy().items() if name not in names}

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
        known, fields, extra = self.cls.model_fields, dict(fields), dict(extra or {})

        def default(name: str) -> Any:
            if name in extra:  # It has become a field since it was stored.
                fields[name] = extra.pop(name)
            else:
                fields.update(_model_default(name, known[name], fields))
            return fields[name]

        value, fitted = object.__new__(self.cls), _fit(fields, known, default)
        for name, declared in self.cls.__private_attributes__.items():
            private = private or {}
            if name not in private:
                private |= _model_default(name, declared, fitted | private)
        # Whatever the class says, one call to validate it may allow extras.
        has_extra = extra or self.cls.model_config.get("extra") == "allow"
        state = {
            "__dict__": fitted,
            "__pydantic_fields_set__": set(fields_set),
            "__pydantic_extra__": extra if has_extra else None,
            "__pydantic_private__": private,
        }
        # Not __setstate__: a class may have its own, and RootModel's drops private attributes.
        for name, part in state.items():
            if part is not None or not self.cls.__pydantic_root_model__:
                object.__setattr__(value, name, part)
        return value


def _model_default(name: str, declared: Any, earlier: dict[str, Any]) -> dict[str, Any]:
    """Return the name and default of a model's field or private attribute, if it has one."""
    if getattr(declared, "default_factory_takes_validated_data", False):
        return {name: declared.default_factory(earlier)}
    if declared.default_factory:
        return {name: declared.default_factory()}
    is_required = declared.default is sys.modules["pydantic_core"].PydanticUndefined
    return {} if is_required else {name: declared.get_default()}


def is_model(cls: type) -> bool:
    return hasattr(cls, "__pydantic_fields_set__") and hasattr(cls, "model_fields")


def is_dataclass(cls: type) -> bool:
    return hasattr(cls, "__dataclass_fields__")


def _has_builtin_base(cls: type) -> bool:
    """Such a base, dict or Exception say, holds state that no field shows."""
    return any(isinstance(vars(b).get("__new__"), BuiltinFunctionType) for b in cls.__mro__[:-1])


def shape_of(cls: type) -> Shape | None:
    """Return the shape of a class that needs no conversion functions."""
    if issubclass(cls, Enum):
        return EnumShape(cls)
    if is_model(cls):
        return ModelShape(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return NamedTupleShape(cls)
    if is_dataclass(cls) and not _has_builtin_base(cls):
        return DataclassShape(cls)
    return None


def shape_of_entry(entry: object) -> Shape:
    """Return the shape for an entry of `types=` that is one class."""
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
                f"{qualified_name(cls)} is not a plain dataclass, enum, named tuple or model: "
                "list it in types= as (cls, to_value, from_value)"
            )
    raise InvalidArgumentError(
        f"an entry of types= must be a class or (cls, to_value, from_value), not {entry!r}"
    )
