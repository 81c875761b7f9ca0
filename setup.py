"""Builds the C extensions; everything else is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

setup(
    cffi_modules=["csrc/build_ffi.py:ffibuilder"],
    ext_modules=[
        Extension(
            f"lmstore._{source.stem}",
            [source.as_posix()],
            include_dirs=["csrc"],
            depends=["csrc/lmstore.h", "csrc/wire.h"],
            define_macros=[("Py_LIMITED_API", "0x030A0000")],
            py_limited_api=True,
        )
        for source in sorted(Path("csrc/python").glob("*.c"))
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
