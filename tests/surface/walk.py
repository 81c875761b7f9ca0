"""Finds what is public by looking at the live objects, as the faces' methods are made at import."""

import dataclasses
import enum
import inspect
import pkgutil
import re
from importlib import import_module

import lmstore.integrations

MODULES = [
    "lmstore",
    "lmstore.bundles",
    "lmstore.bundles.testing",
    *(
        f"lmstore.integrations.{module.name}"
        for module in pkgutil.iter_modules(lmstore.integrations.__path__)
        if not module.name.startswith("_")
    ),
]

# Users are handed these and never make one, so their constructors are free to change.
HANDED_OUT = """
    AsyncStore BackupReport Batch BundleInfo Checkpoint CheckpointInfo CompactReport Counts Handle
    Latency Lease MirrorStatus Placeholder Problem SalvageReport SessionSize Stats Store
    VerifyReport
""".split()  # noqa: SIM905


@dataclasses.dataclass
class Name:
    """`kind` is class, opaque class, collection, function, attribute, member or value."""

    path: str
    kind: str
    value: object = None
    signature: inspect.Signature | None = None
    members: list["Name"] = dataclasses.field(default_factory=list)

    @property
    def last(self):
        return self.path.rpartition(".")[2]


def exported_by(module_name):
    module = import_module(module_name)
    return [describe(f"{module_name}.{name}", getattr(module, name)) for name in module.__all__]


def collections():
    """Their classes have no public name: they are promised by the way to them."""
    with lmstore.open(":memory:") as store:
        holders = {"store": store, "store.aio": store.aio, "batch": store.batch()}
        classes = {
            f"{path}.{name}": type(getattr(holder, name))
            for path, holder in holders.items()
            for name in ["checkpoints", "sessions", "entries", "bundles"]
            if hasattr(holder, name)
        }
    return [Name(at, "collection", cls, None, _members(at, cls)) for at, cls in classes.items()]


def describe(path, value):
    if value is lmstore.Unset:  # Only its name is promised, not that it is an enum.
        return Name(path, "opaque class", value)
    if inspect.isclass(value):
        return Name(path, "class", value, _constructor(value), _members(path, value))
    if inspect.isfunction(value):
        return Name(path, "function", value, inspect.signature(value))
    return Name(path, "value", value)


def is_ours(value):
    return value.__module__.partition(".")[0] == "lmstore"


def _without_self(function):
    signature = inspect.signature(function)
    return signature.replace(parameters=list(signature.parameters.values())[1:])


def _constructor(cls):
    is_protocol = vars(cls).get("_is_protocol")
    if cls.__name__ in HANDED_OUT or is_protocol or issubclass(cls, enum.Enum):
        return None
    if inspect.isfunction(cls.__init__):
        return _without_self(cls.__init__).replace(return_annotation=inspect.Signature.empty)
    return None if issubclass(cls, Exception) else inspect.Signature()


def _members(path, cls):
    found = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        for name in [*inspect.get_annotations(base), *_set_on_self(base)]:
            found[name] = Name(f"{path}.{name}", "attribute")
        for name, member in vars(base).items():
            found[name] = _member(f"{path}.{name}", member)
    if issubclass(cls, enum.Enum):
        found |= {one.name: Name(f"{path}.{one.name}", "member", one.value) for one in cls}
    # A backend's contract may gain and lose tests.
    return [member for name, member in found.items() if not name.startswith(("_", "test_"))]


def _member(path, member):
    if isinstance(member, staticmethod):
        return describe(path, member.__func__)
    function = member.__func__ if isinstance(member, classmethod) else member
    if inspect.isfunction(function) and not path.rpartition(".")[2].startswith("_"):
        return Name(path, "function", function, _without_self(function))
    return Name(path, "attribute", getattr(member, "fget", None))


def _set_on_self(cls):
    for member in vars(cls).values():
        if inspect.isfunction(member) and member.__code__.co_filename.endswith(".py"):
            source = inspect.getsource(member.__code__)
            yield from re.findall(r"\bself\.(\w+)(?=(?:: [^=\n]+|(?:, self\.\w+)*) = )", source)


class _Text(str):
    __repr__ = str.__str__


def _type_text(annotation):
    if annotation is inspect.Signature.empty:
        return annotation
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return _Text(re.sub(r"\b(builtins|datetime|typing)\.", "", text))


def _default_text(default):
    if default is inspect.Signature.empty:
        return default
    return _Text("..." if repr(default).startswith("<") else repr(default))


def signature_text(signature, *, typed):
    """Return a signature as Python source, the same on every version of Python."""
    annotate = _type_text if typed else lambda _: signature.empty
    parameters = [
        each.replace(annotation=annotate(each.annotation), default=_default_text(each.default))
        for each in signature.parameters.values()
    ]
    returns = annotate(signature.return_annotation)
    return str(signature.replace(parameters=parameters, return_annotation=returns))
