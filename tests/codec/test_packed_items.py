import pytest

from lmstore import CorruptError
from lmstore.codec.framing import pack_fields
from lmstore.codec.packed_items import unpack_each

# Values that lie within a chunk, across two, and across several.
VALUES = [("tag", bytes([n]) * size) for n, size in enumerate([0, 5, 32_750, 9, 200_000, 1])]
PACKED = b"".join(map(pack_fields, VALUES))


def test_each_value_is_unpacked_wherever_the_chunks_end():
    assert list(unpack_each(memoryview(PACKED), len(VALUES))) == VALUES
    assert list(unpack_each(b"", 0)) == []


@pytest.mark.parametrize("packed", [PACKED[:-1], PACKED + b"\0", b"\xc1" + PACKED, b""], ids=len)
def test_a_wrong_count_or_a_malformed_value_is_damage(packed):
    with pytest.raises(CorruptError):
        list(unpack_each(packed, len(VALUES)))
