"""The public surface. `python -m tests.surface` records what is new, and rewrites docs/api.md."""
