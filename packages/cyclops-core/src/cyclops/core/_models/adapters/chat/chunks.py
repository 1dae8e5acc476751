"""Reading Chat Completions chunks into a `ReplyWriter`."""

import json
import re
from collections.abc import AsyncGenerator, Iterable
from typing import Any

from cyclops.core import ModelRequest, ProviderError, ReplyWriter, estimate_tokens
from cyclops.core._models.adapters.chat.think_tags import ThinkTags
from cyclops.core._models.adapters.common.base import read_events
from cyclops.core._models.adapters.common.failures import (
    bad_ending,
    incomplete_reply,
    provider_error,
    refusal,
    window_exceeded,
)
from cyclops.core._models.adapters.common.media import Audio, from_data_url
from cyclops.core._models.adapters.common.types import Json

_NAME = "Chat Completions"
_STANDARD_CALL_KEYS = frozenset({"id", "index", "type", "function"})
# Hosts have their own words for each way to end. Any other word is taken as a failure.
_ENDS_NORMALLY = re.compile(
    r"stop\w*|end_turn|eos\w*|complete\w*|finish(ed)?|tool_(calls?|use)|function_call"
)
_CUT_OFF = re.compile(r"(model_)?length|max_(output_)?tokens|model_context_window_exceeded")
_FILTERED = re.compile(
    r"content_filter\w*|sensitive|refusal|guardrail_intervened|\w*safety|model_armor|recitation"
    r"|blocklist|prohibited_content|spii"
)
_RETRYABLE_ENDINGS = re.compile(
    r"malformed_\w+|unexpected_tool_call|insufficient_system_resource|schema_enforcement_failed"
)


class ChunkReader:
    def __init__(self, reply: ReplyWriter, request: ModelRequest) -> None:
        self.first_chunk: Json = {}
        self._reply, self._request, think_tags = reply, request, request.think_tags
        self._audio: Audio | None = None
        self._tags = None if think_tags == "off" else ThinkTags(opened=think_tags == "closing")
        self._calls: list[tuple[str, Any, Any]] = []  # With the id and index that were sent.
        self._finish_reason: str | None = None
        self._refusal = ""
        self._details: list[Json] = []

    async def read(self, reads: AsyncGenerator[list[Any], None]) -> None:
        """Read to the end. `None` among the chunks is the `[DONE]` marker."""
        try:
            has_end_marker = await read_events(reads, self._read_chunk, self._reply, _NAME)
        except ProviderError as error:
            if not self._take_call_of_unknown_tool(vars(error).pop("failed_generation", None)):
                raise
            return
        if not (self._finish_reason or has_end_marker):
            raise incomplete_reply()
        self._finish()

    def _take_call_of_unknown_tool(self, generation: Any) -> bool:
        """Turn Groq's error for an unknown tool into a call, which gets an error result."""
        try:
            asked = json.loads(generation)
            name, arguments = self._reply.real_tool_name(asked["name"]), asked.get("arguments", {})
        except (TypeError, LookupError, ValueError, RecursionError):
            return False
        if any(tool.name == name for tool in self._request.tools) or not self._request.tools:
            return False
        self._reply.tool_call(
            "", name, arguments if isinstance(arguments, str) else json.dumps(arguments)
        )
        # The error has no usage, and a call that is not counted would end a run with a budget.
        self._reply.usage(input=estimate_tokens(self._request), output=len(generation) // 3)
        self._reply.finish()
        return True

    def _read_chunk(self, chunk: Json) -> None:
        if usage := chunk.get("usage") or ("x_groq" in chunk and chunk["x_groq"].get("usage")):
            self._read_usage(usage)
            self._reply.billing.service_tier = chunk.get("service_tier") or self.first_chunk.get(
                "service_tier"
            )
        if "citations" in chunk or "search_results" in chunk:  # As from Perplexity and xAI.
            self._read_sources(chunk.get("search_results") or chunk.get("citations") or ())
        if chunk.get("error") or chunk.get("object") == "error":
            raise provider_error(None, chunk)
        choices = chunk.get("choices")
        if not choices:
            return
        self.first_chunk = self.first_chunk or chunk
        choice = choices[0]
        if choice.get("index"):  # These are the extra choices that `n` asks for.
            return
        delta = choice.get("delta") or choice.get("message") or {}
        content = delta.get("content")
        if len(delta) > 1 or not content:
            self._read_reasoning(delta)
            self._read_searches_and_media(delta)
        if content:
            self._read_content(content)
        for call in delta.get("tool_calls") or ():
            self._read_call(call)
        if reason := choice.get("finish_reason"):
            # A LiteLLM proxy calls a reason that it does not know "stop", and keeps it here.
            native = (choice.get("provider_specific_fields") or {}).get("native_finish_reason")
            self._finish_reason = native if native and reason in ("stop", "tool_calls") else reason
            if reason == "error":
                raise provider_error(None, choice.get("error") or "the reply ended in an error")

    def _read_usage(self, usage: Json) -> None:
        prompt, output = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
        details = usage.get("prompt_tokens_details") or {}
        read = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
        read = read or usage.get("num_cached_tokens") or 0
        written = usage.get("cache_creation_input_tokens") or details.get("cache_write_tokens") or 0
        if prompt or output:
            total = max(usage.get("total_tokens") or 0, prompt + output)
            self._reply.usage(
                input=max(0, prompt - read - written),
                output=total - prompt,  # Some servers count reasoning in the total only.
                cache_read=read,
                cache_write=written,
                reasoning=(usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
                or 0,
                total=total,
            )
        made = usage.get("completion_tokens_details") or {}
        for kind, counts in (("input", details), ("output", made)):
            for medium in ("audio", "image"):
                if count := counts.get(f"{medium}_tokens"):
                    self._reply.billing.media_tokens[kind, medium] = count
        run_by_server = usage.get("server_tool_use") or usage.get("server_tool_use_details") or {}
        searches = run_by_server.get("web_search_requests") or details.get("web_search_requests")
        if searches or usage.get("num_sources_used") or usage.get("num_search_queries"):
            self._note_search(searches or 1)
        # LiteLLM reports one-hour cache writes here.
        if written and (kept := details.get("cache_creation_token_details")):
            self._reply.billing.hour_long_cache_writes = kept.get("ephemeral_1h_input_tokens") or 0
        if isinstance(cost := usage.get("cost"), int | float):
            # With the user's own key at OpenRouter, the model's vendor sends a separate bill.
            vendor = usage.get("is_byok") and usage.get("cost_details")
            self._reply.billing.reported_cost = cost + (
                (vendor or {}).get("upstream_inference_cost") or 0
            )

    def _read_reasoning(self, delta: Json) -> None:
        reply = self._reply
        self._refusal += delta.get("refusal") or ""
        details = delta.get("reasoning_details") or ()
        reply.thinking(
            delta.get("reasoning_content")
            or delta.get("reasoning")
            or "".join(detail.get("text") or detail.get("summary") or "" for detail in details)
        )
        self._details += details
        for block in delta.get("thinking_blocks") or ():
            redacted = block.get("type") == "redacted_thinking"
            if signature := block.get("data" if redacted else "signature"):
                reply.thinking("", signature=signature, redacted=redacted)
        if items := delta.get("reasoning_items"):
            earlier = (reply.message.provider_data or {}).get("reasoning_items", [])
            reply.set(provider_data={"reasoning_items": earlier + items})
        signed = (delta.get("provider_specific_fields") or {}).get("thought_signatures")
        if signed and not delta.get("tool_calls"):  # A tool call carries its own signature.
            reply.set(provider_data={"provider_specific_fields": {"thought_signatures": signed}})

    def _read_searches_and_media(self, delta: Json) -> None:
        reply = self._reply
        if notes := delta.get("annotations"):
            self._read_sources([note["url_citation"] for note in notes if note.get("url_citation")])
        for tool in delta.get("executed_tools") or ():  # Groq lists its built-in tools here.
            if not re.search("python|code", f"{tool.get('type')} {tool.get('name')}"):
                self._note_search()
                self._read_sources((tool.get("search_results") or {}).get("results") or ())
                self._read_sources(tool.get("browser_results") or ())
        from_litellm = delta.get("provider_specific_fields") or {}
        if from_litellm.get("web_search_results"):
            self._note_search()
        if isinstance(cited := from_litellm.get("citation"), dict) and cited.get("url"):
            self._read_sources([cited])
        for image in delta.get("images") or ():
            reply.file(from_data_url(image["image_url"]["url"]))
        if audio := delta.get("audio"):
            reply.text(audio.get("transcript") or "")
            if audio.get("data"):
                wanted = (self._request.model.model_params.get("audio") or {}).get(
                    "format", "pcm16"
                )
                self._audio = self._audio or Audio(f"audio/{'mpeg' if wanted == 'mp3' else wanted}")
                self._audio.add(audio["data"])

    def _read_sources(self, sources: Iterable[Json | str]) -> None:
        for source in sources:
            self._note_search()
            if isinstance(source, str):
                self._reply.cite(source, None)
            else:
                text = source.get("content") or source.get("snippet") or source.get("cited_text")
                self._reply.cite(source.get("url"), source.get("title"), text)

    def _note_search(self, count: int = 1) -> None:
        self._reply.taint("web_search")
        self._reply.billing.searches = max(self._reply.billing.searches, count)

    def _read_content(self, content: Any) -> None:
        if not isinstance(content, str):  # A list of parts, as Mistral sends.
            for part in content:
                for thought in part.get("thinking") or ():
                    self._reply.thinking(thought["text"])
                if part.get("text"):
                    self._read_content(part["text"])
            return
        if self._tags is not None:
            thinking, content = self._tags.feed(content)
            self._reply.thinking(thinking)
            if self._tags.is_past:
                self._tags = None
        self._reply.text(content)

    def _read_call(self, delta: Json) -> None:
        function = delta.get("function") or {}
        id, index = str(delta.get("id") or ""), delta.get("index")
        name, piece = function.get("name") or "", function.get("arguments")
        if not isinstance(piece, str):
            piece = "" if piece is None else json.dumps(piece)
        call = self._call_continued_by(id, index, name, piece)
        if call is None:
            call = self._reply.start_call(id, name)
            self._calls.append((id, index, call))
        if name != call.name:  # Some servers repeat the name, others send it in pieces.
            call.name += name
        self._reply.call_arguments(call, piece)
        call.provider_data |= {k: v for k, v in delta.items() if v and k not in _STANDARD_CALL_KEYS}
        if isinstance(extra := delta.get("extra_content"), dict) and extra:
            call.signature = (extra.get("google") or {}).get("thought_signature")

    def _call_continued_by(self, id: str, index: Any, name: str, piece: str) -> Any:
        """The call that a delta adds to, whichever of id and index the server leaves out."""
        at_index = [(i, call) for i, n, call in self._calls if index is None or n in (index, None)]
        same = [call for sent_id, call in at_index if not id or sent_id == id]
        if not same:
            # A few servers put a fresh id on every piece of one call.
            is_piece = at_index and piece and not name and not at_index[-1][1].is_whole
            return at_index[-1][1] if is_piece else None
        call = same[-1]
        if name and call.name and call.is_whole and (piece.strip() or not id):
            return None
        if name and call.name and name != call.name and not id and index is None:
            return None
        return call

    def _finish(self) -> None:
        if not self.first_chunk:
            raise ProviderError("The server's reply has no choices.", retryable=True)
        reason = (self._finish_reason or "stop").lower()
        if self._refusal or _FILTERED.fullmatch(reason):
            raise refusal(self._refusal)
        if reason == "model_context_window_exceeded" and not self._reply.has_reached_listener:
            raise window_exceeded()
        cut_off = bool(_CUT_OFF.fullmatch(reason))
        if not (cut_off or _ENDS_NORMALLY.fullmatch(reason)):
            raise bad_ending(
                self._finish_reason, retryable=bool(_RETRYABLE_ENDINGS.fullmatch(reason))
            )
        if any(detail.get("signature") or detail.get("data") for detail in self._details):
            self._reply.set(provider_data={"reasoning_details": _joined(self._details)})
            self._reply.keep_origin()
        if self._tags is not None:
            thinking, text = self._tags.end()
            self._reply.thinking(thinking)
            self._reply.text(text)
        if self._audio:
            self._reply.file(self._audio.to_file())
        self._reply.finish("length" if cut_off else "stop", response_id=self.first_chunk.get("id"))


def _joined(details: list[Json]) -> list[Json]:
    """OpenRouter streams a block of reasoning in pieces, and wants it back whole."""
    blocks: list[Json] = []
    for piece in details:
        key = next((key for key in ("text", "summary") if key in piece), None)
        last = blocks[-1] if blocks else {}
        is_same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
        if blocks and is_same and "data" not in piece and not last.get("signature"):
            text = {key: (last.get(key) or "") + (piece[key] or "")} if key else {}
            last |= {name: value for name, value in piece.items() if value} | text
        else:
            blocks.append(dict(piece))
    return blocks
