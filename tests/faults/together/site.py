"""What the processes of one run share. None of it is kept in the store under test."""

import contextlib
import itertools
import os
import random
import time

import lmstore
from tests.faults.rig.children import FORKING
from tests.faults.together.script import USERS, Script


class Site:
    """Any worker may serve any user, once it has *claimed* that user.

    A claim is a link to the holder's process id. It outlasts a kill, until the host removes it.
    """

    def __init__(self, folder, location, seed, is_encrypted):
        self.folder, self.location, self.seed = folder, location, seed
        self.is_on_server = location.startswith("postgresql:")
        self.key = random.Random(seed).randbytes(32).hex() if is_encrypted else None
        self.replica = None if self.is_on_server else (folder / "replica").as_uri()
        self.scripts = {user: Script(seed, user) for user in USERS}
        # The host hands out the work, so that a slow machine does no more of it than a fast one.
        self.visits, self.inspections = FORKING.Semaphore(0), FORKING.Semaphore(0)
        self.inspected, self.changes_followed = FORKING.RawValue("q"), FORKING.RawValue("q")
        self.steps_taken = FORKING.RawArray("q", len(USERS))
        self.is_stopping = FORKING.RawValue("b")
        self._acknowledged = FORKING.RawArray("q", len(USERS))
        self._log, self._claims = folder / "acknowledged", folder / "claims"
        self._claims.mkdir()

    def open(self, **options):
        return lmstore.open(self.location, key=self.key, **options)

    def acknowledge(self, user, count):
        """Record that the store has accepted this many of a user's steps."""
        with open(self._log, "a") as log:
            log.write(f"{time.time()} {user} {count}\n")
        self._acknowledged[USERS.index(user)] = count

    def acknowledged(self):
        return dict(zip(USERS, self._acknowledged, strict=True))

    def acknowledged_at(self, moment):
        counts = dict.fromkeys(USERS, 0)
        for line in self._log.read_text().split("\n")[:-1]:
            when, user, count = line.split()
            if float(when) <= moment:
                counts[user] = int(count)
        return counts

    @contextlib.contextmanager
    def claim(self, users):
        """Yield the first of these users that is free."""
        for user in itertools.cycle(users):
            with contextlib.suppress(FileExistsError):
                (self._claims / user).symlink_to(str(os.getpid()))
                break
            time.sleep(0.002)
        yield user
        (self._claims / user).unlink()

    def claims_of(self, process):
        claims = []
        for claim in self._claims.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(claim) == str(process.pid):
                    claims.append(claim)
        return claims

    def release_claims(self, killed):
        for claim in self.claims_of(killed):
            claim.unlink()
