"""Group commit: captured writes go in, and share transactions on their way to an engine."""
