"""Hostile input for every parser in lmstore. `make fuzz` runs it under libFuzzer."""
