"""Loads parts of the package on first use, so that a program waits only for those that it needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from lmstore.errors import reentry_error
from lmstore.util.forking import ForkAware, fork_safe_lock
from lmstore.util.locks import is_held_here

T = TypeVar("T")

# Its holder only imports and constructs, and takes no other lock, so it cannot cause a deadlock.
_loading = fork_safe_lock()


def _load(importing: Callable[[], T]) -> T:
    """Call `importing` under the lock that a fork waits for."""
    is_nested = is_held_here(_loading)
    with _loading:
        try:
            return importing()
        except (ImportError, AttributeError) as error:
            # A signal handler interrupted an import on this thread, and needs that same module.
            if is_nested and "partially initialized" in str(error):
                raise reentry_error() from error
            raise


def _import(module: str) -> Any:
    from importlib import import_module  # `open` does not need it.

    return import_module(module)


def load_module(module: str) -> Any:
    return _load(lambda: _import(module))


def load_name(module: str, name: str) -> Any:
    return _load(lambda: getattr(_import(module), name))


class lazy_property(Generic[T]):
    """A `cached_property` that runs once, whichever threads ask and whenever the process forks."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self.fget = make
        self.__doc__ = make.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        name, made = self.fget.__name__, vars(instance)
        value: T = _load(lambda: made.get(name) or made.setdefault(name, self.fget(instance)))
        return value


class _ForkGuard(ForkAware):
    """Delays a fork during an import, whose lock no thread of the child would ever release."""

    fork_order = -1

    def before_fork(self) -> None:
        # With a timeout: a signal handler on the loading thread may be waiting for a commit, and
        # commits are paused for the fork.
        _loading.acquire(timeout=10)

    def after_fork_in_parent(self) -> None:
        if is_held_here(_loading):
            _loading.release()

    after_fork_in_child = after_fork_in_parent


_guard = _ForkGuard()
_guard.watch_forks()
