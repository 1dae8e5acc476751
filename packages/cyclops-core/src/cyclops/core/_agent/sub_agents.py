"""An agent as another agent's tool."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from cyclops.core._conversation.conversation import Conversation
from cyclops.core._data.callbacks import Listener
from cyclops.core._data.citations import cited_in, numbered_sources, renumbered, unnumbered_sources
from cyclops.core._data.errors import ApprovalRequired
from cyclops.core._data.events import AgentEvent
from cyclops.core._data.messages import AssistantMessage, UserMessage
from cyclops.core._loop.current_run import current_run
from cyclops.core._loop.inner_calls import InnerCalls
from cyclops.core._loop.layers import depth_of_source
from cyclops.core._loop.run import Caller
from cyclops.core._loop.sources import add_sources, number_sources
from cyclops.toolkit import (
    AgentToolResult,
    FileContent,
    TextContent,
    Tool,
    ToolContext,
    ToolError,
    ToolOptions,
)
from cyclops.toolkit._addons import InnerCallHeld

_MAX_DEPTH = 16
_NOTE_BY_STOP_REASON = {
    "empty": "[The sub-agent gave no answer.]",
    "length": "[The sub-agent was cut off by its limit on output tokens, so this is incomplete.]",
    "max_iterations": (
        "[The sub-agent was cut off by its limit on tool rounds, so this is incomplete.]"
    ),
}


class Delegation(NamedTuple):
    task: UserMessage
    conversation: Conversation  # After a pause or a crash, it holds the work so far.
    caller: Caller | None
    context: ToolContext
    listener: Listener


# It returns the answer and the stop reason.
RunChild = Callable[[Delegation], Awaitable[tuple[str, str]]]


class SubAgentTool(Tool[..., Any]):
    _is_replayable = True

    def __init__(
        self, agent: Any, name: str, description: str, can_pause: bool, options: ToolOptions
    ) -> None:
        async def delegate(task: str, context: ToolContext) -> Any:
            """Args:
            task: The whole task. The other agent sees nothing else of this conversation.
            """
            return await _delegate(agent._run_copy, task, context, delegate, can_pause)

        self._agent = agent
        super().__init__(name, description, delegate, **options)


async def _delegate(
    run_child: RunChild, task: str, context: ToolContext, function: object, can_pause: bool
) -> str | list[TextContent | FileContent]:
    in_run = context._in_run
    job = in_run.outer if isinstance(in_run, InnerCalls) else None
    parent = job.run if job else current_run()
    if parent is not None and parent.depth >= _MAX_DEPTH:
        raise ToolError(f"Sub-agents are nested {_MAX_DEPTH} deep. Do this task yourself.")
    # Another tool may invoke this one and pass on its own context. The sub-agent's conversation
    # must not be saved under that tool's call.
    if job and job.tool and job.tool._function is function:
        conversation = job.run.conversation.child(job.call.id)
        caller: Caller | None = Caller(job.run, True, can_pause and not job.cannot_wait)
    else:
        conversation, caller = Conversation(), Caller(parent, False, False) if parent else None

    def report(event: AgentEvent, token: object) -> None:
        if context.on_update is not None:
            context.on_update(_as_progress(event))

    prompt = UserMessage(content=task, taint=tuple(sorted(context.taint)), synthetic=True)
    try:
        text, stop_reason = await run_child(
            Delegation(prompt, conversation, caller, context, report)
        )
    except ApprovalRequired as pause:
        raise InnerCallHeld(str(pause)) from None
    except Exception as error:
        if parent and (depth := depth_of_source(error)) is not None and depth <= parent.depth:
            parent.fail(error)  # It comes from a middleware of the parent, or of an agent above.
            raise
        # An error result would close the sub-agent's open calls, and lose what a person decided.
        if caller and caller.can_pause and conversation.open_batch():
            caller.run.failure_after_batch = error
            raise InnerCallHeld("The sub-agent failed, and waits to be resumed.") from None
        raise
    finally:
        for source in conversation.taint:
            context.mark_tainted(source)
    text = _with_sources_passed_on(text, conversation, context)
    if stop_reason == "stop":
        return _with_files(text, conversation)
    mark = _NOTE_BY_STOP_REASON.get(stop_reason, f"[The sub-agent was stopped: {stop_reason}]")
    return f"{mark}\n{text}".strip()


def _with_sources_passed_on(answer: str, conversation: Conversation, context: ToolContext) -> str:
    """Pass the sub-agent's sources to the caller, and renumber the answer's citations to match."""
    add_sources(context, unnumbered_sources(conversation.messages))
    if not (sources := numbered_sources(conversation.messages)):
        return answer
    cited = cited_in(answer, sources)
    pairs = zip(cited, number_sources(context, cited), strict=True)
    return renumbered(answer, {old.number: new.number for old, new in pairs})


def _with_files(answer: str, conversation: Conversation) -> str | list[TextContent | FileContent]:
    replies = (
        message for message in conversation.messages if isinstance(message, AssistantMessage)
    )
    files = [file for reply in replies if not reply.has_failed for file in reply.files]
    return [TextContent(text=answer or "I made these files."), *files] if files else answer


def _as_progress(event: AgentEvent) -> AgentToolResult:
    """Report an event as progress, with the event in `details` and a short text to display."""
    is_call = event.type == "tool_execution_start"
    text = [TextContent(text=f"Calling {getattr(event, 'tool_name', '')}")] if is_call else []
    return AgentToolResult(content=[*text], details=event)
