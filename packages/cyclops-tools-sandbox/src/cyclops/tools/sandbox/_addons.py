"""All that the CLI may use of this package beyond its public names."""

from cyclops.tools.sandbox._shell import shell_in

__all__ = ["shell_in"]
