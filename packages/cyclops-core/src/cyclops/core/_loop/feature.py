"""The seams of the loop, and the values that cross them."""

import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from cyclops.core._conversation.changes import Queued
from cyclops.core._data.events import AgentEvent
from cyclops.core._data.messages import (
    AssistantMessage,
    HistoryMessage,
    Json,
    ToolCallContent,
    ToolResultMessage,
    UserMessage,
)
from cyclops.core._data.model import Model
from cyclops.core._models.reply_builder import OnEvent
from cyclops.core._models.request import CallModel, ModelOptions, ModelRequest
from cyclops.toolkit import BaseTool, PendingApproval, ToolContext
from cyclops.toolkit._addons import Decision

Incoming = Sequence[HistoryMessage | Queued]


class TurnSetup(NamedTuple):
    model: Model
    system_prompt: str
    tools: Mapping[str, BaseTool]
    options: ModelOptions  # With the key and URL, so whoever changes the model must replace them.


class TurnResult(NamedTuple):
    reply: AssistantMessage
    results: Sequence[ToolResultMessage] = ()
    values: Sequence[Any] = ()  # For each result, what its tool returned, or else its text.
    is_aborted: bool = False


class ValidCall(NamedTuple):
    call: ToolCallContent
    tool: BaseTool
    reply: AssistantMessage
    taint: frozenset[str]  # What the model had read when it wrote the call.
    arguments: Json  # Validated, as features and people see them.
    raw_arguments: Json  # What the tool is invoked with. It validates them itself.
    parsed: Any = None


class Continue(NamedTuple):
    messages: Incoming = ()


class Stop(NamedTuple):
    reason: str


class Refuse(NamedTuple):
    text: str


class Hold(NamedTuple):
    reason: str
    kind: Literal["approval", "external"] = "approval"  # An approval is asked for first.


RunCall = Callable[[ValidCall, ToolContext], Awaitable[Any]]


class Feature:
    """Made for each run. The loop calls only the methods that a subclass overrides."""

    overridden: ClassVar[Sequence[str]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.overridden = [m for m in _METHODS if getattr(cls, m) is not getattr(Feature, m)]

    async def before_run(self, incoming: Incoming) -> None:
        """Before the run saves or emits anything. An error goes straight to the caller."""

    def extra_incoming(self, incoming: Incoming) -> Incoming:
        """More messages for the turn that `incoming` has just opened."""
        return ()

    async def edit_incoming(self, message: UserMessage, queued_id: str | None) -> UserMessage:
        """A prompt, before it is saved, or a queued message, before it joins the history."""
        return message

    async def before_turn(self, setup: TurnSetup) -> TurnSetup:
        """Also called before the calls of a paused turn are taken up, to look up their tools."""
        return setup

    async def call_model(
        self, request: ModelRequest, on_event: OnEvent, inner: CallModel
    ) -> AssistantMessage:
        return await inner(request, on_event)

    def may_hold(self, tool: BaseTool, taint: frozenset[str]) -> bool:
        """Delays the call's start event until it has passed the checks: a held call gets none."""
        return False

    def screen_call(self, call: ToolCallContent) -> Refuse | None:
        """Before the call is validated, and before any user's callback sees it."""

    async def edit_arguments(self, call: ValidCall) -> Json | None:
        """New arguments, which are validated again. Raising refuses the call."""

    async def check_call(self, call: ValidCall) -> Refuse | Hold | None:
        """A refusal beats a hold, and raising refuses too."""

    async def decide(self, held: PendingApproval) -> Decision | None:
        """An answer for a held call. With none from any feature, the run pauses."""

    async def run_call(self, call: ValidCall, context: ToolContext, inner: RunCall) -> Any:
        return await inner(call, context)

    async def edit_result(
        self, call: ValidCall, result: ToolResultMessage, error: Exception | None
    ) -> ToolResultMessage:
        """For a call that ran. `error` is what the tool raised."""
        return result

    async def after_turn(self, turn: TurnResult) -> Continue | Stop | None:
        """The first answer wins. With none, the run goes on if there were tool results."""

    async def before_stop(self, turn: TurnResult, stop: Stop) -> Continue | None:
        """A last chance to go on. Also asked when a run that had its answer is resumed."""

    def on_event(self, event: AgentEvent) -> Awaitable[None] | None:
        """After the agent's own listeners."""


F = TypeVar("F", bound=Feature)
_METHODS = [name for name in vars(Feature) if name[0] != "_" and name != "overridden"]


class Features:
    """A run's features, outermost first. A handoff replaces those of the answering agent."""

    def __init__(self, outer: Sequence[Feature] = (), inner: Sequence[Feature] = ()) -> None:
        self._outer, self._inner = outer, inner
        self.replace(())

    def replace(self, of_agent: Sequence[Feature]) -> None:
        self._all = [*self._outer, *of_agent, *self._inner]
        self.overriding: dict[str, tuple[Feature, ...]] = dict.fromkeys(_METHODS, ())
        for feature in self._all:
            for method in feature.overridden:
                self.overriding[method] += (feature,)

    def find(self, kind: type[F]) -> F | None:
        return next((each for each in self._all if isinstance(each, kind)), None)

    def may_hold(self, tool: BaseTool, taint: frozenset[str]) -> bool:
        return any(each.may_hold(tool, taint) for each in self.overriding["may_hold"])

    def around(self, method: str, inner: Callable[..., Awaitable[Any]]) -> Any:
        """`inner`, wrapped by each feature's `call_model` or `run_call`."""
        for feature in reversed(self.overriding[method]):
            inner = functools.partial(getattr(feature, method), inner=inner)
        return inner
