"""What a connection needs to know about the server at its other end."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

from mcp.shared.exceptions import ConnectionClosedError, MCPError

from cyclops.mcp._client.clock import Clock
from cyclops.toolkit import CyclopsError, redact

T = TypeVar("T")

SHORTEST_SECRET = 8  # Shorter values, such as "1" or "debug", occur in any text.


class MCPConnectionError(CyclopsError, RuntimeError):
    """An MCP server is not connected: it could not be reached, ended, or stopped answering."""


class Peer(ABC):
    explains_first_failure = False
    """Where every mode fails, whether the first failure says more than the last."""
    is_refusing_credentials = False
    reconnects = False
    """Whether a connection that was lost is opened again for the next request."""

    def __init__(self, name: str, secrets: Mapping[str, str]) -> None:
        self.name, self.secrets = name, dict(secrets)
        self.tokens: list[str] = []  # The access tokens from signing in.
        # The keys from the settings. Unlike the other secrets, these are hidden in results too.
        self.keys: list[str] = []
        self.clock = Clock()

    @abstractmethod
    def modes(self, prefers_modern: bool) -> tuple[str, ...]:
        """The ways to connect, in the order to try them: the SDK's modes, and `sse`."""

    @abstractmethod
    def may_try_next_mode(self, mode: str, error: BaseException | None) -> bool:
        """Whether another mode might still work after this failure."""

    @abstractmethod
    def open(self, mode: str, on_lost: Callable[[], object]) -> AbstractAsyncContextManager[Any]:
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
        """Hide secrets, which a failing server may quote. Paths stay, as errors need them."""
        marks = {
            value: f"[{name}]"
            for name, value in self.secrets.items()
            if len(value) >= SHORTEST_SECRET
            and not (os.path.isabs(value) and os.path.exists(value))  # noqa: PTH110, PTH117
        }
        return redact(text, self._token_marks | marks)

    def without_tokens(self, data: T) -> T:
        """Hide access tokens and keys in a result, which a session would otherwise store."""
        if not (marks := self._token_marks):
            return data
        text = json.dumps(data)
        cleaned = redact(text, marks)
        return data if cleaned == text else json.loads(cleaned)

    @property
    def _token_marks(self) -> dict[str, str]:
        return dict.fromkeys([*self.keys, *self.tokens], "[token]")


def is_refusal(error: BaseException | None) -> bool:
    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)
