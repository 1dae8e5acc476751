"""The files that a model makes, as a user can save and open them."""

import base64
import io
import re

from cyclops.core import CyclopsError, FileContent, ProviderError

_MAX_AUDIO_BYTES = 32 * 2**20 - 44  # What a file may have, less the header of a WAV file.
_USUAL_RATE = 24_000


def made_file(data: str | bytes, mime_type: str, name: str | None = None) -> FileContent:
    """`data` may be text in either alphabet of base64, since Google uses both."""
    if isinstance(data, str):
        data = data.replace("-", "+").replace("_", "/") + "=" * (-len(data) % 4)
    try:
        return FileContent(data, mime_type, name)
    except CyclopsError as error:
        if not mime_type.startswith("text/"):
            raise ProviderError(f"The model made a file that cannot be kept. {error}") from None
    return made_file(data, "application/octet-stream", name)  # Its text is not UTF-8.


def from_data_url(url: str) -> FileContent:
    head, is_inline, data = url.partition(";base64,")
    if is_inline:
        return made_file(data, head.removeprefix("data:"))
    return FileContent.from_url(url, "image/png")


def file_by_id(file_id: str, name: str | None = None) -> FileContent:
    """One that the provider's sandbox wrote, and that stays with the provider."""
    import mimetypes

    mime_type = mimetypes.guess_type(name or "")[0] or "application/octet-stream"
    return FileContent("", mime_type, name, file_id=file_id)


class Audio:
    """Collects the pieces of a spoken reply. Bare samples become WAV, which players can open."""

    def __init__(self, mime_type: str) -> None:
        self._mime_type, self._bytes = mime_type, bytearray()

    def add(self, data: str) -> None:
        self._bytes += base64.urlsafe_b64decode(data + "==")
        if len(self._bytes) > _MAX_AUDIO_BYTES:
            raise ProviderError("The audio in the model's reply is over 32 MiB.", code="too_large")

    def to_file(self) -> FileContent:
        if not re.match("audio/(l16|pcm)", self._mime_type, re.IGNORECASE):
            return made_file(bytes(self._bytes), self._mime_type)
        import wave

        rate, buffer = re.search(r"rate=(\d+)", self._mime_type), io.BytesIO()
        with wave.open(buffer, "wb") as file:
            file.setnchannels(1)
            file.setsampwidth(2)
            file.setframerate(int(rate[1]) if rate else _USUAL_RATE)
            file.writeframes(self._bytes)
        return made_file(buffer.getvalue(), "audio/wav")
