"""One pass of an import, which compares the source with the store, counts, reports and writes."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import InitVar, dataclass
from enum import Enum, auto
from typing import Any

from lmstore.codec.json_form import spell_bytes, to_form
from lmstore.db.write import AtomicWrites, Write
from lmstore.errors import (
    AlreadyExistsError,
    InvalidIdError,
    LMStoreError,
    TooLargeError,
    UnsupportedValueError,
)
from lmstore.extension.key_space import AnyStore, KeySpace, key_space

_WRITES_PER_COMMIT = 256
BYTES_PER_COMMIT = 4 * 2**20
_CONFLICTS_NAMED = 5
_PROBLEMS_NAMED = 10


class SourceError(LMStoreError, ValueError):
    """The source of an import is broken, or is not in the expected format."""


class UnreadableError(SourceError):
    """One line, row or file is broken, and the rest of the source can be read without it."""


@contextmanager
def errors_at(where: str) -> Iterator[None]:
    """Raise the block's errors about bad input as an `UnreadableError` that starts with `where`.

    The block must not commit: a failed commit would be reported as one unreadable line.
    """
    try:
        yield
    except (InvalidIdError, TooLargeError, UnsupportedValueError) as error:
        raise UnreadableError(f"{where}: {error}") from None
    except LMStoreError:
        raise
    except RecursionError:
        raise UnreadableError(f"{where}: a value is nested too deeply") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise UnreadableError(f"{where}: {error}") from None


class Policy(Enum):
    """What to do where the store has other data under the same id."""

    STOP = auto()
    OVERWRITE = auto()
    KEEP = auto()


def _sorted_text(packed: bytes) -> str:
    return json.dumps(to_form(packed), sort_keys=True, default=spell_bytes)


@dataclass
class ImportRun:
    """A source is read twice: in a dry run, which discards its writes, and then in a real one.

    `advance` moves the progress bar, and `report` prints a note. The real run is given the
    finished `dry_run`. A `noun`, such as "ADK session", labels a line of the final summary.
    """

    store: AnyStore
    policy: Policy
    advance: Callable[[int], None]
    skip_invalid: bool = False
    dry_run: InitVar[ImportRun | None] = None
    report: Callable[[str], None] | None = None

    def __post_init__(self, dry_run: ImportRun | None) -> None:
        self.db = self.key_space("checkpoints").db
        self.is_dry_run = dry_run is None
        self.is_in_folder = False
        # For each noun, how many were "written", "unchanged", "kept" and "skipped".
        self.totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        # The keys that the dry run found to differ, for a source that compares only in that run.
        self.differing: set[bytes] = dry_run.differing if dry_run else set()
        self._files: dict[tuple[str, str], str] = {}
        self._noted: set[str] = set()
        self._problems: dict[str, None] = {}  # An ordered set.
        self._conflicts: list[str] = []
        self._conflict_count = 0
        self._writes: list[Write[Any]] = []
        self._size = 0

    def key_space(self, kind: str) -> KeySpace:
        return key_space(self.store, kind)

    def check_unique(self, noun: str, name: str, file_name: str) -> None:
        """Refuse a second file that would be imported under the same id."""
        if (other := self._files.setdefault((noun, name), file_name)) != file_name:
            raise UnreadableError(f"{other} and {file_name} would both be {noun} {name!r}")

    def note(self, text: str) -> None:
        """Tell the user that something is left out or changed. A repeated note is dropped."""
        if self.report and text not in self._noted:
            self._noted.add(text)
            self.report(text)

    def leave_out(self, what: str, why: str) -> None:
        self.note(f"Not imported: {what}: {why}")

    def skip(self, noun: str, error: UnreadableError) -> None:
        """Count and report something unreadable if `skip_invalid`, and otherwise fail the import.

        The dry run collects a few problems before it fails, so that one error names them all.
        """
        if not self.skip_invalid:
            self._problems[str(error)] = None
            if not self.is_dry_run or len(self._problems) > _PROBLEMS_NAMED:
                self._raise_problems()
        elif (text := f"Skipped: {error}") not in self._noted:
            self.totals[noun]["skipped"] += 1
            self.note(text)

    @contextmanager
    def skipping(self, noun: str) -> Iterator[None]:
        """Pass an `UnreadableError` from the block to `skip`."""
        try:
            yield
        except UnreadableError as error:
            self.skip(noun, error)

    @contextmanager
    def reading(self, noun: str, where: str) -> Iterator[None]:
        """Like `skipping`, for a block whose errors do not say where they are."""
        with self.skipping(noun), errors_at(where):
            yield

    def conflict(self, noun: str, name: str) -> None:
        """Record that the store has different data, which fails the import under `Policy.STOP`."""
        if self.policy is Policy.STOP:
            self._conflict_count += 1
            if self._conflict_count <= _CONFLICTS_NAMED:
                self._conflicts.append(f"{noun} {name!r}")
            if not self.is_dry_run:
                self._raise_conflicts()

    def accept(self, noun: str, name: str, *, is_new: bool, is_different: bool) -> bool:
        """Count one object of the source, and return whether the policy is to write it.

        `is_new` says that the store lacks all of it, or its end. `is_different` takes precedence.
        """
        outcome = "written" if is_new else "unchanged"
        if is_different:
            self.conflict(noun, name)
            outcome = "written" if self.policy is Policy.OVERWRITE else "kept"
        self.totals[noun][outcome] += 1
        return outcome == "written"

    def is_same_json(self, stored: Any, value: Any) -> bool:
        """The order of keys does not matter, but 1, 1.0 and true all differ."""
        old, new = (self.db.codec.pack_fields(each, "value") for each in (stored, value))
        return old == new or _sorted_text(old) == _sorted_text(new)

    def logs_differ(self, stored: Iterable[Any], source: Iterable[Any]) -> bool:
        """Compare as far as the shorter goes, since either log may have grown past the other."""
        return not all(map(self.is_same_json, stored, source))

    def write(self, *writes: Write[Any]) -> None:
        """Queue writes that must be committed together. A dry run discards them."""
        if not self.is_dry_run:
            self._writes += writes
            self._size += sum(write.size for write in writes)
            if len(self._writes) >= _WRITES_PER_COMMIT or self._size >= BYTES_PER_COMMIT:
                self.commit()

    def commit(self) -> None:
        writes, self._writes, self._size = self._writes, [], 0
        if writes:
            self.db.write(AtomicWrites(writes))

    def finish(self) -> None:
        """Raise the problems or conflicts that were collected, or else commit the last writes."""
        self._raise_problems()
        self._raise_conflicts()
        self.commit()

    def _raise_problems(self) -> None:
        if problems := list(self._problems):
            problems[_PROBLEMS_NAMED:] = ["and more"] if len(problems) > _PROBLEMS_NAMED else []
            raise SourceError(
                f"{'; '.join(problems)}. To import the rest without "
                f"{'these' if problems[1:] else 'this'}, give --skip-invalid"
            )

    def _raise_conflicts(self) -> None:
        if self._conflicts:
            others = self._conflict_count - len(self._conflicts)
            named = ", ".join(self._conflicts) + (f" and {others:,} more" if others else "")
            outcome = "Nothing was written" if self.is_dry_run else "It changed just now"
            raise AlreadyExistsError(
                f"the store has different data for {named}. {outcome}: "
                "choose with --overwrite or --keep-existing"
            )
