"""A reader of format 1 that follows the docs, and shares no code with lmstore.

`store` and `export` each give a map from a space's number to a `Space`, and `adapters` makes sense
of the spaces that are not the user's. If it needs a fact that the docs lack, mend the docs.
"""
