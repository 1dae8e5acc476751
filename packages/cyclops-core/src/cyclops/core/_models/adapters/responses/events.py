"""Reading the events of a response into a `ReplyWriter`."""

from typing import Any

from cyclops.core import (
    AssistantMessage,
    ModelRequest,
    ProviderError,
    ReplyWriter,
)
from cyclops.core._models.adapters.common.failures import bad_ending, provider_error, refusal
from cyclops.core._models.adapters.common.media import file_by_id, from_data_url, made_file
from cyclops.core._models.adapters.common.types import Json

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_CALLS_WITHOUT_TAINT = ("code_interpreter_call", "image_generation_call")
_CONTAINER_FEE, _FILE_SEARCH_FEE = 0.03, 0.0025  # US dollars, as LiteLLM has them.


class ResponsesReader:
    """Reads one response, streamed or whole. Some hosts send an item's deltas, and some do not."""

    def __init__(self, reply: ReplyWriter, request: ModelRequest) -> None:
        self.is_over = False
        self._reply, self._request = reply, request
        # The type of each call that is not a function call and has no output yet, by its id.
        self._unanswered: dict[object, str] = {}
        # The names of the files that the model's code wrote, by id.
        self._files: dict[str, str | None] = {}
        self._calls: dict[object, Any] = {}  # This and the next two are keyed by the item's index.
        self._blocks: dict[object, Json] = {}
        self._done: set[object] = set()
        self._refusal = ""

    def read(self, event: Json) -> None:
        kind, reply, index = event.get("type"), self._reply, event.get("output_index")
        if kind == "response.output_text.delta":
            self._write_text(index, event["delta"])
        elif kind == "response.function_call_arguments.delta":
            reply.call_arguments(self._calls[index], event["delta"])
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self._blocks[index] = reply.write("thinking", event["delta"])
        elif kind == "response.reasoning_summary_part.added" and index in self._blocks:
            reply.thinking("\n\n")
        elif kind == "response.output_item.added" and event["item"]["type"] == "function_call":
            item = event["item"]
            self._calls[index] = reply.start_call(item.get("call_id", ""), item["name"])
        elif kind == "response.output_item.done":
            self._read_item(index, event["item"])
        elif kind in _ENDINGS:
            self._finish(event["response"], kind.removeprefix("response."))
        elif kind is None and "output" in event:
            self._finish(event, event.get("status") or "completed")
        elif kind == "error" or event.get("error"):
            raise provider_error(None, event)

    def _write_text(self, index: object, text: str) -> None:
        reply = self._reply
        if text and index not in self._blocks:
            follows_text = bool(reply.message.text)
            reply.end_block()
            self._blocks[index] = reply.write("text", "")
            self._blocks[index]["phase"] = "answer" if follows_text else None
        reply.text(text)

    def _read_item(self, index: object, item: Json) -> None:
        reply, kind = self._reply, item["type"]
        self._done.add(index)
        if kind == "function_call":
            call = self._calls.get(index) or reply.start_call(item.get("call_id", ""), item["name"])
            if not call.pieces:
                reply.call_arguments(call, item.get("arguments") or "")
            elif item.get("arguments"):
                call.pieces[:] = [item["arguments"]]
            call.provider_data = _without(item, "type", "call_id", "name")
        elif kind == "message":
            self._read_message(index, item)
        elif kind == "reasoning":
            parts = item.get("summary") or item.get("content") or ()
            text = "\n\n".join(part["text"] for part in parts)
            (self._blocks.get(index) or reply.write("thinking", text))["provider_data"] = item
        else:
            self._read_provider_item(kind, item)
        reply.keep_origin()
        reply.end_block()
        self._blocks.pop(index, None)  # Some hosts give their items no index.

    def _read_provider_item(self, kind: str, item: Json) -> None:
        reply = self._reply
        if kind == "image_generation_call" and item.get("result"):
            reply.provider_block(_without(item, "result"))
            reply.file(made_file(item["result"], f"image/{item.get('output_format') or 'png'}"))
            reply.billing.fees = None  # The image model's tokens are not in the usage.
            return
        if kind == "code_interpreter_call" and not self._has_used(item.get("container_id")):
            self._add_fee(_CONTAINER_FEE)
        reply.provider_block(item)
        if kind == "web_search_call":
            is_search = (item.get("action") or {}).get("type", "search") == "search"
            reply.billing.searches += is_search  # Opening a page is free.
        elif kind == "file_search_call":
            self._add_fee(_FILE_SEARCH_FEE)
        elif kind == "code_interpreter_call":
            for output in item.get("outputs") or ():
                if (output.get("url") or "").startswith("data:"):
                    reply.file(from_data_url(output["url"]))
        if kind.endswith("_call") and kind not in _CALLS_WITHOUT_TAINT:
            reply.taint(kind.removesuffix("_call"))
        is_open = (
            kind.endswith("_call") and item.get("call_id") and item.get("execution") != "server"
        )
        if is_open or kind == "mcp_approval_request":
            self._unanswered[item.get("call_id") or item.get("id")] = kind
        elif kind.endswith("_output"):
            self._unanswered.pop(item.get("call_id"), None)

    def _has_used(self, container_id: str | None) -> bool:
        messages = [*self._request.messages, self._reply.message]
        replies = (message for message in messages if isinstance(message, AssistantMessage))
        blocks = (block for reply in replies for block in reply.content if block.type == "provider")
        return any(block.data.get("container_id", "") == container_id for block in blocks)

    def _add_fee(self, dollars: float) -> None:
        """Add a tool's fee. On any host but OpenAI the fee, and so the cost, is unknown."""
        billing, is_openai = self._reply.billing, self._request.model.provider == "openai"
        billing.fees = billing.fees + dollars if is_openai and billing.fees is not None else None

    def _read_message(self, index: object, item: Json) -> None:
        reply, parts = self._reply, item.get("content") or ()
        self._refusal += "".join(part.get("refusal") or "" for part in parts)
        texts = [part for part in parts if part["type"] == "output_text"]
        if index not in self._blocks:
            self._write_text(index, "".join(part["text"] for part in texts))
        block = self._blocks.get(index)
        if block and item.get("phase") == "commentary":
            block["phase"] = "commentary"
        # The text stays out of what is kept, so that an edit of the message reaches the server.
        if block and texts and item.get("id"):
            kept = {"content": _without(texts[0], "type", "text")}
            block["provider_data"] = _without(item, "type", "role") | kept
        for part in texts:
            for note in part.get("annotations") or ():
                if note.get("type") in ("container_file_citation", "file_path"):
                    self._files[note["file_id"]] = note.get("filename")
                else:
                    title = note.get("title") or note.get("filename")
                    reply.cite(note.get("url"), title, document_id=note.get("file_id"))

    def _finish(self, response: Json, status: str) -> None:
        reply, self.is_over = self._reply, True
        if usage := response.get("usage"):
            prompt = usage.get("input_tokens_details") or {}
            read, written = prompt.get("cached_tokens") or 0, prompt.get("cache_write_tokens") or 0
            reply.usage(
                input=max(0, (usage.get("input_tokens") or 0) - read - written),
                output=usage.get("output_tokens") or 0,
                cache_read=read,
                cache_write=written,
                reasoning=(usage.get("output_tokens_details") or {}).get("reasoning_tokens") or 0,
            )
            reply.billing.service_tier = response.get("service_tier")
            if isinstance(cost := usage.get("cost"), int | float):
                reply.billing.reported_cost = cost
        if status == "failed" or response.get("error"):
            raise provider_error(None, response.get("error") or "the response failed")
        for index, item in enumerate(response.get("output") or ()):
            if index not in self._done and None not in self._done:
                self._read_item(index, item)
        reason = (response.get("incomplete_details") or {}).get("reason")
        if self._refusal or reason == "content_filter":
            raise refusal(self._refusal)
        if status != "completed" and reason != "max_output_tokens":
            raise bad_ending(reason or status)
        if self._unanswered and status == "completed":
            kinds = ", ".join(dict.fromkeys(self._unanswered.values()))
            raise ProviderError(
                f"The model asks the client to answer {kinds}, which Cyclops cannot do. Offer a "
                "function tool in its place, or for MCP, set require_approval to 'never'.",
                code="unanswerable_call",
            )
        for file_id, name in self._files.items():
            reply.file(file_by_id(file_id, name))
        reply.finish("stop" if status == "completed" else "length", response_id=response.get("id"))


def _without(item: Json, *keys: str) -> Json:
    return {key: value for key, value in item.items() if key not in keys}
