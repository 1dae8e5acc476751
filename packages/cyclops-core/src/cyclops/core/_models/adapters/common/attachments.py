"""Images and files as an adapter may send them. Any other becomes a line that says so."""

import base64
import logging
import re
from collections.abc import Sequence
from typing import Any

from cyclops.core import AssistantMessage, ConfigurationError, Model, ProviderError
from cyclops.core._models.adapters.common.types import Content
from cyclops.toolkit import FileContent, ImageContent, TextContent

Attachment = ImageContent | FileContent

_WORDS_FOR_KIND = {
    "image": r"image|(?<![a-z])vision",
    "pdf": r"\bpdf|document(?!ation)|\bfile|_file\b",
    "audio": r"audio",
    "video": r"video",
}
_WORDS_FOR_ANY_KIND = r"multimodal|\bmedia|mime.?type|base64"
# Some servers refuse with a 500, but most of those are outages, and may quote a traceback's files.
_WORDS_IN_A_500 = r"image|audio|video|\bpdf|multimodal|base64"
_TOO_MANY = r"too (many|much) (image|media)|many-image|\d image|number of images"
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
            how = "Convert it to text" if file.data else "Send its contents"
            raise ConfigurationError(
                f"{model} cannot read {_label(file)}. {how}, or choose another model."
            )


def note_for(made: FileContent) -> str:
    """Stands for a file in a reply, where the protocol has no place for one."""
    return f"[Here I made {_label(made)}.]"


def attachments_in(message: object) -> list[Attachment]:
    """Those that the user or a tool gave."""
    content = None if isinstance(message, AssistantMessage) else getattr(message, "content", None)
    return [b for b in content if isinstance(b, Attachment)] if isinstance(content, list) else []


class Attachments:
    """Serves one model, and remembers the attachments that its server has refused."""

    def __init__(self, carried: frozenset[str]) -> None:
        self._carried = carried
        self.refused: frozenset[int] = frozenset()
        self._guessed: frozenset[int] = frozenset()  # Left out only for being the newest.

    def usable(self, content: str | Sequence[Content], model: Model) -> list[Content]:
        """Text, images, and the other files that the model takes."""
        if isinstance(content, str):
            return [TextContent(text=content)]
        return [b if isinstance(b, TextContent) else self._usable(b, model) for b in content]

    def recover(self, error: ProviderError, messages: Sequence[Any]) -> bool:
        """Leave out what the error may be about. It rarely says, so the likeliest go first."""
        text = f"{error.param} {error}".lower()
        if not _may_refuse_an_attachment(error, text):
            return False
        sent: list[Attachment] = []
        newest: list[Attachment] = []
        for message in messages:
            if isinstance(message, AssistantMessage) and not message.has_failed:
                newest = []
            found = [each for each in attachments_in(message) if _key(each) not in self.refused]
            sent += found
            newest += found
        if error.status_code == 413:
            suspects = _bulk_of(sent)
        elif re.search(_TOO_MANY, text):
            suspects = _older_half(_named_in(text, sent))
        else:
            suspects = [each for each in sent if _looks_wrong(each)]
            suspects = suspects or self._guess(_named_in(text, sent), newest)
        if not suspects:  # It failed without any, so those that were left out were not the cause.
            self.refused = frozenset()
            return False
        labels = ", ".join(dict.fromkeys(map(_label, suspects)))
        logging.getLogger("cyclops").warning(
            "Continuing without %d of the attachments: %s. %s", len(suspects), labels, error
        )
        self.refused = self.refused.union(map(_key, suspects))
        return True

    def _guess(self, named: list[Attachment], newest: list[Attachment]) -> list[Attachment]:
        """The newest. If that did not help, the older ones in their place."""
        keys = set(map(_key, newest))
        new = [each for each in named if _key(each) in keys]
        if not new:
            self.refused -= self._guessed
        self._guessed = frozenset(map(_key, new))
        return new or named

    def _usable(self, block: Attachment, model: Model) -> Content:
        if self.refused and _key(block) in self.refused:
            return TextContent(
                text=f"[Left out, because the provider refused it: {_label(block)}.]"
            )
        if isinstance(block, ImageContent):
            return _with_true_type(block)
        if not _is_readable(block, model, self._carried):
            return TextContent(text=f"[Left out, because you cannot read it: {_label(block)}.]")
        if not block.data:
            return block
        if block.kind == "text":
            return TextContent(text=f"[Contents of {_label(block)}]\n{block.read_text()}")
        if block.kind == "image":
            return _with_true_type(ImageContent(data=block.data, mime_type=block.mime_type))
        return block


def _is_readable(file: FileContent, model: Model, carried: frozenset[str]) -> bool:
    """A model that the table lacks is taken to read whatever the protocol carries.

    `carried` has kinds, such as `pdf`, and kinds with a source: `pdf url`, `pdf id`, `pdf s3`.
    """
    kind, known = file.kind, model.capabilities
    if not file.data:
        scheme = (file.url or "id").partition(":")[0]
        source = "url" if scheme.startswith("http") else scheme
        if f"{kind} {source}" not in carried or _cloud_lacks(source, model):
            return False
    elif kind != "text" and kind not in carried:
        return False
    is_listed = kind in model.input_types or known.get(f"supports_{kind}_input")
    is_listed = is_listed or (kind == "video" and kind in known.get("supported_modalities", ()))
    return kind == "text" or not known or bool(is_listed)


def _cloud_lacks(source: str, model: Model) -> bool:
    """Vertex AI has no Files API. There and on Bedrock, Claude also fetches no URL."""
    if "claude" in model.id and model.provider.startswith(("bedrock", "vertex_ai")):
        return source in ("url", "id")
    return model.provider == "vertex_ai" and source == "id"


def carrying(kinds: str, *sources: str) -> frozenset[str]:
    """These kinds of file from each of these sources, where `""` stands for their contents."""
    return frozenset(f"{kind} {source}".strip() for kind in kinds.split() for source in sources)


def _label(block: Attachment) -> str:
    if isinstance(block, ImageContent):
        return f"an image ({block.mime_type})"
    source = "" if block.data else " by its URL" if block.url else " by its id"
    return f"{f'the file {block.name}' if block.name else 'a file'} ({block.mime_type}){source}"


def _key(block: Attachment) -> int:
    place = (block.url or block.file_id) if block.type == "file" else None
    return hash((block.mime_type, block.data or place))


def _kind(block: Attachment) -> str:
    return "image" if isinstance(block, ImageContent) else block.kind


def _may_refuse_an_attachment(error: ProviderError, text: str) -> bool:
    if error.status_code == 413:
        return True
    if type(error) is not ProviderError:  # An overflow or a filter, which has its own remedy.
        return False
    if error.status_code == 500:
        return bool(re.search(_WORDS_IN_A_500, text))
    words = "|".join([*_WORDS_FOR_KIND.values(), _WORDS_FOR_ANY_KIND])
    return error.status_code in (400, 404, 415, 422) and bool(re.search(words, text))


def _named_in(text: str, sent: list[Attachment]) -> list[Attachment]:
    """Those of the kinds that an error names, or else all that did not go as plain text."""
    kinds = [kind for kind, words in _WORDS_FOR_KIND.items() if re.search(words, text)]
    encoded = [each for each in sent if _kind(each) in _WORDS_FOR_KIND]
    return [each for each in encoded if _kind(each) in kinds] or encoded


def _bulk_of(sent: list[Attachment]) -> list[Attachment]:
    """What makes a request too large: one that outweighs all the others, or else their number."""
    total = sum(len(each.data) for each in sent)
    return [each for each in sent if len(each.data) * 2 > total] or _older_half(sent)


def _older_half(sent: list[Attachment]) -> list[Attachment]:
    """One that was sent twice is as new as its last copy."""
    newest_first = list({_key(each): each for each in reversed(sent)}.values())
    return newest_first[len(newest_first) // 2 :]


def _true_type(block: Attachment) -> str | None:
    try:
        start = base64.b64decode(block.data[:16])
    except ValueError:
        return None
    return next((name for name, magic in _MAGIC_BYTES.items() if start.startswith(magic)), None)


def _with_true_type(image: ImageContent) -> ImageContent:
    """People save JPEGs as `.png` and write `image/jpg`, and Anthropic refuses both."""
    found = _true_type(image) or ""
    is_mislabelled = found.startswith("image/") and found != image.mime_type
    return ImageContent(data=image.data, mime_type=found) if is_mislabelled else image


def _looks_wrong(block: Attachment) -> bool:
    """Whether it is of a type that few providers take, or is not of the kind that it claims."""
    kind = _kind(block)
    return bool(block.data) and kind in ("image", "pdf") and kind not in (_true_type(block) or "")
