"""The agents that can answer in one conversation: the first, and those that it can hand off to."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

from cyclops.core._agent.config import Settings, SystemPrompt
from cyclops.core._agent.configure import Configuration, Member, configure
from cyclops.core._agent.dynamic import TurnChooser
from cyclops.core._agent.tools import resolve_tools, tools_by_name
from cyclops.core._conversation.changes import QueueName
from cyclops.core._data.errors import AgentStateError, ConfigurationError
from cyclops.core._data.messages import HistoryMessage
from cyclops.core._data.model import Model, ThinkingLevel
from cyclops.core._loop.context import RunContext
from cyclops.core._loop.handoffs import HandoffTool, handoffs_in
from cyclops.core._loop.layers import Layer, by_method
from cyclops.core._loop.middleware import CALL_METHODS, Middleware
from cyclops.core._loop.results import ToolRules
from cyclops.core._loop.run import AnsweringAgent, Run
from cyclops.core._models.adapters.common.attachments import require_readable
from cyclops.core._models.client import AdapterCache, ModelClient
from cyclops.core._models.request import ModelRequest
from cyclops.core._models.routes import adapter_class, choose_protocol
from cyclops.toolkit import BaseTool, FileContent, ToolDefinitionError

if TYPE_CHECKING:
    from cyclops.core._recording.recorder import Recorder

_REQUEST_SETTINGS = ModelRequest.__annotations__.keys() & Settings.model_fields.keys()


class Snapshot(NamedTuple):
    """An agent's settings and state, as they were when a run took them."""

    config: Settings
    model: Model
    first_model: Model  # The model that the config's key and address were given for.
    system_prompt: str | SystemPrompt
    thinking_level: ThinkingLevel | None
    tools: Mapping[str, BaseTool]


class Teammate(Protocol):
    @property
    def config(self) -> Settings: ...

    def _tools_by_name(self) -> Mapping[str, BaseTool]: ...

    def _snapshot(self) -> Snapshot: ...


class Team:
    """The agents of one run. Each is known by the name of its handoff, which a session saves."""

    def __init__(
        self,
        first: Snapshot,
        adapters: AdapterCache,
        queue_mode: Callable[[QueueName], str],
        caller: "Team | None" = None,
    ) -> None:
        self._first, self._adapters, self._caller = first, adapters, caller
        self.queue_mode = queue_mode
        self.by_handoff = handoff_targets(first.tools)
        self.configs = [first.config, *(agent.config for agent in self.by_handoff.values())]
        self.checks_input = any(map(checks_input, self.configs))
        self.members: list[Member] = []  # In a sub-agent, this includes the agents above it.
        self.recorder: Recorder | None = None
        self._handoffs: list[str] = []
        self._made_for_run: dict[tuple[object, ...], Middleware] = {}
        # The `id()` of each middleware whose `wrap_run` has been scheduled.
        self._entered: set[int] = set()

    def start_recording(self, run: Run) -> None:
        """Choose the recording: that of the calling agent, or else the first that this team has."""
        above = self._caller and self._caller.recorder
        recordings = [above and above.recording, *(config.recording for config in self.configs)]
        if recording := next(filter(None, recordings), None):
            from cyclops.core._recording.recorder import Recorder

            self.recorder = Recorder(recording, is_outermost=above is None)

    def activate(self, run: Run, history: Sequence[HistoryMessage]) -> None:
        self._handoffs = handoffs_in(history) if run.conversation.has_handoff else []
        answering, self.members, configured = self._configure(run.depth, self._handoffs)
        layers = self._layers(run, self.members, configured)
        run.layers = by_method(layers)
        for layer in run.layers["wrap_run"]:
            if id(layer.middleware) not in self._entered:
                self._entered.add(id(layer.middleware))
                run.unentered.append(layer)

        config, prompt = answering.config, answering.system_prompt
        choose = None
        if callable(prompt) or config.select_tools:
            choose = TurnChooser(prompt, config.select_tools, answering.tools).for_turn
        own = [m.config for m in self.members if m.depth == run.depth]
        is_sequential = any(config.tool_execution == "sequential" for config in own)
        has_wrappers = bool(run.layers["wrap_tool_call"])
        added = _added_tools(layers, self.members, answering.tools)
        tools = {**answering.tools, **added}
        request = _request_of(answering, configured.model, tools)
        real = ModelClient(request, self._adapters, configured.bind, configured.limiters)
        client = self.recorder.around(real, run, config.provider_tools) if self.recorder else real
        run.agent = AnsweringAgent(
            name=config.name,
            request=request,
            client=client,
            tools=tools,
            choose=choose,
            added_tools=added,
            approvers=configured.approvers,
            tool_rules=ToolRules(is_sequential, configured.max_result_chars, has_wrappers),
        )
        run.system_prompt, run.tools = run.agent.request.system_prompt, tools

    def input_checks(self, run: Run) -> tuple[list[str], Sequence[Layer]]:
        """The keys of the agents that will read a message sent now, and their input checks.

        This includes the target of a handoff in the latest reply that has not yet taken effect.
        """
        members, layers = self.members, run.layers
        if self.by_handoff:
            names = handoffs_in(run.conversation.messages)
            if batch := run.conversation.open_batch():
                names += [call.name for call in batch[1]]
            handoffs = [name for name in names if name in self.by_handoff]
            if handoffs != self._handoffs:
                answering, members, configured = self._configure(
                    run.depth, self._handoffs + handoffs
                )
                name = answering.config.name
                layers = by_method(self._layers(run, members, configured, agent_name=name))
        return [m.key for m in members if m.depth == run.depth], layers["check_input"]

    def require_readable(
        self, files: Sequence[FileContent], history: Sequence[HistoryMessage] | None
    ) -> None:
        """Raise unless the agent that answers next can read the files.

        Without `history`, that agent is not known, and it is enough that any agent can read them.
        """
        keys, errors = ["", *self.by_handoff], []
        if history is not None:
            keys = [key for key in ["", *handoffs_in(history)] if key in keys][-1:]
        for key in keys:
            answering, _, configured = self._configure(0, [key] if key else [])
            if configured.model.adapter is not None:
                return None
            request = _request_of(answering, configured.model, answering.tools)
            kinds = adapter_class(choose_protocol(request)[0]).file_kinds
            try:
                return require_readable(files, configured.model, kinds)
            except ConfigurationError as error:
                errors.append(error)
        raise errors[0]

    def _configure(
        self, depth: int, handoffs: list[str]
    ) -> tuple[Snapshot, list[Member], Configuration]:
        if handoffs and handoffs[-1] not in self.by_handoff:
            raise AgentStateError(
                f"The conversation was handed over by {handoffs[-1]!r}, and this agent has no "
                "such handoff. Give it one of that name, or reset() the conversation."
            )
        answering, in_charge, configs = self._first, [""], {"": self._first.config}
        for key in handoffs:
            if key in self.by_handoff:
                configs[key] = config = self.by_handoff[key].config
                # After a handoff back to an earlier agent, those in between are no longer in
                # charge.
                earlier = [i for i, other in enumerate(in_charge) if configs[other] is config]
                in_charge = [*in_charge[: earlier[0] + 1 if earlier else None], key]
        if handoffs:
            answering = self.by_handoff[handoffs[-1]]._snapshot()
        here = {
            key: Member(config, depth, key, key in in_charge) for key, config in configs.items()
        }
        members = [*(self._caller.members if self._caller else ()), *here.values()]
        configured = configure(members, here[in_charge[-1]], answering.model, answering.first_model)
        return answering, members, configured

    def _layers(
        self, run: Run, members: list[Member], configured: Configuration, **fixed: object
    ) -> list[Layer]:
        layers = []
        listed_here = {
            id(m) for mem in members if mem.depth == run.depth for m in mem.config.middleware
        }
        for member, given in configured.middleware:
            owner = run.at_depth(member.depth)
            key = member.key, _saved_name(given, member.config)
            middleware = cast(Team, owner.team)._for_run(given, (*key, type(given)))
            is_own = owner is run or id(given) in listed_here
            methods = middleware._overridden if is_own else middleware._overridden & CALL_METHODS
            context = RunContext._of(run, (member.depth, key), **fixed)
            layers.append(Layer(middleware, context, methods, member.depth, member.key, is_own))
        return layers

    def _for_run(self, given: Middleware, key: tuple[object, ...]) -> Middleware:
        """Call `for_run` once a run, so that handoff targets and sub-agents share its result."""
        if given._overridden.isdisjoint(("for_run", "wrap_run")):
            return given
        if key not in self._made_for_run:
            if not isinstance(made := given.for_run(), Middleware):
                raise ConfigurationError(
                    f"{type(given).__name__}.for_run returned {type(made).__name__}, but must "
                    "return a Middleware. It is not async."
                )
            if "check_input" in made._overridden - given._overridden:
                raise ConfigurationError(
                    f"{type(given).__name__}.for_run returned an object with check_input. Define "
                    "that on the class too, since messages are queued before a run starts."
                )
            self._made_for_run[key] = made
        return self._made_for_run[key]


def handoff_targets(tools: Mapping[str, BaseTool]) -> dict[str, Teammate]:
    """The agents that these tools hand off to, and those that they hand off to in turn."""
    targets: dict[str, Teammate] = {}
    unvisited = list(tools.values())
    while unvisited:
        if not isinstance(tool := unvisited.pop(), HandoffTool):
            continue
        if tool.name not in targets:
            targets[tool.name] = tool._agent
            unvisited += tool._agent._tools_by_name().values()
        elif targets[tool.name] is not tool._agent:
            raise ToolDefinitionError(
                f"Two handoffs are named {tool.name!r}, and lead to different agents. "
                "A session saves only the name, so give each agent's handoff its own."
            )
    return targets


def checks_input(config: Settings) -> bool:
    return bool(config.input_guardrails) or any(
        "check_input" in middleware._overridden for middleware in config.middleware
    )


def _request_of(agent: Snapshot, model: Model, tools: Mapping[str, BaseTool]) -> ModelRequest:
    settings = vars(agent.config)
    return ModelRequest(
        model=model,
        system_prompt="" if callable(agent.system_prompt) else agent.system_prompt,
        tools=tuple(tools.values()),
        thinking_level=agent.thinking_level,
        **{name: settings[name] for name in _REQUEST_SETTINGS},
    )


def _saved_name(middleware: Middleware, config: Settings) -> str:
    """The name under which its state is saved. A second one of the same name is `Name#2`."""
    same = [id(other) for other in config.middleware if other.name == middleware.name]
    number = same.index(id(middleware)) + 1 if id(middleware) in same else 1
    return middleware.name if number == 1 else f"{middleware.name}#{number}"


def _added_tools(
    layers: list[Layer], members: list[Member], own: Mapping[str, BaseTool]
) -> dict[str, BaseTool]:
    """The tools that middleware adds.

    A handoff target's tools replace those of the same name, until it hands the conversation back.
    """
    added: dict[str, BaseTool] = {}
    added_by: dict[str, str] = {}
    in_charge = {(member.depth, member.key) for member in members if member.is_in_charge}
    for layer in layers:
        if not (layer.is_own and layer.middleware.tools):
            continue
        if (layer.depth, layer.agent_key) not in in_charge:
            continue
        for name, tool in tools_by_name(resolve_tools(layer.middleware.tools, None)).items():
            if name in own or added_by.get(name) == layer.agent_key:
                raise ToolDefinitionError(
                    f"{type(layer.middleware).__name__} adds a tool named {name!r}, and the "
                    "agent has one already. Rename yours with .with_options(name=...)."
                )
            added[name], added_by[name] = tool, layer.agent_key
    return added
