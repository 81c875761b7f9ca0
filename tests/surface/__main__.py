import sys

from tests.surface import promises, reference

current = promises.current()
if broken := promises.broken(promises.recorded(), current):
    sys.exit("\n".join(["These would break users' programs, so nothing was written:", *broken]))
promises.record(current)
reference.PAGE.write_text(reference.render(), "utf-8")
