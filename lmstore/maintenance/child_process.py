"""Runs one of this package's functions in a new interpreter.

A long read there delays no remap or fork here, does not compete for the GIL, and cannot crash
the caller. The child ends with its parent, however that dies: the parent holds the
only writing end of the child's standard input, and the child exits when that pipe closes.
"""

from __future__ import annotations

import os
import pickle
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from io import FileIO
from pathlib import Path
from typing import ParamSpec, TypeVar

from lmstore.errors import EngineError, LMStoreError
from lmstore.util.forking import ForkAware

P = ParamSpec("P")
T = TypeVar("T")

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_ANSWER = b"\0lmstore's answer\0"  # Marks the result, since `sitecustomize` may print too.


class ChildKilled(EngineError):
    pass


class Draft(str):
    """An argument that names an unfinished directory, which the child deletes if orphaned."""


class _InputPipe(ForkAware):
    def __init__(self) -> None:
        self.reading, self.writing = map(FileIO, os.pipe(), "rw")
        self.watch_forks()

    def close(self) -> None:
        self.reading.close()
        self.writing.close()

    def after_fork_in_child(self) -> None:
        self.close()  # A forked process may outlive the parent, and must not keep the pipe open.


def _import_path() -> list[str]:
    """Relative entries are left out, since the working directory may now hold anyone's files."""
    entries, home = list(filter(os.path.isabs, map(str, sys.path))), str(Path(__file__).parents[2])
    return entries if home in entries else [home, *entries]


def _run(request: bytes) -> subprocess.CompletedProcess[bytes]:
    command, output = [sys.executable, "-c", _PROGRAM, *_import_path()], subprocess.PIPE
    with (
        closing(_InputPipe()) as pipe,
        subprocess.Popen(command, stdin=pipe.reading, stdout=output, stderr=output) as child,
    ):
        try:
            pipe.reading.close()
            with suppress(OSError):  # The child has ended, and its exit status says why.
                while request:
                    request = request[pipe.writing.write(request) :]
            streams = child.communicate()
        finally:
            child.kill()  # After an interrupt, it must be gone before its draft is deleted.
            child.wait()
    return subprocess.CompletedProcess(command, child.returncode, *streams)


def has_interpreter() -> bool:
    return bool(sys.executable) and not getattr(sys, "frozen", False)


def in_child(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    if not has_interpreter():
        raise EngineError("this needs a Python interpreter, and sys.executable does not name one")
    try:
        child = _run(pickle.dumps((function, args, kwargs)))
    except OSError as error:
        raise EngineError(f"cannot start {sys.executable!r}: {error}") from error
    if child.returncode < 0:
        raise ChildKilled(f"the process that read the store died of signal {-child.returncode}")
    _, has_answered, answer = child.stdout.partition(_ANSWER)
    if child.returncode or not has_answered:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise EngineError(f"the process that read the store failed: {last_line}")
    outcome: T = pickle.loads(answer)
    if isinstance(outcome, LMStoreError):
        raise outcome
    return outcome


def _exit_with_parent(drafts: list[Draft]) -> None:
    try:
        os.read(0, 1)  # Not `sys.stdin`, whose lock the interpreter takes at exit.
        for draft in drafts:
            shutil.rmtree(draft, ignore_errors=True)
    finally:
        os._exit(1)


def serve() -> None:
    function, args, kwargs = pickle.load(sys.stdin.buffer)
    drafts = [each for each in args if isinstance(each, Draft)]
    watcher = threading.Thread(target=_exit_with_parent, args=(drafts,), daemon=True)
    with suppress(RuntimeError):  # At a limit on threads, the work is still worth doing.
        watcher.start()
    try:
        outcome = function(*args, **kwargs)
    except LMStoreError as error:
        outcome = error
    sys.stdout.buffer.write(_ANSWER + pickle.dumps(outcome))
