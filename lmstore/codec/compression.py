"""Blocks of bytes, compressed where that saves room."""

from __future__ import annotations

import threading

import zstandard

from lmstore.codec.native import Buffer
from lmstore.errors import CorruptError

MAX_BLOCK_SIZE = 128 * 1024
# A smaller block shares its LMDB page with others, so compressing it gains little.
_MIN_COMPRESSED_SIZE = 1900
_MAX_SHORT_BLOCK = 16 * 1024
_MAX_RATIO = 2**15  # At best, 4 bytes of a zstd frame stand for 128 KiB.
RAW, _ZSTD = b"\0", b"\1"


class _Contexts(threading.local):
    def __init__(self) -> None:
        # A higher `min_match` gives fewer matches, which makes decompression quicker.
        parameters = zstandard.ZstdCompressionParameters.from_level(
            1, source_size=MAX_BLOCK_SIZE, min_match=7
        )
        self.compressor = zstandard.ZstdCompressor(compression_params=parameters)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def compress_block(block: Buffer, least: int = _MIN_COMPRESSED_SIZE) -> bytes:
    if len(block) >= least:
        compressed = _contexts.compressor.compress(block)
        if len(compressed) < len(block):
            return _ZSTD + compressed
    return RAW + block


def compress_tightly(block: Buffer) -> bytes:
    """For a block that is seldom written. A short one takes three times as long, and is smaller."""
    if len(block) > _MAX_SHORT_BLOCK:
        return compress_block(block)
    compressed = zstandard.compress(block, 6)
    return _ZSTD + compressed if len(compressed) < len(block) else RAW + block


def compress_whole(content: bytes) -> bytes:
    """Compress any number of bytes as one frame."""
    return zstandard.compress(content, 1)


def expand_whole(compressed: bytes) -> bytes:
    try:
        # The size that a frame states is allocated before any of it is checked.
        if zstandard.frame_content_size(compressed) > _MAX_RATIO * len(compressed):
            raise CorruptError("it states a size that it cannot hold")
        return zstandard.decompress(compressed)
    except zstandard.ZstdError as error:
        raise CorruptError("it does not decompress") from error


def expand_block(body: bytes) -> bytes:
    encoding = body[:1]
    if encoding == RAW:
        return body[1:]
    content = memoryview(body)[1:]
    try:
        if encoding == _ZSTD and 0 <= zstandard.frame_content_size(content) <= MAX_BLOCK_SIZE:
            return _contexts.decompressor.decompress(content)
    except zstandard.ZstdError as error:
        raise CorruptError("a block does not decompress") from error
    raise CorruptError("a block has an unknown encoding or size")
