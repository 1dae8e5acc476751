"""`taint_policy`, and the `Destinations` that make it ask less."""
