"""Running the viewer, in this process or as the command, and asking it for data."""

import contextlib
import json
import threading
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from lmstore.viewer.server import Server
from tests.support.command import start_command

# One red pixel.
PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de"
    "0000000c49444154789c63f8cfc0000003010100c9fe92ef0000000049454e44ae426082"
)


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes


class Viewer:
    def __init__(self, link):
        self.link = link
        self.base, _, self.token = link.partition("#token=")
        self.port = urlsplit(link).port

    def request(self, target, method="GET", **headers):
        """The token is sent, unless `Authorization` is given. A header of None is left out."""
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        with contextlib.closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            given = {name: value for name, value in headers.items() if value is not None}
            connection.request(method, target, headers=given)
            response = connection.getresponse()
            return Reply(response.status, dict(response.getheaders()), response.read())

    def ask(self, endpoint, **parameters):
        return self.request(f"/api/{endpoint}?{urlencode(parameters)}")

    def get(self, endpoint, expected=200, **parameters):
        reply = self.ask(endpoint, **parameters)
        assert reply.status == expected, reply.body
        return json.loads(reply.body)

    def pages(self, endpoint, **parameters):
        """Yield the rows of every page."""
        following = {}
        while following is not None:
            page = self.get(endpoint, **parameters, **following)
            yield page["rows"]
            following = page["next"]


@contextlib.contextmanager
def serving(store, port=0):
    server = Server(store, port)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        yield Viewer(server.link)
    finally:
        server.should_exit = True
        thread.join()


@contextlib.contextmanager
def running_ui(location, *arguments, **options):
    """Yield the command's viewer and its process."""
    with start_command("ui", location, *arguments, **options) as process:
        try:
            link = process.stdout.readline().decode().strip()
            assert link, process.stderr.read()
            yield Viewer(link), process
        finally:
            process.kill()
