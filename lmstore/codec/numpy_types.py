"""NumPy's arrays and scalars. NumPy is imported only when one is met."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from lmstore.codec.diagnosis import MAX_VALUE_BYTES, too_large
from lmstore.codec.tags import Encoder, Misfit, Refused, Tag

# A byte order; then a kind of number, time or fixed-width text, a size and a unit of time, or
# else C's long long, which NumPy tells from a long of the same size.
_PLAIN_DTYPE = r"[<>|]([biufcmMSU][1-9]\d*(\[\w+\])?|[qQ])"


def _numpy() -> Any:
    try:
        import numpy
    except ImportError:
        raise Misfit from None
    return numpy


def _dtype_name(dtype: Any) -> str:
    if dtype.metadata or not re.fullmatch(_PLAIN_DTYPE, dtype.str):
        raise Refused(f"NumPy's dtype {dtype} is not a plain one")
    name: str = dtype.str[0] + dtype.char if dtype.char in "qQ" else dtype.str
    return name


def _encode_array(array: Any) -> list[Any]:
    if array.nbytes > MAX_VALUE_BYTES:  # Before the copy: a view may be far larger than memory.
        raise too_large("a NumPy array")
    return [Tag.NUMPY_ARRAY, _dtype_name(array.dtype), array.tobytes(), *array.shape]


def _encode_scalar(scalar: Any) -> list[Any]:
    # A round trip through an array would drop a string's trailing NULs.
    if isinstance(scalar, str):
        return [Tag.NUMPY_SCALAR, "U", "".join(scalar)]
    if isinstance(scalar, bytes):
        return [Tag.NUMPY_SCALAR, "S", b"".join([scalar, b""])]
    name = _dtype_name(scalar.dtype)
    if _numpy().dtype(name).type is not type(scalar):  # A long double that is only a double, say.
        raise Refused(f"a {type(scalar).__name__} would come back as a {_numpy().dtype(name)}")
    return [Tag.NUMPY_SCALAR, name, scalar.tobytes()]


def find_encoder(cls: type) -> Encoder | None:
    if cls.__module__ != "numpy":
        return None
    if cls is _numpy().ndarray:
        return _encode_array
    return _encode_scalar if issubclass(cls, _numpy().generic) else None


def _decode_array(parts: list[Any]) -> Any:
    name, content, *shape = parts
    if not re.fullmatch(_PLAIN_DTYPE, name):
        raise ValueError(f"{name!r} is not a plain dtype")
    return _numpy().frombuffer(content, name).reshape(shape).copy()


def _decode_scalar(parts: list[Any]) -> Any:
    name, content = parts
    if name == "U" and isinstance(content, str):
        return _numpy().str_(content)
    if name == "S" and isinstance(content, bytes):
        return _numpy().bytes_(content)
    return _decode_array(parts)[()]


DECODERS: dict[Tag, Callable[[list[Any]], Any]] = {
    Tag.NUMPY_ARRAY: _decode_array,
    Tag.NUMPY_SCALAR: _decode_scalar,
}
