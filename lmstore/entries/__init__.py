"""An ordered log and key-value space."""
