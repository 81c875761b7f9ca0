"""The first release, built from the repository's history, to run beside the present code."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.processes import PROJECT_ROOT

COMMIT = "178c69d"


def built():
    """Return a folder in which `import lmstore` finds the release."""
    folder = Path(PROJECT_ROOT, "build", COMMIT)
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=PROJECT_ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=draft, check=True)
        build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
        subprocess.run(build, cwd=draft, check=True)
        draft.rename(folder)
    return folder
