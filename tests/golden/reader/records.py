"""docs/format.md, "Records"."""


def _crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


_CRCS = [_crc_of_byte(byte) for byte in range(256)]


def crc32c(content, earlier=0):
    crc = earlier ^ 0xFFFFFFFF
    for byte in content:
        crc = crc >> 8 ^ _CRCS[crc & 0xFF ^ byte]
    return (crc ^ 0xFFFFFFFF).to_bytes(4, "big")


def frame(key, body, first=b"\x10"):
    return first + body + crc32c(key + first + body)


def unframe(key, record):
    assert record == frame(key, record[1:-4])
    return record[1:-4]
