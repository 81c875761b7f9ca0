"""A chat server whose two worker processes share one store, and nothing else.

The model is a script, so this needs no network. Usage: python examples/chat_server.py STORE

    curl -d 'Hello' WORKER/users/ada/chats/trip      Takes a turn
    curl WORKER/users/ada/chats                      The sidebar
    curl WORKER/users/ada/chats/trip                 The last 20 messages
    curl WORKER/users/ada/chats/trip/stream          Each change, as a server-sent event

It listens on loopback only, and trusts the user's name in the path: a real one needs a login.
"""

from __future__ import annotations

import json
import multiprocessing
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import lmstore

WORKERS = 2
Message = dict[str, str]


def model(messages: list[Message]) -> Message:
    time.sleep(0.02)
    return {"role": "assistant", "content": f"That is message {len(messages)}."}


def take_turn(store: lmstore.Store, user: str, chat: str, text: str) -> Message:
    """The lease makes a second post wait for the first one's reply, whichever worker has it."""
    with store.lease(chat, wait=30) as lease:
        question = {"role": "user", "content": text}
        reply = model([*(store.checkpoints.messages(chat) or []), question])
        with store.batch(lease=lease) as batch:
            batch.checkpoints.append(chat, [question, reply], metadata={"user": user})
    return reply


class Handler(BaseHTTPRequestHandler):
    store: lmstore.Store

    def handle(self) -> None:
        try:
            super().handle()
        except lmstore.NotFoundError:  # A stream was to resume in a chat that has been deleted.
            self.send_error(404)
        except lmstore.ConflictError:  # The lease stayed busy, or was lost. Nothing was stored.
            self.send_error(409)
        except (lmstore.InvalidIdError, UnicodeDecodeError):
            self.send_error(400)

    def do_GET(self) -> None:
        checkpoints = self.store.checkpoints
        match self.path.split("/")[1:]:
            case ["users", user, "chats"]:
                newest = checkpoints.recent(20, where={"user": user})
                self.send_json([info.session_id.partition("/")[2] for info in newest])
            case ["users", user, "chats", chat]:
                self.send_json(checkpoints.messages(f"{user}/{chat}", start=-20) or [])
            case ["users", user, "chats", chat, "stream"]:
                self.stream(f"{user}/{chat}")
            case _:
                self.send_error(404)

    def do_POST(self) -> None:
        match self.path.split("/")[1:]:
            case ["users", user, "chats", chat]:
                text = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
                self.send_json(take_turn(self.store, user, f"{user}/{chat}", text))
            case _:
                self.send_error(404)

    def stream(self, chat: str) -> None:
        """A browser that reconnects sends the last id that it got, and so misses nothing."""
        changes = self.store.checkpoints.follow(
            chat, after=self.headers["Last-Event-ID"], timeout=60
        )
        self.start("text/event-stream")
        with suppress(ConnectionError):
            for change in changes:
                data = json.dumps({"start": change.start, "messages": change.messages})
                self.wfile.write(f"id: {change.checkpoint_id}\ndata: {data}\n\n".encode())

    def send_json(self, value: Any) -> None:
        self.start("application/json")
        self.wfile.write(json.dumps(value).encode())

    def start(self, content_type: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()


def work(location: str) -> None:
    """Serve until the main process ends."""
    with lmstore.open(location) as Handler.store:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(f"http://127.0.0.1:{server.server_port}\n", end="", flush=True)
        if parent := multiprocessing.parent_process():
            parent.join()


def main(location: str) -> None:
    with lmstore.open(location) as store:
        store.checkpoints.create_index("user")
    context = multiprocessing.get_context("spawn")
    workers = [context.Process(target=work, args=[location]) for _ in range(WORKERS)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "chats.lmstore")
