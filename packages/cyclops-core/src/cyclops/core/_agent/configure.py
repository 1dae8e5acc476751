"""From settings to a model and one ordered list of middleware. Nothing else reads the settings."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from cyclops.core._agent.config import Settings
from cyclops.core._data.callbacks import AgentHooks
from cyclops.core._data.model import Model
from cyclops.core._loop.middleware import Middleware
from cyclops.core._loop.results import MAX_WHOLE_RESULT_CHARS
from cyclops.core._middleware.budget import BudgetCheck
from cyclops.core._middleware.compaction import Compaction, Compactor
from cyclops.core._middleware.context_edits import ContextEdits
from cyclops.core._middleware.fallback import Fallback
from cyclops.core._middleware.guardrails import InputGuardrail, OutputGuardrails
from cyclops.core._middleware.hooks import BeforeToolHooks, hook_middleware
from cyclops.core._middleware.paging import Paging
from cyclops.core._middleware.round_limit import RoundLimit
from cyclops.core._middleware.taint.gate import TaintGate
from cyclops.core._middleware.telemetry import ModelSpans, RunSpans, TelemetryHooks
from cyclops.core._models.catalog import as_model
from cyclops.core._models.limiter import Limiter
from cyclops.toolkit import maybe_await
from cyclops.toolkit._addons import Approver

T = TypeVar("T")


class Member(NamedTuple):
    """An agent that has answered in this conversation, or in that of an agent above it."""

    config: Settings
    depth: int
    key: str  # The name of the handoff that leads to it. Empty for the first agent.
    # True if it answers now, or if the agent that does is acting on its handoff.
    is_in_charge: bool


class Configuration(NamedTuple):
    model: Model
    # Applies the agent's settings to a model that a middleware picks.
    bind: Callable[[Model], Model]
    middleware: list[tuple[Member, Middleware]]  # Outermost first, each with its agent.
    approvers: list[Approver]
    limiters: list[Limiter]
    max_result_chars: int


def configure(
    members: Sequence[Member], answering: Member, model: Model, first_model: Model
) -> Configuration:
    """Work out the model and middleware that apply while `answering` answers.

    `members` has the outermost agent first. Each setting is read from one of the five groups of
    agents below, which decides whether it reaches handoff targets and sub-agents.
    """
    all_agents = members  # The agents of this conversation and of those above it.
    # This leaves out the agents that have handed the conversation back.
    in_charge = [member for member in members if member.is_in_charge]
    # This leaves out the agents above a sub-agent.
    this_level = [member for member in members if member.depth == answering.depth]
    first = this_level[0]  # Only the first agent of this conversation.
    config = answering.config  # Only the agent that answers now.
    bind = partial(_with_settings, config, first_model, model)
    chain: list[tuple[Member, Middleware]] = []

    tracing = next(
        (m for m in [*this_level, *reversed(all_agents)] if _telemetry_of(m.config)), first
    )
    chain += [(tracing, RunSpans(hooks)) for hooks in _telemetry_of(tracing.config)]

    for member, guardrail in _once_each(this_level, lambda config: config.input_guardrails):
        chain.append((member, InputGuardrail(guardrail)))
    if guardrails := output_guardrails_of(this_level):
        chain.append((first, guardrails))

    chain.append((first, RoundLimit(first.config.max_iterations)))

    max_result_chars = first.config.max_result_chars
    if first.config.long_results == "page":
        chain.append((first, Paging(max_result_chars)))
        max_result_chars = max(max_result_chars, MAX_WHOLE_RESULT_CHARS)

    editors = [member for member in this_level if member.is_in_charge]
    transforms = _values(editors, "transform_context")
    edits = ContextEdits(transforms, next(iter(_values(editors, "convert_to_llm")), None))
    compaction = next(iter(_values([*this_level, *reversed(all_agents)], "compaction")), None)
    if compaction is not False:
        rules = Compaction() if compaction is True else compaction
        chain.append((first, Compactor(rules, edits.edit)))
    chain.append((first, edits))

    if config.fallback_models:
        chain.append((answering, Fallback([bind(as_model(m)) for m in config.fallback_models])))

    # An agent's own middleware wraps that of its handoff targets and sub-agents.
    seen: list[object] = []
    for member in all_agents:
        is_here = member.depth == answering.depth
        for middleware in member.config.middleware:
            if (is_here or middleware.reaches_sub_agents) and _is_new(id(middleware), seen):
                chain.append((member, middleware))

    # Budgets and hooks come inside the user's middleware, so that they see each call that it makes,
    # routes or changes.
    chain += [(m, BudgetCheck(m.config.budget, m.depth)) for m in in_charge if m.config.budget]
    hook_checks: list[tuple[Member, Middleware]] = []
    for member in all_agents:
        own = member.config
        hooks = [hook for hook in hooks_of(own) if _is_new(id(hook), seen)]
        before = own.before_tool_call if _is_new(own.before_tool_call, seen) else None
        after = own.after_tool_call if _is_new(own.after_tool_call, seen) else None
        if hooks or before or after:
            for made in hook_middleware(hooks, before, after):
                (hook_checks if isinstance(made, BeforeToolHooks) else chain).append((member, made))
    # A hook fires only once for each call, so a parent's hooks come last, where they see the
    # arguments as a sub-agent's hooks have changed them.
    chain += sorted(hook_checks, key=lambda entry: -entry[0].depth)

    # The gate belongs to the outermost agent, so that a cap which a `Destinations` check keeps in
    # `context.state` also counts the calls of sub-agents.
    policies = [all_agents[0].config.taint_policy or "ask", *_values(all_agents, "taint_policy")]
    if "ask" in policies or "block" in policies:
        chain.append((all_agents[0], TaintGate(blocks="block" in policies)))

    chain += [(tracing, ModelSpans(hooks)) for hooks in _telemetry_of(tracing.config)]

    approvers, limiters = _values(in_charge, "approver"), _values(in_charge, "limiter")
    return Configuration(bind(model), bind, chain, approvers, limiters, max_result_chars)


def _with_settings(config: Settings, first: Model, current: Model, model: Model) -> Model:
    """Copy the agent's settings, such as `api_key` and `transport`, into a model's fields.

    A key, an address and parameters go only to the provider and address of the `first` model.
    """
    fields: dict[str, Any] = {}
    has_own_access = model.api_key and not model.base_url and model != first
    if _is_served_with(model, first, config.api_base) and not (has_own_access and config.api_base):
        fields["base_url"] = config.api_base
        fields["api_key"] = model.api_key or config.api_key
        fields["model_params"] = config.model_params | model.model_params
    if config.get_api_key and not model.api_key:
        fields["api_key"] = partial(_fresh_key, config, model.provider, fields.get("api_key"))
    if config.stream_fn and not model.adapter and _is_served_with(model, current, config.api_base):
        from cyclops.core._models.adapters.stream_fn import StreamFnAdapter

        fields["adapter"] = StreamFnAdapter(config.stream_fn)
    if model is current and not model.router:
        fields["router"] = config.router
    if model.transport == "auto" != config.transport:
        fields["transport"] = config.transport
    changed = {name: value for name, value in fields.items() if value}
    return model.model_copy(update=changed) if changed else model


def _is_served_with(model: Model, other: Model, api_base: str | None) -> bool:
    addresses = (other.base_url, api_base, None) if api_base else (other.base_url,)
    return model.provider == other.provider and model.base_url in addresses


async def _fresh_key(config: Any, provider: str, otherwise: str | None) -> str | None:
    return await maybe_await(config.get_api_key(provider)) or otherwise


def output_guardrails_of(members: Sequence[Member]) -> OutputGuardrails | None:
    guardrails = [
        found for _, found in _once_each(members, lambda config: config.output_guardrails)
    ]
    return OutputGuardrails(guardrails, members[0].config.output_retries) if guardrails else None


def hooks_of(config: Settings) -> list[AgentHooks]:
    return [config.hooks] if isinstance(config.hooks, AgentHooks) else config.hooks or []


def _telemetry_of(config: Settings) -> list[TelemetryHooks]:
    return [hooks for hooks in hooks_of(config) if isinstance(hooks, TelemetryHooks)]


def _values(members: Iterable[Member], setting: str) -> list[Any]:
    """The distinct values of a setting, among the agents that have set it."""
    values: list[Any] = []
    for member in members:
        if (value := getattr(member.config, setting)) is not None and value not in values:
            values.append(value)
    return values


def _once_each(
    members: Iterable[Member], items_of: Callable[[Settings], Sequence[T]]
) -> list[tuple[Member, T]]:
    seen: list[object] = []
    return [(m, item) for m in members for item in items_of(m.config) if _is_new(item, seen)]


def _is_new(item: object, seen: list[object]) -> bool:
    if is_new := item not in seen:
        seen.append(item)
    return is_new
