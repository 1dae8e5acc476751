"""A file for a model to read."""

import base64
import json
import os
import re
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import unquote, urlsplit

from cyclops.toolkit._data.record import Record, optional_field
from cyclops.toolkit._errors import CyclopsError

_MAX_BYTES = 32 * 2**20
_TEXT_SUBTYPES = ("json", "xml", "yaml", "toml", "javascript", "sql", "x-sh", "rfc822")
_SIGNATURES = {
    "application/pdf": rb"%PDF-",
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
    "audio/x-wav": rb"RIFF.{4}WAVE",
    "audio/mpeg": rb"ID3[\x02-\x04]\x00",
}


class FileError(CyclopsError, ValueError):
    """A file cannot be given to a model."""


class FileContent(Record):
    """A PDF, audio, video, text or image file. `data` is bytes, or base64 as it is kept.

    It has up to 32 MiB of `data`, or else a `url` or a `file_id` by which the provider finds it.

    `UserMessage(content=[TextContent(text="Sum this up."), FileContent.from_path("report.pdf")])`
    """

    type: Literal["file"] = "file"
    data: str
    mime_type: str
    name: str | None = None
    url: str | None = optional_field(None)
    file_id: str | None = optional_field(None)

    def __init__(
        self, data: bytes | str = "", mime_type: str = "", name: str | None = None, **fields: Any
    ) -> None:
        mime_type = mime_type or fields.pop("mimeType", "")
        if isinstance(data, bytes):
            data = base64.b64encode(data).decode()
        super().__init__(**{"data": data, "mime_type": mime_type, "name": name, **fields})
        label = name or "The file"
        if "/" not in mime_type:
            raise FileError(f"{label} needs a mime_type, such as application/pdf.")
        if self.url or self.file_id:
            if data or (self.url and self.file_id):
                raise FileError(f"{label} takes only one of data, url and file_id.")
            if self.url and not re.match(r"(https?|gs|s3)://[^/\s]", self.url):
                raise FileError(f"{label} needs a URL that starts with https://, gs:// or s3://.")
            return
        if len(data) * 3 // 4 > _MAX_BYTES + 2:
            raise _too_large(label)
        try:
            raw = base64.b64decode(data, validate=True)
        except ValueError:
            raise FileError(f"{label}: data must be bytes, or text in base64.") from None
        if not raw:
            raise FileError(f"{label} is empty.")
        if self.kind == "text" and _decode(raw) is None:
            raise FileError(f"{label} is not UTF-8 text. Save it as UTF-8.")

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file. Its type comes from its first bytes, or else from its name."""
        import mimetypes

        path = Path(path).expanduser()
        try:
            with path.open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
        except OSError as error:
            raise FileError(f"Cannot read {path}: {error.strerror}.") from None
        if len(data) > _MAX_BYTES:
            raise _too_large(path.name)
        # Python knows WebP only when `strict` is off.
        guessed, packing = mimetypes.guess_type(path.name, strict=False)
        mime_type = guessed if guessed and not packing else "application/octet-stream"
        if found := type_by_content(data):
            mime_type = found
        elif _kind_of(mime_type) in ("other", "video") and _decode(data) is not None:
            mime_type = "text/plain"  # Source code has no registered type, or a wrong one.
        return cls(data, mime_type, path.name)

    @classmethod
    def from_url(cls, url: str, mime_type: str | None = None) -> Self:
        """A file that the provider fetches. Without `mime_type`, its type comes from its name."""
        import mimetypes

        url = url.strip()
        name = unquote(urlsplit(url).path.rpartition("/")[2])
        mime_type = mime_type or mimetypes.guess_type(name, strict=False)[0] or ""
        return cls("", mime_type, name or None, url=url)

    @classmethod
    def from_id(cls, file_id: str, mime_type: str) -> Self:
        """A file that was uploaded to the provider of the model which is to read it."""
        return cls("", mime_type, file_id=file_id.strip())

    def read_bytes(self) -> bytes:
        """The contents. Raises `FileError` for a file that has only a `url` or a `file_id`."""
        if not self.data:
            raise FileError(
                f"{self.name or 'The file'} is not here. Fetch it by its url or file_id."
            )
        return base64.b64decode(self.data)

    @property
    def kind(self) -> str:
        """`pdf`, `audio`, `video`, `text`, `image` or `other`."""
        return _kind_of(self.mime_type)

    def read_text(self) -> str:
        """The contents of a file whose `kind` is `text`."""
        return (_decode(base64.b64decode(self.data)) or "").replace("\r\n", "\n")

    def __repr_args__(self) -> Any:
        return [("mime_type", self.mime_type), ("name", self.name)]


def type_by_content(start: bytes) -> str | None:
    """The MIME type by the first bytes, since names are often wrong and providers check."""
    kinds = (kind for kind, sign in _SIGNATURES.items() if re.match(sign, start, re.DOTALL))
    return next(kinds, None)


def _kind_of(mime_type: str) -> str:
    family, _, subtype = mime_type.partition(";")[0].strip().lower().partition("/")
    if subtype.endswith(_TEXT_SUBTYPES):
        return "text"
    if family in ("text", "audio", "image", "video"):
        return family
    return "pdf" if subtype == "pdf" else "other"


def _decode(data: bytes) -> str | None:
    try:
        text = data.decode(json.detect_encoding(data))  # UTF-8, or whatever its BOM says.
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


def _too_large(label: str) -> FileError:
    return FileError(f"{label} is over 32 MiB, the most that providers take. Send a part of it.")
