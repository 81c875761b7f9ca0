"""Builds the C extensions; everything else is in pyproject.toml."""

from setuptools import Extension, setup

setup(
    cffi_modules=["csrc/build_ffi.py:ffibuilder"],
    ext_modules=[
        Extension(
            "lmstore._match",
            ["csrc/python/match.c"],
            include_dirs=["csrc"],
            depends=["csrc/wire.h"],
            define_macros=[("Py_LIMITED_API", "0x030A0000")],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
