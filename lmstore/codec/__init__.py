"""Values, keys and records as bytes. Only this package imports msgpack and the extension."""
