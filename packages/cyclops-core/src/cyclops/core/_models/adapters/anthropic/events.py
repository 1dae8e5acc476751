"""Reading a Messages response into a `ReplyWriter`."""

import json
from typing import Any

from cyclops.core import (
    Model,
    ReplyWriter,
)
from cyclops.core._models.adapters.common.failures import (
    bad_ending,
    provider_error,
    refusal,
    window_exceeded,
)
from cyclops.core._models.adapters.common.generations import (
    claude_generation,
)
from cyclops.core._models.adapters.common.media import file_by_id
from cyclops.core._models.adapters.common.types import Json

_ENDS_NORMALLY = ("end_turn", "tool_use", "stop_sequence")
_CUT_OFF = ("max_tokens", "model_context_window_exceeded")
_TOKEN_NAMES = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
}


class MessagesReader:
    """Reads one response, streamed or whole."""

    def __init__(self, reply: ReplyWriter, model: Model) -> None:
        self.is_over = False
        self._reply, self._model = reply, model
        self._id: str | None = None
        self._ending: Json = {}
        self._usage: Json = {}
        # The block being read, with the deltas that have no Cyclops event.
        self._block: Json = {}
        self._pieces: list[str] = []
        self._call: Any = None

    def read(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._read_delta(event["delta"])
        elif kind == "content_block_start":
            self._start_block(event["content_block"])
        elif kind == "content_block_stop":
            self._end_block()
        elif kind in ("message_start", "message"):
            message = event.get("message", event)
            self._id = message.get("id")
            self._read_totals(message, message.get("usage"))
            for block in message.get("content") or ():
                self._start_block(block)
                self._end_block()
        elif kind == "message_delta":
            self._read_totals(event["delta"], event.get("usage"))
        elif kind == "message_stop":
            self.is_over = True
        elif kind == "error" or event.get("error"):
            raise provider_error(None, event)

    def end(self) -> None:
        """Finish the reply, unless the stream ended before it said why."""
        reply, reason = self._reply, self._ending.get("stop_reason")
        if reason is None:
            return
        self._end_block()
        if reason == "pause_turn":
            reply.pause()
            return
        if reason == "refusal":
            raise refusal((self._ending.get("stop_details") or {}).get("explanation"))
        if reason == "model_context_window_exceeded" and not reply.has_reached_listener:
            raise window_exceeded()
        if reason not in _ENDS_NORMALLY + _CUT_OFF:
            raise bad_ending(reason, retryable=reason == "schema_enforcement_failed")
        if reply.message.origin and reason != "end_turn":
            blocks = [block for block in reply.message.content if block.type == "provider"]
            answered = {block.data.get("tool_use_id") for block in blocks}
            for block in blocks:
                if "input" in block.data and block.data.get("id") not in answered:
                    vars(block)["is_pending"] = True
        reply.finish("length" if reason in _CUT_OFF else "stop", response_id=self._id)

    def _read_totals(self, ending: Json, usage: Json | None) -> None:
        reply = self._reply
        if ending.get("stop_reason"):
            self._ending = ending
        if container := ending.get("container"):
            reply.set(provider_data={"container": container})
            reply.keep_origin()
        if usage:
            self._usage |= {name: value for name, value in usage.items() if value is not None}
            self._read_usage(self._usage)

    def _read_usage(self, usage: Json) -> None:
        billing, model = self._reply.billing, self._model
        tokens, steps = _tokens_in(usage), usage.get("iterations") or ()
        if steps:  # The totals leave out summaries, and the calls of an advisor or a fallback.
            by_model = [(_model_of(step, model), _tokens_in(step)) for step in steps]
            sums = {kind: sum(counts[kind] for _, counts in by_model) for kind in tokens}
            if sum(sums.values()) >= sum(tokens.values()):
                tokens, billing.tokens_by_model = sums, by_model
        thinking = usage.get("output_tokens_details", {}).get("thinking_tokens") or 0
        self._reply.usage(**tokens, reasoning=thinking)
        written = [part.get("cache_creation") or {} for part in steps or [usage]]
        billing.hour_long_cache_writes = sum(
            w.get("ephemeral_1h_input_tokens") or 0 for w in written
        )
        billing.searches = usage.get("server_tool_use", {}).get("web_search_requests") or 0
        if factors := model.capabilities.get("provider_specific_entry"):
            billing.factor = factors.get(usage.get("speed"), 1) * factors.get(
                usage.get("inference_geo"), 1
            )

    def _start_block(self, block: Json) -> None:
        self._end_block()
        reply, kind, self._block = self._reply, block["type"], block
        if kind == "text":
            reply.text(block["text"])
        elif kind == "thinking":
            reply.thinking(block["thinking"])
        elif kind == "tool_use":
            self._call = reply.start_call(block["id"], block["name"])
        elif kind.endswith("_tool_result") and "code_execution" not in kind:
            reply.taint(kind.removesuffix("_tool_result"))

    def _read_delta(self, delta: Json) -> None:
        kind = delta["type"]
        if kind == "text_delta":
            self._reply.text(delta["text"])
        elif kind == "thinking_delta":
            self._reply.thinking(delta["thinking"])
        elif kind == "input_json_delta" and self._call:
            self._reply.call_arguments(self._call, delta["partial_json"])
        elif kind == "input_json_delta":
            self._pieces.append(delta["partial_json"])
        elif kind == "signature_delta":
            self._block["signature"] = (self._block.get("signature") or "") + delta["signature"]
        elif kind == "citations_delta":
            self._block["citations"] = [*(self._block.get("citations") or ()), delta["citation"]]
        elif kind == "compaction_delta":  # This delta has the whole summary, not a piece of it.
            self._block |= {name: value for name, value in delta.items() if name != "type"}

    def _end_block(self) -> None:
        reply, block, call, pieces = self._reply, self._block, self._call, self._pieces
        self._block, self._call, self._pieces = {}, None, []
        if not block:
            return
        if call:
            if not call.pieces and block.get("input"):
                reply.call_arguments(call, json.dumps(block["input"]))
            if (block.get("caller") or {}).get("type", "direct") != "direct":
                call.provider_data = {"tool_use": {"caller": block["caller"]}}
                reply.keep_origin()
        elif block["type"] == "text":
            if citations := block.get("citations"):
                reply.write("text", "")["provider_data"] = {"citations": citations}
                reply.keep_origin()
                for citation in citations:
                    _cite(reply, citation)
        elif block["type"] in ("thinking", "redacted_thinking"):
            if signature := block.get("signature") or block.get("data"):
                reply.thinking("", signature=signature, redacted=block["type"] != "thinking")
                reply.keep_origin()
        else:
            try:
                arguments = {"input": json.loads(text)} if (text := "".join(pieces)) else {}
            except ValueError:  # The token limit cut it off, so it never ran.
                return
            reply.provider_block(block | arguments)
            result = block.get("content")
            if "code_execution" in block["type"] and isinstance(result, dict):
                outputs = result.get("content")
                for output in outputs if isinstance(outputs, list) else ():
                    if file_id := output.get("file_id"):
                        reply.file(file_by_id(file_id))
        reply.end_block()


def _model_of(step: Json, asked: Model) -> str:
    """The model that served a step. The one that was asked for keeps the table's spelling."""
    name: str = step.get("model") or asked.id
    return asked.id if claude_generation(name) == claude_generation(asked.id) else name


def _tokens_in(usage: Json) -> dict[str, int]:
    return {kind: usage.get(name) or 0 for kind, name in _TOKEN_NAMES.items()}


def _cite(reply: ReplyWriter, citation: Json) -> None:
    title = citation.get("title") or citation.get("document_title")
    document_id = citation.get("file_id") or citation.get("source")
    if "document_index" in citation:
        document_id = document_id or title or f"document {citation['document_index'] + 1}"
    page, text = citation.get("start_page_number"), citation.get("cited_text")
    reply.cite(citation.get("url"), title, text, document_id=document_id, page=page)
