"""From an agent's settings to the parts of a run. Nothing below this folder reads settings."""

import dataclasses
import functools
import weakref
from collections.abc import Callable

from cyclops.core._agent.config import Settings
from cyclops.core._agent.response import ToolValues
from cyclops.core._data.callbacks import AgentHooks
from cyclops.core._data.model import ThinkingLevel
from cyclops.core._features.api_key import FreshApiKey
from cyclops.core._features.approval import Approval
from cyclops.core._features.budget import BudgetCheck
from cyclops.core._features.compaction import Compaction, Compactor
from cyclops.core._features.context import ContextEdits
from cyclops.core._features.fallback import Fallback
from cyclops.core._features.hooks import Hooks
from cyclops.core._features.queues import Queues
from cyclops.core._features.round_limit import RoundLimit
from cyclops.core._features.taint import TaintGate
from cyclops.core._features.telemetry import Telemetry, TelemetryHooks
from cyclops.core._features.typed_output import TypedOutput
from cyclops.core._loop.feature import Feature
from cyclops.core._loop.run import Run, ToolRules
from cyclops.core._models.client import ModelClient, context_window
from cyclops.core._models.limiter import limited
from cyclops.core._models.request import CallModel, ModelOptions, ModelRequest
from cyclops.toolkit import ToolContext

_OPTION_NAMES = {each.name for each in dataclasses.fields(ModelOptions)}
_MODEL_SETTINGS = _OPTION_NAMES - {"thinking_level", "set_by_user"}


def features_for(
    config: Settings, run: Run, queues: Queues, output: TypedOutput | None
) -> list[Feature]:
    """The run's features, outermost first."""
    run = weakref.proxy(run)  # The run holds its features. A cycle would wait for the collector.
    hooks, is_sub_agent = hooks_of(config), run.parent is not None
    before, after = config.before_tool_call, config.after_tool_call
    compaction = Compaction() if config.compaction is True else config.compaction
    replies_bring_prices = bool(config.router or config.stream_fn)
    features = [
        ToolValues(),
        queues,
        compaction and Compactor(run, compaction, functools.partial(window_of, config)),
        ContextEdits(run, config.transform_context, config.convert_to_llm),
        RoundLimit(run, config.max_iterations),
        output,
        bool(config.fallback_models) and Fallback(),
        (config.budget or is_sub_agent) and BudgetCheck(run, config.budget, replies_bring_prices),
        config.get_api_key is not None and FreshApiKey(config.get_api_key),
        bool(hooks or before or after) and Hooks(run, hooks, before, after),
        (config.taint_policy != "track" or is_sub_agent) and TaintGate(run, config.taint_policy),
        Approval(run, config.approver),
        *(Telemetry(run, each) for each in hooks if isinstance(each, TelemetryHooks)),
    ]
    return [each for each in features if isinstance(each, Feature)]


def model_call_for(config: Settings, run: Run, client: ModelClient) -> CallModel:
    if config.stream_fn is None:
        return functools.partial(client.call, run.meter.add)
    from cyclops.core._models.wires.stream_fn import call_stream_fn

    call = functools.partial(call_stream_fn, config.stream_fn, run.token, run.meter.add)
    return lambda request, on_event: limited(request.options.limiter, call, request, on_event)


def model_options_for(config: Settings, thinking_level: ThinkingLevel | None) -> ModelOptions:
    given = {name: getattr(config, name) for name in _MODEL_SETTINGS}
    return ModelOptions(thinking_level, config.model_fields_set, **given)


def tool_rules_for(config: Settings, new_context: Callable[..., ToolContext]) -> ToolRules:
    unedited = "The tool ran, but its result never passed after_tool_call."
    return ToolRules(
        one_at_a_time=config.tool_execution == "sequential",
        max_result_chars=config.max_result_chars,
        new_context=new_context,
        unedited_result_text=unedited if config.after_tool_call else None,
    )


def hooks_of(config: Settings) -> list[AgentHooks]:
    return [config.hooks] if isinstance(config.hooks, AgentHooks) else config.hooks or []


async def window_of(config: Settings, request: ModelRequest) -> int:
    return request.model.context_window if config.stream_fn else await context_window(request)
