"""A reader of formats 1 and 2 that follows the docs, and shares no code with lmstore.

`store` and `export` each give a map from a space's number to a `Space`, and `adapters` makes sense
of the integrations' data. `replica` gives rows for `store`. If it needs a fact that the docs lack,
mend the docs.
"""
