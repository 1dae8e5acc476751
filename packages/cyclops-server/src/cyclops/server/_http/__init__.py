"""What all routes share: the request guard, JSON bodies, event streams and errors."""
