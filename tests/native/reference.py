"""The C kernels in plain Python, written from docs/format.md. The two must agree."""

import struct

import msgpack


def _crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_CRCS = list(map(_crc_of_byte, range(256)))


def crc32c(data, crc=0):
    crc ^= 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _CRCS[crc & 0xFF ^ byte]
    return crc ^ 0xFFFFFFFF


def frame(key, body, version=0x10):
    record = bytes([version]) + body
    return record + crc32c(key + record).to_bytes(4, "big")


def steps_at(chain, start):
    reader = msgpack.Unpacker(max_buffer_size=len(chain) + 1)
    reader.feed(chain[start:])
    return reader.unpack()


def patch(chain, start):
    """Build every revision from the snapshot on."""
    revisions = [steps_at(chain, start)]
    while distance := revisions[-1][0]:
        start -= distance
        revisions.append(steps_at(chain, start))
    value = b""
    for revision in reversed(revisions):
        base, steps, value = value, iter(revision[1:]), b""
        for step in steps:
            value += step if isinstance(step, bytes) else base[step : step + next(steps)]
    return value


def diff(base, target, distance, least_copy=32):
    """Keep the common head and tail. The C may find more, but never less."""
    shorter = min(len(base), len(target))
    head = next((i for i in range(shorter) if base[i] != target[i]), shorter)
    head = head if head >= least_copy else 0
    tail = next((i for i in range(shorter - head) if base[~i] != target[~i]), shorter - head)
    tail = tail if tail >= least_copy else 0
    return msgpack.packb(
        [distance, 0, head, target[head : len(target) - tail], len(base) - tail, tail]
    )


def inserted(revision):
    return sum(len(step) for step in steps_at(revision, 0) if isinstance(step, bytes))


def survey(value):
    """Return how many extensions an unpacked value holds, and how deep it nests."""
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    if type(value) is not list:
        return int(isinstance(value, msgpack.ExtType)), 0
    parts = [survey(part) for part in value]
    return sum(count for count, _ in parts), 1 + max((depth for _, depth in parts), default=0)


_HEADER = struct.Struct(">QIIQI")  # Salt, body size, flushed, sequence and the bodies' checksum.


def change(table, key, record):
    size = 0xFFFFFFFF if record is None else len(record)
    return struct.pack(">BHI", table, len(key), size) + key + (record or b"")


def _header(offset, *fields):
    packed = _HEADER.pack(*fields)
    return packed + crc32c(packed, ~offset & 0xFFFFFFFF).to_bytes(4, "big")


def journal_file(salt, bodies):
    file, checksum = b"", crc32c(salt.to_bytes(8, "big"))
    for body in bodies:
        checksum = crc32c(body, checksum)
        file += _header(len(file), salt, len(body), len(file), 0, checksum) + body
    return file + _header(len(file), salt, 0xFFFFFFFE, len(file), 0, 0)


def _changes(body):
    """Return None if the body is malformed."""
    changes, at = {}, 0
    while at + 7 <= len(body):
        table, key_size, size = struct.unpack_from(">BHI", body, at)
        key, start = body[at + 7 : at + 7 + key_size], at + 7 + key_size
        if not 0 < key_size <= 511:
            return None
        at = start if size == 0xFFFFFFFF else start + size
        changes[table, key] = None if size == 0xFFFFFFFF else body[start:at]
    return changes if at == len(body) else None


def journal(file, salt):
    """Return each row's last version, and where the sound records end."""
    versions, end, checksum = {}, 0, crc32c(salt.to_bytes(8, "big"))
    while end + 32 <= len(file):
        fields = its_salt, size, _, _, its_checksum = _HEADER.unpack_from(file, end)
        body, fits = file[end + 32 : end + 32 + size], end + size + 64 <= len(file)
        if file[end : end + 32] != _header(end, *fields) or its_salt != salt or not fits:
            break
        if crc32c(body, checksum) != its_checksum or (changes := _changes(body)) is None:
            break
        versions, end, checksum = versions | changes, end + 32 + size, its_checksum
    return versions, end
