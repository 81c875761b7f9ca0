"""Describes the extension to cffi. setup.py loads it from the project's root."""

import sys
from pathlib import Path

from cffi import FFI

SOURCES = Path("csrc")
header = (SOURCES / "lmstore.h").read_text(encoding="utf-8")

ffibuilder = FFI()
ffibuilder.cdef(header.partition("/* cdef begin */")[2].partition("/* cdef end */")[0])
ffibuilder.set_source(
    "lmstore._native",
    '#include "lmstore.h"',
    sources=sorted(str(path) for path in SOURCES.glob("*.c")),
    depends=sorted(str(path) for path in SOURCES.glob("*.h")),
    include_dirs=[str(SOURCES)],
    extra_compile_args=[] if sys.platform == "win32" else ["-O3", "-std=c11"],
)
