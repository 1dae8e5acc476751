"""AWS's binary event stream. It is read here because a bearer key must work without botocore."""

import json
import struct
import zlib
from functools import lru_cache
from typing import Any

from cyclops.core import ProviderError
from cyclops.core._models.adapters.common.failures import incomplete_reply, provider_error
from cyclops.core._models.adapters.common.sse import SizeLimit, require_small_event

# A frame has its size, its headers' size and a checksum, then headers, a payload and a checksum.
_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_TEXT = 7
# The size of a header's value by its type. Bytes (6) and text (7) state their own.
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class FrameDecoder:
    """Bytes to events, each as `{"contentBlockDelta": {...}}`, however the bytes are split."""

    done = False

    def __init__(self) -> None:
        self._buffer, self._limit = bytearray(), SizeLimit()
        self._has_frames = False

    def feed(self, data: bytes) -> list[Any]:
        self._limit.add(data)
        buffer, start, events = self._buffer, 0, []
        buffer += data
        while len(buffer) - start >= _PRELUDE.size:
            size, header_size, checksum = _PRELUDE.unpack_from(buffer, start)
            is_possible = size >= _PRELUDE.size + header_size + _CHECKSUM_BYTES
            if zlib.crc32(buffer[start : start + 8]) != checksum or not is_possible:
                raise self._damaged()
            require_small_event(size)
            if len(buffer) - start < size:
                break
            frame, start = bytes(buffer[start : start + size]), start + size
            self._has_frames = True
            if zlib.crc32(frame[:-_CHECKSUM_BYTES]) != int.from_bytes(frame[-_CHECKSUM_BYTES:]):
                raise self._damaged()
            payload_start = _PRELUDE.size + header_size
            try:
                kind, message = _kind_of(frame[_PRELUDE.size : payload_start])
                payload = frame[payload_start:-_CHECKSUM_BYTES]
                events.append({kind: {"message": message} if message else json.loads(payload)})
            except (LookupError, ValueError, RecursionError):
                raise self._damaged() from None
        del buffer[:start]
        return events

    def end(self) -> list[Any]:
        if self._buffer:
            raise incomplete_reply()
        return []

    def _damaged(self) -> ProviderError:
        if self._has_frames:
            return incomplete_reply("a frame of the stream is damaged")
        text = self._buffer[: 2**16].decode(errors="replace")
        return provider_error(None, f"the server's reply is not Bedrock's event stream: {text!r}")


@lru_cache(maxsize=32)
def _kind_of(data: bytes) -> tuple[str, str | None]:
    """A frame's type and any error message, from its headers. Error types end in `Exception`."""
    headers, position = {}, 0
    while position < len(data):
        name_end = position + 1 + data[position]
        name, value_type, position = data[position + 1 : name_end], data[name_end], name_end + 1
        if (size := _VALUE_BYTES.get(value_type)) is None:
            size, position = int.from_bytes(data[position : position + 2]), position + 2
        if value_type == _TEXT:
            headers[name] = data[position : position + size].decode()
        position += size
    if headers.get(b":message-type") in ("error", "exception"):
        kind = headers.get(b":exception-type") or headers[b":error-code"]
        return kind.removesuffix("Exception") + "Exception", headers.get(b":error-message")
    return headers[b":event-type"], None
