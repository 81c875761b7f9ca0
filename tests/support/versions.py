"""Which releases are installed. `make test-lowest` runs the tests on older ones.

Tests go by a release's number, not by a name's presence, so a rename upstream fails them.
"""

from importlib.metadata import PackageNotFoundError, version

import pytest
from packaging.version import Version


def has(package, release):
    try:
        return Version(version(package)) >= Version(release)
    except PackageNotFoundError:
        return False


def since(package, release):
    return pytest.mark.skipif(not has(package, release), reason=f"needs {package} {release}")


HAS_DELTAS, HAS_TRANSCRIPTS = has("langgraph", "1.2"), has("langgraph", "1.3")
needs_deltas, needs_transcripts = since("langgraph", "1.2"), since("langgraph", "1.3")
needs_allow_lists = since("langgraph-checkpoint", "4.0.1")
