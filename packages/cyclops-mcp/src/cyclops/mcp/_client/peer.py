"""What a connection needs to know about the server at its other end."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from cyclops.toolkit import CyclopsError
from cyclops.toolkit._redaction import redact

_SHORTEST_SECRET = 8  # Shorter values, such as "1" or "debug", occur in any text.


class MCPConnectionError(CyclopsError, RuntimeError):
    """An MCP server is not connected: it could not be reached, ended, or stopped answering."""


class Peer(ABC):
    modes: tuple[str, ...]
    """The SDK's ways to agree on a protocol version, in the order to try them."""

    def __init__(self, name: str, secrets: Mapping[str, str]) -> None:
        self.name, self.secrets = name, dict(secrets)

    @abstractmethod
    def open(self, on_lost: Callable[[], object]) -> AbstractAsyncContextManager[Any]:
        """The SDK's pair of message streams. `on_lost` is called if the server ends by itself."""

    @abstractmethod
    def describe_failure(self, error: BaseException | None) -> str:
        """What went wrong, as the end of a sentence about the server."""

    def describe_refusal(self, message: str) -> str:
        """A protocol error's message, with what the transport knows about it."""
        return message

    def stderr_tail(self) -> str:
        return ""

    def connection_error(self, what: str) -> MCPConnectionError:
        text = f"The MCP server {self.name!r} {what.rstrip('.')}.{self.stderr_tail()}"
        return MCPConnectionError(self.redacted(text))

    def redacted(self, text: str) -> str:
        """Servers quote their keys when they fail. Paths stay, since errors are about them."""
        marks = {
            value: f"[{name}]"
            for name, value in self.secrets.items()
            if len(value) >= _SHORTEST_SECRET
            and not (os.path.isabs(value) and os.path.exists(value))  # noqa: PTH110, PTH117
        }
        return redact(text, marks)
