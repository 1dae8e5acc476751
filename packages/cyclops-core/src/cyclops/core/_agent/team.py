"""The agents that can answer in one conversation: the first, and those that it can hand off to."""

import functools
from collections.abc import Mapping, Sequence
from typing import Protocol

from cyclops.core._agent import setup
from cyclops.core._agent.config import Settings
from cyclops.core._data.errors import AgentStateError, ConfigurationError
from cyclops.core._data.messages import HistoryMessage
from cyclops.core._features.handoff import HandoffTool, handoffs_in
from cyclops.core._features.input_guardrails import Recipients
from cyclops.core._features.typed_output import TypedOutput
from cyclops.core._loop.run import Run
from cyclops.core._models.attachments import require_readable
from cyclops.core._models.client import ModelClient
from cyclops.core._models.providers import choose_wire, wire_class
from cyclops.toolkit import BaseTool, FileContent, ToolDefinitionError


class Member(Protocol):
    @property
    def config(self) -> Settings: ...

    def _tools_by_name(self) -> Mapping[str, BaseTool]: ...

    def _speaker(self) -> setup.Speaker: ...


class Team:
    """Agents are known by the names of their handoffs, which is what a session saves."""

    def __init__(self, first: Member, tools: Mapping[str, BaseTool]) -> None:
        self._first = first
        self.by_handoff: dict[str, Member] = {}
        unvisited = list(tools.values())
        while unvisited:
            if not isinstance(tool := unvisited.pop(), HandoffTool):
                continue
            if tool.name not in self.by_handoff:
                self.by_handoff[tool.name] = tool._agent
                unvisited += tool._agent._tools_by_name().values()
            elif self.by_handoff[tool.name] is not tool._agent:
                raise ToolDefinitionError(
                    f"Two handoffs are named {tool.name!r}, and lead to different agents. "
                    "A session saves only the name, so give each agent's handoff its own."
                )

    @property
    def members(self) -> list[Member]:
        return [self._first, *self.by_handoff.values()]

    @property
    def checks_input(self) -> bool:
        return any(each.config.input_guardrails for each in self.members)

    def require_readable(
        self, files: Sequence[FileContent], history: Sequence[HistoryMessage] | None
    ) -> None:
        """By the agent that answers after `history`, or by any one if that is not known yet."""
        members, errors = self.members, []
        if history is not None:
            latest = ["", *handoffs_in(history)][-1]
            members = [self.by_handoff.get(latest, self._first)]
        for member in members:
            if member.config.stream_fn is not None:
                return None
            model, _, tools, options = member._speaker().setup
            wire = wire_class(choose_wire(model, options, bool(tools))[0])
            try:
                return require_readable(files, model, wire.accepts)
            except ConfigurationError as error:
                errors.append(error)
        raise errors[0]

    def handoffs_so_far(self, run: Run, takes_up_batch: bool) -> list[str]:
        """A handoff takes effect only once all the calls of its reply have their results."""
        conversation = run.conversation
        if not conversation.has_handoff:
            return []
        batch, messages = conversation.open_batch(), conversation.messages
        if batch and takes_up_batch:
            messages = messages[: max(i for i, each in enumerate(messages) if each is batch[0])]
        return handoffs_in(messages)

    def hand_over(
        self,
        run: Run,
        first: setup.Speaker,
        client: ModelClient,
        output: TypedOutput | None,
        handoffs: Sequence[str],
    ) -> None:
        """Have the agent that was last handed the conversation answer, under every guard so far."""
        if handoffs and handoffs[-1] not in self.by_handoff:
            raise AgentStateError(
                f"The conversation was handed over by {handoffs[-1]!r}, and this agent has no "
                "such handoff. Give it one of that name, or reset() the conversation."
            )
        speaker = self.by_handoff[handoffs[-1]]._speaker() if handoffs else first
        guards = self._configs(first, handoffs)
        recipients = None
        if self.checks_input:
            recipients = functools.partial(self._recipients, run, first, handoffs)
        run.initial_setup = run.setup = speaker.setup
        run.agent_name = speaker.config.name
        run.tool_rules = setup.tool_rules_for(list(guards.values()))
        run.call_provider = setup.model_call_for(speaker.config, run, client)
        run.features.replace(setup.agent_features(speaker, guards, run, output, recipients))

    def _recipients(self, run: Run, first: setup.Speaker, handoffs: Sequence[str]) -> Recipients:
        """The latest reply may hold a handoff that is still to take effect. What is saved now is
        for that agent to read."""
        handoffs = [*handoffs, *self.handoffs_so_far(run, takes_up_batch=False)]
        configs = self._configs(first, handoffs)
        answering = configs.get(handoffs[-1] if handoffs else "", first.config)
        return setup.recipients_among(configs, answering)

    def _configs(self, first: setup.Speaker, handoffs: Sequence[str]) -> dict[str, Settings]:
        known = (name for name in handoffs if name in self.by_handoff)
        return {"": first.config} | {name: self.by_handoff[name].config for name in known}
