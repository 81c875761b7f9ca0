"""Runs one target under libFuzzer: `python -m fuzz.worker TARGET CORPUS [libFuzzer's flags]`."""

import sys
from importlib import import_module
from pathlib import Path

import atheris

corpus = Path(sys.argv[2])
corpus.mkdir(exist_ok=True)
with atheris.instrument_imports(include=["lmstore"]):
    target = import_module(f"fuzz.targets.{sys.argv.pop(1)}")
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
        target.check(seed)  # What lmstore imports on first use is then instrumented too.
atheris.Setup(sys.argv, target.check)
atheris.Fuzz()
