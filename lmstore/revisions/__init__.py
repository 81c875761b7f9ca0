"""Versions of a byte string, stored as a snapshot and the deltas that follow it."""
