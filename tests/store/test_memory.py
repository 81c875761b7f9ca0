import itertools
import linecache
import sys

import lmstore
from lmstore.engines import memory


def interrupt_at_line(number):
    """Return a trace function that raises at the engine's line of that number."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if frame.f_code.co_filename != memory.__file__:
            return None
        is_with = "with " in linecache.getline(memory.__file__, frame.f_lineno or 0)
        if event == "line" and not is_with and next(lines) == number:
            raise KeyboardInterrupt
        return trace

    return trace


def test_an_interrupted_write_lands_whole_or_not_at_all():
    before, after = {"a": 0, "c": 0, "d": 0, "e": 0}, {"a": 0, "b": 1, "c": 1, "e": 0}
    sizes, tracing = set(), sys.gettrace()
    for number in itertools.count():
        with lmstore.open(":memory:") as store:
            for key, value in before.items():
                store.entries.put(key, value)
            try:
                with store.batch() as batch:
                    batch.entries.put("b", 1)
                    batch.entries.put("c", 1)
                    batch.entries.delete("d")
                    sys.settrace(interrupt_at_line(number))
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(tracing)
            assert store.entries.load_all() in ([*before.items()], [*after.items()])
            sizes.add(store.stats().live_bytes)

    assert number > 20 and len(sizes) == 1
