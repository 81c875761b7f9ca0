"""The C kernels in plain Python, written from docs/format.md. The two must agree."""

import msgpack


def crc32c(data, crc=0):
    crc ^= 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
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
