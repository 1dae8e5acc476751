"""The requests of the AI SDK's `useChat`."""

from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from typing import Annotated, Any, Literal

from cyclops.core import TextContent
from cyclops.server._http.bodies import Body, ExactBody, at_most
from cyclops.server._protocols.history import History, latest_messages
from cyclops.server._runs.answers import RawDecision
from cyclops.server._runs.submission import (
    MAX_PARTS,
    Block,
    ClientPrompt,
    Id,
    Submission,
    Tools,
    attachment_from_url,
    require_whole,
)


class Approval(ExactBody):
    id: Id
    approved: bool | None = None
    reason: str | None = None


class Part(Body):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    provider_executed: bool | None = None
    output: Any = None
    error_text: str = ""
    approval: Approval | None = None

    @property
    def is_answered_by_browser(self) -> bool:
        return self.state in ("output-available", "output-error") and not self.provider_executed

    @property
    def result(self) -> Any:
        return f"Error: {self.error_text}" if self.error_text else self.output

    def block(self) -> Block:
        if self.type == "file":
            return attachment_from_url(self.url, self.media_type, self.filename)
        return TextContent(text=self.text if self.type == "text" else "")


def last_step_of(parts: Sequence[Part]) -> list[Part]:
    return list(takewhile(lambda part: part.type != "step-start", reversed(parts)))


class Message(Body):
    id: Id
    role: str
    parts: Annotated[list[Part], at_most(MAX_PARTS)]

    def blocks(self) -> list[Block]:
        return [part.block() for part in self.parts]


class ChatRequest(Body):
    model_config = Body.model_config | {"extra": "allow"}

    id: str
    messages: History
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: Id | None = None
    tools: Tools | None = None

    @cached_property
    def latest(self) -> tuple[Message | None, list[Message]]:
        return latest_messages(self.messages, Message)

    def submission(self) -> Submission:
        reply, later = self.latest
        parts = reply.parts if reply else []
        results = {
            part.tool_call_id: part.result
            for part in last_step_of(parts)
            if part.tool_call_id and part.is_answered_by_browser
        }
        require_whole([results, self.model_extra, self.tools])
        return Submission(
            prompts=[ClientPrompt(m.id, m.blocks) for m in later if m.role == "user"],
            raw_decisions={
                part.approval.id: RawDecision(
                    part.approval.model_dump(exclude={"id"}), is_result=False
                )
                for part in parts
                if part.state == "approval-responded" and part.approval
            },
            results=results,
            tools=self.tools or [],
            from_protocol=True,
            # A second click on Regenerate looks like a request that is sent twice. It is the more
            # common of the two, so there is no `request_id` and each request regenerates.
            regenerate=self.trigger == "regenerate-message",
            sent={"body": self.model_extra or {}},
        )
