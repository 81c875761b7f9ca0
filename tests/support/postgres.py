"""A PostgreSQL server and a PgBouncer of our own, on loopback, in a temporary folder."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
from psycopg import sql

from lmstore.engines.postgres.reader import PostgresReader
from tests.support.processes import wait_until

PASSWORD = "hunter2-s3cret"
_CLIENTS = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
# Neither program will run as root.
_ACCOUNT = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}


def _program(name, package):
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"])
    found = shutil.which(name, path=path)
    assert found, f"{name} is missing: install Debian's {package} package"
    return found


_truetime_in = PostgresReader.time_in


def shift_server_clock(monkeypatch, microseconds):
    """Change every reading of a server's clock as it arrives."""
    shifted = staticmethod(lambda result: _truetime_in(result) + microseconds)
    monkeypatch.setattr(PostgresReader, "time_in", shifted)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def url_at(port, schema, *, user="lmstore", password=PASSWORD, database="postgres", **options):
    query = "".join(f"&{name}={value}" for name, value in options.items())
    return f"postgresql://{user}:{password}@127.0.0.1:{port}/{database}?schema={schema}{query}"


class _Service:
    def __init__(self, parent=None):
        self.folder = Path(tempfile.mkdtemp(prefix="lmstore-postgres-", dir=parent))
        if _ACCOUNT:
            shutil.chown(self.folder, _ACCOUNT["user"])
        self.port = free_port()
        self._process = None

    def _launch(self, *command):
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(
                command, cwd=self.folder, stdout=log, stderr=log, **_ACCOUNT
            )
        wait_until(self._is_ready)

    def _is_ready(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def connect(self, database="postgres"):
        return psycopg.connect(
            host="127.0.0.1",
            port=self.port,
            user="lmstore",
            password=PASSWORD,
            dbname=database,
            autocommit=True,
            prepare_threshold=None,
        )

    def stop(self, how=signal.SIGQUIT):
        if self._process:
            self._process.send_signal(how)
            self._process.wait()

    def __enter__(self):
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)


class Server(_Service):
    """Without `flushes` it survives being killed, though not a power cut, and is faster."""

    def __init__(self, parent=None, *, flushes=False, **settings):
        super().__init__(parent)
        self.data = self.folder / "data"
        self._settings = {"fsync": "on" if flushes else "off", **settings}
        self._numbers = itertools.count()

    def _create(self):
        for name in [name for name in os.environ if name.startswith("PG")]:
            del os.environ[name]  # Such as PGHOSTADDR, which would lead libpq elsewhere.
        (self.folder / "password").write_text(PASSWORD)
        options = ["--username=lmstore", "--pwfile=password", "--auth=md5", "--no-sync"]
        subprocess.run(
            [_program("initdb", "postgresql"), *options, "--no-locale", "-E", "UTF8", self.data],
            cwd=self.folder,
            check=True,
            stdout=subprocess.DEVNULL,
            **_ACCOUNT,
        )

    def start(self):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            **self._settings,
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        self._launch(_program("postgres", "postgresql"), "-D", self.data, *options)

    def _children(self):
        leader = self._process.pid
        return Path(f"/proc/{leader}/task/{leader}/children").read_text().split()

    def cpu_seconds(self):
        """Return what the server has used so far, once its clients have gone."""
        wait_until(lambda: self.run(_CLIENTS) == [(1,)])
        wait_until(lambda: not any(map(_has_ended, self._children())))
        statuses = map(_status, [self._process.pid, *self._children()])
        ticks = sum(int(field) for status in statuses for field in status[11:15])
        return ticks / os.sysconf("SC_CLK_TCK")

    def kill(self):
        """Kill the server and all its children, with no chance to tidy up."""
        self._process.send_signal(signal.SIGSTOP)
        children = self._children()
        for child in children:
            os.kill(int(child), signal.SIGKILL)
        # Its shared memory must be free before the next start.
        wait_until(lambda: all(_has_ended(child) for child in children))
        self.stop(signal.SIGKILL)

    def configure(self, name, value):
        """Change a setting for all sessions, as an administrator does."""
        with self.connect() as connection:
            connection.execute(
                sql.SQL("ALTER SYSTEM SET {} = {}").format(sql.Identifier(name), value)
            )
            connection.execute("SELECT pg_reload_conf()")
        # The server signals its sessions before it accepts another.
        wait_until(lambda: self.run("SHOW {name}", name=name) == [(value,)])

    def new_schema(self):
        return f"store_{os.getpid()}_{next(self._numbers)}"

    def url(self, schema=None, **options):
        return url_at(self.port, schema or self.new_schema(), **options)

    def url_in_new(self, schema):
        """Make a schema, and return a URL that leads a client other than lmstore to it."""
        self.run("CREATE SCHEMA {name}", name=schema)
        return f"{self.url().partition('?')[0]}?options=-csearch_path%3D{schema}"

    def run(self, statement, *values, **names):
        """Run SQL as the superuser, with `names` as identifiers, and return any rows."""
        identifiers = {key: sql.Identifier(name) for key, name in names.items()}
        with self.connect() as connection:
            cursor = connection.execute(sql.SQL(statement).format(**identifiers), values or None)
            return cursor.fetchall() if cursor.description else None


def _status(pid):
    """Return the fields of a process's status that follow its name."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return ["Z"]


def _has_ended(pid):
    return _status(pid)[0] == "Z"


class Standby(Server):
    """A streaming replica, which its primary knows by the name `standby`."""

    def __init__(self, primary):
        super().__init__(cluster_name="standby", wal_retrieve_retry_interval="20ms")
        self._primary = primary

    def _create(self):
        source = f"host=127.0.0.1 port={self._primary.port} user=lmstore password={PASSWORD}"
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        subprocess.run(
            [_program("pg_basebackup", "postgresql"), *options, "-d", source, "-D", self.data],
            cwd=self.folder,
            check=True,
            **_ACCOUNT,
        )

    def catch_up(self):
        [(position,)] = self._primary.run("SELECT pg_current_wal_flush_lsn()")
        wait_until(lambda: self.run("SELECT pg_last_wal_replay_lsn() >= %s", position)[0][0])

    def promote(self):
        assert self.run("SELECT pg_promote()") == [(True,)]

    def failover_url(self, schema, **options):
        """Return a URL for whichever of the two servers takes writes."""
        url = self._primary.url(schema, target_session_attrs="read-write", **options)
        return url.replace("/postgres?", f",127.0.0.1:{self.port}/postgres?")


class Pooler(_Service):
    """Transaction mode, with few server connections, handed out in turn."""

    def __init__(self, server):
        super().__init__()
        self._server = server

    def _create(self):
        (self.folder / "users").write_text(f'"lmstore" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = md5\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
            # Whatever a client leaves in a session is wiped after each transaction.
            "server_reset_query_always = 1\n"
        )

    def start(self):
        self._launch(_program("pgbouncer", "pgbouncer"), "pgbouncer.ini")

    def stop(self, how=signal.SIGKILL):
        super().stop(how)  # A shell's background job ignores SIGQUIT, and pgbouncer inherits that.

    def url(self, schema, **options):
        return url_at(self.port, schema, **options)
