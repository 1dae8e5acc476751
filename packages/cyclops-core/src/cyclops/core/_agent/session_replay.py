"""`replay_session`: checking a saved conversation against another agent's gates and guardrails."""

from collections import defaultdict
from typing import Any, Literal, TypeVar, cast

from pydantic import ValidationError

from cyclops.core._agent.base import BaseAgent
from cyclops.core._agent.configure import output_guardrails_of
from cyclops.core._agent.sub_agents import SubAgentTool
from cyclops.core._agent.team import Team
from cyclops.core._conversation import changes
from cyclops.core._conversation.conversation import OUTPUT_SCHEMA_NOTE, Conversation
from cyclops.core._conversation.session import SessionLog, changes_in
from cyclops.core._data.errors import AgentStateError, ConfigurationError
from cyclops.core._data.messages import (
    AssistantMessage,
    ToolCallContent,
    ToolResultMessage,
    UserMessage,
    has_failed,
)
from cyclops.core._loop.context import RunContext
from cyclops.core._loop.gates import EXTERNAL, Gates
from cyclops.core._loop.inputs import checked
from cyclops.core._loop.run import Caller, Run
from cyclops.core._loop.structured_output import output_schema_of
from cyclops.toolkit import BaseTool, CancellationToken, CyclopsError
from cyclops.toolkit._addons import InvalidArguments, Record, describe_error, describe_problems

Kind = Literal["held", "blocked", "invalid", "missing_tool", "output"]

# Version 1 of the stored format has no mark on the messages that Cyclops wrote.
_UNMARKED_CORRECTION = "That reply does not match the schema"


class Difference(Record):
    """One thing that the agent would have done differently.

    `position` is the index of the message or, for an inner call, of the reply that led to it.

    `tool_name` is `None` where a guardrail or the type of the answer is the cause.
    """

    kind: Kind
    tool_name: str | None
    position: int
    reason: str


class ReplayReport(Record):
    """What `replay_session` found, in the conversation's order."""

    differences: list[Difference]


async def replay_session(
    session: SessionLog, agent: BaseAgent[Any], *, response_model: Any = None
) -> ReplayReport:
    """What `agent` would have done differently in a saved conversation.

    No model, tool or approver is called, and nothing is written. Guardrails, `select_tools`, and
    the hooks and predicates before a call do run. `response_model` is the type of the answers.
    """
    if not hasattr(session, "read"):
        raise ConfigurationError("replay_session takes what a store's .session(id) returns.")
    if not (entries := await session.read()):
        raise CyclopsError(f"There is no session {session.id!r}.")
    found: list[Difference] = []
    walk = _ConversationReplay(agent, Conversation(), None, found, response_model)
    for change in changes_in(entries):
        await walk.take(change)
    walk.end()
    return ReplayReport(differences=sorted(found, key=lambda each: each.position))


class _ConversationReplay:
    """Goes through one conversation's changes. A sub-agent's conversation has a walk of its own.

    A verdict on a call is a difference only if the saved run did otherwise, which later changes
    show. So verdicts wait in `_verdicts` until then.
    """

    def __init__(
        self,
        agent: BaseAgent[Any],
        conversation: Conversation,
        above: "tuple[_ConversationReplay, str] | None",
        found: list[Difference],
        response_model: Any = None,
    ) -> None:
        self._conversation, self._above, self._found = conversation, above, found
        parent = above[0]._run if above else None
        self._agent = agent._copy(conversation, parent and parent.memory, parent and parent.deps)
        caller = Caller(parent, False, True) if parent else None
        self._run: Run = self._agent._new_run(CancellationToken(), caller)
        self._response_model = response_model
        self._prepared_for: object = None
        self._handoffs, self._is_lost = 0, False
        self._reply, self._position, self._taint = AssistantMessage(), 0, frozenset[str]()
        self._tools: dict[str, BaseTool | None] = {}  # Each of these four is by call id.
        self._verdicts: dict[str, Difference] = {}
        self._marks: dict[str, set[str]] = defaultdict(set)
        self._children: dict[str, _ConversationReplay] = {}
        self._about_answer: Difference | None = None

    async def take(self, change: changes.Change) -> None:
        conversation = self._conversation
        match change:
            case changes.MessageAdded():
                await self._add(change.message)
            case changes.HistoryAppended() | changes.HistoryReplaced() if (
                change.kind == "appended" or not conversation.messages
            ):
                for message in change.messages:
                    await self._add(message)
            case changes.HistoryReplaced() | changes.Reset():
                self.end()
                conversation.apply(change)
            case changes.InSubAgent():
                if child := self._child(change.call_id):
                    await child.take(change.change)
            case _:
                await self._follow_call(change)
                conversation.apply(change)

    def end(self) -> None:
        """Report the verdicts on calls that never ended, for example because the run paused."""
        for child in self._children.values():
            child.end()
        self._found += self._verdicts.values()
        self._found += [self._about_answer] if self._about_answer else []
        self._tools, self._verdicts, self._children, self._about_answer = {}, {}, {}, None
        self._marks.clear()

    async def _add(self, message: Any) -> None:
        if isinstance(message, ToolResultMessage):
            self._handoffs += message.handoff is not None
            message = self._settle(message)
        elif isinstance(message, UserMessage):
            if self._above is not None and not self._conversation.messages:  # A sub-agent's task.
                message = _with_taint(message, self._above[0]._taint_at(self._above[1]))
                await self._check_input(message)
            elif message.synthetic or message.text.startswith(_UNMARKED_CORRECTION):
                self._about_answer = None  # The saved run sent that answer back too.
            else:
                await self._check_input(message)
        elif isinstance(message, AssistantMessage) and not has_failed(message):
            self.end()
            if self._prepare():
                await self._check_reply(message)
                return
        self._conversation.apply(changes.MessageAdded(message))

    def _prepare(self) -> bool:
        """Set up the run. False after a handoff to an agent that this one cannot reach."""
        run, conversation, model = self._run, self._conversation, self._response_model
        schema = conversation.notes.get(OUTPUT_SCHEMA_NOTE)
        if self._prepared_for != (state := (conversation.revision, self._handoffs, schema)):
            output = (model, output_schema_of(model)) if model else schema and (None, schema)
            self._prepared_for, self._is_lost = state, False
            run.claim(resumes=True)
            try:
                self._agent._prepare(run, resumes=False, output=output or None)
            except AgentStateError:  # The handoff's own call has been reported as missing.
                self._is_lost = True
        run.messages, run.taint = conversation.messages, conversation.taint
        run.start = conversation.run_start
        return not self._is_lost

    async def _check_input(self, message: UserMessage) -> None:
        if not self._prepare():
            return
        try:
            await checked(self._run, message, None)
        except Exception as error:
            reason = f"An input guardrail refuses the message: {describe_error(error)}"
            position = len(self._conversation.messages)
            self._found.append(self._difference("blocked", None, reason, position))

    async def _check_reply(self, reply: AssistantMessage) -> None:
        run, conversation = self._run, self._conversation
        self._reply, self._position = reply, len(conversation.messages)
        await run.prepare_turn()
        if not reply.tool_calls and (problem := await self._problem_with_answer(reply)):
            self._about_answer = self._difference("output", None, problem, self._position)
        conversation.apply(changes.MessageAdded(reply))
        run.taint = self._taint = conversation.taint
        for call in reply.tool_calls:
            await self._check_call(call, run.tools.get(call.name))

    async def _problem_with_answer(self, reply: AssistantMessage) -> str | None:
        context, members = RunContext._of(self._run), cast(Team, self._run.team).members
        try:
            answer = context.answer_in(reply)
            if guardrails := output_guardrails_of([m for m in members if m.depth == context.depth]):
                await guardrails.ask_all(answer, context)
        except ValidationError as error:
            return f"The answer does not match its type: {describe_problems(error)}."
        except Exception as error:
            return f"An output guardrail turns the answer down: {describe_error(error)}"
        return None

    async def _check_call(self, call: ToolCallContent, tool: BaseTool | None) -> None:
        self._tools[call.id] = tool
        kind: Kind = "missing_tool"
        reason = "The agent has no such tool."
        if tool is not None:
            gates = Gates(
                self._run, self._reply, call, self._taint_at(call.id), None, "/" in call.id
            )
            try:
                reasons = (await gates.check(tool))[1] + ([EXTERNAL] if tool.external else [])
                kind, reason = "held", "; ".join(cause.reason for cause in reasons)
            except Exception as error:
                kind = "invalid" if isinstance(error, InvalidArguments) else "blocked"
                reason = describe_error(error)
        if reason:
            self._verdicts[call.id] = self._difference(kind, call.name, reason, self._position)

    async def _follow_call(self, change: changes.Change) -> None:
        match change:
            case changes.CallHeld(approval=held) | changes.CallAsked(question=held):
                await self._check_inner_call(id := held.tool_call_id)
                verdict, tool = self._verdicts.get(id), self._tools.get(id)
                is_same_pause = held.kind == "approval" or (tool and tool.external)
                if verdict and verdict.kind == "held" and is_same_pause:
                    del self._verdicts[id]
            case changes.CallStarted():
                await self._check_inner_call(change.call_id)
            case changes.InnerCallEnded(result=result):
                outer_id = result.tool_call_id.rpartition("/")[0]
                self._marks[outer_id].update(self._settle(result).taint)

    async def _check_inner_call(self, id: str) -> None:
        """Check an inner call, with the taint that the saved run had when it checked the call."""
        state = self._conversation.journal.calls.get(id)
        outer = self._tools.get(id.rpartition("/")[0])
        if id in self._tools or not (state and state.call and outer):
            return
        known = outer._inner_tools if outer._is_replayable else self._run.tools.values()
        tool = next((inner for inner in known if inner.name == state.call.name), None)
        # Any other tool may call a tool that the agent does not list.
        if tool or outer._is_replayable:
            await self._check_call(state.call, tool)

    def _settle(self, result: ToolResultMessage) -> ToolResultMessage:
        """The result, with the taint that this agent's tools would have given it."""
        id = result.tool_call_id
        state, tool = self._conversation.journal.calls.get(id), self._tools.get(id)
        has_run = not result.is_error or bool(state and state.started)
        verdict = self._verdicts.pop(id, None)
        if verdict and (has_run or (state and state.approval)):
            self._found.append(verdict)
        marks = self._marks.pop(id, set())
        if child := self._children.pop(id, None):
            child.end()
            marks |= child._conversation.taint
        if tool and tool.taints and has_run:
            marks.add(tool.name)
        return _with_taint(result, marks)

    def _taint_at(self, call_id: str) -> frozenset[str]:
        taint = self._taint
        while call_id := call_id.rpartition("/")[0]:
            taint |= self._marks.get(call_id, set())
        return taint

    def _child(self, call_id: str) -> "_ConversationReplay | None":
        tool = self._tools.get(call_id)
        if call_id not in self._children and isinstance(tool, SubAgentTool):
            conversation = self._conversation.child(call_id)
            self._children[call_id] = _ConversationReplay(
                tool._agent, conversation, (self, call_id), self._found
            )
        return self._children.get(call_id)

    def _difference(self, kind: Kind, name: str | None, reason: str, position: int) -> Difference:
        if self._above is None:
            return Difference(kind=kind, tool_name=name, position=position, reason=reason)
        parent, call_id = self._above
        sub_agent = getattr(parent._tools.get(call_id), "name", "")
        return parent._difference(kind, name, f"In {sub_agent}: {reason}", parent._position)


_Message = TypeVar("_Message", UserMessage, ToolResultMessage)


def _with_taint(message: _Message, more: set[str] | frozenset[str]) -> _Message:
    if more.issubset(message.taint):
        return message
    return message.model_copy(update={"taint": tuple(sorted(more.union(message.taint)))})
