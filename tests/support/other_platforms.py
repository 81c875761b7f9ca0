"""Cross-compiles the C on Linux x86-64, and runs tests on it where an emulator can.

The first argument is `arm`, `windows` or `macos`. Any others replace pytest's default ones. All
that is downloaded and built is kept under build/. docs/testing.md lists the tools that it needs.
"""

import os
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# The dot keeps setuptools' search for packages out: wine links to the root of the filesystem.
BUILD = ROOT / "build" / ".platforms"
PYTHON = "3.12"
# MSVC has neither arrays of variable length nor arithmetic on `void *`.
FLAGS = ["-O3", "-std=c11", "-Wall", "-Wextra", "-Wvla", "-Wpointer-arith", "-Werror", "-shared"]
# The first fails unless the processor's own checksum instruction is used, and is right.
TESTS = ["tests/native/test_kernels.py", "tests/engines/test_platform.py", "tests/contract"]
# Wine 8 lacks this function of Windows 10, without which no library written in Rust loads.
PROCESS_PRNG = b"""
unsigned char SystemFunction036(void *, unsigned long);
int ProcessPrng(void *out, unsigned long long size) { return SystemFunction036(out, size); }
"""


def run(*command, **options):
    if not shutil.which(command[0]):
        sys.exit(f"{command[0]} is not installed: docs/testing.md lists what this command needs")
    if subprocess.run(list(map(str, command)), **options).returncode:
        sys.exit(f"{command[0]} failed")


def conda_environment(name, platform, *packages):
    prefix = BUILD / name
    if not prefix.exists():
        options = ["-q", "-y", "-p", prefix, "--platform", platform, "-c", "conda-forge"]
        run("micromamba", "create", *options, *packages)
    return prefix


def tool(name):
    return conda_environment(name, "linux-64", name) / "bin" / name


def install_requirements(platform, site_packages):
    """uv, unlike pip, evaluates the requirements' markers for another platform."""
    run(
        tool("uv"), "pip", "install", "-q", "--system-certs", "--only-binary", ":all:",
        "--python", sys.executable, "--python-version", PYTHON, "--python-platform", platform,
        "--target", site_packages, "-r", "pyproject.toml", "--all-extras",
        "--group", "test", "--group", "lint",
    )  # fmt: skip


def copy_checkout(name):
    """Built in place, an extension for ARM would replace this machine's."""
    folder = BUILD / f"checkout-{name}"
    shutil.rmtree(folder, ignore_errors=True)
    skipped = shutil.ignore_patterns(".*", "build", "dist", "__pycache__", "*.so", "*.lmstore")
    return shutil.copytree(ROOT, folder, ignore=skipped)


def compile_extensions(checkout, suffix, compiler, *options):
    binding = checkout / "_core.c"
    ffibuilder = runpy.run_path("csrc/build_ffi.py")["ffibuilder"]
    ffibuilder.emit_c_code(str(binding))
    core, objects = (sorted(checkout.glob(f"csrc/{name}/*.c")) for name in ("core", "python"))
    common = [*compiler, *FLAGS, f"-I{checkout}/csrc/core", "-DPy_LIMITED_API=0x030A0000", *core]
    modules = [checkout / "lmstore" / "codec" / f"{name}{suffix}" for name in ("_core", "_objects")]
    run(*common, binding, "-Wno-unused-parameter", *options, "-o", modules[0])
    run(*common, *objects, *options, "-o", modules[1])
    return modules


def run_tests(python, checkout, arguments, **environment):
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": "", **environment}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # Emulated, they take minutes to import.
    pytest = ["-m", "pytest", "-q", "-rfEs", "-p", "pytest_timeout", "--timeout", "900"]
    pytest += arguments or TESTS
    # Under wine, Python cannot start with a file as its output, so it gets pipes.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*python, *pytest], cwd=checkout, env=environment, **pipes) as tests:
        while output := tests.stdout.read1():
            os.write(1, output)
    sys.exit(tests.returncode)


def arm(arguments):
    prefix = conda_environment("linux-aarch64", "linux-aarch64", f"python={PYTHON}")
    install_requirements("aarch64-manylinux_2_36", prefix / f"lib/python{PYTHON}/site-packages")
    checkout, headers = copy_checkout("arm"), f"-I{prefix}/include/python{PYTHON}"
    compile_extensions(checkout, ".abi3.so", ["aarch64-linux-gnu-gcc"], "-fPIC", headers)
    # With `-0`, this script is `sys.executable`, so that child processes are emulated too.
    python, binary = prefix / "bin" / "emulated", shlex.quote(str(prefix / "bin" / "python"))
    python.write_text(
        f'#!/bin/sh\nexec qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu -0 "$0" '
        f'{binary} "$@"\n'
    )
    python.chmod(0o755)
    run_tests([python], checkout, arguments)


def windows(arguments):
    prefix = conda_environment("win-64", "win-64", f"python={PYTHON}")
    install_requirements("x86_64-pc-windows-msvc", prefix / "Lib" / "site-packages")
    checkout, compiler = copy_checkout("windows"), "x86_64-w64-mingw32-gcc"
    # Under MSVC, pyconfig.h includes basetsd.h, whose names can clash with ours.
    options = ["-include", "basetsd.h", f"-I{prefix}/include", prefix / "python3.dll"]
    compile_extensions(checkout, ".pyd", [compiler], *options)
    library = prefix / "bcryptprimitives.dll"
    run(compiler, "-shared", "-xc", "-", "-o", library, input=PROCESS_PRNG)
    # Wine 8 lacks this call too, and `shutil` can do without it.
    (prefix / "Lib/site-packages/wine.pth").write_text("import _winapi; del _winapi.CopyFile2")
    run_tests(
        ["wine", prefix / "python.exe"],
        checkout,
        arguments,
        WINEPREFIX=str(BUILD / "wine"),
        WINEPATH=f"Z:{prefix}/Library/bin",
        WINEDEBUG="-all",
        # Wine must not download Mono or Gecko, wait in its debugger after a crash, or offer WMI,
        # which crashes `platform.uname`. The C runtime is Microsoft's, which came with Python.
        WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe,wbemprox=;ucrtbase=n,b",
    )


def macos(arguments):
    for machine, platform in ("aarch64", "osx-arm64"), ("x86_64", "osx-64"):
        prefix = conda_environment(platform, platform, "--no-deps", f"python={PYTHON}")
        compiler = [tool("zig"), "cc", "-target", f"{machine}-macos.11.0"]
        options = [f"-I{prefix}/include/python{PYTHON}", "-Wl,-undefined,dynamic_lookup"]
        modules = compile_extensions(copy_checkout(platform), ".abi3.so", compiler, *options)
        for module in modules:
            names = set(module.read_bytes().split(b"\0"))
            if b"_fcntl" not in names or names & {b"_fsync", b"_fdatasync"}:
                sys.exit(f"{module} does not flush with fcntl(F_FULLFSYNC) alone")
            print(f"ok  {module.relative_to(ROOT)}")


if __name__ == "__main__":
    os.chdir(ROOT)
    {"arm": arm, "windows": windows, "macos": macos}[sys.argv[1]](sys.argv[2:])
