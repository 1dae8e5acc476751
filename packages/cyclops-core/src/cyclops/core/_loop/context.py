"""What middleware and callbacks can see of a run, and the state that middleware saves."""

import copy
import json
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from cyclops.core._conversation.changes import StateChanged, Summarised
from cyclops.core._data.errors import ConfigurationError
from cyclops.core._data.messages import AssistantMessage, Json
from cyclops.core._data.model import Model
from cyclops.core._data.usage import Spending, Usage
from cyclops.core._models.request import ModelRequest
from cyclops.toolkit import CancellationToken

if TYPE_CHECKING:
    from cyclops.core._loop.run import Run

Deps = TypeVar("Deps", default=Any)

StateKey = tuple[int, tuple[str, str]]  # The depth and key of the agent, and the middleware's name.

_MAX_STATE_VALUE_BYTES = 16 * 2**20


class RunContext(Generic[Deps]):
    """The run, as middleware, guardrails, `select_tools` and a prompt function see it.

    A middleware's context is live: what it shows moves on with the run.
    """

    deps: Deps
    messages: list[Any]
    """A copy of the history."""
    taint: frozenset[str]
    usage: Usage
    """What the run has used so far, with its sub-agents."""
    agent_name: str | None

    _run: "Run"
    _state_key: StateKey | None = None

    def __init__(
        self,
        deps: Deps,
        messages: list[Any],
        taint: frozenset[str],
        usage: Usage,
        agent_name: str | None,
    ) -> None:
        self.deps, self.messages, self.taint = deps, messages, taint
        self.usage, self.agent_name = usage, agent_name

    @classmethod
    def _of(cls, run: "Run", state_key: StateKey | None = None, **fixed: Any) -> "RunContext":
        """Make a live context, which reads from the run each attribute that is not in `fixed`."""
        context: RunContext = object.__new__(cls)
        vars(context).update(fixed, _run=run, _state_key=state_key, deps=run.deps)
        return context

    if not TYPE_CHECKING:  # Otherwise a type checker would accept any misspelt attribute.

        def __getattr__(self, name: str) -> Any:
            match name:
                case "messages":
                    return list(self._run.messages)
                case "taint":
                    return self._run.taint
                case "usage":
                    return self._run.meter.spent.usage or Usage()
                case "agent_name":
                    return self._run.agent.name
            raise AttributeError(f"This RunContext has no {name!r}.")

    @property
    def state(self) -> Json:
        """This middleware's own JSON data, which is saved with the conversation."""
        if self._state_key is None:
            raise ConfigurationError("Only a middleware has context.state.")
        depth, key = self._state_key
        owner = self._run.at_depth(depth)
        if key not in owner.states:
            owner.states[key] = MiddlewareState(owner.conversation.states.get(key, {}), *key)
        return owner.states[key].values

    @property
    def cancellation(self) -> CancellationToken:
        """Cancelled when the run is aborted."""
        return self._run.token

    @property
    def session_id(self) -> str | None:
        """The id of the session that the conversation is saved in."""
        return self._run.session_id

    @property
    def depth(self) -> int:
        """0, or 1 in a sub-agent, and so on."""
        return self._run.depth

    @property
    def parent(self) -> "RunContext | None":
        """In a sub-agent, the run that called it."""
        return RunContext._of(self._run.parent) if self._run.parent else None

    @property
    def run_start(self) -> int:
        """How many of `messages` were there before this run's prompt."""
        return self._run.start

    @property
    def model(self) -> Model:
        """The answering agent's model, before any middleware changes it."""
        return self._run.agent.request.model

    @property
    def system_prompt(self) -> str:
        """The answering agent's system prompt, before any middleware changes it."""
        return self._run.system_prompt

    @property
    def tools(self) -> list[Any]:
        """The tools of this turn."""
        return [tool._as_given for tool in self._run.tools.values()]

    @property
    def control_tools(self) -> frozenset[str]:
        """The names of the handoffs, and of the tools that middleware has added."""
        return frozenset([*self._run.team.by_handoff, *self._run.agent.added_tools])

    @property
    def approved_calls(self) -> list[tuple[str, Json]]:
        """The tool's name and the arguments of each call that a person has seen and approved."""
        return copy.deepcopy(self._run.conversation.journal.approved)

    @property
    def result_details(self) -> list[Any]:
        """The `details` of the conversation's tool results, also of the calls in scripts."""
        return self._run.conversation.result_details()

    @property
    def spending(self) -> Spending:
        """`usage` as plain numbers, with `seconds`, `unpriced_calls` and `uncounted_calls`."""
        return self._run.meter.read()

    @property
    def summary(self) -> tuple[int, str] | None:
        """How many of the first messages a summary covers, and its text.

        Assign it to save one. It is dropped if those messages are edited.
        """
        summary = self._run.summary
        return (summary.covers, summary.text) if summary else None

    @summary.setter
    def summary(self, summary: tuple[int, str]) -> None:
        self._run.summary = change = Summarised(*summary)
        if not self._run.is_history_edited:
            self._run.conversation.record(change)

    async def context_window(self, request: ModelRequest) -> int:
        """The tokens that the request's model can read. A local server is asked."""
        return await self._run.agent.client.context_window(request)

    def answer_in(self, reply: AssistantMessage) -> Any:
        """The reply's answer or, with structured output, its value. Raises `ValidationError`."""
        return reply.answer if self._run.output is None else self._run.output.parse(reply)


class MiddlewareState:
    """One middleware's `context.state` during a run. Only the keys that change are saved."""

    def __init__(self, saved: Json, agent: str, name: str) -> None:
        self._saved, self._agent, self._name = dict(saved), agent, name
        self.values = copy.deepcopy(saved)

    def take_change(self) -> StateChanged | None:
        values, saved = self.values, self._saved
        if values == saved:
            return None
        changed = {key: v for key, v in values.items() if key not in saved or saved[key] != v}
        try:
            _require_text_keys(changed)
            size = max((len(json.dumps(value)) for value in changed.values()), default=0)
            if size > _MAX_STATE_VALUE_BYTES:
                raise ValueError("a value is over 16 MiB")
        except (TypeError, ValueError, RecursionError) as error:
            self.values = copy.deepcopy(saved)  # The next save would only fail on it again.
            raise ConfigurationError(
                f"The context.state of {self._name} cannot be saved as JSON: {error}."
            ) from None
        changed, removed = copy.deepcopy(changed), [key for key in saved if key not in values]
        self._saved = {key: changed[key] if key in changed else saved[key] for key in values}
        return StateChanged(self._agent, self._name, changed, removed)


def _require_text_keys(value: object) -> None:
    """Refuse other keys, because JSON would turn 1 into "1" and the next process would miss it."""
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("keys must be text")
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        _require_text_keys(item)
