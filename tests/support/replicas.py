"""Places for a replica: a folder, or a real S3 server on loopback. Both can be taken down."""

import itertools
import json
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest
from obstore.exceptions import BaseError
from obstore.store import from_url

from lmstore.engines.base import TABLES
from lmstore.maintenance.scans import EVERYTHING
from lmstore.replication.shipper import Shipper
from tests.support import internals
from tests.support.processes import wait_until

ACCESS_KEY, SECRET_KEY = "made-up-access-key", "made-up-secret-key"


class Folder:
    def __init__(self, path):
        self.path = path
        path.mkdir()

    def url(self, name):
        return (self.path / name).as_uri()

    @contextmanager
    def down(self, store):
        away = self.path.rename(self.path.with_name("unmounted"))
        yield
        away.rename(self.path)


class S3Server:
    def __init__(self, weed, path):
        self._weed, self._path, self._names = weed, path, itertools.count()
        names = [
            part + kind
            for part in ("master", "volume", "filer", "s3")
            for kind in (".port", ".port.grpc")
        ]
        with ExitStack() as held:
            sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
            self._ports = {n: s.getsockname()[1] for n, s in zip(names, sockets, strict=True)}
        keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin"]}
        (path / "keys.json").write_text(json.dumps({"identities": [identity]}))
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
        }

    def start(self):
        assert self.environment.items() <= os.environ.items()
        flags = [f"-{name}={port}" for name, port in self._ports.items()]
        flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={self._path}", "-s3"]
        flags += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-s3.port.iceberg=0"]
        with open(self._path / "log", "ab") as log:
            self._process = subprocess.Popen(
                [self._weed, "server", *flags, f"-s3.config={self._path / 'keys.json'}"],
                cwd=self._path,
                stdout=log,
                stderr=log,
            )
        wait_until(self._is_listening)

    def make_bucket(self):
        master = f"-master=127.0.0.1:{self._ports['master.port']}.{self._ports['master.port.grpc']}"
        command = b"s3.bucket.create -name agents\n"
        subprocess.run(
            [self._weed, "shell", master], input=command, capture_output=True, timeout=60
        )
        for _ in range(2):  # A new server takes one write, and the next only 15 s later.
            wait_until(lambda: self._succeeds(lambda client: client.put("probe", bytes(2**16))))

    def restart_for_reading(self):
        self.start()
        wait_until(lambda: self._succeeds(lambda client: client.get("probe").bytes()))

    def _is_listening(self):
        assert self._process.poll() is None, (self._path / "log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._ports["s3.port"])):
            return True

    def _succeeds(self, request):
        with suppress(BaseError, OSError):
            return request(from_url("s3://agents"))

    def kill(self):
        self._process.kill()
        self._process.wait()

    def url(self, name):
        return f"s3://agents/{next(self._names)}/{name}"

    @contextmanager
    def down(self, store):
        """Refuse connections. Killing the server would do, but it then takes no write for 20 s."""
        bucket = store._collection._shipper._bucket
        with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
            closed.bind(("127.0.0.1", 0))
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
            patch.setattr(bucket, "_client", None)
            yield


class Objects:
    """A replica's objects, as anyone with access to the bucket can read and change them."""

    def __init__(self, url):
        self.client = from_url(url)

    def names(self):
        return sorted(each["path"] for each in self.client.list().collect())

    def get(self, name):
        return bytes(self.client.get(name).bytes())

    def size(self):
        return sum(each["size"] for each in self.client.list().collect())


def ship_only_when_told(monkeypatch):
    monkeypatch.setattr(Shipper, "start", lambda self: None)


def ship(store, **options):
    store._collection._shipper.catch_up(60, **options)


def ship_one_segment(store):
    shipper = store._collection._shipper
    with shipper._shipping_lock(60):
        shipper._ship()


def rows_of(store):
    """Every row with its checksum, decrypted, and whether or not it is damaged."""
    return internals.engine(store).read(
        lambda rows: {table: rows.rows(table, *EVERYTHING, None, False) for table in TABLES}
    )
