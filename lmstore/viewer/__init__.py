"""`lmstore ui`: a read-only web page on the views of a store. Nothing here is public API."""
