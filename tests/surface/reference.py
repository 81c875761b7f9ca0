"""Makes docs/api.md from the docstrings."""

import dataclasses
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path

from tests.surface import walk

PAGE = Path(__file__).parents[2] / "docs" / "api.md"

_PREFACE = """\
# API reference

<!-- Made from the docstrings by `python -m tests.surface`. Change those, not this page. -->

**Only the names on this page are public**: those in `lmstore.__all__`, in the `__all__` of each
module below, and their listed members. Import them from the module shown. Every other module and
name is private, with or without an underscore, and may change in any release. So is the constructor
of a class that is shown without one. Results may gain fields, calls may gain optional arguments,
and classes may gain methods, `EntryLog` included. [The guide](guide.md) shows the parts together.

| In a signature | Means |
|---|---|
| `Expect` | `str`, None or `UNSET`: [a condition](guide.md#conditions-and-batches) |
| `Location` | A `str` or path |
| `Types` | [A list or mapping of classes](guide.md#your-own-classes) |
| `Done` | A result that may be awaited or ignored |
| A default of `...` | A new, empty value; in `pop`, no default |"""

_FIRST = ["lmstore.open", "lmstore.Store", "lmstore.AsyncStore", "lmstore.Batch", "lmstore.Handle"]


def render():
    core = {name.path: name for name in walk.exported_by("lmstore")}
    faces = {name.path: name for name in walk.collections()}
    sections = {"The store": _entries([core.pop(path) for path in _FIRST])}
    for path in [path for path in faces if path.count(".") == 1 and path.startswith("store")]:
        sections[f"`{path}`"] = list(_collection(path, faces))
    errors = [core.pop(path) for path in list(core) if path.endswith("Error")]
    sections["The rest of `lmstore`"] = _entries(core.values())
    sections["Errors"] = [_table_of_errors(errors)]
    for module in walk.MODULES[1:]:
        sections[f"`{module}`"] = [_doc(import_module(module)), *_entries(walk.exported_by(module))]
    contents = "\n".join(f"- [{title}](#{_anchor(title)})" for title in sections)
    body = [part for title, parts in sections.items() for part in [f"## {title}", *parts]]
    return "\n\n".join(filter(None, [_PREFACE, contents, *body])) + "\n"


def _anchor(title):
    return re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")


def _doc(value):
    """Return a docstring of our own: not a framework's, nor one that `dataclass` made up."""
    doc = value and (inspect.ismodule(value) or walk.is_ours(value)) and value.__doc__
    return "" if not doc or doc.startswith(f"{value.__name__}(") else inspect.cleandoc(doc)


def _listing(label, names):
    listed = ", ".join(f"`{name.last}`" for name in names)
    return textwrap.fill(f"{label}: {listed}.", 100) if names else ""


def _call(name):
    prefix = "async " if inspect.iscoroutinefunction(name.value) else ""
    text = prefix + name.last + walk.signature_text(name.signature, typed=True)
    # Break a line only between parameters.
    text = re.sub(r"(?<!,) |(?<=,) (?![\w*]+[:,=)])", "\0", text)
    text = textwrap.fill(text, 100, subsequent_indent="    ", break_long_words=False)
    return "```py\n" + text.replace("\0", " ") + "\n```"


def _entries(names):
    seen = {}
    return [part for name in names for part in _entry(name, seen)]


def _entry(name, seen):
    yield f"### `{name.path}`"
    if name.signature is not None:
        yield _call(name)
    if name.kind == "value":
        is_union = hasattr(name.value, "__args__")
        kinds = name.value.__args__ if is_union else [type(name.value)]
        yield "A value of type " + " or ".join(f"`{kind.__name__}`" for kind in kinds) + "."
    else:
        yield _doc(name.value)
        yield from _members(name, seen)


def _members(name, seen):
    """`seen` has the class under which each method was described, so that none is twice."""
    described = [each for each in name.members if each.kind != "member" and _doc(each.value)]
    rest = [each for each in name.members if each not in described]
    is_record = dataclasses.is_dataclass(name.value)
    yield _listing("Members", [each for each in rest if each.kind == "member"])
    attributes = [each for each in rest if each.kind == "attribute"]
    if not (is_record and name.signature):  # Otherwise its signature has shown them.
        yield _listing("Fields" if is_record else "Attributes", attributes)
    properties = [each for each in described if each.kind == "attribute"]
    yield "\n".join(f"- `{each.last}`: {' '.join(_doc(each.value).split())}" for each in properties)
    methods = {}
    for method in [each for each in described if each.kind == "function"]:
        key = method.last, _doc(method.value), tuple(method.signature.parameters)
        first = seen.setdefault(key, name.last)
        methods.setdefault(first, []).append(method)
    own = methods.pop(name.last, [])
    yield from (_listing(f"Methods as in `{first}`", same) for first, same in methods.items())
    for method in own:
        yield from [f"#### `{name.last}.{method.last}`", _call(method), _doc(method.value)]
    yield _listing("Further methods", [each for each in rest if each.kind == "function"])


def _collection(path, faces):
    name, batched = faces[path], faces.get(path.replace("store", "batch"))
    yield _doc(name.value)
    yield f"`{path.replace('store', 'store.aio')}` has the same calls."
    yield _listing(f"`{batched.path}` has", batched.members) if batched else ""
    yield from (part.replace("#### `", "### `store.") for part in _members(name, {}))


def _table_of_errors(errors):
    rows = ["| Error | Bases | Meaning |", "|---|---|---|"]
    for error in sorted(errors, key=lambda error: error.last != "LMStoreError"):
        bases = ", ".join(f"`{base.__name__}`" for base in error.value.__bases__)
        rows.append(f"| `{error.path}` | {bases} | {' '.join(_doc(error.value).split())} |")
    return "\n".join(rows)
