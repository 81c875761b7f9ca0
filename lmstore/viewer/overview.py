"""The endpoints about the whole store. Only `store` costs the same at any size."""

from __future__ import annotations

import os
from dataclasses import asdict
from typing import Any

from lmstore.extension.checkpoint_view import CheckpointView
from lmstore.maintenance.reports import Counts
from lmstore.store.kinds import KINDS, space_name
from lmstore.viewer.query import Query, view_of


def store(query: Query) -> dict[str, Any]:
    views = [view_of(query.store, kind) for kind in KINDS]
    directory = views[0].db.engine.directory
    kinds = {
        view.kind: {
            "noun": view.noun,
            "has_messages": KINDS[view.kind].has_messages,
            "has_checkpoints": KINDS[view.kind].has_checkpoints,
        }
        for view in views
    }
    # A server's URL is left out, since it may hold a password.
    return {"name": directory and os.path.basename(os.path.abspath(directory)), "kinds": kinds}


def _checkpoint_views(query: Query) -> dict[str, CheckpointView]:
    """Return the views that have checkpoints, by the name of their key space."""
    views = (view_of(query.store, kind) for kind in KINDS)
    return {space_name(KINDS[v.kind].space): v for v in views if isinstance(v, CheckpointView)}


def stats(query: Query) -> dict[str, Any]:
    found, views = query.store.stats(), _checkpoint_views(query)
    checkpoints = {
        v.kind: found.spaces.get(name, Counts()).checkpoints for name, v in views.items()
    }
    return {
        "engine": found.engine,
        "file_bytes": found.file_bytes,
        "live_bytes": found.live_bytes,
        "kinds": [
            {"kind": kind, "count": count, "checkpoints": checkpoints.get(kind)}
            for kind in KINDS
            if (count := view_of(query.store, kind).count(""))
        ],
        "largest": [
            asdict(session) | {"kind": view.kind, "id": id}
            for session in found.largest_sessions
            if (view := views.get(session.space)) and (id := view.id_of(session.id)) is not None
        ],
        "replica": found.replica and asdict(found.replica),
        "mirrors": list(map(asdict, found.mirrors)),
    }


def whole_size(query: Query) -> dict[str, int]:
    return {"bytes": sum(view.whole_size() for view in _checkpoint_views(query).values())}
