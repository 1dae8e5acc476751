"""The base of the built-in adapters. It encodes a history once, and learns what is refused."""

import contextlib
import logging
import re
import zlib
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, ClassVar
from urllib.parse import urlsplit

from cyclops.core import (
    AssistantMessage,
    ConfigurationError,
    Model,
    ModelRequest,
    ProviderError,
    ReplyWriter,
    UserMessage,
)
from cyclops.core._models.adapters.common.attachments import Attachments
from cyclops.core._models.adapters.common.generations import DEFAULT_TEMPERATURE
from cyclops.core._models.adapters.common.history import (
    Round,
    RoundCache,
    ToolCache,
    encode,
    safe_name,
)
from cyclops.core._models.adapters.common.http import Decoder, bearer, headers_for, post, url_of
from cyclops.core._models.adapters.common.sign_in import SignIn
from cyclops.core._models.adapters.common.types import Json
from cyclops.toolkit import BaseTool

SAFE_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
LONG_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
CONTINUE = "(Continue.)"  # For a model that refuses a history which ends with its own turn.


class BaseAdapter:
    """An instance serves one model of one agent."""

    api: str
    file_kinds: frozenset[str]
    # Tools that the provider runs, under the names that work with every adapter.
    provider_tools: ClassVar[Mapping[str, Json]] = {}
    # What an error says when it refuses a signature or another block that was sent back.
    stale_data_error: ClassVar[str] = (
        r"signature|reasoning.details|thinking.blocks?\b|required following item"
    )

    _request: ModelRequest  # The latest, which `recover` is about.

    def __init__(self, sign_in: SignIn | None = None) -> None:
        self._sign_in = sign_in
        self._history: RoundCache[bytes] = RoundCache()
        self._attachments = Attachments(self.file_kinds)
        # Optional parts of a request. What a model takes depends on how hard it is to think, and
        # a summary asks for another level than the turns around it.
        self._refused_by_level: defaultdict[str | None, set[str]] = defaultdict(set)
        self._stale_replies: set[tuple[object, ...]] = set()
        self._origin = ""
        self._warned: set[str] = set()
        self._known_tools: tuple[object, list[bytes]] = None, []
        self._known_headers: tuple[Model | None, dict[str, str]] = None, {}

    def _begin(self, request: ModelRequest, reply: ReplyWriter) -> None:
        self._request, reply.real_tool_name = request, partial(_real_name, request.tools)
        self._refused = self._refused_by_level[request.thinking_level]
        self._origin = reply.origin = _origin(self.api, request.model.base_url or "")
        if not request.model.api:
            reply.set(api=self.api)

    async def _post(
        self,
        request: ModelRequest,
        path: str,
        body: bytes,
        decoder: Decoder,
        is_over: Callable[[], bool] = bool,
    ) -> AsyncGenerator[list[Any], None]:
        """Sign the request. It is sent when the events are first read."""
        model = request.model
        if self._known_headers[0] is not model:
            self._known_headers = model, headers_for(model, self._own_headers(model))
        url = url_of(model.base_url or "", path)
        headers = self._with_request_headers(self._known_headers[1])
        if self._sign_in is not None:
            headers = await self._sign_in.headers(url, headers, body, request.timeout)
        return post(url, headers, body, request.timeout, decoder, is_over)

    def _with_request_headers(self, headers: Mapping[str, str]) -> Mapping[str, str]:
        """Add those that depend on what the request holds."""
        return headers

    def _for_schema(self, part: str) -> str:
        """The name under which a refusal of this output schema is kept. The next may be taken."""
        return f"{part} {zlib.crc32(encode(self._request.output_schema))}"

    def _encoded_tools(self, cache: ToolCache) -> list[bytes]:
        if self._known_tools[0] is not (tools := self._request.tools):
            self._known_tools = tools, list(map(cache.get, tools))
        return self._known_tools[1][:]

    def _own_headers(self, model: Model) -> dict[str, str]:
        """Those that the protocol needs, with the key."""
        return bearer(model)

    def recover(self, error: ProviderError) -> bool:
        if error.status_code in (400, 404, 422):
            text = f"{error.param} {error}".lower()
            if re.search(self.stale_data_error, text) and self._forget_provider_data():
                return True
            if error.status_code != 404 and self._drop_parameter(text):
                return True
        return self._attachments.recover(error, self._request.messages)

    def _write_round(self, round: Round) -> list[bytes]:
        raise NotImplementedError

    def _refusable(self, error_text: str) -> list[str]:
        """The optional parts of the last request that an error names, likeliest first."""
        raise NotImplementedError

    def _encoded_history(
        self, variant: object = None, append: Callable[[list[bytes], bytes], None] = list.append
    ) -> list[bytes]:
        """The cache's own list: copy it before changing it."""
        variant = variant, len(self._stale_replies), self._attachments.refused
        return self._history.convert(self._request.messages, self._write_round, variant, append)

    def _is_own(self, message: AssistantMessage) -> bool:
        """Whether this server and model made the reply's opaque parts, and still take them.

        A reply with no `origin` came through LiteLLM, or from the user's own code.
        """
        request = self._request
        return (
            message.origin in (self._origin, "")
            and message.provider in (request.model.provider, "")
            and (message.model in (request.model.id, "") or request.model.router is not None)
            and not (self._stale_replies and reply_key(message) in self._stale_replies)
        )

    def _turn_began_without_thinking(self) -> bool:
        """With a budget, Claude cannot begin to think in the middle of a turn's tool calls."""
        first_reply = None
        for message in reversed(self._request.messages):
            if isinstance(message, UserMessage):
                break
            if isinstance(message, AssistantMessage) and message.tool_calls:
                first_reply = message
        return first_reply is not None and not (
            self._is_own(first_reply)
            and getattr(first_reply.content[0], "thinking_signature", None)
        )

    def _forget_provider_data(self) -> bool:
        """Send the replies so far as plain text and calls. False if that changes nothing."""
        stale = {
            reply_key(each)
            for each in self._request.messages
            if isinstance(each, AssistantMessage) and self._is_own(each) and _has_opaque_parts(each)
        }
        self._stale_replies |= stale
        return bool(stale)

    def _drop_parameter(self, error_text: str) -> bool:
        cause = next((c for c in self._refusable(error_text) if c not in self._refused), None)
        if cause is not None:
            self._refused.add(cause)
            self._warn_if_chosen(cause)
        return cause is not None

    def _warn_if_chosen(self, name: str) -> None:
        request, is_thinking = self._request, re.match("reasoning_effort|thinking", name)
        is_set = name in ("temperature", "max_tokens") and getattr(request, name) is not None
        is_default = name == "temperature" and request.temperature == DEFAULT_TEMPERATURE
        is_chosen = is_thinking or name in request.model.model_params or (is_set and not is_default)
        if is_chosen and name not in self._warned and self._request.purpose == "turn":
            self._warned.add(name)
            logging.getLogger("cyclops").warning(
                "%s refuses %s as it was set: continuing without", self._request.model.id, name
            )

    def _provider_tool_entries(self) -> list[Json]:
        model, wanted = self._request.model, self._request.provider_tools
        for name in wanted:
            if isinstance(name, str) and name not in self.provider_tools:
                raise ConfigurationError(
                    f"{model} has no provider tool named {name!r} on this transport. The direct "
                    "adapters of Anthropic, OpenAI and Gemini have: set transport='direct'. "
                    "Elsewhere, give the provider's own dict."
                )
        return [self.provider_tools[each] if isinstance(each, str) else each for each in wanted]


async def read_events(
    reads: AsyncGenerator[list[Any], None],
    read: Callable[[Json], None],
    reply: ReplyWriter,
    protocol: str,
) -> bool:
    """Pass each event to `read`, and on to listeners. Returns whether `[DONE]` ended them."""
    has_end_marker = False
    async with contextlib.aclosing(reads):
        async for events in reads:
            for event in events:
                if event is None:
                    has_end_marker = True
                    continue
                try:
                    read(event)
                except ProviderError as error:
                    await reads.athrow(error)  # The reader of the response adds the request's id.
                    raise
                except (AttributeError, TypeError, LookupError, ValueError) as error:
                    raise ProviderError(
                        f"The server's reply is not {protocol}: {error!r}."
                    ) from None
                await reply.flush()
    return has_end_marker


def turn(role: str, key: str, blocks: list[bytes]) -> bytes:
    """An encoded turn of the form that `append_turn` can merge."""
    return b'{"role":"%b","%b":[%b]}' % (role.encode(), key.encode(), b",".join(blocks))


def append_turn(turns: list[bytes], new: bytes) -> None:
    """Merge neighbouring turns of one role, since strict servers want the roles to alternate."""
    opening = new[: new.index(b"[") + 1]
    if turns and turns[-1].startswith(opening):
        turns[-1] = b"%b,%b" % (turns[-1][:-2], new[len(opening) :])
    else:
        turns.append(new)


def merged(fields: Json, extra: Json) -> Json:
    """`extra` laid over `fields`, so that a key inside an object does not replace its siblings."""
    return fields | {
        name: merged(fields[name], value)
        if isinstance(value, dict) and isinstance(fields.get(name), dict) and "type" not in value
        else value
        for name, value in extra.items()
    }


def _real_name(tools: Sequence[BaseTool], sent: str) -> str:
    for tool in tools:
        if safe_name(tool.name) == sent:
            return tool.name
    return sent


@lru_cache(maxsize=256)
def _origin(api: str, url: str) -> str:
    return f"{api}@{urlsplit(url).netloc.rpartition('@')[2]}"  # The rest may hold a secret.


def reply_key(message: AssistantMessage) -> tuple[object, ...]:
    return message.timestamp, message.response_id


def _has_opaque_parts(message: AssistantMessage) -> bool:
    names = ("thinking_signature", "thought_signature", "provider_data")
    has_own_data = any(getattr(block, name, None) for block in message.content for name in names)
    # LiteLLM keeps a Gemini signature inside the call's id.
    has_signed_id = any("__thought__" in getattr(block, "id", "") for block in message.content)
    return bool(message.origin or message.provider_data or has_own_data or has_signed_id)
