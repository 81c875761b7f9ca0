"""Does something at the n-th bytecode of a call, as a signal handler would."""

import dis
import inspect
import linecache
import sys

import lmstore
from lmstore.db.commit_queue import CommitQueue
from lmstore.db.committer import Committer
from lmstore.db.pending import PendingWrite
from lmstore.db.scheduler import Job
from lmstore.engines.lmdb.engine import LmdbEngine
from lmstore.engines.lmdb.environment import Environment
from lmstore.engines.lmdb.journal import JournalFile
from lmstore.engines.lmdb.transactions import LmdbTransactions
from tests.faults.rig import sized

# The quick run interrupts the code that takes locks and starts threads, and the full run all.
_LOCKING_CLASSES = (
    CommitQueue,
    Committer,
    Job,
    PendingWrite,
    LmdbEngine,
    LmdbTransactions,
    Environment,
    JournalFile,
)
_TRACED = sized(tuple(map(inspect.getfile, _LOCKING_CLASSES)), lmstore.__path__[0])


def _is_shielded(frame):
    """The interpreter runs no handler between a `with` block and its `__exit__`, or at a NOP."""
    code = frame.f_code
    line = linecache.getline(code.co_filename, frame.f_lineno or 0).lstrip()
    return not line or line.startswith("with ") or code.co_code[frame.f_lasti] == dis.opmap["NOP"]


class AtBytecode:
    """Calls `handler` before the block's bytecode of that number, if it has so many."""

    def __init__(self, number, handler):
        self._left, self._handler = number, handler
        self.place = None

    def __enter__(self):
        self._earlier = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 needs this before `settrace`.
        sys.settrace(self._on_call)
        return self

    def __exit__(self, *exception):
        sys.settrace(self._earlier)

    def _on_call(self, frame, event, argument):
        if self.place is None and frame.f_code.co_filename.startswith(_TRACED):
            frame.f_trace = self._on_event  # And Python 3.13 this before `f_trace_opcodes`.
            frame.f_trace_lines, frame.f_trace_opcodes = False, True
            return self._on_event

    def _on_event(self, frame, event, argument):
        if event == "opcode" and self.place is None and not _is_shielded(frame):
            self._left -= 1
            if self._left < 0:
                self.place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                self._handler()
        return self._on_event
