"""Describes `lmstore.codec._core` to cffi. setup.py loads it from the project's root."""

import sys
from pathlib import Path

from cffi import FFI

SOURCES = Path("csrc/core")
header = (SOURCES / "lmstore.h").read_text(encoding="utf-8")

ffibuilder = FFI()
ffibuilder.cdef(header.partition("/* cdef begin */")[2].partition("/* cdef end */")[0])
ffibuilder.set_source(
    "lmstore.codec._core",
    '#include "lmstore.h"',
    sources=[
        str(SOURCES / f"{name}.c") for name in ("contains", "crc32c", "diff", "patch", "survey")
    ],
    depends=sorted(str(path) for path in SOURCES.glob("*.h")),
    include_dirs=[str(SOURCES)],
    extra_compile_args=[] if sys.platform == "win32" else ["-O3", "-std=c11"],
)
