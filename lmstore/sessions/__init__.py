"""The current state of each session, changed a key at a time."""
