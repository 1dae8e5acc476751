"""Reading the body of a streamed response."""

import json
from typing import Any

from pydantic_core import from_json

from cyclops.core import ProviderError
from cyclops.core._models.adapters.common.failures import incomplete_reply, provider_error

_MAX_RESPONSE_BYTES = 256 * 2**20


class EventDecoder:
    """Bytes to chunks, from server-sent events or from one plain JSON reply, however split."""

    def __init__(self, protocol: str) -> None:
        self._protocol = protocol  # Its name, for errors.
        self.done = False
        self._size = 0
        self._partial_line: list[bytes] = []
        self._data: list[bytes] = []
        self._plain: list[bytes] = []
        self.is_stream = False

    def feed(self, data: bytes) -> list[Any]:
        self._size += len(data)
        if self._size > _MAX_RESPONSE_BYTES:
            raise ProviderError("The server's reply is over 256 MiB. Set max_tokens.")
        self._partial_line.append(data)
        if b"\n" not in data and b"\r" not in data:
            return []
        lines = b"".join(self._partial_line).splitlines()
        self._partial_line = [] if data.endswith((b"\n", b"\r")) else [lines.pop()]
        chunks: list[Any] = []
        for line in lines:
            if not line:
                continue
            if not self.is_stream:
                line = line.removeprefix(b"\xef\xbb\xbf")
                self._plain.append(line)
            if line.startswith(b"data:") and not self.done:
                self.is_stream = True
                self._take(line[5:].strip(), chunks)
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
        if self.is_stream or not self._plain:
            return chunks
        try:
            return [json.loads(b"\n".join(self._plain)), None]
        except (ValueError, RecursionError):
            raise self._not_json(b" ".join(self._plain)) from None

    def _not_json(self, data: bytes) -> ProviderError:
        text = data[: 2**16].decode(errors="replace")
        return provider_error(None, f"the server's reply is not {self._protocol}: {text}")


def _parse(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:  # It is faster, but refuses half an emoji, which a delta may end with.
        return json.loads(data.decode(errors="replace"))
