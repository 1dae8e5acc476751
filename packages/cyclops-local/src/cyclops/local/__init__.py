"""`local/...` models, served on this machine. Installing the package is all it takes."""

__all__: list[str] = []
