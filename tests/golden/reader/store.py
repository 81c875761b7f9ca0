"""docs/format.md, from the files to the collections. It asserts each rule that the page states."""

from collections import Counter, defaultdict, namedtuple
from hashlib import blake2b
from itertools import pairwise
from pathlib import Path

import lmdb
import msgpack
import zstandard

from . import journal
from .encryption import Plain
from .model import Checkpoint, Entry, Space, State
from .records import crc32c, frame, unframe
from .values import unpack, unpack_all, unpack_first

END = b"\xff"
MAIN = ""  # Stands for LMDB's main database among the tables.
COUNTER, EPOCH = b"lmstore:counter", b"lmstore:epoch"

Header = namedtuple("Header", "id parent created rank message_count refs needs needed_by")
Head = namedtuple(
    "Head",
    "name total next_position rank newest_position newest revisions is_indexed",
    defaults=[False],
)
ChainState = namedtuple("ChainState", "length sealed loose_rows users tail")


def records_in(directory):
    """Return each table's records by key, still framed, with the journal's changes made."""
    with lmdb.open(str(directory), readonly=True, lock=False, max_dbs=32) as environment:

        def rows(table):
            database = environment.open_db(table, create=False)
            with environment.begin(database) as transaction:
                return dict(transaction.cursor())

        main = rows(None)
        own = {key: main.pop(key) for key in list(main) if key.startswith(b"lmstore:")}
        records = {MAIN: own, **{table.decode(): rows(table) for table in main}}
    for sequence, commit in journal_in(directory, own):
        journal.apply(commit, records)
        if sequence:
            own[COUNTER] = frame(COUNTER, sequence.to_bytes(8, "big"))
    return {table: dict(sorted(rows.items())) for table, rows in records.items()}


def journal_in(directory, own):
    """Return each commit with its sequence number, given the records of the main database."""
    epoch = unframe(EPOCH, own[EPOCH]) if EPOCH in own else bytes(20)
    if not (size := int.from_bytes(epoch[16:20], "big")):
        return []
    content = Path(directory, "journal").read_bytes()
    assert len(content) == size
    return list(journal.commits(content, salt=epoch[8:16]))


def number(value):
    size = (value.bit_length() + 7) // 8
    return bytes([size]) + value.to_bytes(size, "big")


def read_number(content):
    assert len(content) == 1 + content[0]
    return int.from_bytes(content[1:], "big")


def after_number(content):
    return content[1 + content[0] :]


# How to find a link's target in what follows the object id of its key.
_LINK_KEYS = {
    "payloads": lambda rest: after_number(after_number(rest)),
    "checkpoint_attachments": lambda rest: after_number(rest.split(END, 1)[1][12:]),
}


def expand(block):
    content = {0: bytes, 1: zstandard.ZstdDecompressor().decompress}[block[0]](block[1:])
    assert len(content) <= 128 * 1024
    return content


def apply(steps, base):
    value, copied, steps = [], [], iter(steps)
    for step in steps:
        if isinstance(step, bytes):
            value.append(step)
        else:
            copied.append(slice(step, step + next(steps)))
            value.append(base[copied[-1]])
    assert all(one.stop <= other.start for one, other in pairwise(sorted(copied)))
    return b"".join(value)


class Chain:
    def __init__(self, rows, state, expand):
        self.rows, self.state, self.users = rows, state and ChainState(*state), 0
        self.content, self.revisions, self._values = b"", {}, {}
        self.ends_of_pieces = []  # In its message indexes.
        for offset, block in rows.items():
            assert offset == len(self.content)
            self.content += expand(block)
        if state:
            self.content += self.state.tail
            assert len(self.content) == self.state.length
            assert sum(offset >= self.state.sealed for offset in rows) == self.state.loose_rows

        start = 0
        while start < len(self.content):
            (distance, *steps), size = unpack_first(self.content[start:])
            value = apply(steps, self._values[start - distance][0] if distance else None)
            self.revisions[start], self._values[start] = (distance, steps), (value, start + size)
            start += size

    def check_index(self, key, run_start, start, end, pieces, segments):
        def source(first, last):
            if not last:
                return self.content[first:]
            inside = (steps for at, (_, steps) in self.revisions.items() if first <= at < last)
            return b"".join(step for steps in inside for step in steps if isinstance(step, bytes))

        value, its_end = self._values[start]
        assert (key, end) == (run_start, its_end)
        self.ends_of_pieces += pieces[3]
        pieces, segments = zip(*pieces, strict=True), zip(*segments, strict=True)
        assert b"".join(source(a, b)[skip : skip + size] for size, skip, a, b, _ in pieces) == value
        for size, count in segments:
            assert len(unpack_all(value[:size])) == count
            value = value[size:]
        assert not value

    def read(self, start, end, size):
        self.users += 1
        value, its_end = self._values[start]
        assert (len(value), its_end) == (size, end)
        return value


class Store:
    """`spaces` has the contents. The other attributes tell how they were laid out."""

    def __init__(self, records, keys=Plain, is_sealed=True):
        """A replica's rows are not sealed, though their hashes are keyed."""
        self.keys, sealing = keys, keys if is_sealed else Plain
        self.tables = {
            table: {key: (sealing if table else Plain).body(table, key, rows[key]) for key in rows}
            for table, rows in records.items()
        }
        format = unpack(self.tables[MAIN][b"lmstore:format"])
        assert format in [{"version": version, "features": keys.features} for version in (1, 2)]
        self.version = format["version"]
        self.counter = int.from_bytes(self.tables[MAIN][COUNTER], "big")
        leases = self._under("trash", END + b"l").items()
        self.leases = {name.decode(): unpack(body) for name, body in leases}
        assert all(lease["token"] <= self.counter for lease in self.leases.values())
        self._check_counts()
        self.dead = self._sweep()
        self.spaces, self.chains, self.heads, self.headers = defaultdict(Space), {}, {}, {}
        self.attachments, self._states_in_heads = [], {}

        for key, body in self.tables["checkpoint_index"].items():
            if key[1:2] == b"r":
                self._read_session(body[: 2 + body[1]], read_number(key[2:]))
        self._check_indexes()
        owners = {head.name: owner for owner, head in self.heads.items()}
        assert owners == self.tables["checkpoint_sessions"]
        for name, body in self.tables["sessions"].items():
            self.spaces[name[0]].states[name[1:].decode()] = self._state(*unpack(body))
        for name, body in self.tables["entries"].items():
            (has_expiry, time), rest = divmod(int.from_bytes(body[:8], "big"), 2**63), body[8:]
            expires = None
            if has_expiry:
                assert self.tables["trash"][END + b"e" + rest[:8] + name] == b""
                assert self.tables["trash"][END + b"u"] == b""
                expires, rest = int.from_bytes(rest[:8], "big"), rest[8:]
            value = self._large_value(*unpack(rest[1:])) if rest[0] == 0xC1 else rest
            entry = Entry(time, unpack(value), expires)
            self.spaces[name[0]].entries[name[1:].decode()] = entry
        for chain in self.chains.values():
            assert chain.users == (chain.state.users if chain.state else 1)

    def _check_indexes(self):
        listed, self.memberships, self.definitions = {}, {}, {}
        for key, body in self.tables["checkpoint_index"].items():
            if key[1:] == b"d":
                self.definitions[key[0]] = unpack(body)
                self.spaces[key[0]].indexes.update(filter(None, self.definitions[key[0]]))
        for owner, head in self.heads.items():
            membership = self.tables["checkpoint_index"].get(owner + b"m")
            keys, rows = unpack(membership) if membership else ([], [])
            assert head.is_indexed == (owner[0] == 0 and bool(keys))
            built = [k for k, state in self.definitions.get(owner[0], {}).items() if state is True]
            assert set(built) <= set(keys)
            if head.is_indexed:
                metadata = self.spaces[0].checkpoints[head.name[1:].decode()][-1].metadata
                assert rows == [each + number(head.rank) for each in self.lists(metadata, keys)]
            self.memberships[owner] = keys, rows
            listed.update({owner[:1] + b"x" + row: owner + head.name for row in rows})
        rows = self.tables["checkpoint_index"].items()
        assert listed == {key: body for key, body in rows if key[1:2] == b"x"}

    def lists(self, metadata, keys):
        """Yield the list that this metadata belongs in, for each key that it has a value for."""
        is_readable = type(metadata) is dict and all(type(key) is str for key in metadata)
        for key in keys:
            value, content = metadata.get(key) if is_readable else (), b""
            if type(value) is str:
                content = b"s" + value.encode(errors="surrogatepass")
            elif type(value) in (bool, float) or (type(value) is int and -(2**63) <= value < 2**64):
                content = b"n" + repr(float(value) or 0.0).encode()
            if value is not None:
                packed = msgpack.packb([key, content])
                yield b"w" + blake2b(packed, digest_size=8, key=self.keys.hash_key).digest()

    def tombstone(self, name):
        body = self.tables["trash"].get(END + b"s" + blake2b(name, digest_size=16).digest())
        return body and unpack(body)

    def _under(self, table, prefix):
        """Return the bodies by the rest of their keys."""
        rows = self.tables[table].items()
        return {key[len(prefix) :]: body for key, body in rows if key.startswith(prefix)}

    def _blocks(self, rows):
        """Yield each row's number and block. A link's block ends with its target."""
        for key, block in rows.items():
            if key[:1] != END:
                target = key[1 + key[0] :]
                assert bool(target) == (block[0] == 2)
                yield read_number(key[: 1 + key[0]]), block + target

    def _expand(self, block):
        if block[0] != 2:
            return expand(block)
        (start, size), length = unpack_first(block[1:])
        rows = self._blocks(self._under("payloads", target := block[1 + length :]))
        content = b"".join(self._expand(each) for _, each in rows)
        assert target[0] != 0xFE or target[1:] == self.keys.digest(content)
        assert start + size <= len(content)
        return content[start : start + size]

    def _check_counts(self):
        self.links = Counter()
        for table, pattern in _LINK_KEYS.items():
            for key, body in self.tables[table].items():
                if key[0] < 0xFD and body[:1] == b"\2":
                    self.links[pattern(key[2 + key[1] :])] += 1
        counts = self._under("payloads", b"\xfd")
        assert {target: unpack(body)[0] for target, body in counts.items()} == self.links

    def _sweep(self):
        dead = Counter()
        for key, body in self.tables["trash"].items():
            if key[:1] == END:  # The expiry index, a lease or a tombstone.
                continue
            table, prefix = unpack(body)
            assert key == prefix + END + table.encode()
            for rest in self._under(table, prefix):
                if table != "payloads" or not (prefix + rest).startswith(tuple(self.links)):
                    del self.tables[table][prefix + rest]
                    dead[table] += 1
        return dead

    def _note_chains(self, owner, revisions):
        next_chain, in_use = revisions
        assert all(chain < next_chain for chain, _ in in_use)
        self._states_in_heads.update({(owner, chain): state for chain, state in in_use})

    def _follow(self, owner, ref):
        if isinstance(ref, bytes):
            return ref
        chain, *place = ref
        if (owner, chain) not in self.chains:
            prefix = owner + number(chain)
            rows = self._under("payloads", prefix)
            if (owner, chain) in self._states_in_heads:
                state = self._states_in_heads[owner, chain]
            else:
                state = unpack(rows.pop(END))
                assert ChainState(*state).tail == b""
            rows = dict(self._blocks(rows))
            self.chains[owner, chain] = found = Chain(rows, state, self._expand)
            for rest, body in self._under("payloads", prefix + END).items():
                if rest:
                    found.check_index(read_number(rest), *unpack(body))
        return self.chains[owner, chain].read(*place)

    def _large_value(self, owner, ref):
        self._states_in_heads[owner, 0] = None
        return self._follow(owner, ref)

    def _state(self, revision, written, owner, saved, patches, patch_count, revisions):
        self._note_chains(owner, revisions)
        assert not any(ChainState(*state).tail for _, state in revisions[1])
        value, maps = unpack(self._follow(owner, saved)), unpack_all(self._follow(owner, patches))
        assert len(maps) == 2 * patch_count
        for changed, removed in zip(maps[::2], maps[1::2], strict=True):
            value.update(changed)
            for key in removed:
                value.pop(key, None)
        return State(revision, written, value)

    def _read_session(self, owner, rank):
        rows = self._under("checkpoint_headers", owner)
        head = self.heads[owner] = Head(*unpack(rows.pop(END)))
        self._note_chains(owner, head.revisions)
        headers = {read_number(position): Header(*unpack(body)) for position, body in rows.items()}
        self.headers[owner] = headers
        assert (head.total, head.rank) == (len(headers), rank)
        assert head.newest_position == max(headers, default=0)
        assert (head.newest and Header(*head.newest)) == headers.get(head.newest_position)
        assert all(position < head.next_position for position in headers)

        needed = Counter(position for header in headers.values() for position in header.needs)
        checkpoints, packed_messages = [], {}
        for position, header in headers.items():
            assert self._position_of(owner, head.name, header.id) == position
            assert header.needed_by % 2**31 == needed[position]  # The rest is a pin.
            assert all(older < position for older in header.needs)
            packed, *others = (self._follow(owner, ref) for ref in header.refs)
            packed_messages[header.id], messages = packed, unpack_all(packed)
            assert len(messages) == header.message_count
            parent = header.parent
            if parent is True:
                parent = (int.from_bytes(header.id, "big") - 1).to_bytes(14, "big")
            needs = [_shown(headers[position].id) for position in header.needs]
            facts = _shown(header.id), _shown(parent), header.created, needs
            checkpoints.append(Checkpoint(*facts, messages, *map(unpack, others)))

        space, session_id = self.spaces[owner[0]], head.name[1:].decode()
        if checkpoints:
            space.checkpoints[session_id] = checkpoints
        space.pins.update(_shown(each.id) for each in headers.values() if each.needed_by >= 2**31)
        if attachments := dict(self._attachments_of(owner, packed_messages)):
            space.attachments[session_id] = attachments

    def _position_of(self, owner, name, id):
        index = self.tables["checkpoint_index"]
        if isinstance(id, str):
            return read_number(index[owner + b"c" + id.encode()])
        assert id[:4] == crc32c(name) and index[owner[:1] + b"h" + id[:4] + owner] == b""
        runs = self._under("checkpoint_index", owner + b"g")
        first = max(first for first in runs if first <= id)
        return read_number(runs[first]) + int.from_bytes(id, "big") - int.from_bytes(first, "big")

    def _attachments_of(self, owner, packed_messages):
        parts = defaultdict(list)
        for key, block in self._under("checkpoint_attachments", owner).items():
            id, rest = key.split(END, 1)
            blocks, ((part, block),) = (
                parts[id.decode(), rest[:12]],
                self._blocks({rest[12:]: block}),
            )
            assert part == len(blocks)
            blocks.append(self._expand(block))
        for (id, name), blocks in parts.items():
            size, is_delta, value = unpack(b"".join(blocks))
            if is_delta:
                distance, *steps = unpack(value)
                assert distance == 7 + len(packed_messages[id])
                value = apply(steps, packed_messages[id])
            assert len(value) == size
            self.attachments.append((id, is_delta, len(blocks)))
            yield (id, name), value


def _shown(id):
    return id.hex() if isinstance(id, bytes) else id
