"""Each target is a module with `seeds()`, which yields sound inputs, and `check(data)`.

`check` takes any bytes. It fails on a wrong result, or on an error that lmstore does not document.
"""

import contextlib
import pkgutil

import lmstore

NAMES = [module.name for module in pkgutil.iter_modules(__path__)]


def refusable():
    """Allow the errors that stored bytes may cause."""
    return contextlib.suppress(lmstore.CorruptError, lmstore.IncompatibleFormatError)
