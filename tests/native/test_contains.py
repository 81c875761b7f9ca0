import random

from lmstore.codec.native import contains


def test_it_agrees_with_in_at_every_place_and_size():
    rng = random.Random(3)
    for size in [*range(70), *range(1020, 1032), *range(2044, 2056)]:
        data = bytes(rng.choices(b"abAB\0\xff", k=size))
        for length in 0, 1, 2, 5, 12, size, size + 1:
            starts = {0, size - length, 1023 - length // 2, 1023, 1024, rng.randrange(size + 1)}
            parts = [data[start:][:length] for start in starts]
            for part in *parts, *map(bytes.swapcase, parts), bytes(rng.choices(b"ab", k=length)):
                assert contains(data, part) == (part in data)
                assert contains(data, part, 0x20) == (part.lower() in data.lower())
