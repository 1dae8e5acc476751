"""What the runner and Temporal share: requests, attempts at them, and their outcomes."""
