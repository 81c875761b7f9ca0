"""promised.txt has a line for each public name: its signature, then other traits after a bar.

A line stands for a set of facts. A change may add facts, but not take one away. A fact that starts
with "needs:" is a demand on the user, so for those it is the other way round.
"""

import ast
import inspect
import re
from pathlib import Path

import click

from lmstore.cli.exits import Exit
from lmstore.cli.group import group
from tests.surface import walk

FILE = Path(__file__).with_name("promised.txt")
_HEADING = "# Made by `python -m tests.surface`. To edit a line by hand is to break a promise.\n"
_SPECIAL_METHODS = "aenter bool contains delitem enter getitem iter len setitem".split()  # noqa: SIM905


def recorded():
    return FILE.read_text("utf-8").splitlines()[1:]


def record(lines):
    FILE.write_text(_HEADING + "".join(f"{line}\n" for line in lines), "utf-8")


def current():
    names = [name for module in walk.MODULES for name in walk.exported_by(module)]
    lines = [line for name in names + walk.collections() for line in lines_of(name)]
    exits = [_line(f"$ lmstore exits with {code.value}") for code in Exit]
    lines += [*command_lines("$ lmstore", group), *exits]
    return sorted(lines, key=lambda line: line.partition(" | ")[0])


def _line(name, signature="", traits=()):
    return f"{name}{signature} | {' '.join(traits)}".removesuffix(" | ")


def lines_of(name):
    signature = walk.signature_text(name.signature, typed=False) if name.signature else ""
    yield _line(name.path, signature, list(_traits(name)))
    for member in name.members:
        yield from lines_of(member)


def _traits(name):
    value = name.value
    if name.kind == "member":
        yield f"value:{value}"
    elif name.kind == "function":
        returns = str(name.signature.return_annotation)
        if inspect.iscoroutinefunction(value) or returns.startswith(("Coroutine", "Awaitable")):
            yield "awaited"
        elif returns.startswith("AsyncIterator"):
            yield "async-iterated"
    elif name.kind == "class":
        yield from (f"is:{base.__name__}" for base in _public_bases(value))
        own = {key for base in value.__mro__ if walk.is_ours(base) for key in vars(base)}
        yield from (f"__{method}__" for method in _SPECIAL_METHODS if f"__{method}__" in own)
        yield from ["dataclass"] if hasattr(value, "__dataclass_fields__") else []
        # Every subclass would have to write any abstract method that it gains.
        yield from (f"needs:{each}" for each in sorted(getattr(value, "__abstractmethods__", ())))


def _public_bases(cls):
    if issubclass(cls, Exception):
        return cls.__mro__[1:-3]  # Every error is an Exception.
    foreign = [base for base in cls.__bases__ if not walk.is_ours(base)]
    return [base for base in foreign if base.__module__ != "typing" and base is not object]


def command_lines(path, command):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    options = [each for each in command.params if isinstance(each, click.Option)]
    places = [f"argument:{place}" for place in range(1, len(arguments) + 1)]
    needs = [place for place, each in zip(places, arguments, strict=True) if each.required]
    needs += [each.opts[-1] for each in options if each.required]
    more = ["more-arguments"] if any(each.nargs < 0 for each in arguments) else []
    yield _line(path, "", [*places, *more, *(f"needs:{need}" for need in needs)])
    for option in options:
        traits = ["switch" if option.is_flag else "takes-value"]
        traits += ["repeats"] if option.multiple else []
        traits += [f"choice:{choice}" for choice in getattr(option.type, "choices", ())]
        if not option.is_flag and isinstance(option.default, str | int | float):
            traits.append(f"default:{option.default}")
        for flag in option.opts + option.secondary_opts:
            yield _line(f"{path} {flag}", "", traits)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_lines(f"{path} {name}", command.get_command(context, name))


def _facts_of_signature(signature):
    taken = ast.parse(f"def f{signature}: pass").body[0].args
    placed = taken.posonlyargs + taken.args
    defaults = [None] * (len(placed) - len(taken.defaults)) + taken.defaults + taken.kw_defaults
    yield "callable"
    yield from ["*args"] if taken.vararg else []
    yield from ["**kwargs"] if taken.kwarg else []
    for place, (each, default) in enumerate(zip(placed + taken.kwonlyargs, defaults, strict=True)):
        name = f"#{place + 1}" if each in taken.posonlyargs else each.arg
        yield f"needs:{name}" if default is None else f"default:{name}={ast.unparse(default)}"
        yield from [f"place:{place + 1}={name}"] if each in placed else []
        yield from [] if each in taken.posonlyargs else [f"keyword:{name}"]


def _facts(lines):
    facts = {}
    for line in lines:
        name, signature, traits = re.fullmatch(r"(.+?)(\(.*\))?(?: \| (.*))?", line).groups("")
        facts[name] = {*traits.split(), *(_facts_of_signature(signature) if signature else ())}
    return facts


def broken(old_lines, new_lines):
    """Describe each way in which a program written for the old lines could fail on the new."""
    now, found = _facts(new_lines), []
    for name, old in _facts(old_lines).items():
        if name not in now:
            found.append(f"{name} is gone")
            continue
        found += [f"{name} lost {fact}" for fact in old - now[name] if "needs:" not in fact]
        found += [f"{name} now {fact}" for fact in now[name] - old if "needs:" in fact]
    return sorted(found)
