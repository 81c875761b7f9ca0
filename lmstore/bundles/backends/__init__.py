"""The places that bundles can be copied to, and the locations that name them."""
