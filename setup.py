"""Builds the two C extensions; everything else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

LINKED_CORE = "append", "crc32c", "diff", "frame", "journal", "overlay", "schema", "survey"

setup(
    cffi_modules=["csrc/build_ffi.py:ffibuilder"],
    ext_modules=[
        Extension(
            "lmstore.codec._objects",
            sorted(glob("csrc/python/*.c")) + [f"csrc/core/{name}.c" for name in LINKED_CORE],
            include_dirs=["csrc/core"],
            depends=glob("csrc/*/*.h"),
            define_macros=[("Py_LIMITED_API", "0x030A0000")],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
