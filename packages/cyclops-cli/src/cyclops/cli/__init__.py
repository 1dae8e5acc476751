"""The `cyclops` command. Its interface is its arguments: nothing here is for importing."""

__all__: list[str] = []
