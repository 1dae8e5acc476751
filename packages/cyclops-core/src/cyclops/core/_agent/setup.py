"""From an agent's settings to the parts of a run. Nothing below this folder reads settings."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from cyclops.core._agent.config import Settings
from cyclops.core._agent.tools import resolve_tools, tools_by_name
from cyclops.core._data.callbacks import AgentHooks, SystemPrompt
from cyclops.core._data.model import ThinkingLevel
from cyclops.core._data.usage import Usage
from cyclops.core._features.api_key import FreshApiKey
from cyclops.core._features.approval import Approval
from cyclops.core._features.budget import BudgetCheck
from cyclops.core._features.compaction import Compaction, Compactor
from cyclops.core._features.context import ContextEdits
from cyclops.core._features.dynamic import DynamicPrompt, ToolSelection
from cyclops.core._features.external_tools import ExternalTools
from cyclops.core._features.fallback import Fallback
from cyclops.core._features.hooks import Hooks
from cyclops.core._features.input_guardrails import InputGuardrails, Recipients
from cyclops.core._features.output_guardrails import OutputGuardrails
from cyclops.core._features.queues import Queues
from cyclops.core._features.recording.recording import RecordingFeature
from cyclops.core._features.round_limit import RoundLimit
from cyclops.core._features.taint.gate import TaintGate
from cyclops.core._features.telemetry import Telemetry, TelemetryHooks
from cyclops.core._features.typed_output import TypedOutput
from cyclops.core._loop.feature import Feature, TurnSetup
from cyclops.core._loop.run import Run, ToolRules
from cyclops.core._models.client import ModelClient, context_window
from cyclops.core._models.limiter import limited
from cyclops.core._models.request import CallModel, ModelOptions, ModelRequest

if TYPE_CHECKING:
    from cyclops.core._features.recording.recorder import Recorder

T = TypeVar("T")

_OPTION_NAMES = {each.name for each in dataclasses.fields(ModelOptions)}
_MODEL_SETTINGS = _OPTION_NAMES - {"thinking_level", "set_by_user"}


class Speaker(NamedTuple):
    """An agent as it answers: the first one, or one that was handed the conversation."""

    config: Settings
    setup: TurnSetup
    make_prompt: SystemPrompt[Any] | None


def outer_features(
    config: Settings,
    run: Run,
    queues: Queues,
    output: TypedOutput | None,
    recorder: "Recorder | None",
) -> list[Feature]:
    """A run's features are these, then `agent_features`, then `inner_features`."""
    compaction = Compaction() if config.compaction is True else config.compaction
    if run.parent and "compaction" not in config.model_fields_set:
        above = run.parent.features.find(Compactor)
        compaction = above.rules if above else False
    window = functools.partial(window_of, config)
    if recorder:
        window = functools.partial(recorder.window_of, window)
    return _present(
        recorder,
        queues,
        compaction and Compactor(run, compaction, window),
        ContextEdits(run, config.transform_context, config.convert_to_llm),
        RoundLimit(run, config.max_iterations),
        output,
    )


def agent_features(
    speaker: Speaker,
    guards: Mapping[str, Settings],
    run: Run,
    output: TypedOutput | None,
    recipients: Callable[[], Recipients] | None,
) -> list[Feature]:
    """What a handoff replaces. `guards` has each agent so far by its handoff, the first by ""."""
    config, first, all_so_far = speaker.config, guards[""], list(guards.values())
    is_sub_agent, policies = run.parent is not None, [each.taint_policy for each in all_so_far]
    on_output = [g for new in _once_each(c.output_guardrails for c in all_so_far) for g in new]
    replies_bring_prices, recorder = bool(config.router or config.stream_fn), _recorder_of(run)
    return _present(
        speaker.make_prompt and DynamicPrompt(run, speaker.make_prompt),
        config.select_tools
        and ToolSelection(
            run, config.select_tools, lambda t: tools_by_name(resolve_tools(t, None))
        ),
        recipients and InputGuardrails(run, recipients),
        on_output
        and OutputGuardrails(
            run, on_output, first.output_retries, output.parse if output else None
        ),
        config.fallback_models and Fallback(),
        (first.budget or is_sub_agent) and BudgetCheck(run, first.budget, replies_bring_prices),
        config.get_api_key
        and not (recorder and recorder.replays)
        and FreshApiKey(config.get_api_key),
        *_hook_features(all_so_far, run),
        (set(policies) != {"track"} or is_sub_agent) and TaintGate(run, policies),
    )


def recipients_among(configs: Mapping[str, Settings], answering: Settings) -> Recipients:
    guardrails = _once_each(each.input_guardrails for each in configs.values())
    return Recipients(dict(zip(configs, guardrails, strict=True)), answering.name)


def inner_features(config: Settings, run: Run) -> list[Feature]:
    paging = None
    if config.long_results == "page":
        from cyclops.core._features.paging import Paging

        paging = Paging(run)
    return _present(
        paging,
        Approval(run, config.approver),
        ExternalTools(),
        *(Telemetry(run, each) for each in hooks_of(config) if isinstance(each, TelemetryHooks)),
    )


def recorder_for(team: Sequence[Settings], run: Run) -> "Recorder | None":
    """One recording serves a whole run: that of the agent above, or else the team's first."""
    above = _recorder_of(run.parent) if run.parent else None
    recordings = [above.recording if above else None, *(each.recording for each in team)]
    if (recording := next(filter(None, recordings), None)) is None:
        return None
    from cyclops.core._features.recording.recorder import Recorder

    return Recorder(run, recording)


def model_call_for(config: Settings, run: Run, client: ModelClient) -> CallModel:
    def make_call(on_usage: Callable[[Usage], None]) -> CallModel:
        if config.stream_fn is None:
            return functools.partial(client.call, on_usage)
        from cyclops.core._models.wires.stream_fn import call_stream_fn

        call = functools.partial(call_stream_fn, config.stream_fn, run.token, on_usage)
        return lambda request, on_event: limited(request.options.limiter, call, request, on_event)

    recorder = _recorder_of(run)
    return recorder.around(make_call) if recorder else make_call(run.meter.add)


def model_options_for(config: Settings, thinking_level: ThinkingLevel | None) -> ModelOptions:
    given = {name: getattr(config, name) for name in _MODEL_SETTINGS}
    return ModelOptions(thinking_level, config.model_fields_set, **given)


def tool_rules_for(configs: Sequence[Settings]) -> ToolRules:
    """Those of the first agent, which the others' hooks can only tighten."""
    first, unedited = configs[0], "The tool ran, but its result never passed after_tool_call."
    fit_result: Callable[..., Any] | None = None
    if first.long_results == "page":
        from cyclops.core._features.paging import first_page as fit_result
    return ToolRules(
        one_at_a_time=any(each.tool_execution == "sequential" for each in configs),
        max_result_chars=first.max_result_chars,
        fit_result=fit_result,
        unedited_result_text=unedited if any(each.after_tool_call for each in configs) else None,
    )


def hooks_of(config: Settings) -> list[AgentHooks]:
    return [config.hooks] if isinstance(config.hooks, AgentHooks) else config.hooks or []


async def window_of(config: Settings, request: ModelRequest) -> int:
    return request.model.context_window if config.stream_fn else await context_window(request)


def _recorder_of(run: Run) -> "Recorder | None":
    return cast("Recorder | None", run.features.find(RecordingFeature))


def _hook_features(configs: Sequence[Settings], run: Run) -> Iterator[Hooks]:
    each_agents = zip(
        _once_each(map(hooks_of, configs)),
        _once_each([each.before_tool_call] for each in configs),
        _once_each([each.after_tool_call] for each in configs),
        strict=True,
    )
    for hooks, before, after in each_agents:
        if hooks or any(before) or any(after):
            yield Hooks(run, hooks, next(iter(before), None), next(iter(after), None))


def _once_each(groups: Iterable[Sequence[T]]) -> Iterator[list[T]]:
    """Each agent's callbacks, less those that it shares with an earlier agent."""
    earlier: list[T] = []
    for group in groups:
        new = [each for each in group if each not in earlier]
        earlier += new
        yield new


def _present(*features: object) -> list[Feature]:
    return [each for each in features if isinstance(each, Feature)]
