"""Turns a collection's rules into sync, async and batch methods with the same parameters.

A rule is a method of a `Rules` class. It returns a `Write`, a result, or pages of results.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import update_wrapper
from itertools import chain
from types import FunctionType
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, TypeVar

from lmstore.backend import Backend
from lmstore.codec.keys import Space, encode_id
from lmstore.errors import ClosedError, NotFoundError, UnsupportedValueError
from lmstore.writer.write import UNSET, CompoundWrite, Unset, Write

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R", bound="Rules", covariant=True)


class Rules:
    """A collection within one key space."""

    def __init__(self, backend: Backend, space: bytes = Space.USER) -> None:
        self.backend = backend
        self.space = space

    def name_of(self, session_id: str, what: str = "session_id") -> bytes:
        return self.space + encode_id(session_id, what)


class Face(Generic[R]):
    def __init__(self, rules: R) -> None:
        self._rules = rules
        self._backend = rules.backend

    def __reduce__(self) -> NoReturn:
        raise UnsupportedValueError(
            "an open store cannot be pickled or copied: pass its location, and open it there"
        )


def _stands_for(rule: Any, returns: str = "{}") -> Callable[[F], F]:
    """Like `wraps`, but `help` and `inspect` see the method's own result, not a write or pages."""
    result = rule.__annotations__["return"].replace("builtins.", "")
    if result.startswith("Write["):
        result = result.removeprefix("Write[").removesuffix("]")
    elif result.startswith("Iterator[list["):
        result = result.removeprefix("Iterator[list[").removesuffix("]]")
    # `inspect.signature` and `get_type_hints` read `__wrapped__`, so that is an amended copy.
    scope = {**globals(), **rule.__globals__}
    shown = FunctionType(rule.__code__, scope, None, rule.__defaults__, rule.__closure__)
    shown.__kwdefaults__ = rule.__kwdefaults__
    shown.__annotations__ = {**rule.__annotations__, "return": returns.format(result)}
    shown.__doc__, shown.__qualname__ = rule.__doc__, rule.__name__

    def dress(method: F) -> F:
        update_wrapper(method, shown)
        method.__annotations__ = shown.__annotations__  # From 3.14 they are not copied.
        return method

    return dress


def writes(rule: Callable[Concatenate[R, P], Write[T]]) -> Callable[Concatenate[Face[R], P], T]:
    @_stands_for(rule)
    def method(self: Face[R], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._backend.write(rule(self._rules, *args, **kwargs))

    return method


def calls(rule: Callable[Concatenate[R, P], T]) -> Callable[Concatenate[Face[R], P], T]:
    @_stands_for(rule)
    def method(self: Face[R], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return rule(self._rules, *args, **kwargs)

    return method


def iterates(
    rule: Callable[Concatenate[R, P], Iterator[list[T]]],
) -> Callable[Concatenate[Face[R], P], Iterator[T]]:
    @_stands_for(rule, "Iterator[{}]")
    def method(self: Face[R], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return chain.from_iterable(rule(self._rules, *args, **kwargs))

    return method


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    from asyncio import to_thread  # Slow to import, and loaded by now.

    return await to_thread(function, *args, **kwargs)


async def write_async(backend: Backend, write: Write[T]) -> T:
    backend.check_writable()
    return await backend.writer.write_async(write)


async def _raise(error: Exception) -> Any:
    raise error


def async_writes(
    rule: Callable[Concatenate[R, P], Write[T]],
) -> Callable[Concatenate[Face[R], P], Coroutine[Any, Any, T]]:
    # Not `async def`: the value is captured at the call, even if a task awaits it later.
    @_stands_for(rule, "Coroutine[Any, Any, {}]")
    def method(self: Face[R], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        try:
            return write_async(self._backend, rule(self._rules, *args, **kwargs))
        except Exception as error:
            return _raise(error)

    return method


def async_calls(
    rule: Callable[Concatenate[R, P], T],
) -> Callable[Concatenate[Face[R], P], Coroutine[Any, Any, T]]:
    @_stands_for(rule)
    async def method(self: Face[R], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(rule, self._rules, *args, **kwargs)

    return method


def async_iterates(
    rule: Callable[Concatenate[R, P], Iterator[list[T]]],
) -> Callable[Concatenate[Face[R], P], AsyncIterator[T]]:
    @_stands_for(rule, "AsyncIterator[{}]")
    async def method(self: Face[R], /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        pages = await in_thread(rule, self._rules, *args, **kwargs)
        while (page := await in_thread(lambda: next(pages, None))) is not None:
            for item in page:
                yield item

    return method


class Handle(Generic[T]):
    """What a call in a batch returns."""

    __slots__ = ("_result",)

    def __init__(self) -> None:
        self._result: T | Unset = UNSET

    @property
    def result(self) -> T:
        """The call's usual return value. Until the batch has committed, a `NotFoundError`."""
        if self._result is UNSET:
            raise NotFoundError("there is no result, because the batch has not committed")
        return self._result


class Gathering:
    """The writes of a batch, until it ends."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._writes: list[Write[Any]] = []
        self._handles: list[Handle[Any]] = []
        self._has_begun = self._has_ended = False

    def begin(self) -> None:
        self._backend.check_writable()
        if self._has_begun:
            raise ClosedError("a batch serves one `with` block: make another with `batch()`")
        self._has_begun = True

    def add(self, write: Write[T]) -> Handle[T]:
        self._backend.check_writable()
        if not self._has_begun:
            raise ClosedError("the batch has not begun: use it in a `with` block")
        if self._has_ended:
            raise ClosedError("the batch has ended")
        handle: Handle[T] = Handle()
        self._writes.append(write)
        self._handles.append(handle)
        return handle

    def end(self) -> CompoundWrite | None:
        self._has_ended = True
        writes, self._writes = self._writes, []
        return CompoundWrite(writes) if writes else None

    def deliver(self, results: list[Any]) -> None:
        for handle, result in zip(self._handles, results, strict=True):
            handle._result = result


class BatchFace(Generic[R]):
    def __init__(self, rules: R, gathering: Gathering) -> None:
        self._rules = rules
        self._gathering = gathering


def gathers(
    rule: Callable[Concatenate[R, P], Write[T]],
) -> Callable[Concatenate[BatchFace[R], P], Handle[T]]:
    @_stands_for(rule, "Handle[{}]")
    def method(self: BatchFace[R], /, *args: P.args, **kwargs: P.kwargs) -> Handle[T]:
        return self._gathering.add(rule(self._rules, *args, **kwargs))

    return method
