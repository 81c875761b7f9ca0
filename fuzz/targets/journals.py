"""The journal's records and overlay in C, against the reference in Python."""

import random

from lmstore.codec.framing import Journal
from tests.native import reference

_SALT = 0x0102030400000007


def check(data):
    """The bytes as a whole file, and then as the bodies of records whose checksums are right."""
    bodies = [data[: len(data) // 3], data[len(data) // 3 :]]
    for file in data, reference.journal_file(_SALT, bodies), reference.journal_file(_SALT, [data]):
        journal, (versions, end) = Journal(file, _SALT, len(file)), reference.journal(file, _SALT)
        journal.catch_up()
        journal.is_damaged()
        assert journal.end == end
        for table in {table for table, _ in versions}:
            rows = sorted((key, record) for (its, key), record in versions.items() if its == table)
            assert [(key, journal.get(table, key, end)) for key, _ in rows] == rows
            start, stop = rows[len(rows) // 3][0], rows[-1][0]
            inside = [row for row in rows if start <= row[0] < stop]
            for step in 1, -1:
                found = journal.scan(table, start, stop, None, step < 0, 0, end)
                assert list(found.items()) == inside[::step]


def seeds():
    rng = random.Random(0)
    changes = [
        reference.change(rng.randrange(2), rng.randbytes(1) * rng.randint(1, 2), record)
        for record in [b"", b"record", None] * 8
    ]
    yield b"".join(changes * 3)
    yield reference.journal_file(_SALT, [b"".join(changes[:5]), b"", b"".join(changes)])
