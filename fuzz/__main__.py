"""Fuzzes the targets with sanitizers, as many at once as there are cores. It needs clang."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import atheris

from fuzz.targets import NAMES
from tests.support.sanitized import build

parser = argparse.ArgumentParser(prog="make fuzz ARGS=", description=__doc__)
parser.add_argument("--seconds", type=int, default=420, help="for each target")
parser.add_argument("--target", action="append", choices=NAMES)
options = parser.parse_args()
if not shutil.which("clang"):
    sys.exit("fuzzing needs clang: on Debian, apt-get install clang")

runtime = Path(atheris.path()) / "asan_with_fuzzer.so"
library, environment = build("fuzz", "clang", "address,undefined,fuzzer-no-link", str(runtime))
flags = ["-timeout=5", "-malloc_limit_mb=64", "-max_len=16384", "-print_final_stats=1"]
flags += ["-verbosity=0", f"-max_total_time={options.seconds}"]


def passes(name):
    log = library.parent / f"{name}.log"
    worker = [sys.executable, "-m", "fuzz.worker", name, name, f"-artifact_prefix={name}-", *flags]
    with log.open("wb") as file:
        code = subprocess.call(
            worker, cwd=library.parent, env=environment, stdout=file, stderr=file
        )
    tried = re.search(rb"number_of_executed_units: (\d+)", log.read_bytes())
    outcome = f"failed, see {log}" if code else f"{int(tried[1]):,} inputs, no finding"
    print(f"{name}: {outcome}", flush=True)
    return not code


print(
    f"{options.seconds} s a target. Corpora, logs and findings go in {library.parent}", flush=True
)
with ThreadPoolExecutor(os.cpu_count()) as pool:
    sys.exit(not all(list(pool.map(passes, options.target or NAMES))))
