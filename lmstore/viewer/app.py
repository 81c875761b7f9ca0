"""The viewer's routes: the page's files, and under /api the data that it asks for."""

from __future__ import annotations

import asyncio
import json
import mimetypes
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from lmstore.errors import (
    CorruptError,
    InvalidArgumentError,
    InvalidIdError,
    LMStoreError,
    NotFoundError,
)
from lmstore.store.store import Store
from lmstore.viewer import contents, history, listing, overview
from lmstore.viewer.guard import host_guard, token_guard
from lmstore.viewer.query import Query

# Each returns bytes, or what becomes JSON.
ENDPOINTS: dict[str, Callable[[Query], object]] = {
    "store": overview.store,
    "stats": overview.stats,
    "whole-size": overview.whole_size,
    "conversations": listing.conversations,
    "search": listing.search,
    "folder": listing.folder,
    "status": history.status,
    "history": history.page,
    "forks": history.forks,
    "messages": contents.messages,
    "node": contents.node,
    "bytes": contents.stored_bytes,
}
_PROBLEMS = (
    (NotFoundError, 404, "missing"),
    (CorruptError, 500, "damaged"),
    ((InvalidArgumentError, InvalidIdError), 400, "invalid"),
    (LMStoreError, 503, "failed"),
)


def _json(document: object, status: int = 200) -> Response:
    """The text is ASCII, because stored text may hold lone surrogates."""
    text = json.dumps(document, default=datetime.isoformat, separators=(",", ":"))
    return Response(text, status, media_type="application/json")


def _response(name: str, query: Query) -> Response:
    try:
        answer = ENDPOINTS[name](query)
    except LMStoreError as error:
        status, problem = next(each[1:] for each in _PROBLEMS if isinstance(error, each[0]))
        return _json({"problem": problem, "message": str(error)}, status)
    if isinstance(answer, bytes):
        return Response(answer, media_type="application/octet-stream")
    return _json(answer)


async def _wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _route(store: Store, name: str) -> Route:
    async def respond(request: Request) -> Response:
        disconnect = asyncio.create_task(_wait_for_disconnect(request))
        try:
            query = Query(store, request.query_params, disconnect.done)
            return await run_in_threadpool(_response, name, query)
        finally:
            disconnect.cancel()

    return Route(f"/{name}", respond, methods=["GET"])


def make_app(store: Store, token: str) -> ASGIApp:
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say otherwise.
    api = Router([_route(store, name) for name in ENDPOINTS], redirect_slashes=False)
    page = StaticFiles(directory=Path(__file__).with_name("static"), html=True)
    return host_guard(Starlette(routes=[Mount("/api", token_guard(api, token)), Mount("/", page)]))
