"""Runs one of this package's functions in a new interpreter.

A long read there holds up no resize or fork here, does not compete for the GIL, and cannot take
the caller down with it.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from lmstore.errors import EngineError, LMStoreError

P = ParamSpec("P")
T = TypeVar("T")

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_ANSWER = b"\0lmstore's answer\0"  # Whatever starts with the interpreter may print too.


class ChildKilled(EngineError):
    pass


def _import_path() -> list[str]:
    """Relative entries are left out, since the working directory may now hold anyone's files."""
    entries, home = list(filter(os.path.isabs, map(str, sys.path))), str(Path(__file__).parents[2])
    return entries if home in entries else [home, *entries]


def in_child(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    if not sys.executable or getattr(sys, "frozen", False):
        raise EngineError("this needs a Python interpreter, and sys.executable does not name one")
    try:
        child = subprocess.run(
            [sys.executable, "-c", _PROGRAM, *_import_path()],
            input=pickle.dumps((function, args, kwargs)),
            capture_output=True,
        )
    except OSError as error:
        raise EngineError(f"cannot start {sys.executable!r}: {error}") from error
    if child.returncode < 0:
        raise ChildKilled(f"the process that read the store died of signal {-child.returncode}")
    _, has_answered, answer = child.stdout.partition(_ANSWER)
    if child.returncode or not has_answered:
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise EngineError(f"the process that read the store failed: {last_words}")
    outcome: T = pickle.loads(answer)
    if isinstance(outcome, LMStoreError):
        raise outcome
    return outcome


def serve() -> None:
    function, args, kwargs = pickle.load(sys.stdin.buffer)
    try:
        outcome = function(*args, **kwargs)
    except LMStoreError as error:
        outcome = error
    sys.stdout.buffer.write(_ANSWER + pickle.dumps(outcome))
