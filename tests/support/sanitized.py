"""Builds the C under AddressSanitizer and UndefinedBehaviorSanitizer, and runs tests on it."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTS = [
    "tests/native",
    "tests/codec",
    "tests/contract/codec",
    # It caps the address space, of which AddressSanitizer reserves terabytes.
    "--ignore=tests/contract/codec/test_memory_cap.py",
    # It imports three SDKs, which is slow here. tests/native has models of its own.
    "--ignore=tests/contract/codec/test_sdk_messages.py",
    "tests/contract/checkpoints/test_branches.py",
    "tests/checkpoints/test_boundaries.py",
]
OVERREAD = "from lmstore.codec._core import lib; lib.lms_crc32c_portable(0, bytes(999), 2000)"


def build(name, compiler, sanitizers, runtime):
    """Return the folder of an instrumented copy of the package, and the environment to use it."""
    folder = ROOT / "build" / name
    flags = f"-O1 -g -fno-wrapv -fsanitize={sanitizers} -fno-sanitize-recover=all"
    subprocess.run(
        [sys.executable, "setup.py", "-q", "build", "--force", "--build-base", str(folder),
         "--build-lib", str(folder / "lib")],
        cwd=ROOT,
        env={**os.environ, "CC": compiler, "LDSHARED": f"{compiler} -shared", "CFLAGS": flags},
        check=True,
    )  # fmt: skip
    environment = {
        **os.environ,
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",  # CPython leaks by design.
        "PYTHONMALLOC": "malloc",
        "PYTHONPATH": f"{folder / 'lib'}{os.pathsep}{ROOT}",
    }
    check = subprocess.run(
        [sys.executable, "-c", OVERREAD],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    if "heap-buffer-overflow" not in check.stderr:
        sys.exit(f"the sanitizer missed a deliberate overread:\n{check.stderr}")
    return folder / "lib", environment


def main():
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    library, environment = build("sanitized", "gcc", "address,undefined", runtime)
    options = ["-q", "-n", "2", "--capture=sys", "-o", f"pythonpath={library} {ROOT}"]
    return subprocess.call(
        [sys.executable, "-m", "pytest", *options, *TESTS], cwd=ROOT, env=environment
    )


if __name__ == "__main__":
    sys.exit(main())
