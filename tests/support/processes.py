"""Running code in other processes and threads."""

import contextlib
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 60


@contextlib.contextmanager
def python_process(source, *arguments, cwd=PROJECT_ROOT):
    """Start a fresh interpreter with piped input and output, and kill it when the block ends."""
    with subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        cwd=cwd,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run_python(source, *arguments, cwd=PROJECT_ROOT):
    """Run a program to a successful end and return what it printed."""
    with python_process(source, *arguments, cwd=cwd) as process:
        output, _ = process.communicate(timeout=PATIENCE_SECONDS)
        assert process.returncode == 0, output
    return output.strip()


def run_in_threads(count, work):
    """Start `work(0)` to `work(count - 1)` together and return their results."""
    start = threading.Barrier(count)

    def run(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
