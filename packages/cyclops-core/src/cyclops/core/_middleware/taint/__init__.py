"""`taint_policy`, and the `Destinations` rules that let trusted calls through without approval."""
