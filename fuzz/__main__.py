"""Fuzzes each target in turn, with sanitizers. It needs clang."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import atheris

from fuzz.targets import TARGETS
from tests.support.sanitized import build

parser = argparse.ArgumentParser(prog="make fuzz ARGS=", description=__doc__)
parser.add_argument("--seconds", type=int, default=420, help="for each target")
parser.add_argument("--target", action="append", choices=TARGETS)
options = parser.parse_args()
if not shutil.which("clang"):
    sys.exit("fuzzing needs clang: on Debian, apt-get install clang")

runtime = Path(atheris.path()) / "asan_with_fuzzer.so"
library, environment = build("fuzz", "clang", "address,undefined,fuzzer-no-link", str(runtime))
limits = ["-timeout=5", "-malloc_limit_mb=64", "-max_len=16384", "-print_final_stats=1"]
for name in options.target or TARGETS:
    print(f"{name}: {options.seconds} s; its corpus and any finding go in {library.parent}")
    worker = [sys.executable, "-m", "fuzz.worker", name, name, f"-max_total_time={options.seconds}"]
    if subprocess.call([*worker, *limits, "-verbosity=0"], cwd=library.parent, env=environment):
        sys.exit(f"{name} failed")
