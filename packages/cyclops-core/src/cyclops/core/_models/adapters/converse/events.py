"""Reading a Converse response into a `ReplyWriter`."""

import base64
import json
from typing import Any

from cyclops.core import ReplyWriter
from cyclops.core._models.adapters.common.failures import (
    bad_ending,
    provider_error,
    refusal,
    window_exceeded,
)
from cyclops.core._models.adapters.common.media import made_file
from cyclops.core._models.adapters.common.types import Json

_ENDS_NORMALLY = ("end_turn", "tool_use", "stop_sequence")
_CUT_OFF = ("max_tokens", "model_context_window_exceeded")
# A failure inside the stream gets the HTTP status that it would have outside. Any other is a 500.
_STATUSES = {
    "validationexception": 400,
    "accessdeniedexception": 403,
    "throttlingexception": 429,
    "serviceunavailableexception": 503,
}


class ConverseReader:
    """Reads one response, streamed or whole."""

    def __init__(self, reply: ReplyWriter) -> None:
        self.is_over = False
        self._reply = reply
        self._reason: str | None = None
        # Calls and images are kept by the index of their block.
        self._calls: dict[object, Any] = {}
        self._images: dict[object, tuple[str, bytearray]] = {}
        self._signature = ""

    def read(self, event: Json) -> None:
        if (body := event.get("contentBlockDelta")) is not None:
            self._read_delta(body.get("contentBlockIndex"), body["delta"])
        elif (body := event.get("contentBlockStart")) is not None:
            self._start_block(body.get("contentBlockIndex"), body["start"])
        elif (body := event.get("contentBlockStop")) is not None:
            self._end_block(body.get("contentBlockIndex"))
        elif "messageStop" in event:
            self._reason = event["messageStop"]["stopReason"]
        elif "metadata" in event:
            self._read_usage(event["metadata"])
        elif "output" in event:
            self._read_whole(event)
        elif (kind := next(iter(event), "")).endswith("Exception"):
            said = event[kind].get("message") or event[kind].get("originalMessage")
            raise provider_error(_STATUSES.get(kind.lower(), 500), {"message": said, "code": kind})

    def end(self) -> None:
        """Finish the reply, unless the stream ended before it said why."""
        reply, reason = self._reply, self._reason
        if reason is None:
            return
        self._end_block(None)
        if reason == "guardrail_intervened":  # The text is the guardrail's own message.
            raise refusal(f"a guardrail intervened. {reply.message.text[-500:]}".strip())
        if reason in ("content_filtered", "refusal"):
            raise refusal(None)
        if reason == "model_context_window_exceeded" and not reply.has_reached_listener:
            raise window_exceeded()
        if reason not in _ENDS_NORMALLY + _CUT_OFF:
            raise bad_ending(reason, retryable=reason.startswith("malformed_"))
        reply.finish("length" if reason in _CUT_OFF else "stop")

    def _start_block(self, index: object, start: Json) -> None:
        if (call := start.get("toolUse")) and call.get("type") == "server_tool_use":
            if "code" not in call["name"]:
                self._reply.taint("web_search")
                self._reply.billing.searches += 1
        elif call:
            self._calls[index] = self._reply.start_call(call["toolUseId"], call["name"])
        elif image := start.get("image"):
            self._images[index] = f"image/{image['format']}", bytearray()

    def _read_delta(self, index: object, delta: Json) -> None:
        reply = self._reply
        if "text" in delta:
            if self._signature:
                self._end_block(None)
            reply.text(delta["text"])
        elif "toolUse" in delta and index in self._calls:
            reply.call_arguments(self._calls[index], delta["toolUse"].get("input") or "")
        elif thought := delta.get("reasoningContent"):
            reply.thinking(thought.get("text") or "")
            self._signature += thought.get("signature") or ""
            if encrypted := thought.get("redactedContent"):
                reply.thinking("", signature=encrypted, redacted=True)
                reply.keep_origin()
        elif citation := delta.get("citation"):
            self._cite(citation)
        elif image := delta.get("image"):
            if "error" in image:
                raise bad_ending("image_error", image["error"].get("message") or "")
            self._images[index][1].extend(base64.b64decode(image["source"].get("bytes", "")))

    def _end_block(self, index: object) -> None:
        reply = self._reply
        if self._signature:
            reply.thinking("", signature=self._signature)
            reply.keep_origin()
            self._signature = ""
        if (image := self._images.pop(index, None)) and image[1]:
            reply.file(made_file(bytes(image[1]), image[0]))
        reply.end_block()

    def _cite(self, citation: Json) -> None:
        place: Json = next(iter((citation.get("location") or {}).values()), {})
        text = "".join(part.get("text", "") for part in citation.get("sourceContent") or ())
        if url := place.get("url"):
            self._reply.taint("web_search")
            self._reply.cite(url, citation.get("title") or place.get("domain"), text)
            return
        title = citation.get("title")
        name = citation.get("source") or title or f"document {place.get('documentIndex', 0) + 1}"
        page = place.get("start") if "documentPage" in (citation.get("location") or ()) else None
        self._reply.cite(None, title, text, document_id=name, page=page)

    def _read_usage(self, totals: Json) -> None:
        self.is_over = self._reason is not None
        if not (usage := totals.get("usage")):
            return
        self._reply.usage(
            input=usage.get("inputTokens") or 0,
            output=usage.get("outputTokens") or 0,
            cache_read=usage.get("cacheReadInputTokens") or 0,
            cache_write=usage.get("cacheWriteInputTokens") or 0,
        )
        billing, writes = self._reply.billing, usage.get("cacheDetails") or ()
        billing.hour_long_cache_writes = sum(w["inputTokens"] for w in writes if w["ttl"] == "1h")
        billing.service_tier = (totals.get("serviceTier") or {}).get("type")

    def _read_whole(self, response: Json) -> None:
        for index, block in enumerate(response["output"]["message"]["content"]):
            self._start_block(index, block)
            if call := block.get("toolUse"):
                block = {"toolUse": {"input": json.dumps(call.get("input") or {})}}
            elif thought := block.get("reasoningContent", {}).get("reasoningText"):
                block = {"reasoningContent": thought}
            elif cited := block.get("citationsContent"):
                block = {"text": "".join(part["text"] for part in cited.get("content") or ())}
                for citation in cited.get("citations") or ():
                    self._cite(citation)
            self._read_delta(index, block)
            self._end_block(index)
        self._reason = response["stopReason"]
        self._read_usage(response)
