"""One behaviour a file. No feature imports another."""
