"""What a request asks for, whichever protocol it came in."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from cyclops.core import (
    FileContent,
    ImageContent,
    TextContent,
    UserMessage,
)
from cyclops.server._http.bodies import OMITTED, Body, Json, at_most, too_large
from cyclops.server._http.failures import Refusal
from cyclops.server._runs.answers import RawDecision

MAX_ATTACHMENTS = 20
MAX_TEXT_CHARS = 2_000_000
MAX_MESSAGES = 10_000
MAX_PARTS = 2_000
MAX_NEW_PROMPTS = 50
MAX_TOOLS = 128
SHOWN_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

Id = Annotated[str, Field(min_length=1, max_length=200)]
Block = TextContent | ImageContent | FileContent


class ToolDeclaration(Body):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: str = Field(default="", max_length=10_000)
    parameters: Json | None = None


Tools = Annotated[list[ToolDeclaration], at_most(MAX_TOOLS)]


class ClientPrompt:
    """A user's message. It is checked on first use, so one that is skipped is never refused."""

    def __init__(self, id: str, read: Callable[[], Sequence[Block]]) -> None:
        self.id, self._read = id, read

    @cached_property
    def message(self) -> UserMessage:
        return user_message(self._read())

    @cached_property
    def digest(self) -> str:
        return digest_of(self.message)

    @property
    def is_readable(self) -> bool:
        try:
            return bool(self.message)
        except Refusal:
            return False


@dataclass
class Submission:
    prompts: list[ClientPrompt] = field(default_factory=list)  # Those that end the request.
    raw_decisions: dict[str, RawDecision] = field(default_factory=dict)  # By approval id.
    results: dict[str, Any] = field(default_factory=dict)  # Browser tools' results, by call id.
    tools: list[ToolDeclaration] | None = None  # `None` keeps those that were declared last.
    from_protocol: bool = False  # Then a program in the browser may have written the answers.
    regenerate: bool = False  # Answer the last prompt again.
    request_id: str | None = None  # Tells a second regeneration from the same one sent twice.
    revises: str | None = None  # The id of the message that the web UI edits or regenerates.
    revised_text: str | None = None
    kept_files: list[int] | None = None  # The numbers of its attachments to keep. `None` is all.
    retry: bool = False
    sent: Json = field(default_factory=dict)  # The browser's context, state and body.
    shown_patch: str | None = None  # The digest of the diff that the person has approved.
    steers: bool = False  # During a run, its prompts join that run instead of being refused.

    @cached_property
    def digest(self) -> str:
        """The same for a request that is sent again."""
        prompts = [(prompt.id, prompt.digest) for prompt in self.prompts[-1:]]
        redone = (
            self.regenerate and self.request_id,
            self.regenerate,
            self.revises,
            self.retry,
            self.revised_text,
        )
        return short_hash(json.dumps([prompts, redone]))


def short_hash(text: str, length: int = 24) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


def digest_of(message: UserMessage) -> str:
    files = [block.data for block in attachments_of(message)]
    return short_hash(json.dumps([message.text, files]), 32)


def attachments_of(message: UserMessage) -> list[ImageContent | FileContent]:
    blocks = () if isinstance(message.content, str) else message.content
    return [block for block in blocks if not isinstance(block, TextContent)]


def user_message(blocks: Sequence[Block]) -> UserMessage:
    texts = [
        block.text for block in blocks if isinstance(block, TextContent) and block.text.strip()
    ]
    files = [block for block in blocks if not isinstance(block, TextContent)]
    require_whole(texts)
    if not (texts or files):
        raise Refusal(400, "The message is empty. Write something, or attach a file.")
    if len(files) > MAX_ATTACHMENTS:
        raise Refusal(400, f"A message can have at most {MAX_ATTACHMENTS} attachments.")
    if len(text := "\n".join(texts)) > MAX_TEXT_CHARS:
        raise Refusal(413, "The message has over two million characters. Send a part of it.")
    if not files:
        return UserMessage(content=text)
    content: list[Block] = [TextContent(text=text), *files] if text else [*files]
    return UserMessage(content=content, taint=("attachment",))


def require_whole(value: object) -> None:
    """Refuse a part of a request from which `read_body` has had to leave something out."""
    if OMITTED in (value if isinstance(value, str) else repr(value)):
        raise too_large()


def attachment(data: str, mime_type: str, name: str | None) -> ImageContent | FileContent:
    require_whole(data)
    try:
        file = FileContent(data, mime_type or "application/octet-stream", name and name[:200])
    except ValueError as error:
        raise Refusal(400, str(error)) from None
    if mime_type in SHOWN_IMAGE_TYPES:
        return ImageContent(data=data, mime_type=mime_type)
    if file.kind in ("other", "video"):  # Browsers give source code no type, or a wrong one.
        try:
            return FileContent(data, "text/plain", file.name)
        except ValueError:
            pass
    return file


def attachment_from_url(url: str, mime_type: str, name: str | None) -> ImageContent | FileContent:
    if not (head := re.match(r"data:([^;,]*)[^,]*;base64,", url[:500])):
        raise Refusal(400, "Send an attachment as base64 data. The server fetches no address.")
    return attachment(url[head.end() :], mime_type or head[1], name)


def checked_thread(id: str) -> str:
    if not re.fullmatch(r"(?!\.+$)[\w.:@+=~-]{1,200}", id, re.ASCII):
        raise Refusal(400, "A conversation's id has 1 to 200 letters, digits and . : @ + = ~ _ -")
    return id
