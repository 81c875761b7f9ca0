"""Maps each scheme to the factory of its backend."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib.metadata import entry_points

from lmstore.bundles.backends.json_files import JsonBackend
from lmstore.bundles.backends.protocol import BundleBackend
from lmstore.bundles.backends.store import StoreBackend
from lmstore.bundles.locations import JSON_SCHEME, SCHEME, STORE_SCHEME, BackendLocation
from lmstore.engines import SERVER_SCHEMES
from lmstore.errors import AlreadyExistsError, InvalidArgumentError

Factory = Callable[[str], BundleBackend]

_ENTRY_POINT_GROUP = "lmstore.bundle_backends"
_BUILT_IN: dict[str, Factory] = {
    JSON_SCHEME: lambda location: JsonBackend(location.partition(":")[2]),
    **dict.fromkeys((STORE_SCHEME, *SERVER_SCHEMES), StoreBackend),
}
_registered: dict[str, Factory] = {}


def register_backend(scheme: str, factory: Callable[[str], BundleBackend]) -> None:
    """Serve the locations that start with `scheme:` by calling `factory(location)`.

    It takes the place of an earlier registration or an entry point, but not of a built-in one.
    """
    if not isinstance(scheme, str) or not SCHEME.fullmatch(scheme):
        raise InvalidArgumentError(
            "a scheme is a lowercase letter and then one or more letters, digits, '+', '.' or '-'"
        )
    if not callable(factory):
        raise InvalidArgumentError(f"factory must be callable, not {type(factory).__name__}")
    if scheme in _BUILT_IN:
        raise AlreadyExistsError(f"the scheme {scheme!r} is built in")
    _registered[scheme] = factory


def find_factory(scheme: str) -> Factory:
    """An entry point is imported only when its factory is called."""
    if factory := _BUILT_IN.get(scheme) or _registered.get(scheme):
        return factory
    installed = {entry.name: entry for entry in entry_points(group=_ENTRY_POINT_GROUP)}
    if scheme not in installed:
        known = ", ".join(sorted({*_BUILT_IN, *_registered, *installed}))
        raise InvalidArgumentError(f"no backend has the scheme {scheme!r}; the known are {known}")
    return lambda location: installed[scheme].load()(location)


def open_backend(location: str | os.PathLike[str]) -> BundleBackend:
    """Open `json:<directory>`, an lmstore location, or one of a registered scheme."""
    parsed = BackendLocation.parse(location)
    return find_factory(parsed.scheme)(parsed.text)
