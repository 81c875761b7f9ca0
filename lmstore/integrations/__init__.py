"""Backends for agent frameworks. Each needs its extra, and importing this package loads none."""
