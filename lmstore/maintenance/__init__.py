"""Keeping a store small and sound: retention, verify, salvage, backup, compact and stats."""
