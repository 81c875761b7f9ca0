import pytest

from lmstore.codec.keys import count_up, decode_id, into_ids


def test_a_page_of_keys_gives_the_same_ids_as_one_at_a_time():
    keys = [b"\0a", b"\0a\0b", "\3é🙂".encode(), b"\0cut \xf0\x9f", b"\0\xff", b"\0", b""]

    assert into_ids(keys.copy()) == [decode_id(key) for key in keys]


@pytest.mark.parametrize("first", [0, 0x9FFF - 300, 2**55 - 300])
def test_keys_count_up_in_hex(first):
    expected = [b"\0f%014x" % number for number in range(first, first + 600)]

    assert count_up(expected[0], 600) == expected
    assert count_up(expected[0], 0) == []


@pytest.mark.parametrize(
    ("function", "arguments"),
    [(into_ids, [()]), (into_ids, [["a"]]), (count_up, [bytes(512), 1]), (count_up, [b"0", -1])],
)
def test_wrong_arguments_are_refused(function, arguments):
    with pytest.raises((TypeError, ValueError)):
        function(*arguments)
