"""A turn's model call: through the middleware to the model, and its reply into the history."""

import asyncio
import copy
from functools import partial

from cyclops.core._data.citations import with_citations
from cyclops.core._data.errors import ConfigurationError, ProviderError, RefusalError
from cyclops.core._data.events import AgentMessageStartEvent, AgentMessageUpdateEvent
from cyclops.core._data.messages import AssistantMessage, gap_before, taint_of
from cyclops.core._data.stream_events import AssistantMessageEvent, TextDeltaEvent, events_of
from cyclops.core._loop.approval import may_need_approval
from cyclops.core._loop.layers import note_no_source
from cyclops.core._loop.run import Run
from cyclops.core._models.request import ModelRequest
from cyclops.toolkit import RunAborted
from cyclops.toolkit._addons import Interruptible, describe_error

_METHOD = "wrap_model_call"
_KEEP_BACK = "Use call_next(request, stream=False), so that listeners get only the final reply."


async def get_reply(run: Run) -> AssistantMessage:
    """Never raises: a failure or an abort becomes a reply that records it."""
    call = ModelCall(run)
    try:
        with Interruptible(run.token):
            reply = await call.through_middleware(0, True, call.request)
            await call.stream_if_kept_back(reply)
        reply = with_citations(call.with_refusals(reply), run.messages)
    except (Exception, asyncio.CancelledError) as error:
        reply = _failed_reply(run, error)
    call.is_over = True
    if not call.taint.issubset(reply.taint):
        reply = reply.model_copy(update={"taint": tuple(sorted(call.taint.union(reply.taint)))})
    has_started = run.status.streaming_message is not None
    await run.add(reply, has_started=has_started, saves=not _is_saved_with_first_call(run, reply))
    return reply


class ModelCall:
    """One turn's model call. It makes sure that listeners get the same text that is saved."""

    def __init__(self, run: Run) -> None:
        self._run, self._layers, self._history = run, run.layers[_METHOD], tuple(run.messages)
        # While it is the same tuple, an adapter need not look at the tools again.
        is_usual = run.tools is run.agent.tools
        self._tools = run.agent.request.tools if is_usual else tuple(run.tools.values())
        self.request = run.agent.request._with(
            system_prompt=run.system_prompt, messages=self._history, tools=self._tools
        )
        if run.output is not None:
            self.request = run.output.with_schema(self.request)
        # The untrusted sources that the model read outside the history.
        self.taint: set[str] = set()
        self.is_over = self._is_streaming = self._has_events = self._was_heard = False
        self._streamed: AssistantMessage | None = None  # The reply whose text listeners have.
        self._text_index: int | None = None  # The index of the block whose text listeners got last.
        self._replies: list[tuple[AssistantMessage, ModelRequest]] = []

    async def through_middleware(
        self, index: int, may_stream: bool, request: ModelRequest, *, stream: bool = True
    ) -> AssistantMessage:
        """With the first two arguments bound, this is the `call_next` of the layer before."""
        run, layers = self._run, self._layers
        if not isinstance(request, ModelRequest):
            raise layers[index - 1].mistake(_METHOD, "must give call_next a ModelRequest.")
        stream = stream and may_stream and request.purpose == "turn"
        if request.purpose == "turn":
            if self._streamed is not None or (stream and self._is_streaming):
                problem = f"called the model again after a reply had begun to stream. {_KEEP_BACK}"
                raise layers[index - 1].mistake(_METHOD, problem)
            # It is kept in case a middleware answers without calling the model.
            self.request = request
        try:
            if index == len(layers):
                if request.messages is not self._history:
                    self.taint |= taint_of(request.messages) - run.taint
                if request.tools is not self._tools:
                    self._require_own_tools(request)
                self._is_streaming |= stream
                try:
                    on_event = self._forward if stream else None
                    reply = await run.agent.client.call(request, on_event, run.meter.add)
                except Exception as error:
                    note_no_source(error)
                    if stream and not self._was_heard:
                        self._streamed = None  # Another model may answer in its place.
                    raise
                finally:
                    self._is_streaming &= not stream
                self.taint.update(reply.taint)
                self._streamed = self._streamed and reply
                self._replies.append((reply, request))
                return reply
            layer, call_next = layers[index], partial(self.through_middleware, index + 1, stream)
            answer: object = layer.middleware.wrap_model_call(request, call_next, layer.context)
            if hasattr(answer, "__await__"):
                answer = await answer
        except ProviderError as error:
            error.was_streamed = self._was_heard
            raise
        except Exception as error:
            if index < len(layers):
                layers[index].note_as_source(error)
            raise
        if not isinstance(answer, AssistantMessage):
            raise layer.wrong_return(_METHOD, answer, AssistantMessage)
        streamed = self._streamed
        if streamed is not None and answer is not streamed and answer.text != streamed.text:
            raise layer.mistake(_METHOD, f"returned other text than had streamed. {_KEEP_BACK}")
        return answer

    async def stream_if_kept_back(self, reply: AssistantMessage) -> None:
        if reply.has_failed:
            raise ProviderError(reply.error_message or "The model call failed.")
        is_new = self._streamed is None and (not self._has_events or reply.text)
        for event in events_of(reply) if is_new and self._run.has_listeners else ():
            await self._forward(event)

    def with_refusals(self, reply: AssistantMessage) -> AssistantMessage:
        """Mark the calls that the request did not allow. The mark is saved for a resume."""
        run, request = self._run, self._request_behind(reply)
        run.last_request = request
        if request.tools is not self._tools:
            offered = {tool.name for tool in request.tools}
            run.tools = {name: tool for name, tool in run.tools.items() if name in offered}
        elif request.may_call_tools:
            return reply
        content = list(reply.content)
        for index, block in enumerate(content):
            if block.type == "toolCall" and not request.may_call_tools:
                refusal = "Not run: no tool may be called in this turn."
                content[index] = block.model_copy(update={"error": block.error or refusal})
            elif block.type == "toolCall" and block.name not in run.tools:
                content[index] = block.model_copy(update={"error": run.unknown_tool(block.name)})
        return reply if content == reply.content else reply.model_copy(update={"content": content})

    def _request_behind(self, returned: AssistantMessage) -> ModelRequest:
        """Find the request that a reply answers. A middleware may have sent several, or none."""
        for reply, request in self._replies:
            if reply is returned:
                return request
        for reply, request in self._replies:
            if reply.usage is returned.usage and reply.timestamp == returned.timestamp:
                return request
        return self.request

    def _require_own_tools(self, request: ModelRequest) -> None:
        """Refuse tools that the agent lacks, because a resumed run could not find them."""
        for tool in request.tools:
            own = self._run.tools.get(tool.name)
            if own is not tool and (own is None or own._function != tool._function):
                raise ConfigurationError(
                    f"A middleware put the tool {tool.name!r} in a request, but it is not the "
                    "agent's. Add one with Middleware.tools, or answer for one in wrap_tool_call."
                )

    async def _forward(self, event: AssistantMessageEvent) -> bool:
        run, status = self._run, self._run.status
        if self.is_over:  # A middleware returned without waiting for this call.
            raise ConfigurationError(f"The turn has already got another reply. {_KEEP_BACK}")
        partial: AssistantMessage = event.partial  # type: ignore[union-attr]
        is_first, status.streaming_message = status.streaming_message is None, partial
        self._has_events = True
        if event.type == "start":  # Each attempt begins with a start event.
            self._streamed = self._text_index = None
        elif event.type == "text_delta":
            self._streamed, self._was_heard = partial, run.has_listeners
            if event.content_index != self._text_index:
                self._text_index = index = event.content_index
                if index < len(partial.content) and (gap := gap_before(partial.content, index)):
                    event = TextDeltaEvent(index, gap + event.delta, partial)
        if run.has_listeners:
            if is_first:
                await run.emit(AgentMessageStartEvent(partial), passes_on_cancel=True)
            if event.type != "start":
                await run.emit(AgentMessageUpdateEvent(partial, event), passes_on_cancel=True)
        if run.token.is_cancelled:
            raise RunAborted("The run was aborted.")
        return self._was_heard


def _is_saved_with_first_call(run: Run, reply: AssistantMessage) -> bool:
    """Whether the reply can be saved with its first call's start, which no approval delays."""
    if not (run.may_join_saves and (calls := reply.tool_calls)):
        return False
    for call in calls:
        tool = run.tools.get(call.name)
        if tool is None or may_need_approval(run, tool, run.taint):
            return False
    return True


def _failed_reply(run: Run, error: BaseException) -> AssistantMessage:
    """Make the reply that records a failure. It keeps the text so far, but no tool calls."""
    if isinstance(error, asyncio.CancelledError):
        run.fail(error)
    elif run.failure is None:
        run.failure = error
    aborted = isinstance(run.failure, RunAborted | asyncio.CancelledError)
    text = "The run was aborted." if aborted else describe_error(run.failure or error)
    model, partial = run.agent.request.model, run.status.streaming_message
    run.status.error_message = text
    if not isinstance(partial, AssistantMessage):
        partial = AssistantMessage(api=model.api, provider=model.provider, model=model.id)
    content = [copy.copy(block) for block in partial.content if block.type != "toolCall"]
    ending = {"stop_reason": "aborted" if aborted else "error", "error_message": text}
    is_refused = isinstance(run.failure, RefusalError)
    return partial.model_copy(update={"content": content, "refused": is_refused, **ending})
