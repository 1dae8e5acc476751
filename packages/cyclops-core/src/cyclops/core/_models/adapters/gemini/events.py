"""Reading a Gemini response into a `ReplyWriter`."""

import json
import re
from typing import Any

from cyclops.core import (
    ModelRequest,
    ReplyWriter,
)
from cyclops.core._models.adapters.common.failures import bad_ending, provider_error, refusal
from cyclops.core._models.adapters.common.generations import (
    gemini_generation,
)
from cyclops.core._models.adapters.common.history import safe_name
from cyclops.core._models.adapters.common.media import Audio, made_file
from cyclops.core._models.adapters.common.types import Json

_BLOCKED = re.compile("SAFETY|MODEL_ARMOR|RECITATION|BLOCKLIST|PROHIBITED_CONTENT|SPII")
_BAD_SAMPLE = re.compile("MALFORMED_|UNEXPECTED_TOOL_CALL|TOO_MANY_TOOL_CALLS")
_TOKEN_DETAILS = {
    "input": "promptTokensDetails",
    "cache_read": "cacheTokensDetails",
    "output": "candidatesTokensDetails",
}


def gemini_name(name: str) -> str:
    """A tool's name has to start with a letter or an underscore."""
    return name if name[0].isalpha() or name[0] == "_" else f"_{name[:63]}"


def _media_tokens(usage: Json) -> dict[tuple[str, str], int]:
    counts = {
        (kind, detail["modality"].lower()): detail.get("tokenCount", 0)
        for kind, name in _TOKEN_DETAILS.items()
        for detail in usage.get(name) or ()
        if detail.get("modality") in ("AUDIO", "IMAGE", "VIDEO")
    }
    for (kind, medium), count in counts.items():
        if kind == "input":  # The prompt's count includes what was cached.
            counts[kind, medium] = count - counts.get(("cache_read", medium), 0)
    return counts


class GeminiReader:
    """Reads one response, streamed or whole. Each event is a response with only the new parts."""

    def __init__(self, reply: ReplyWriter, request: ModelRequest) -> None:
        self._reply, self._request = reply, request
        self._id: str | None = None
        self._ending: Json = {}
        self._usage: Json | None = None
        self._audio: Audio | None = None

    def read(self, event: Json) -> None:
        if usage := event.get("usageMetadata"):
            self._read_usage(usage)
        candidates = event.get("candidates")
        if not candidates:
            if "error" in event:
                raise provider_error(None, event)
            if reason := (event.get("promptFeedback") or {}).get("blockReason"):
                raise refusal(f"the provider blocked the prompt ({reason}).")
            return
        candidate = candidates[0]
        if candidate.get("index"):  # These are the extra candidates that `candidateCount` asks for.
            return
        for part in (candidate.get("content") or {}).get("parts") or ():
            if len(part) == 1 and "text" in part:
                self._reply.text(part["text"])
            else:
                self._read_part(part)
        if "groundingMetadata" in candidate or "urlContextMetadata" in candidate:
            self._read_sources(candidate)
        # These are sources that the model recites from its training data.
        if quoted := candidate.get("citationMetadata"):
            for source in quoted.get("citationSources") or quoted.get("citations") or ():
                self._reply.cite(source.get("uri"), source.get("title"))
        if candidate.get("finishReason"):
            self._ending, self._id = candidate, event.get("responseId")

    def end(self) -> str:
        """Finish the reply, unless the stream ended before it said why.

        Returns the token to continue with, if the reply has only paused.
        """
        reply = self._reply
        reason, detail = self._ending.get("finishReason"), self._ending.get("finishMessage") or ""
        if self._audio:
            reply.file(self._audio.to_file())
        if reason == "CONTINUATION" and (token := self._ending.get("continuationToken")):
            reply.pause()
            return str(token)
        if reason == "UNEXPECTED_TOOL_CALL" and self._calls_unknown_tool():
            reason = "STOP"  # The call gets an error result, from which the model can learn.
        if reason in ("STOP", "MAX_TOKENS", "CONTINUATION"):
            reply.finish("stop" if reason == "STOP" else "length", response_id=self._id)
        elif reason and _BLOCKED.search(reason):
            raise refusal(f"the provider's filter ended the reply ({reason}).")
        elif reason:
            raise bad_ending(reason, detail, retryable=bool(_BAD_SAMPLE.match(reason)))
        return ""

    def _calls_unknown_tool(self) -> bool:
        offered = {tool.name for tool in self._request.tools}
        return any(call.name not in offered for call in self._reply.message.tool_calls)

    def _read_usage(self, usage: Json) -> None:
        if usage != self._usage:
            self._usage, count = usage, usage.get
            cached, thoughts = count("cachedContentTokenCount", 0), count("thoughtsTokenCount", 0)
            prompt = count("promptTokenCount", 0) + count("toolUsePromptTokenCount", 0)
            self._reply.usage(
                input=max(0, prompt - cached),
                output=count("candidatesTokenCount", 0) + thoughts,
                cache_read=cached,
                reasoning=thoughts,
            )
            billing = self._reply.billing
            tier = count("serviceTier") or count("trafficType", "").removeprefix("ON_DEMAND_")
            billing.service_tier, billing.media_tokens = tier.lower(), _media_tokens(usage)

    def _read_part(self, part: Json) -> None:
        reply, signature = self._reply, part.get("thoughtSignature")
        if signature:
            reply.keep_origin()
        if "functionCall" in part:
            asked = part["functionCall"]
            call = reply.start_call(asked.get("id") or "", self._tool_name(asked["name"]))
            reply.call_arguments(call, json.dumps(asked.get("args") or {}))
            call.signature = signature
        elif "text" in part:
            kind, text = "thinking" if part.get("thought") else "text", part["text"]
            (reply.thinking if part.get("thought") else reply.text)(text)
            block: Any = reply.open_block
            if signature and block.get("type") == kind:
                signed = (block["provider_data"] or {}).get("signed", [])
                span = [len(block[kind]) - len(text), len(block[kind]), signature]
                block["provider_data"] = {"signed": [*signed, span]}
            elif signature:
                reply.provider_block(part)
        elif (media := part.get("inlineData")) and media.get("data") and not part.get("thought"):
            if media["mimeType"].startswith("audio/"):  # It comes in pieces.
                self._audio = self._audio or Audio(media["mimeType"])
                self._audio.add(media["data"])
                return
            if signature:
                reply.provider_block(part | {"inlineData": {}})
            reply.file(made_file(media["data"], media["mimeType"], media.get("displayName")))
        elif part:
            reply.provider_block(part)
            if "toolResponse" in part:
                reply.taint("web_search")

    def _read_sources(self, candidate: Json) -> None:
        reply, grounding = self._reply, candidate.get("groundingMetadata") or {}
        if grounding or candidate.get("urlContextMetadata"):
            reply.taint("web_search")
        if queries := grounding.get("webSearchQueries"):
            # Before Gemini 3, searches are billed once for each prompt.
            is_billed_by_query = gemini_generation(self._request.model.id) >= (3, 0)
            reply.billing.searches = len(queries) if is_billed_by_query else 1
        for chunk in grounding.get("groundingChunks") or ():
            page = chunk.get("web") or chunk.get("maps") or {}
            reply.cite(page.get("uri"), page.get("title"))
            if found := chunk.get("retrievedContext"):
                name = found.get("documentName") or found.get("title")
                reply.cite(
                    found.get("uri"), found.get("title"), found.get("text"), document_id=name
                )
        for read in (candidate.get("urlContextMetadata") or {}).get("urlMetadata") or ():
            if read.get("urlRetrievalStatus") == "URL_RETRIEVAL_STATUS_SUCCESS":
                reply.cite(read.get("retrievedUrl"), None)

    def _tool_name(self, sent: str) -> str:
        if not sent.startswith("_"):
            return sent
        names = (safe_name(tool.name) for tool in self._request.tools)
        return next((name for name in names if gemini_name(name) == sent), sent)
