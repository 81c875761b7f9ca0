"""Makes a collection's public sync, async and batch methods from one definition of each.

A method of a `Collection` returns a `Write`, a result, an iterator of pages, or a `Following`.
Each function here wraps one such method for a public class, with its parameters and its docstring.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import aclosing
from functools import update_wrapper
from itertools import chain
from types import FunctionType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NoReturn, ParamSpec, TypeVar

from lmstore.codec.keys import Space, encode_id
from lmstore.db.database import Database
from lmstore.db.write import Write
from lmstore.db.write_batch import Handle, WriteBatch
from lmstore.errors import UnsupportedValueError

if TYPE_CHECKING:
    from lmstore.db.following import Following

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Collection:
    """The reads and writes of one kind of data, within one key space."""

    def __init__(self, db: Database, space: bytes = Space.USER) -> None:
        self.db = db
        self.space = space

    def name_of(self, session_id: str, what: str = "session_id") -> bytes:
        """Return the key that an id has: the space's byte, then the id."""
        return self.space + encode_id(session_id, what)


C = TypeVar("C", bound=Collection, covariant=True)


class Api(Generic[C]):
    """The base of a public sync or async class, such as that of `store.checkpoints`."""

    def __init__(self, collection: C) -> None:
        self._collection = collection
        self._db = collection.db

    def __reduce__(self) -> NoReturn:
        raise UnsupportedValueError(
            "an open store cannot be pickled or copied: pass its location, and open it there"
        )


class BatchApi(Generic[C]):
    """The base of a public class whose writes go into a batch."""

    def __init__(self, collection: C, batch: WriteBatch) -> None:
        self._collection = collection
        self._batch = batch


def _wraps(defined: Any, returns: str = "{}") -> Callable[[F], F]:
    """Like `functools.wraps`, but shows the wrapper's own return type to `help` and `inspect`.

    That is `returns`, filled with the type inside the definition's `Write`, `Following` or pages.
    """
    result = defined.__annotations__["return"].replace("builtins.", "")
    if result.startswith(("Write[", "Following[")):
        result = result.partition("[")[2].removesuffix("]")
    elif result.startswith("Iterator[list["):
        result = result.removeprefix("Iterator[list[").removesuffix("]]")
    # `inspect.signature` and `get_type_hints` read `__wrapped__`, so that is an amended copy.
    scope = {**globals(), **defined.__globals__}
    shown = FunctionType(defined.__code__, scope, None, defined.__defaults__, defined.__closure__)
    shown.__kwdefaults__ = defined.__kwdefaults__
    shown.__annotations__ = {**defined.__annotations__, "return": returns.format(result)}
    shown.__doc__, shown.__qualname__ = defined.__doc__, defined.__name__

    def decorate(method: F) -> F:
        update_wrapper(method, shown)
        method.__annotations__ = shown.__annotations__  # From Python 3.14 they are not copied.
        return method

    return decorate


def sync_write(
    capture: Callable[Concatenate[C, P], Write[T]],
) -> Callable[Concatenate[Api[C], P], T]:
    @_wraps(capture)
    def method(self: Api[C], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._db.write(capture(self._collection, *args, **kwargs))

    return method


def sync_call(call: Callable[Concatenate[C, P], T]) -> Callable[Concatenate[Api[C], P], T]:
    @_wraps(call)
    def method(self: Api[C], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return call(self._collection, *args, **kwargs)

    return method


def sync_iterator(
    read_pages: Callable[Concatenate[C, P], Iterator[list[T]]],
) -> Callable[Concatenate[Api[C], P], Iterator[T]]:
    @_wraps(read_pages, "Iterator[{}]")
    def method(self: Api[C], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return chain.from_iterable(read_pages(self._collection, *args, **kwargs))

    return method


def sync_follower(
    follow: Callable[Concatenate[C, P], Following[T]],
) -> Callable[Concatenate[Api[C], P], Iterator[T]]:
    @_wraps(follow, "Iterator[{}]")
    def method(self: Api[C], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return iter(follow(self._collection, *args, **kwargs))

    return method


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    from asyncio import to_thread  # Slow to import, and loaded by now.

    return await to_thread(function, *args, **kwargs)


async def raise_when_awaited(error: Exception) -> Any:
    raise error


def async_write(
    capture: Callable[Concatenate[C, P], Write[T]],
) -> Callable[Concatenate[Api[C], P], Coroutine[Any, Any, T]]:
    # Not `async def`: the value is captured at the call, even if a task awaits it later.
    @_wraps(capture, "Coroutine[Any, Any, {}]")
    def method(self: Api[C], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        try:
            return self._db.write_async(capture(self._collection, *args, **kwargs))
        except Exception as error:
            return raise_when_awaited(error)

    return method


def async_call(
    call: Callable[Concatenate[C, P], T],
) -> Callable[Concatenate[Api[C], P], Coroutine[Any, Any, T]]:
    @_wraps(call)
    async def method(self: Api[C], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(call, self._collection, *args, **kwargs)

    return method


def async_iterator(
    read_pages: Callable[Concatenate[C, P], Iterator[list[T]]],
) -> Callable[Concatenate[Api[C], P], AsyncIterator[T]]:
    @_wraps(read_pages, "AsyncIterator[{}]")
    async def method(self: Api[C], /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        pages = await in_thread(read_pages, self._collection, *args, **kwargs)
        while (page := await in_thread(lambda: next(pages, None))) is not None:
            for item in page:
                yield item

    return method


def async_follower(
    follow: Callable[Concatenate[C, P], Following[T]],
) -> Callable[Concatenate[Api[C], P], AsyncIterator[T]]:
    @_wraps(follow, "AsyncIterator[{}]")
    async def method(self: Api[C], /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        async with aclosing(aiter(follow(self._collection, *args, **kwargs))) as items:
            async for item in items:
                yield item

    return method


def batch_write(
    capture: Callable[Concatenate[C, P], Write[T]],
) -> Callable[Concatenate[BatchApi[C], P], Handle[T]]:
    @_wraps(capture, "Handle[{}]")
    def method(self: BatchApi[C], /, *args: P.args, **kwargs: P.kwargs) -> Handle[T]:
        return self._batch.add(capture(self._collection, *args, **kwargs))

    return method
