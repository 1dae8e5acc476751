"""Reading the body of a streamed response."""

import json
import re
from typing import Any

from pydantic_core import from_json

from cyclops.core import ProviderError
from cyclops.core._models.adapters.common.failures import incomplete_reply, provider_error

_MAX_RESPONSE_BYTES = 128 * 2**20
_MAX_EVENT_BYTES = 48 * 2**20  # A file of 32 MiB fits, as base64.
_MAX_STRAY_BYTES = 2**20
_OTHER_FIELDS = (b":", b"event:", b"id:", b"retry:")
_JSON_OPENING = re.compile(rb'[\s\[]*\{\s*"')


def too_large(what: str, size: int) -> ProviderError:
    return ProviderError(f"{what} is over {size // 2**20} MiB. Set max_tokens.", code="too_large")


class SizeLimit:
    """Counts the bytes of one response."""

    def __init__(self) -> None:
        self._size = 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > _MAX_RESPONSE_BYTES:
            raise too_large("The server's reply", _MAX_RESPONSE_BYTES)


def require_small_event(size: int) -> None:
    if size > _MAX_EVENT_BYTES:
        raise too_large("An event in the server's reply", _MAX_EVENT_BYTES)


class EventDecoder:
    """Bytes to chunks, from server-sent events or from one plain JSON reply, however split."""

    def __init__(self, protocol: str) -> None:
        self._protocol = protocol  # Its name, for errors.
        self.done = False
        self._limit = SizeLimit()
        self._partial_line = bytearray()
        self._data: list[bytes] = []
        self._plain = bytearray()  # The lines that belong to no event.
        self.is_stream = False

    def feed(self, data: bytes) -> list[Any]:
        self._limit.add(data)
        if self._partial_line or self._plain or self._data:
            held = len(self._partial_line) + len(self._plain) + sum(map(len, self._data))
            require_small_event(held)
        if b"\n" not in data and b"\r" not in data:
            self._partial_line += data
            return []
        if self._partial_line:
            data, self._partial_line = b"".join([self._partial_line, data]), bytearray()
        lines = data.splitlines()
        if not data.endswith((b"\n", b"\r")):
            self._partial_line += lines.pop()
        chunks: list[Any] = []
        for line in lines:
            if not self.is_stream:
                line = line.removeprefix(b"\xef\xbb\xbf")
            if not line or self.done:
                continue
            if line.startswith(b"data:"):
                self.is_stream = True
                self._take(line[5:].strip(), chunks)
            elif not line.startswith(_OTHER_FIELDS):
                self._plain += line + b"\n"
        if len(self._plain) > _MAX_STRAY_BYTES and not _JSON_OPENING.match(self._plain):
            raise self._not_json(bytes(self._plain))
        return chunks

    def _take(self, data: bytes, chunks: list[Any]) -> None:
        if data == b"[DONE]":
            if self._data:
                raise self._not_json(b" ".join(self._data))
            self.done = True
            chunks.append(None)
        elif data:
            # An event may span several lines. It is whole once it is JSON.
            self._data.append(data)
            try:
                chunks.append(_parse(b"\n".join(self._data)) or {})
                self._data.clear()
            except (ValueError, RecursionError):
                if len(self._data) > 1000:
                    raise self._not_json(self._data[0]) from None

    def end(self) -> list[Any]:
        chunks = self.feed(b"\n")
        if self._data:
            raise incomplete_reply()
        if not self._plain or self.done:
            return chunks
        try:
            plain = json.loads(self._plain)
        except (ValueError, RecursionError):
            if self.is_stream:
                return chunks
            raise self._not_json(bytes(self._plain)) from None
        if not self.is_stream:
            return [plain, None]
        # Gemini ends a stream that fails with a bare JSON error.
        plain = plain[0] if isinstance(plain, list) and plain else plain
        return [*chunks, plain] if isinstance(plain, dict) and "error" in plain else chunks

    def _not_json(self, data: bytes) -> ProviderError:
        text = data[: 2**16].decode(errors="replace")
        return provider_error(None, f"the server's reply is not {self._protocol}: {text}")


def _parse(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:  # It is faster, but refuses half an emoji, which a delta may end with.
        return json.loads(data.decode(errors="replace"))
