"""Build the sdist and the wheel into dist/, and try them as a new user would.

Each way of installing gets a clean environment outside the checkout, in which the README's first
Python block and the command are run. The git URL installs the last commit.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / "dist"
ENVIRONMENT = {name: os.environ[name] for name in os.environ.keys() - {"PYTHONPATH", "PYTHONHOME"}}
# This finds what an older Python refuses. A module may lack only a package that an extra installs.
IMPORT_EVERY_MODULE = """
import importlib, pathlib, lmstore
root = pathlib.Path(lmstore.__file__).parent
for file in set(root.rglob("*.py")) - {root / "__main__.py"}:
    name = ".".join(file.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
    try:
        importlib.import_module(name)
    except Exception as error:
        while error.__context__:
            error = error.__context__
        if not isinstance(error, ModuleNotFoundError) or error.name.startswith("lmstore"):
            raise
"""


def run(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        shown = " ".join(map(str, command))
        sys.exit(f"{done.stdout}{done.stderr}\n{shown} exited with {done.returncode}")
    return done.stdout


def require(holds: object, problem: str) -> None:
    if not holds:
        sys.exit(problem)


def as_manylinux(wheel: Path) -> Path:
    """Tag the wheel with the oldest glibc that it runs on. PyPI refuses a plain `linux` tag."""
    repair = [sys.executable, "-m", "auditwheel", "repair", "--patcher", "none"]
    run(*repair, "--wheel-dir", "repaired", wheel, cwd=wheel.parent)
    (repaired,) = wheel.parent.glob("repaired/*.whl")
    platforms = repaired.stem.rpartition("-cp310-abi3-")[2].split(".")
    require(
        f"manylinux_2_17_{platform.machine()}" in platforms,
        f"{repaired.name} is not tagged cp310-abi3-manylinux_2_17",
    )
    return repaired


def build() -> tuple[Path, Path]:
    """The wheel is built from the sdist, so a file that the sdist lacks is noticed."""
    with tempfile.TemporaryDirectory() as folder:
        run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=Path(folder))
        (sdist,), (wheel,) = Path(folder).glob("*.tar.gz"), Path(folder).glob("*-abi3-*.whl")
        if sys.platform == "linux":
            wheel = as_manylinux(wheel)
        DIST.mkdir(exist_ok=True)
        return Path(shutil.copy(sdist, DIST)), Path(shutil.copy(wheel, DIST))


def readme_program() -> str:
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    if not (block := re.search(r"^```python\n(.*?)^```", readme, re.M | re.S)):
        sys.exit("README.md has no Python block")
    return block[1]


def try_installed(python: Path, folder: Path) -> None:
    lmstore = python.with_name("lmstore")
    package = run(python, "-c", "import lmstore; print(lmstore.__file__)", cwd=folder).strip()
    require(Path(package).parent != ROOT / "lmstore", "lmstore was imported from the checkout")
    require(Path(package).with_name("py.typed").exists(), "py.typed was not installed")
    run(python, "-c", IMPORT_EVERY_MODULE, cwd=folder)

    (folder / "program.py").write_text(readme_program(), encoding="utf-8")
    run(python, "program.py", cwd=folder)
    stores = [data.parent for data in folder.glob("*/data.mdb")]
    require(stores, "the README's program made no store")

    listing = run(lmstore, "ls", stores[0], "--json", cwd=folder)
    require(listing, "`lmstore ls` found nothing in the store of the README's program")
    first = json.loads(listing.splitlines()[0])["id"]
    require(first in run(lmstore, "show", stores[0], first, cwd=folder), "`show` lacks the id")
    run(lmstore, "verify", stores[0], cwd=folder)
    run(lmstore, "export", stores[0], "export.jsonl", cwd=folder)
    run(lmstore, "import", "imported", "export.jsonl", cwd=folder)
    copied = run(python, "-m", "lmstore", "ls", "imported", "--json", cwd=folder)
    require(copied == listing, f"an export did not import as it was:\n{listing}\n{copied}")
    timed = run(lmstore, "bench", "--seconds", "1", "--json", cwd=folder)
    require(json.loads(timed)["results"], "`lmstore bench` has no results")


def try_source(interpreter: str, source: str | Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(interpreter, "-m", "venv", "venv", cwd=folder)
        python = folder / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        run(python, "-m", "pip", "install", source, cwd=folder)
        try_installed(python, folder)
        print(f"ok  {run(python, '--version', cwd=folder).strip()}  {source}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheel-only", action="store_true", help="skip the sdist and the git URL")
    parser.add_argument(
        "--python", action="append", help="install with this interpreter; may be repeated"
    )
    parser.add_argument(
        "--installed", action="store_true", help="build nothing, and try this environment's lmstore"
    )
    options = parser.parse_args()
    if options.installed:
        with tempfile.TemporaryDirectory() as folder:
            try_installed(Path(sys.executable), Path(folder))
        return
    sdist, wheel = build()
    sources = [wheel] if options.wheel_only else [wheel, sdist, f"git+{ROOT.as_uri()}"]
    for interpreter in options.python or [sys.executable]:
        for source in sources:
            try_source(os.path.abspath(shutil.which(interpreter) or interpreter), source)


if __name__ == "__main__":
    main()
