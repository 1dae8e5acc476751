"""A loopback server for each provider protocol, which refuses what the real one refuses.

    server.script(Turn(think="Hm.", calls=[("add", {"a": 1, "b": 2})]), "It is 3.")

A server takes back only the signatures that it gave out, and cuts its streams at random bytes.
"""

import base64
import hashlib
import itertools
import json
import random
import re
import struct
import zlib
from collections import deque
from dataclasses import dataclass
from functools import cache

from support import model_server
from support.model_server import ModelServer, Reply, error

_ids = itertools.count()


@dataclass
class Turn:
    """`end` is stop, length, refusal, unknown, failure (inside a 200) or early (no ending)."""

    say: str = ""
    think: str = ""
    calls: tuple = ()
    end: str = "stop"
    blocks: tuple = ()  # In the provider's own form, before the rest.


class Refused(Exception):
    pass


def refuse_if(condition, message):
    if condition:
        raise Refused(message)


def halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class StrictServer(ModelServer):
    """Each reply is billed 70 fresh and 30 cached input tokens, and 20 output with 5 of thought."""

    model = ""

    def __init__(self):
        super().__init__()
        self.turns, self.refusals, self.signed = deque(), [], {}
        self.default, self.otherwise = self._answer, error(402, "The script has no more replies")
        self._random = random.Random(0)

    def script(self, *turns):
        self.turns.extend(turns)

    def config(self, **settings):
        return super().config(**{"model": self.model, **settings})

    def sign(self, value):
        signature = base64.b64encode(f"{self.server_port}-{next(_ids)}".encode()).decode()
        self.signed[signature] = value
        return signature

    def _answer(self, request):
        try:
            self.check(request)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return error(400, str(refusal), type="invalid_request_error")
        turn = self.turns.popleft() if self.turns else self.otherwise
        turn = turn(request) if callable(turn) else turn
        if isinstance(turn, Reply):
            return turn
        data = self.encode(self.events(Turn(turn) if isinstance(turn, str) else turn, request))
        cuts = sorted(self._random.sample(range(1, len(data)), min(12, len(data) - 1)))
        return Reply([data[a:b] for a, b in itertools.pairwise([0, *cuts, len(data)])])

    def encode(self, events):
        return "".join(
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event, ensure_ascii=False)}\r\n\r\n"
            for event in events
        ).encode()


class ChatServer(StrictServer):
    model = "openai/m"

    def check(self, request):
        for message in request["messages"]:
            for call in message.get("tool_calls", ()):
                refuse_if(len(call["id"]) > 40, "A call's id has at most 40 characters.")
            refuse_if("thinking_blocks" in message, "Unknown field.")

    def events(self, turn, request):
        chunk = model_server.chunk
        yield from (chunk(reasoning_content=piece) for piece in halves(turn.think))
        yield from (chunk(content=piece, novel=1) for piece in halves(turn.say))
        for index, (name, arguments) in enumerate(turn.calls):
            id = f"call_{next(_ids)}"
            yield chunk(tool_calls=[model_server.call_delta(name, "", index=index, id=id)])
            for piece in halves(json.dumps(arguments)):
                yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
        if turn.end == "failure":
            yield {"error": {"message": "It broke.", "type": "novel_error"}}
        elif turn.end != "early":
            endings = {"refusal": "content_filter", "stop": "tool_calls" if turn.calls else "stop"}
            usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
            usage["prompt_tokens_details"] = {"cached_tokens": 30}
            usage["completion_tokens_details"] = {"reasoning_tokens": 5}
            yield chunk(endings.get(turn.end, turn.end)) | {"usage": usage}


class AlternatingServer(ChatServer):
    """As the chat templates of Mistral and Gemma."""

    def check(self, request):
        super().check(request)
        roles = [each["role"] for each in request["messages"] if each["role"] != "system"]
        for earlier, later in itertools.pairwise(["assistant", *roles]):
            is_repeat = earlier == later != "tool" or (earlier, later) == ("tool", "user")
            refuse_if(is_repeat, "Conversation roles must alternate user/assistant/user")


class MessagesServer(StrictServer):
    model = "anthropic/claude-sonnet-5-5"

    def __init__(self):
        super().__init__()
        self.bills_by_cache_rules, self._cached = False, set()

    def config(self, **settings):
        return super().config(**{"api_base": self.url.removesuffix("/v1"), **settings})

    def check(self, request):
        model, messages = request["model"], request["messages"]
        version = tuple(map(int, re.findall(r"-(\d)\b", model))) or (4, 5)
        thinking = request.get("thinking", {}).get("type")
        most = 64_000 if version <= (4, 5) else 128_000
        refuse_if(request["max_tokens"] > most, f"max_tokens: {request['max_tokens']} > {most}")
        if thinking == "enabled":
            budget = request["thinking"]["budget_tokens"]
            refuse_if(version >= (4, 7), "thinking.type.enabled is not supported")
            refuse_if(not 1024 <= budget < request["max_tokens"], "thinking.budget_tokens")
        refuse_if(thinking == "adaptive" and version < (4, 6), "adaptive thinking is unsupported")
        is_xhigh = request.get("output_config", {}).get("effort") == "xhigh"
        refuse_if(is_xhigh and version < (4, 7), "This model does not support effort xhigh")
        refuse_if(thinking == "disabled" and version >= (5, 5), "thinking cannot be disabled")
        no_sampling = thinking in ("enabled", "adaptive") or version >= (4, 7)
        refuse_if(no_sampling and request.get("temperature", 1) != 1, "temperature must be 1")
        refuse_if(json.dumps(request).count('"cache_control"') > 4, "At most 4 cache_control")
        refuse_if(messages[0]["role"] != "user", "The first message must be the user's.")
        is_paused = messages[-1]["role"] == "assistant" and "server_tool_use" in str(messages[-1])
        refuse_if(messages[-1]["role"] != "user" and not is_paused, "No prefill on this model.")
        self._check_turns(request, is_bound=version >= (5, 5))

    def _check_turns(self, request, is_bound):
        unanswered, open_searches, seen = [], set(), set()
        for position, message in enumerate(request["messages"]):
            blocks = self._blocks(message["content"])
            refuse_if(not blocks, "A message has no content.")
            answers = [b["tool_use_id"] for b in blocks[: len(unanswered)] if "tool_use_id" in b]
            refuse_if(sorted(answers) != sorted(unanswered), "tool_use ids without results")
            has_more = message["role"] == "user" and len(blocks) > len(unanswered)
            refuse_if(open_searches and has_more, "A server_tool_use has no result.")
            expected, unanswered = unanswered, []
            for index, block in enumerate(blocks):
                kind = block["type"]
                refuse_if(kind == "text" and not block["text"].strip(), "Empty text block.")
                refuse_if(kind == "tool_result" and block["tool_use_id"] not in expected, "Stray.")
                for part in [
                    block,
                    *self._blocks(block["content"] if kind == "tool_result" else []),
                ]:
                    media = part.get("source", {}).get("media_type", "image/png")
                    refuse_if(not re.search("png|jpeg|gif|webp|pdf", media), "Invalid media_type")
                if kind == "tool_use":
                    refuse_if(not re.fullmatch(r"[\w-]+", block["id"]), "Bad tool_use id.")
                    refuse_if(block["id"] in seen, "tool_use ids must be unique")
                    seen.add(block["id"])
                    unanswered.append(block["id"])
                elif kind == "server_tool_use":
                    open_searches.add(block["id"])
                elif kind == "web_search_tool_result":
                    refuse_if(block["tool_use_id"] not in open_searches, "No server_tool_use.")
                    open_searches.remove(block["tool_use_id"])
                elif kind == "thinking":
                    text, prefix = self.signed.get(block.get("signature"), (None, None))
                    refuse_if(text != block["thinking"], "Invalid `signature` in `thinking` block")
                    is_late = index and blocks[index - 1]["type"] == "tool_use"
                    refuse_if(is_late, "`thinking` blocks cannot be reordered")
                    has_changed = prefix != digest(self._prefix(request, position))
                    refuse_if(is_bound and has_changed, "It is bound to a different conversation")
        refuse_if(unanswered, "tool_use ids without results")

    def _blocks(self, content):
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    def _marked_prefix(self, request, turns):
        blocks = [*request.get("tools", ()), *self._blocks(request.get("system", []))]
        return blocks + [b for m in request["messages"][:turns] for b in self._blocks(m["content"])]

    def _prefix(self, request, turns=None):
        blocks = self._marked_prefix(request, turns)
        return [{k: v for k, v in b.items() if k != "cache_control"} for b in blocks]

    def _bill(self, request):
        """A mark writes the prefix up to it, and reads the longest one within 20 blocks before."""
        blocks, marked = self._prefix(request), self._marked_prefix(request, None)
        tokens = [0, *itertools.accumulate(len(json.dumps(block)) // 4 for block in blocks)]
        marks = [i for i, b in enumerate(marked, 1) if "cache_control" in b and tokens[i] >= 1024]
        in_reach = {end for mark in marks for end in range(max(mark - 20, 1), mark + 1)}
        read = max((tokens[i] for i in in_reach if digest(blocks[:i]) in self._cached), default=0)
        self._cached |= {digest(blocks[:mark]) for mark in marks}
        written = tokens[marks[-1]] - read if marks else 0
        return tokens[-1] - read - written, read, written

    def events(self, turn, request):
        fresh, read, written = self._bill(request) if self.bills_by_cache_rules else (70, 30, 0)
        usage = {"input_tokens": fresh, "cache_read_input_tokens": read, "output_tokens": 1}
        usage["cache_creation_input_tokens"] = written
        message = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
        yield {"type": "message_start", "message": message | {"model": "m", "usage": usage}}
        yield {"type": "ping"}
        blocks = [(block, []) for block in turn.blocks]
        if turn.think:
            deltas = [{"type": "thinking_delta", "thinking": each} for each in halves(turn.think)]
            signature = self.sign((turn.think, digest(self._prefix(request))))
            deltas.append({"type": "signature_delta", "signature": signature})
            blocks.insert(0, ({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        if turn.say:
            deltas = [{"type": "text_delta", "text": each} for each in halves(turn.say)]
            blocks.append(({"type": "text", "text": ""}, deltas))
        for name, arguments in turn.calls:
            pieces = halves(json.dumps(arguments))
            call = {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": {}}
            blocks.append((call, [{"type": "input_json_delta", "partial_json": p} for p in pieces]))
        for index, (block, deltas) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "novel_event"}
        if turn.end == "failure":
            yield {"type": "error", "error": {"type": "novel_error", "message": "It broke."}}
        elif turn.end != "early":
            endings = {"length": "max_tokens", "stop": "tool_use" if turn.calls else "end_turn"}
            usage = {"output_tokens": 20, "output_tokens_details": {"thinking_tokens": 5}}
            ending = {"stop_reason": endings.get(turn.end, turn.end)}
            yield {"type": "message_delta", "delta": ending, "usage": usage}
            yield {"type": "message_stop"}


class ResponsesServer(StrictServer):
    def config(self, model="gpt-5.5", **settings):
        from cyclops.core import get_model

        named = get_model("openai", model, api="openai-responses")
        return super().config(model=named, **settings)

    def check(self, request):
        items, effort = request["input"], request.get("reasoning", {}).get("effort")
        refuse_if("temperature" in request and effort not in (None, "none"), "No temperature.")
        refuse_if(effort == "none" and request["model"] in ("gpt-5", "o3"), "reasoning.effort")
        refuse_if(effort == "minimal" and request["model"] >= "gpt-5.4", "reasoning.effort")
        form = request.get("text", {}).get("format", {})
        if form.get("strict"):
            schema = form["schema"]
            is_closed = schema.get("additionalProperties") is False
            is_whole = set(schema["properties"]) == set(schema.get("required", ()))
            refuse_if(not (is_closed and is_whole), "Invalid schema for text.format")
        ids = {
            kind: [item["call_id"] for item in items if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        }
        refuse_if(ids["function_call"] != ids["function_call_output"], "No tool output found.")
        refuse_if(any(len(id) > 64 for id in ids["function_call"]), "call_id is too long")
        refuse_if("data:audio" in str(items) or "svg" in str(items), "Unsupported file type.")
        for item, after in itertools.zip_longest(items, items[1:], fillvalue={}):
            if item.get("type") == "reasoning":
                follower = self.signed.get(item.get("encrypted_content"))
                refuse_if(not follower, "The encrypted content could not be verified.")
                alone = f"Item '{item['id']}' was provided without its required following item."
                # An item's own id is optional, so one without it is known by its call or role.
                known_as = after.get("id") or after.get("call_id") or after.get("role")
                refuse_if(known_as not in follower.split(), alone)

    def events(self, turn, request):
        numbers = itertools.count()
        for event in self._events(turn):
            yield event | {"sequence_number": next(numbers)}

    def _events(self, turn):
        items, done = list(turn.blocks), {"status": "completed"}
        if turn.say:
            part = {"type": "output_text", "text": turn.say, "annotations": []}
            phase = "commentary" if turn.calls else "final_answer"
            message = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant"}
            items.append(message | done | {"phase": phase, "content": [part]})
        for name, arguments in turn.calls:
            ids = {"id": f"fc_{next(_ids)}", "call_id": f"call_{next(_ids)}"}
            call = {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
            items.append(call | ids | done)
        if turn.think:
            first = items[0] if items else {"id": "nothing"}
            sealed = self.sign(" ".join(filter(None, map(first.get, ("id", "call_id", "role")))))
            summary = [{"type": "summary_text", "text": turn.think}]
            thought = {"type": "reasoning", "id": f"rs_{next(_ids)}", "summary": summary}
            items.insert(0, thought | {"encrypted_content": sealed})
        response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m"}
        yield {"type": "response.created", "response": response | {"output": []}}
        for index, item in enumerate(items):
            yield from self._item_events(index, item, turn)
        yield {"type": "response.novel_event"}
        usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
        usage["input_tokens_details"] = {"cached_tokens": 30}
        usage["output_tokens_details"] = {"reasoning_tokens": 5}
        response |= {"output": items, "usage": usage}
        if turn.end == "stop":
            yield {"type": "response.completed", "response": response | done}
        elif turn.end == "failure":
            failed = {"status": "failed", "error": {"code": "novel", "message": "It broke."}}
            yield {"type": "response.failed", "response": response | failed}
        elif turn.end != "early":
            reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(turn.end)
            cut = {"status": "incomplete", "incomplete_details": {"reason": reason or turn.end}}
            yield {"type": "response.incomplete", "response": response | cut}

    def _item_events(self, index, item, turn):
        at = {"output_index": index, "item_id": item["id"]}
        blank, name, text = {
            "message": ({"content": []}, "output_text", turn.say),
            "function_call": ({"arguments": ""}, "function_call_arguments", item.get("arguments")),
            "reasoning": ({"encrypted_content": "half"}, "reasoning_summary_text", turn.think),
        }.get(item["type"], ({}, "", ""))
        yield {"type": "response.output_item.added", **at, "item": item | blank}
        if name == "output_text":
            at |= {"content_index": 0, "logprobs": []}
            part = item["content"][0] | {"text": ""}
            yield {"type": "response.content_part.added", **at, "part": part}
        yield from ({"type": f"response.{name}.delta", **at, "delta": p} for p in halves(text))
        yield {"type": "response.output_item.done", **at, "item": item}


class GeminiServer(StrictServer):
    model = "gemini/gemini-3-flash-preview"
    STAND_IN = base64.b64encode(b"skip_thought_signature_validator").decode()

    def check(self, request):
        model, config = self.paths[-1], request.get("generationConfig", {})
        is_3, thinking = "gemini-2" not in model, config.get("thinkingConfig", {})
        refuse_if("thinkingLevel" in thinking and not is_3, "Thinking level is not supported.")
        refuse_if(thinking.get("thinkingBudget") == 0 and "pro" in model, "Budget 0 is invalid.")
        refuse_if(thinking.get("thinkingLevel") == "MINIMAL" and "pro" in model, "Thinking level")
        has_both = "responseMimeType" in config and "tools" in request
        refuse_if(has_both and not is_3, "Function calling with a response mime type")
        for group in request.get("tools", ()):
            for tool in group.get("functionDeclarations", ()):
                refuse_if(not re.match("[A-Za-z_]", tool["name"]), "Invalid function name.")
        asked, role = [], "model"
        for turn in request["contents"]:
            parts = turn["parts"]
            refuse_if(not parts, "contents.parts must not be empty.")
            refuse_if("svg" in str(parts), "Unsupported MIME type: image/svg+xml")
            answered = [p["functionResponse"]["name"] for p in parts if "functionResponse" in p]
            refuse_if(answered != asked, "The number of function responses must equal the calls.")
            refuse_if(answered and len(parts) > len(answered), "Results need a turn of their own.")
            calls = [part for part in parts if "functionCall" in part]
            refuse_if(calls and role != "user", "A function call must follow a user turn.")
            asked, role = [call["functionCall"]["name"] for call in calls], turn["role"]
            is_unsigned = calls and "thoughtSignature" not in calls[0]
            refuse_if(is_3 and is_unsigned, "Function call is missing a thought_signature")
            for signature in filter(None, (part.get("thoughtSignature") for part in parts)):
                is_known = signature in self.signed or signature == self.STAND_IN
                refuse_if(not is_known, "Corrupted thought signature.")
        refuse_if(role != "user", "The last turn must be the user's.")

    def events(self, turn, request):
        parts = [{"text": piece, "thought": True} for piece in halves(turn.think)]
        parts += [*turn.blocks, *({"text": piece} for piece in halves(turn.say))]
        calls = [{"functionCall": {"name": name, "args": args}} for name, args in turn.calls]
        if calls or (turn.think and turn.say):
            (calls[0] if calls else parts[-1])["thoughtSignature"] = self.sign(True)
        for part in parts + calls:  # Each call is part 0 of its own event, with no id.
            yield {"candidates": [{"content": {"role": "model", "parts": [part]}}]}
        if turn.end == "failure":
            yield {"error": {"code": 400, "message": "It broke.", "status": "NOVEL"}}
        elif turn.end != "early":
            endings = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "MODEL_ARMOR"}
            usage = {"promptTokenCount": 100, "cachedContentTokenCount": 30, "totalTokenCount": 120}
            usage |= {"candidatesTokenCount": 15, "thoughtsTokenCount": 5}
            ending = {"finishReason": endings.get(turn.end, turn.end.upper())}
            yield {"candidates": [ending], "usageMetadata": usage}


def aws_frame(kind, event, message_type="event"):
    names = {f":{message_type}-type": kind, ":message-type": message_type}
    headers = b"\x05:date\x08" + bytes(8)  # A header that is not text.
    for name, value in names.items():
        headers += bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value))
        headers += value.encode()
    payload = json.dumps(event, ensure_ascii=False).encode()
    frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


@cache
def converse_shape():
    from botocore.session import Session

    return Session().get_service_model("bedrock-runtime").operation_model("ConverseStream")


class ConverseServer(StrictServer):
    model = "bedrock/global.anthropic.claude-sonnet-4-6"

    def config(self, **settings):
        return super().config(**{"api_base": self.url.removesuffix("/v1"), **settings})

    def check(self, request):
        from botocore.validate import ParamValidator

        report = ParamValidator().validate(request | {"modelId": "m"}, converse_shape().input_shape)
        refuse_if(report.has_errors(), report.generate_report())
        thinking = request.get("additionalModelRequestFields", {}).get("thinking", {})
        thinks = thinking.get("type") in ("enabled", "adaptive")
        refuse_if(thinks and "temperature" in request["inferenceConfig"], "temperature must be 1")
        refuse_if(json.dumps(request).count('"cachePoint"') > 4, "At most 4 cachePoint blocks.")
        asked, role, names = [], "assistant", []
        for message in request["messages"]:
            blocks = message["content"]
            refuse_if(message["role"] == role or not blocks, "Turns must alternate, from the user.")
            results = [block["toolResult"] for block in blocks if "toolResult" in block]
            refuse_if(
                [each["toolUseId"] for each in results] != asked, "Expected toolResult blocks"
            )
            is_mixed = 0 < len(results) < len(blocks) and "llama" in self.paths[-1]
            refuse_if(is_mixed, "Conversation blocks and tool result blocks cannot be provided")
            asked = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
            refuse_if(asked and "toolConfig" not in request, "The toolConfig field must be defined")
            role = message["role"]
            for block in [*blocks, *(part for each in results for part in each["content"])]:
                refuse_if(not block.get("text", "x").strip(), "A text field is blank.")
                form = block.get("image", {}).get("format", "png")
                refuse_if(form not in ("png", "jpeg", "gif", "webp"), "Invalid image format.")
                names += [block["document"]["name"]] if "document" in block else []
                if signed := block.get("reasoningContent", {}).get("reasoningText"):
                    is_valid = self.signed.get(signed["signature"]) == signed["text"]
                    refuse_if(not is_valid, "Invalid `signature` in `thinking` block")
        refuse_if(len(set(names)) < len(names) or "." in "".join(names), "Bad document name.")
        refuse_if(role != "user", "The last turn must be the user's.")

    def encode(self, events):
        return b"".join(aws_frame(*event) for event in events)

    def events(self, turn, request):
        yield "messageStart", {"role": "assistant", "p": "abc"}
        blocks = list(turn.blocks)
        if turn.think:
            pieces = [{"text": each} for each in halves(turn.think)]
            pieces.append({"signature": self.sign(turn.think)})
            blocks.insert(0, (None, [{"reasoningContent": each} for each in pieces]))
        if turn.say:
            blocks.append((None, [{"text": each} for each in halves(turn.say)]))
        for name, arguments in turn.calls:
            start = {"toolUse": {"toolUseId": f"tooluse_{next(_ids)}", "name": name}}
            pieces = halves(json.dumps(arguments))
            blocks.append((start, [{"toolUse": {"input": each}} for each in pieces]))
        for index, (start, deltas) in enumerate(blocks):
            at = {"contentBlockIndex": index}
            yield from [("contentBlockStart", {"start": start, **at})] if start else ()
            yield from (("contentBlockDelta", {"delta": delta, **at}) for delta in deltas)
            yield "contentBlockStop", at
        yield "novelEvent", {}
        if turn.end == "failure":
            yield "validationException", {"message": "It broke."}, "exception"
        elif turn.end != "early":
            endings = {"length": "max_tokens", "refusal": "content_filtered"}
            endings["stop"] = "tool_use" if turn.calls else "end_turn"
            yield "messageStop", {"stopReason": endings.get(turn.end, turn.end)}
            usage = {"inputTokens": 70, "cacheReadInputTokens": 30, "outputTokens": 20}
            yield "metadata", {"usage": usage | {"totalTokens": 120}}


SERVERS = {
    "chat": ChatServer,
    "messages": MessagesServer,
    "responses": ResponsesServer,
    "gemini": GeminiServer,
    "converse": ConverseServer,
}
