def into_ids(keys: list[bytes], /) -> list[str]:
    """Return the same list, with each key replaced by its id, as `decode_id` gives it."""

def count_up(first: bytes, count: int, /) -> list[bytes]:
    """Return `count` keys from `first` on, each one more in the hex digits that it ends with."""
