"""Images and files as a wire may send them. What it may not send becomes a line that says so."""

import base64
import re
from collections.abc import Sequence

from cyclops.core._data.errors import ConfigurationError, ProviderError
from cyclops.core._data.messages import AssistantMessage, HistoryMessage, has_failed
from cyclops.core._data.model import Model
from cyclops.core._models.catalog import takes_file
from cyclops.toolkit import FileContent, ImageContent, TextContent
from cyclops.toolkit._content import Content
from cyclops.toolkit._log import log

Attachment = ImageContent | FileContent

_NAMES_AN_ATTACHMENT = re.compile(
    r"image|vision|multimodal|\bpdf|document|audio|media.?type|mime.?type|base64|\bfile|_file\b"
)
_MAGIC_BYTES = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
    "application/pdf": b"%PDF",
}


def require_readable(files: Sequence[FileContent], model: Model, carried: frozenset[str]) -> None:
    for file in files:
        if not _is_readable(file, model, carried):
            raise ConfigurationError(
                f"{model} cannot read {_label(file)}. Convert it to text, or choose another model."
            )


def attachments_in(message: HistoryMessage) -> list[Attachment]:
    content = getattr(message, "content", None)
    return [b for b in content if isinstance(b, Attachment)] if isinstance(content, list) else []


class Attachments:
    """Serves one model, and remembers the attachments that its server has refused."""

    def __init__(self, carried: frozenset[str]) -> None:
        self._carried = carried
        self.refused: set[int] = set()

    def usable(self, content: str | Sequence[Content], model: Model) -> list[Content]:
        """Text, images, and PDF or audio files that the model takes."""
        if isinstance(content, str):
            return [TextContent(text=content)]
        return [b if isinstance(b, TextContent) else self._usable(b, model) for b in content]

    def adapt(self, error: ProviderError, messages: Sequence[HistoryMessage]) -> bool:
        """Leave out what the error may be about. It rarely says, so the likeliest go first."""
        is_named = error.status_code in (400, 404, 415, 422, 500) and _NAMES_AN_ATTACHMENT.search(
            f"{error.param} {error}".lower()
        )
        if not (is_named or error.status_code == 413):
            return False
        sent: list[Attachment] = []
        newest: list[Attachment] = []
        for message in messages:
            if isinstance(message, AssistantMessage) and not has_failed(message):
                newest = []
            found = [each for each in attachments_in(message) if _key(each) not in self.refused]
            sent += found
            newest += found
        if error.status_code == 413:
            suspects = sorted(sent, key=lambda each: len(each.data))[-1:]
        else:
            suspects = [each for each in sent if _looks_wrong(each)] or newest or sent
        for each in suspects:
            log.warning("The provider refused %s: going on without. %s", _label(each), error)
        self.refused.update(map(_key, suspects))
        return bool(suspects)

    def _usable(self, block: Attachment, model: Model) -> Content:
        if self.refused and _key(block) in self.refused:
            return TextContent(
                text=f"[Left out, because the provider refused it: {_label(block)}.]"
            )
        if isinstance(block, ImageContent):
            return block
        if not _is_readable(block, model, self._carried):
            return TextContent(text=f"[Left out, because you cannot read it: {_label(block)}.]")
        if block._kind == "text":
            return TextContent(text=f"[Contents of {_label(block)}]\n{block._text}")
        if block._kind == "image":
            return ImageContent(data=block.data, mime_type=block.mime_type)
        return block


def _is_readable(file: FileContent, model: Model, carried: frozenset[str]) -> bool:
    return file._kind == "text" or (file._kind in carried and takes_file(model, file._kind))


def _label(block: Attachment) -> str:
    if isinstance(block, ImageContent):
        return f"an image ({block.mime_type})"
    return f"{f'the file {block.name}' if block.name else 'a file'} ({block.mime_type})"


def _key(block: Attachment) -> int:
    return hash((block.mime_type, block.data))


def _looks_wrong(block: Attachment) -> bool:
    """Whether it is of a type that few providers take, or is not what its type says."""
    if isinstance(block, FileContent) and block._kind in ("text", "audio"):
        return False
    if isinstance(block, ImageContent) and not block.mime_type.startswith("image/"):
        return True
    try:
        return not base64.b64decode(block.data[:16]).startswith(_MAGIC_BYTES[block.mime_type])
    except (KeyError, ValueError):
        return True
