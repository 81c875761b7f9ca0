"""Serves the viewer on loopback."""

from __future__ import annotations

import secrets
import socket
from collections.abc import Callable

import uvicorn

from lmstore.store.store import Store
from lmstore.viewer.app import make_app


class Server(uvicorn.Server):
    """It listens from the moment it is made, so `link` may be opened before `run` is called.

    `on_shutdown` is called before the wait for the requests that are under way.
    """

    def __init__(
        self, store: Store, port: int, on_shutdown: Callable[[], object] = lambda: None
    ) -> None:
        token = secrets.token_urlsafe(32)
        config = uvicorn.Config(
            make_app(store, token),
            log_level="error",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
        )
        super().__init__(config)
        self._on_shutdown = on_shutdown
        self._listener = socket.create_server(("127.0.0.1", port))
        # Connections inherit this. Without it, a body waits 40 ms for its headers' acknowledgement.
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        host, port = self._listener.getsockname()
        # A browser sends a link's fragment to no server, so the token is in no log or referrer.
        self.link = f"http://{host}:{port}/#token={token}"

    def run(self, sockets: object = None) -> None:
        """Serve until `should_exit` is set, or until a signal, which is then raised again."""
        with self._listener:
            super().run([self._listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_shutdown()
        await super().shutdown(sockets)
