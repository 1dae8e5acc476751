"""The loop and its invariants. Nothing here names a feature."""
