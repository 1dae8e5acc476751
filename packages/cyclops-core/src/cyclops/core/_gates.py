"""What a tool call must pass before it runs: validation, hooks, the taint policy, approval."""

import copy
import uuid
from dataclasses import dataclass
from typing import Any

from cyclops.core._approval import Deny, PendingApproval, denial_text
from cyclops.core._hooks import AgentContext, BeforeToolCallContext
from cyclops.core._messages import AssistantMessage, ToolCallContent
from cyclops.core._run import Run
from cyclops.core._tools import AdaptedTool
from cyclops.toolkit import BaseTool, ToolError
from cyclops.toolkit._runtime.threads import maybe_await
from cyclops.toolkit.types import Flag


@dataclass(slots=True)
class Cleared:
    """`arguments` go to the tool; `shown` are the same, validated, as hooks and people see them."""

    tool: BaseTool
    arguments: dict[str, Any]
    shown: dict[str, Any]


def may_need_approval(run: Run, call: ToolCallContent, taint: frozenset[str]) -> bool:
    tool = run.tools.get(call.name)
    return tool is not None and bool(
        tool.requires_approval
        or (taint and tool.sensitive and run.taint_policy == "ask")
        or run.conversation.interrupted
    )


async def pass_gates(
    run: Run, reply: AssistantMessage, call: ToolCallContent, taint: frozenset[str]
) -> Cleared | PendingApproval:
    """Raises to refuse, so a gate that breaks refuses too. `taint` is as of the reply."""
    state = run.conversation.calls.get(call.id)
    if state and state.decision is not None and state.decision is not True:
        raise _denial(call, state.decision)
    tool = run.tools.get(call.name)
    if tool is None:
        known = ", ".join(run.tools) or "none"
        raise ToolError(f"Error: Tool '{call.name}' not found. Available tools: {known}.")
    if call.error:
        raise ToolError(call.error)
    if state and state.approval and state.decision is None:
        return await _ask(run, call, tool, state.approval)

    approved = state.approval if state else None
    arguments = copy.deepcopy(approved.arguments if approved else call.arguments)
    if isinstance(tool, AdaptedTool) and not approved:
        arguments = await maybe_await(tool.source.prepare_arguments(arguments))
    parameters = tool._parameters
    parsed = parameters.parse(arguments)
    shown = parameters.given(parsed)
    if run.hooks or run.settings.before_tool_call:
        edited = await _ask_hooks(run, reply, call, copy.deepcopy(shown))
        if edited != shown and not approved:  # What was approved runs exactly as it was shown.
            # A validator may change a value each time, so only the edits replace what was written.
            untouched = {k for k in arguments if k in shown and edited.get(k) == shown[k]}
            arguments = {k: arguments[k] if k in untouched else v for k, v in edited.items()}
            parsed = parameters.parse(arguments)
            shown = parameters.given(parsed)

    reasons = []
    if taint and run.taint_policy != "track" and await _holds(tool.sensitive, tool, parsed):
        sources = ", ".join(sorted(taint))
        cause = f"it is sensitive, and the model has read untrusted text from {sources}"
        if run.taint_policy == "block":
            raise ToolError(denial_text(call.name, f"Blocked because {cause}."))
        reasons.append(cause)
    if tool.requires_approval and await _holds(tool.requires_approval, tool, parsed):
        reasons.append("the tool requires approval")
    if run.conversation.interrupted and _repeats_interrupted(run, tool, parsed):
        reasons.append("an identical call was cut off, and may already have taken effect")
    if approved or not reasons:
        return Cleared(tool, arguments, shown)
    approval = PendingApproval(
        id=uuid.uuid4().hex[:16],
        name=call.name,
        arguments=shown if _is_same_call(tool, shown, parsed) else arguments,
        reason="; ".join(reasons),
        tool_call_id=call.id,
    )
    return await _ask(run, call, tool, approval)


def context_of(run: Run) -> AgentContext:
    tools = [each.source if isinstance(each, AdaptedTool) else each for each in run.tools.values()]
    return AgentContext(run.system_prompt, list(run.messages), tools)


async def _ask_hooks(
    run: Run, reply: AssistantMessage, call: ToolCallContent, args: dict[str, Any]
) -> dict[str, Any]:
    if hook := run.settings.before_tool_call:
        context = BeforeToolCallContext(reply, call, args, context_of(run))
        verdict = await maybe_await(hook(context, run.token))
        if verdict is not None and verdict.block:
            raise ToolError(verdict.reason or "Tool execution was blocked")
        args = context.args
    for verdict in await run.notify("on_tool_start", call.name, args):
        if isinstance(verdict, Deny) or verdict == "deny":
            raise _denial(call, verdict)
    return args


async def _ask(
    run: Run, call: ToolCallContent, tool: BaseTool, approval: PendingApproval
) -> Cleared | PendingApproval:
    if run.approver is None:
        if run.parent is not None:
            raise _denial(call, Deny("A sub-agent cannot wait for approval."))
        return approval
    with run.clock_stopped():
        decision = await maybe_await(run.approver(approval.model_copy(deep=True)))
    if decision is not True:
        raise _denial(call, decision)
    run.conversation.change("held", approval=approval)
    run.conversation.change("decided", call_id=call.id, decision=True)
    return Cleared(tool, copy.deepcopy(approval.arguments), copy.deepcopy(approval.arguments))


async def _holds(flag: Flag, tool: BaseTool, parsed: Any) -> bool:
    if not callable(flag):
        return bool(flag)
    return bool(await maybe_await(flag(copy.deepcopy(tool._parameters.values(parsed)))))


def _is_same_call(tool: BaseTool, shown: dict[str, Any], parsed: Any) -> bool:
    """Not where a validator converts a value, or a type such as `SecretStr` masks it."""
    parameters = tool._parameters
    try:
        return parameters.values(parameters.parse(shown)) == parameters.values(parsed)
    except ToolError:
        return False


def _repeats_interrupted(run: Run, tool: BaseTool, parsed: Any) -> bool:
    parameters = tool._parameters
    for earlier in run.conversation.interrupted:
        if earlier.name == tool.name:
            try:
                if parameters.values(parameters.parse(earlier.arguments)) == parameters.values(
                    parsed
                ):
                    return True
            except ToolError:  # A hook had rewritten it, so it cannot be compared: ask.
                return True
    return False


def _denial(call: ToolCallContent, decision: object) -> ToolError:
    return ToolError(denial_text(call.name, decision.reason if isinstance(decision, Deny) else ""))
