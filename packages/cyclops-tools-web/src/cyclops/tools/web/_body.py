"""Reading a response body up to a cap. httpx would inflate a whole chunk before any check."""

import asyncio
import zlib
from collections.abc import AsyncIterator

import httpx

from cyclops.toolkit import ToolError

ACCEPT_ENCODING = "gzip, deflate"
_STEP_BYTES = 64 * 1024
_MAX_LAYERS = 3
_GZIP_MAGIC = b"\x1f\x8b"


class Body:
    def __init__(self, response: httpx.Response) -> None:
        self._data = bytearray()
        self._chunks = response.aiter_raw()
        declared = response.headers.get("content-encoding", "").lower().split(",")
        layers = [name for name in map(str.strip, declared) if name not in ("", "identity")]
        if len(layers) > _MAX_LAYERS or not set(layers) <= {"gzip", "x-gzip", "deflate"}:
            raise ToolError(
                f"The response (status {response.status_code}) has the content encoding "
                f"{', '.join(layers)[:100]}, which cannot be read. Only gzip and deflate can."
            )
        for _ in layers:
            self._chunks = _inflated(self._chunks)

    async def first(self, limit: int) -> tuple[bytes, bool]:
        """The first `limit` decoded bytes, and whether there are more."""
        while len(self._data) <= limit and (chunk := await anext(self._chunks, None)) is not None:
            self._data += chunk
        with memoryview(self._data) as view:
            return bytes(view[:limit]), len(view) > limit


async def _inflated(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater, pending = None, b""
    async for chunk in chunks:
        pending += chunk
        while True:
            if inflater is None or inflater.eof:
                if len(pending) < 2:
                    break
                if inflater and not pending.startswith(_GZIP_MAGIC):
                    return  # What follows is padding, not another gzip member.
                inflater = zlib.decompressobj(_window_bits(pending))
            try:
                output = inflater.decompress(pending, _STEP_BYTES)
            except zlib.error as error:
                raise ToolError(f"The response's compression is damaged: {error}") from None
            pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            yield output
            await asyncio.sleep(0)  # Data that inflates to nothing must still meet the timeout.
            if not pending and len(output) < _STEP_BYTES:
                break
    if not (inflater.eof if inflater else not pending):
        raise ToolError("The response's compression is damaged: it ends too early.")


def _window_bits(start: bytes) -> int:
    """Detect whether "deflate" data has a zlib header, since servers send both forms."""
    has_zlib_header = start[0] & 0x0F == 8 and int.from_bytes(start[:2]) % 31 == 0
    return 32 + zlib.MAX_WBITS if start[:2] == _GZIP_MAGIC or has_zlib_header else -zlib.MAX_WBITS
