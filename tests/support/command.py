"""Running the `lmstore` command, as a subprocess or in this process."""

import contextlib
import io
import json
import os
import runpy
import struct
import subprocess
import sys
from typing import NamedTuple

import pytest

from tests.support.processes import PATIENCE_SECONDS, PROJECT_ROOT

_TERMINAL_SETTINGS = {"COLUMNS", "FORCE_COLOR", "LINES", "NO_COLOR", "TERM"}
_UNINHERITED = _TERMINAL_SETTINGS | {"PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"}


class Outcome(NamedTuple):
    stdout: str
    stderr: str

    @property
    def lines(self):
        return self.stdout.splitlines()

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.lines]


def start_command(*arguments, env=(), **options):
    """Return the running command, with pipes unless `options` for Popen say otherwise."""
    environment = {name: os.environ[name] for name in os.environ.keys() - _UNINHERITED}
    environment.update(PYTHONPATH=str(PROJECT_ROOT), PYTHONIOENCODING="utf-8", TZ="UTC")
    environment.update(env)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(
        [sys.executable, "-m", "lmstore", *map(str, arguments)],
        env=environment,
        **{**pipes, **options},
    )


def run_command(*arguments, code=0, input=b"", **options):
    """Run the command to its end, and check its exit code and that it left no traceback."""
    with start_command(*arguments, **options) as process:
        try:
            data = input.encode() if isinstance(input, str) else input
            streams = process.communicate(data, timeout=PATIENCE_SECONDS)
        finally:
            process.kill()
    return _checked(streams, process.returncode, code)


def call_command(*arguments, code=0, input=""):
    """Like `run_command`, in this process, which spares the start of an interpreter.

    The command then shares this process's imports, clock, time zone and open stores.
    """
    streams = [io.TextIOWrapper(io.BytesIO(data), "utf-8") for data in (input.encode(), b"", b"")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["lmstore", *map(str, arguments)])
        for name, stream in zip(["stdin", "stdout", "stderr"], streams, strict=True):
            patch.setattr(sys, name, stream)
        for name in _TERMINAL_SETTINGS:
            patch.delenv(name, raising=False)
        with pytest.raises(SystemExit) as ended:
            runpy.run_module("lmstore", run_name="__main__")
    return _checked([each.detach().getvalue() for each in streams[1:]], ended.value.code, code)


def _checked(streams, code, expected_code):
    texts = [(stream or b"").decode() for stream in streams]
    outcome = Outcome(*(text.replace(os.linesep, "\n") for text in texts))
    assert "Traceback (most recent call last)" not in outcome.stderr, outcome.stderr
    assert code == expected_code, (code, outcome.stderr)
    return outcome


def run_in_terminal(*arguments, columns=100, code=0, env=()):
    """Return all that the command sends to a terminal of this width."""
    fcntl, termios = map(pytest.importorskip, ["fcntl", "termios"])  # Windows has neither.
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, columns, 0, 0))
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    sent = b""
    with start_command(*arguments, env={"TERM": "xterm", **dict(env)}, **streams) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # How Linux says that the other end has closed.
            while chunk := os.read(ours, 65_536):
                sent += chunk
    os.close(ours)
    assert process.returncode == code, sent
    return sent.decode().replace("\r\n", "\n")
