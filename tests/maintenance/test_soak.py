import subprocess
import sys

import pytest

from benchmarks import soak
from benchmarks.heap import needs_proc
from tests.support.processes import PROJECT_ROOT

STEADY = soak.Tenth(soak.Levels(20, 4, 17, 3, 10, 15), p99_ms=10)


@needs_proc
def test_a_small_soak_levels_off(tmp_path):
    options = ["--checkpoints", "5000", "--untimed", "--disk", tmp_path]
    command = [sys.executable, "-m", "benchmarks.soak", *options]
    ran = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


@needs_proc
def test_it_fails_when_nothing_is_trimmed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(soak.lmstore, "Retention", lambda **limits: None)
    monkeypatch.setattr(soak.Soak, "await_retention", lambda self: None)
    monkeypatch.setattr(soak, "ENDLESS_AGENTS", soak.AGENTS // 2)
    assert soak.main(["--checkpoints", "10000", "--untimed", "--disk", str(tmp_path)]) == 1
    assert "FAILED: live_mib did not level off" in capsys.readouterr().out


@pytest.mark.parametrize("level", soak.Levels._fields)
def test_steady_growth_of_any_level_fails_it(level):
    growing = [STEADY._replace(peak=STEADY.peak._replace(**{level: 3 * n})) for n in range(1, 11)]
    (failure,) = soak.failures(growing, is_timed=True)
    assert failure.startswith(level)


def test_slowing_fails_only_a_timed_soak():
    slowing = [*[STEADY] * 9, STEADY._replace(p99_ms=16)]
    assert [*soak.failures(slowing, is_timed=True)] == [
        "p99 write latency rose from 10.0 to 16.0 ms"
    ]
    assert not [*soak.failures(slowing, is_timed=False)]
