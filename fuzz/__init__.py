"""Hostile bytes for the C decoders and the value decoder. `make fuzz` runs them under libFuzzer."""
