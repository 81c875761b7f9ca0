"""The steps that `batch` and `abatch` share: capture, take embeddings, read and write."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from heapq import heappush, heapreplace
from itertools import count, takewhile
from math import inf, isfinite
from numbers import Integral
from typing import Any

import orjson
from langgraph.store.base import (
    GetOp,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    get_text_at_path,
)

from lmstore import InvalidArgumentError, UnsupportedValueError
from lmstore.extension.toolkit import Codec, Write, as_dict, time_of
from lmstore.integrations.langgraph._store_filters import (
    as_json_types,
    compile_condition,
    compile_filter,
)
from lmstore.integrations.langgraph._store_layout import Memories, Memory, Namespace, Vectors

Embedded = Sequence[Sequence[float]]


def _through_orjson(value: Any) -> Any:
    """LangGraph's SQLite and PostgreSQL stores keep what orjson makes of a value."""
    try:
        return orjson.loads(orjson.dumps(value))
    except orjson.JSONEncodeError as error:
        raise UnsupportedValueError(f"value is not JSON: {error}") from None


def _copy(value: Any, codec: Codec) -> Any:
    try:
        return codec.unpack(codec.pack(value, "value"))
    except UnsupportedValueError:
        # LangGraph's stores take some values that the codec refuses, such as a defaultdict.
        with suppress(UnsupportedValueError):
            return _through_orjson(value)
        raise


def _check_labels(op: Op) -> None:
    """Apply LangGraph's rules for labels, which the stored keys rely on and `batch` bypasses."""
    if isinstance(op, ListNamespacesOp):
        paths = [condition.path for condition in op.match_conditions or ()]
    else:
        paths = [op.namespace_prefix if isinstance(op, SearchOp) else op.namespace]
    for path in paths:
        for label in path:
            if not (isinstance(label, str) and label) or "." in label or "\0" in label:
                raise InvalidNamespaceError(
                    "a namespace's label must be a non-empty str with no period or NUL, "
                    f"not {label!r} in {path!r}"
                )


def _minutes(ttl: Any) -> float | None:
    if ttl is not None and not (isinstance(ttl, int | float) and isfinite(ttl)):
        raise InvalidArgumentError(f"ttl must be a number of minutes or None, not {ttl!r}")
    return None if ttl is None else float(ttl)


def _bounds(op: SearchOp | ListNamespacesOp) -> tuple[int, int]:
    """Return where a page starts and stops. As in SQLite, a negative limit or offset means none."""
    limit, offset = -1 if op.limit is None else op.limit, op.offset
    for name, number in ("limit", limit), ("offset", offset):
        if not isinstance(number, Integral):
            raise InvalidArgumentError(f"{name} must be an int, not {number!r}")
    start = max(0, int(offset))
    return start, sys.maxsize if limit < 0 else start + int(limit)


class StoreBatch:
    """Copies the values to put. The caller then embeds `texts` and `queries`, reads and writes.

    `fields` are the paths that are indexed by default, or None if there is no index.
    """

    def __init__(
        self, memories: Memories, ops: Iterable[Op], fields: Sequence[str] | None, json_values: bool
    ) -> None:
        self.memories = memories
        self._json_values = json_values
        self._ops = list(ops)
        self._puts: dict[tuple[Namespace, str], tuple[Memory, list[str]] | None] = {}
        self._refreshed: list[tuple[Namespace, str]] = []
        self._vectors: dict[tuple[Namespace, str], Vectors] = {}
        self._query_vectors: dict[str, Vectors] = {}
        for op in self._ops:
            if not isinstance(op, Op):
                raise InvalidArgumentError(f"Unknown operation type: {type(op)}")
            _check_labels(op)
            if isinstance(op, PutOp):
                self._puts[tuple(op.namespace), op.key] = self._capture(op, fields)
        self.has_reads = not all(isinstance(op, PutOp) for op in self._ops)
        self.texts = list({text: None for put in self._puts.values() if put for text in put[1]})
        queries = {op.query: None for op in self._ops if isinstance(op, SearchOp) and op.query}
        self.queries = [] if fields is None else list(queries)

    def _capture(self, op: PutOp, fields: Sequence[str] | None) -> tuple[Memory, list[str]] | None:
        if op.value is None:
            return None
        value = as_dict(op.value, "value")
        value = _through_orjson(value) if self._json_values else _copy(value, self.memories.codec)
        memory = Memory(tuple(op.namespace), op.key, value, _minutes(op.ttl))
        if fields is None or op.index is False:
            return memory, []
        paths, value = fields if op.index is None else op.index, as_json_types(value)
        return memory, [text for path in paths for text in get_text_at_path(value, path)]

    def take_embeddings(self, of_texts: Embedded, of_queries: Embedded) -> None:
        from lmstore.integrations.langgraph._store_vectors import unit_vectors

        if len(of_texts) != len(self.texts):
            raise InvalidArgumentError(
                f"embed returned {len(of_texts)} embeddings for {len(self.texts)} texts"
            )
        embeddings = dict(zip(self.texts, of_texts, strict=True))
        for name, put in self._puts.items():
            if put and put[1]:
                self._vectors[name] = unit_vectors([embeddings[text] for text in put[1]])
        for query, embedding in zip(self.queries, of_queries, strict=True):
            self._query_vectors[query] = unit_vectors([embedding])

    def read(self, ttl: Mapping[str, Any] | None) -> list[Result]:
        """Return a result for each op. Reads see none of this batch's puts."""
        omits_expired = ttl and ttl.get("omit_expired")
        now = self.memories.db.cutoff(0) if omits_expired and self.has_reads else None
        return [self._result(op, now) for op in self._ops]

    def write(self) -> Write[None] | None:
        """Return the puts, the deletes, and the TTLs that the reads restart, if there are any."""
        if not self._puts and not self._refreshed:
            return None
        stored = [(put[0], self._vectors.get(name)) for name, put in self._puts.items() if put]
        deleted = [name for name, put in self._puts.items() if not put]
        return self.memories.change(stored, deleted, self._refreshed)

    def _result(self, op: Op, now: int | None) -> Result:
        if isinstance(op, GetOp):
            memory = self.memories.get(tuple(op.namespace), op.key, now)
            return memory and Item(**self._item_fields(memory, op))
        if isinstance(op, SearchOp):
            return [
                SearchItem(**self._item_fields(memory, op), score=None if score == -inf else score)
                for score, memory in self._search(op, now)
            ]
        return self._namespaces(op, now) if isinstance(op, ListNamespacesOp) else None

    def _item_fields(self, memory: Memory, op: GetOp | SearchOp) -> dict[str, Any]:
        """Return the arguments of an `Item`, and note its TTL for a restart if `op` asks."""
        if op.refresh_ttl and memory.ttl is not None and not self.memories.db.is_readonly:
            self._refreshed.append((memory.namespace, memory.key))
        time = time_of(memory.written)
        fields = {"namespace": memory.namespace, "key": memory.key, "value": memory.value}
        return {**fields, "created_at": time, "updated_at": time}

    def _search(self, op: SearchOp, now: int | None) -> list[tuple[float, Memory]]:
        """Rank by score, then newest first. Decode only the items that could be on the page."""
        memories, prefix, (start, wanted) = self.memories, tuple(op.namespace_prefix), _bounds(op)
        matches = compile_filter(as_json_types(as_dict(op.filter or {}, "filter")))
        query = self._query_vectors.get(op.query or "")
        best: list[tuple[tuple[float, int, int], Memory]] = []  # A heap, with the worst first.
        tie_breaks = count(0, -1)
        for page in memories.pages(prefix, now, with_vectors=bool(query)) if wanted > start else ():
            scores = [-inf] * len(page)
            if query:
                from lmstore.integrations.langgraph._store_vectors import best_scores

                scores = best_scores(query, list(map(memories.vectors_of, page)))
            ranks = zip(scores, (found.written for found in page), tie_breaks, strict=False)
            for rank, found in sorted(zip(ranks, page, strict=True), reverse=True):
                if len(best) == wanted and rank < best[0][0]:
                    break
                memory = memories.decode(found)
                if memory.namespace[: len(prefix)] == prefix and matches(memory.value):
                    (heapreplace if len(best) == wanted else heappush)(best, (rank, memory))
        best.sort(key=operator.itemgetter(0), reverse=True)
        return [(rank[0], memory) for rank, memory in best[start:]]

    def _namespaces(self, op: ListNamespacesOp, now: int | None) -> list[Namespace]:
        conditions = op.match_conditions or ()
        tests = [compile_condition(*condition) for condition in conditions]
        prefix = next((path for kind, path in conditions if kind == "prefix"), ())
        found = self.memories.namespaces(tuple(takewhile("*".__ne__, prefix)), now)
        kept = {each[: op.max_depth] for each in found if all(test(each) for test in tests)}
        return sorted(kept)[slice(*_bounds(op))]
