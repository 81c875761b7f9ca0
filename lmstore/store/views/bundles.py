"""The view of bundles, with each session's transcript shown as a conversation where it is one."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from lmstore.errors import CorruptError, NotFoundError
from lmstore.extension.view import IDS_PER_PAGE, Detail, ListRow, Section, View
from lmstore.store.store import Store
from lmstore.util.wording import counted


class BundleView(View):
    noun = "bundle"
    store: Store

    def _is_empty(self) -> bool:
        """Most stores have no bundle, and `store.bundles` is slow to import."""
        return not self.collections.entries.list(limit=1)

    def ids(self, prefix: str, after: str | None = None) -> Iterator[str]:
        if self._is_empty():
            return
        from lmstore.bundles.ids import is_id

        page = self.store.bundles.ids(after=after if is_id(after) else None, limit=IDS_PER_PAGE)
        while page and page[0][: len(prefix)] <= prefix:
            yield from (id for id in page if id.startswith(prefix) and id > (after or ""))
            page = self.store.bundles.ids(after=page[-1], limit=IDS_PER_PAGE)

    def recent(self, prefix: str, limit: int, where: dict[str, Any]) -> list[str] | None:
        if where:
            return None
        found = [] if self._is_empty() else self.store.bundles.list(limit=None if prefix else limit)
        return list(islice((b.bundle_id for b in found if b.bundle_id.startswith(prefix)), limit))

    def has(self, id: str) -> bool:
        try:
            return not self._is_empty() and self.store.bundles.read(id) is not None
        except CorruptError:
            return True

    def describe(self, id: str) -> ListRow | None:
        if not (summary := self.store.bundles.read(id)):
            return None
        count, files = summary.session_count, len(summary.files_touched)
        try:
            last = self.store.bundles.read_session_metadata(id, count - 1) if count else None
        except NotFoundError:  # The bundle was deleted or replaced between the two reads.
            return self.describe(id)
        agent = last.agent if last else None
        words = [counted(count, "session"), counted(files, "file"), *filter(None, [agent])]
        facts = {"session_count": count, "file_count": files, "agent": agent}
        return ListRow(last.created_at if last else None, facts, ", ".join(words))

    def read(self, id: str) -> Detail | None:
        if not (bundle := self.store.bundles.load(id)):
            return None
        summary = bundle.summary.to_json()
        sections = [Section("", {key: summary[key] for key in summary if key != "sessions"})]
        for session in bundle.sessions:
            name = session.metadata.session_id
            sections.append(Section(f"{name}: metadata", session.metadata.to_json()))
            for number, prompt in enumerate(session.prompts, 1):
                sections.append(Section(f"{name}: prompt {number}", prompt))
            if session.transcript:
                sections.append(_transcript(f"{name}: transcript", session.transcript))
        heading = counted(len(bundle.sessions), "session")
        return Detail(heading, {}, {"bundle": bundle.to_json()}, sections)

    def delete(self, id: str) -> None:
        self.store.bundles.delete(id)


def _transcript(title: str, transcript: bytes) -> Section:
    text = transcript.decode("utf-8-sig", errors="backslashreplace")
    try:
        messages: list[Any] = [json.loads(line) for line in text.split("\n") if line.strip()]
    except (ValueError, RecursionError):
        return Section(title, text)
    return Section(title, messages, is_conversation=True)
