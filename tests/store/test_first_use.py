"""Collections are imported on first use. Each test needs an interpreter that has used none."""

from tests.support.processes import run_python

# Delays the import of a module of `store.checkpoints`, while the import locks are held.
SLOW_IMPORT = """
        import os, signal, sys, threading, time, lmstore

        class Slow:
            def find_spec(self, name, *_):
                if name == "lmstore.checkpoints.reading":
                    importing.set()
                    time.sleep(0.2)

        importing = threading.Event()
        sys.meta_path.insert(0, Slow())
        store = lmstore.open(sys.argv[1])
"""


def test_opening_imports_no_collection_and_nothing_slow(directory):
    program = """
        import sys
        before = set(sys.modules)
        import lmstore
        lmstore.open(sys.argv[1]).close()
        print(*set(sys.modules) - before)
    """
    imported = set(run_python(program, directory).split())

    assert "lmstore.store.store" in imported
    assert not imported & {"asyncio", "dataclasses", "inspect", "logging", "lmstore.store.aio"}
    assert "zstandard" not in imported
    assert not imported & {"lmstore.checkpoints", "lmstore.entries", "lmstore.sessions"}
    assert not imported & {"lmstore.store.kinds", "lmstore.extension", "lmstore.engines.memory"}


def test_a_stored_session_state_loads_before_sessions_are_used(directory):
    write = """
        import sys, lmstore
        state = lmstore.SessionState.with_data({"step": 1})
        lmstore.open(sys.argv[1]).entries.put("state", state)
    """
    read = "import sys, lmstore; print(lmstore.open(sys.argv[1]).entries.load('state'))"

    run_python(write, directory)

    assert run_python(read, directory) == "SessionState({'step': 1})"


def test_threads_that_race_to_a_first_use_get_one_collection(directory):
    program = """
        found = []
        racers = [
            threading.Thread(target=lambda: found.append(store.checkpoints)) for _ in range(4)
        ]
        for racer in racers:
            racer.start()
        for racer in racers:
            racer.join()
        print(len(found), len(set(found)))
    """
    assert run_python(SLOW_IMPORT + program, directory) == "4 1"


def test_a_child_forked_during_a_first_use_can_write(directory):
    program = """
        threading.Thread(target=lambda: store.checkpoints).start()
        importing.wait()
        if not os.fork():
            signal.alarm(20)
            store.checkpoints.put("run", ["from the child"])
            os._exit(0)
        print(os.wait()[1], store.checkpoints.get("run").messages)
    """
    assert run_python(SLOW_IMPORT + program, directory) == "0 ['from the child']"


def test_a_signal_handler_that_comes_during_a_first_use_is_told_so(directory):
    program = """
        def handler(*_):
            try:
                store.checkpoints.put("run", ["from the handler"])
            except lmstore.EngineError as error:
                print(error)

        signal.signal(signal.SIGUSR1, handler)
        importing.set = lambda: signal.raise_signal(signal.SIGUSR1)
        store.checkpoints.put("run", ["afterwards"])
        print(store.checkpoints.get("run").messages)
    """
    refusal, messages = run_python(SLOW_IMPORT + program, directory).splitlines()

    assert refusal.startswith("a signal handler")
    assert messages == "['afterwards']"
