"""All the features in use at once, beside faults. `host.py` is the program that runs it."""
