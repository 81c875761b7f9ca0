"""Goes through every page of one commit, checks the trees, and lists each table's leaves."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from operator import lt
from typing import NamedTuple

from lmstore.codec.framing import unframe
from lmstore.engines.base import TABLES, Table
from lmstore.engines.lmdb.pages.layout import (
    BRANCH,
    FIRST_TREE_PAGE,
    LEAF,
    MAX_DEPTH,
    WORD,
    Meta,
    Overflow,
    Page,
    PageFile,
    Tree,
)
from lmstore.errors import CorruptError, LMStoreError

MAIN, FREE, JOURNAL = "main", "free list", "journal"
_REBUILDABLE = (FREE, Table.CHECKPOINT_INDEX, Table.TRASH)
_NO_ROOT = 2 ** (8 * WORD.size) - 1


class Damage(NamedTuple):
    """A damaged page or table. Lost rows have keys in [low, high), and None is the table's end."""

    table: str
    detail: str
    low: bytes = b""
    high: bytes | None = None
    is_loss: bool = True

    @property
    def is_permanent(self) -> bool:
        """Whether it lost rows that cannot be rebuilt from the others."""
        return self.is_loss and self.table not in _REBUILDABLE

    def covers(self, key: bytes) -> bool:
        return self.is_loss and self.low <= key and (self.high is None or key < self.high)


class Survey:
    """Leaves are listed by their own first key, so a damaged branch cannot misplace one."""

    def __init__(self, file: PageFile, meta: Meta) -> None:
        self.file = file
        self.damage: list[Damage] = []
        self.rows = 0
        self.leaves: dict[str, list[tuple[bytes, int]]] = {table: [] for table in TABLES}
        self._damaged_leaves: set[int] = set()
        self._misplaced: set[int] = set()
        self._last_page = meta.last_page
        self._is_free, self._is_used = bytearray(file.page_count), bytearray(file.page_count)
        self._read_free_list(meta.free)
        # Pages marked so far are free or hold the free list, so no table may use them.
        self._is_free, self._is_used = self._is_used, bytearray(file.page_count)
        self.main = {
            key: value
            for _, page in self._tree(MAIN, meta.main)
            for key, value in zip(page.keys, page.values, strict=True)
        }
        for table in TABLES:
            tree = self.main.get(table.encode())
            if not isinstance(tree, Tree):
                self.damage.append(Damage(table, "the table is missing"))
                continue
            for number, page in self._tree(table, tree):
                self._add_leaf(table, number, page)
        self._recover_orphans()

    def leaf(self, number: int) -> Page:
        """Return a leaf with its keys in order."""
        page = self.file.page(number)
        return self._valid_rows(page) if number in self._damaged_leaves else page

    def _valid_rows(self, page: Page) -> Page:
        """Keep the rows that pass their checksum, which covers the key."""
        sound = {}
        for key, value in zip(page.keys, page.values, strict=True):
            try:
                unframe(key, self.file.value(value))
            except LMStoreError:
                continue
            sound[key] = value
        keys = sorted(sound)
        return Page(LEAF, keys, [sound[key] for key in keys], False)

    def _add_leaf(self, table: str, number: int, page: Page) -> None:
        if not page.is_sound:
            self._damaged_leaves.add(number)
            page = self._valid_rows(page)
        if page.keys:
            self.leaves[table].append((page.keys[0], number))
            self.rows += len(page.keys)

    def _mark_used(self, table: str, pages: range | list[int]) -> None:
        for number in pages:
            if not FIRST_TREE_PAGE <= number <= self._last_page:
                self.damage.append(Damage(table, f"page {number} is out of range", is_loss=False))
            elif number < len(self._is_used):  # A free page need never have been written.
                if self._is_used[number] or self._is_free[number]:
                    self.damage.append(Damage(table, f"page {number} has two uses", is_loss=False))
                self._is_used[number] = True

    def _tree(self, table: str, tree: Tree) -> Iterator[tuple[int, Page]]:
        rows, deepest, known = 0, 0, len(self.damage)
        if tree.root != _NO_ROOT:
            for number, page, depth in self._descend(table, tree.root, b"", None, 1):
                rows, deepest = rows + len(page.keys), max(deepest, depth)
                yield number, page
        if len(self.damage) > known:
            return
        if rows != tree.rows:
            self.damage.append(Damage(table, f"it has {rows} rows, and should have {tree.rows}"))
        elif deepest != tree.depth or (tree.flags and table != FREE):
            self.damage.append(Damage(table, "its description is damaged", is_loss=False))

    def _descend(
        self, table: str, number: int, low: bytes, high: bytes | None, depth: int
    ) -> Iterator[tuple[int, Page, int]]:
        bounds = Damage(table, f"page {number} is damaged", low, high)
        try:
            page = self.file.page(number)
        except CorruptError as error:
            self.damage.append(bounds._replace(detail=str(error)))
            return
        keys = page.keys[1:] if page.kind == BRANCH else page.keys  # A branch's first is implied.
        is_ordered = table == FREE or (
            all(map(lt, keys, keys[1:])) and all(map(bounds.covers, keys[:1] + keys[-1:]))
        )
        is_misplaced = not is_ordered and not any(map(bounds.covers, keys))
        if is_misplaced or self._is_used[number] or depth > MAX_DEPTH:
            self.damage.append(bounds)
            self._misplaced.add(number)
            return
        if not (is_ordered and page.is_sound) or self._is_free[number]:
            self.damage.append(bounds)
            page = page._replace(is_sound=False)
        self._mark_used(table, [number])
        if page.kind == LEAF:
            self._mark_overflow_pages(table, page)
            yield number, page, depth
            return
        limits = zip([low, *keys], [*keys, high], strict=True)
        for child, (start, stop) in zip(page.values, limits, strict=False):
            assert isinstance(child, int)
            yield from self._descend(table, child, start, stop, depth + 1)

    def _mark_overflow_pages(self, table: str, page: Page) -> None:
        for key, value in zip(page.keys, page.values, strict=True):
            if type(value) is Overflow:
                try:
                    self._mark_used(table, self.file.extent(value))
                except CorruptError as error:
                    # If the record is lost too, its checksum says so.
                    self.damage.append(Damage(table, str(error), key, key + b"\0", is_loss=False))

    def _read_free_list(self, tree: Tree) -> None:
        for _, page in self._tree(FREE, tree):
            for stored in page.values:
                try:
                    count, *numbers = memoryview(self.file.value(stored)).cast("P")
                    if count > len(numbers):
                        raise ValueError
                except (CorruptError, TypeError, ValueError):
                    self.damage.append(Damage(FREE, "a record is malformed"))
                else:
                    self._mark_used(FREE, numbers[:count])

    def _recover_orphans(self) -> None:
        """Add the leaves that are neither reached nor free: their parent branch is damaged.

        A leaf does not name its table, so this works only if just one table is damaged. With
        any damage to the free list, an old page of any table would pass for such a leaf.
        """
        damaged_tables = {each.table for each in self.damage if each.is_loss or each.table == FREE}
        if len(damaged_tables) != 1 or (table := damaged_tables.pop()) not in TABLES:
            return
        reached, self.leaves[table] = self.leaves[table], []
        for number in range(FIRST_TREE_PAGE, min(self._last_page + 1, len(self._is_used))):
            if not (self._is_used[number] or self._is_free[number]):
                with suppress(CorruptError):
                    page = self.file.page(number)._replace(is_sound=False)
                    fits = any(each.covers(key) for key in page.keys[:1] for each in self.damage)
                    if page.kind == LEAF and (fits or number in self._misplaced):
                        self._add_leaf(table, number, page)
        if self.leaves[table]:  # Any free leaf was then reached by a damaged pointer.
            reached = [leaf for leaf in reached if not self._is_free[leaf[1]]]
        self.leaves[table] = sorted(reached + self.leaves[table])
