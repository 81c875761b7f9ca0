"""The engine for postgresql:// URLs. Nothing here is imported until one is opened."""
