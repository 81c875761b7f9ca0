"""Runs one target under libFuzzer: `python -m fuzz.worker TARGET CORPUS [libFuzzer's flags]`."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["lmstore"]):
    from fuzz.targets import TARGETS

target, seeds = TARGETS[sys.argv.pop(1)]
corpus = Path(sys.argv[1])
corpus.mkdir(exist_ok=True)
for number, seed in enumerate(seeds()):
    (corpus / f"seed-{number}").write_bytes(seed)
atheris.Setup(sys.argv, target)
atheris.Fuzz()
