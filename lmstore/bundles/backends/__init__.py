"""The `BundleBackend` protocol, the built-in backends, and the registry of their schemes."""
