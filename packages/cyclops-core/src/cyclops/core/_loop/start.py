"""The ways into the loop. Each checks the conversation, claims it and says how to begin."""

import copy
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cyclops.core._conversation.changes import WAITING_PROMPT, CallDecided, MessageAdded, Queued
from cyclops.core._conversation.conversation import Waiting
from cyclops.core._data.errors import AgentStateError, ConfigurationError
from cyclops.core._data.messages import AssistantMessage, HistoryMessage, Json, has_failed
from cyclops.core._loop.inputs import checked
from cyclops.core._loop.loop import after_turn
from cyclops.core._loop.results import results_for_open_calls
from cyclops.core._loop.run import Incoming, Run
from cyclops.toolkit import Approve, BaseTool, ToolError
from cyclops.toolkit._addons import Decision, problem_with_decision


class RunStart(NamedTuple):
    incoming: Incoming | None  # `None` where the last run had its answer, and nothing is left.
    resumes_batch: bool = False
    saved_with_claim: Sequence[MessageAdded] = ()


class Prompt(NamedTuple):
    messages: Sequence[HistoryMessage]

    async def begin(self, run: Run) -> RunStart:
        messages = [await checked(run, each, None) for each in self.messages]
        conversation = run.conversation
        waited = await _prompts_left_waiting(run) if conversation.queued else ()
        with conversation.lock:
            run.claim(resumes=False)
            opening = [
                *map(MessageAdded, results_for_open_calls(conversation, run.agent.tool_rules))
            ]
            opening += [each for each in waited if each.queued_id in conversation.queued]
            opening += map(MessageAdded, messages)
        return RunStart([each.message for each in opening], saved_with_claim=opening)


class WaitingPrompt(NamedTuple):
    """A prompt that queues behind the pending calls. The run comes to the same pause again."""

    messages: Sequence[HistoryMessage]

    async def begin(self, run: Run) -> RunStart:
        by_id = {WAITING_PROMPT + uuid.uuid4().hex: each for each in self.messages}
        edited = {id: await checked(run, each, id) for id, each in by_id.items()}
        for id, message in edited.items():
            run.conversation.record(Queued(id, "steering", message))
        run.queued_with_claim = list(edited)
        return await Resume({}).begin(run)


class Retry:
    """`continue_()`: a new run with no new prompt."""

    async def begin(self, run: Run) -> RunStart:
        if run.conversation.has_pending_calls:
            raise AgentStateError(
                "The run is paused for approval. Answer with resume(), or abort()."
            )
        start = await _start_after(run, _last_message(run))
        if start.incoming is None:
            raise AgentStateError(
                "Cannot continue from an assistant message with nothing queued. "
                "Send a prompt instead."
            )
        run.claim(resumes=start.resumes_batch)
        return start


class Resume(NamedTuple):
    decisions: Mapping[str, Decision]

    async def begin(self, run: Run) -> RunStart:
        pending = self.check(run)
        last = _last_message(run)
        run.claim(resumes=True)
        for key, decision in self.decisions.items():
            _, conversation, call_id = pending[key]
            kept = copy.deepcopy(decision) if isinstance(decision, Approve) else decision
            conversation.record(CallDecided(call_id, kept))
        return await _start_after(run, last)

    def check(self, run: Run) -> dict[str, Waiting]:
        """The pending calls by id. Raises if any decision does not fit, so that none is taken."""
        if not isinstance(self.decisions, Mapping):
            raise ConfigurationError("Answer with a dict: {id: True, False or Deny(reason)}.")
        pending = {each.shown.id: each for each in run.conversation.waiting()}
        for key, decision in self.decisions.items():
            if key not in pending:
                raise ConfigurationError(
                    f"Unknown approval id {key!r}: it was never given out, or is already answered. "
                    f"Pending: {', '.join(pending) or 'none'}."
                )
            if problem := problem_with_decision(decision, key, pending[key].shown.kind):
                raise ConfigurationError(problem)
            if isinstance(decision, Approve) and decision.arguments is not None:
                _require_valid(run, pending[key], decision.arguments)
        return pending


class NoTurn(NamedTuple):
    """A run that takes no turn, for `work` on the conversation itself, such as a summary."""

    work: Callable[[Run], Awaitable[None]]

    async def begin(self, run: Run) -> RunStart:
        run.claim(resumes=run.conversation.has_pending_calls)
        await self.work(run)
        return RunStart(None)


Start = Prompt | WaitingPrompt | Retry | Resume | NoTurn


async def _prompts_left_waiting(run: Run) -> list[MessageAdded]:
    """The prompts still queued from a pause that ended in an abort or a crash."""
    return [
        MessageAdded(await checked(run, queued.message, id), id)
        for id, queued in list(run.conversation.queued.items())
        if id.startswith(WAITING_PROMPT)
    ]


def _require_valid(run: Run, waiting: Waiting, arguments: Json) -> None:
    """Check edited arguments early. The gates validate them again before the call runs."""
    shown, own = waiting.shown, run.agent.tools
    state = waiting.conversation.journal.calls[waiting.call_id]
    is_direct = waiting.conversation is run.conversation and state.call is None
    reachable = own.values() if is_direct and shown.name in own else _reachable(own.values())
    problems = []
    for tool in reachable:
        if tool.name == shown.name:
            try:
                tool._parameters.parse(arguments)
                return
            except ToolError as error:
                problems.append(error)
    if problems:
        raise ConfigurationError(
            f"The edited arguments for {shown.id} do not fit {shown.name}, so the call is still "
            f"pending. {problems[0]}"
        )


def _reachable(tools: Iterable[BaseTool]) -> Iterator[BaseTool]:
    """The tools, their inner tools, and those of the agents behind them."""
    unvisited, seen = list(tools), {}
    while unvisited:
        tool = unvisited.pop()
        if id(tool._as_given) not in seen:
            seen[id(tool._as_given)] = tool
            yield tool
            agent = getattr(tool, "_agent", None)
            unvisited += [*tool._inner_tools, *(agent._tools_by_name().values() if agent else ())]


def _last_message(run: Run) -> HistoryMessage:
    for message in reversed(run.conversation.messages):
        if not has_failed(message):
            return message
    raise AgentStateError("There are no messages to continue from. Send a prompt first.")


async def _start_after(run: Run, last: HistoryMessage) -> RunStart:
    if run.conversation.open_batch():
        return RunStart([], resumes_batch=True)
    if isinstance(last, AssistantMessage):
        return RunStart(await after_turn(run, last))
    return RunStart([])
