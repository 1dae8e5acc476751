"""A chat's agent, its session, and the tokens that it has used."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from cyclops.cli._agent.setup import AgentParts, config_from, load_session
from cyclops.cli._config.default_model import DEFAULT_MODEL
from cyclops.cli._config.options import Options
from cyclops.cli._failures import UsageError
from cyclops.cli._sessions.store import InMemoryLog, Sessions, checked_id, is_same_provider, new_id
from cyclops.cli._terminal.prompt import is_prompt
from cyclops.cli._terminal.questions import ASK_USER
from cyclops.core import Agent, AgentEvent, AssistantMessage, SessionConflict, Usage
from cyclops.core._addons import SessionLog, compact, learnt_window, start_model

if TYPE_CHECKING:
    from cyclops.cli._undo.history import History


class ChatState:
    """A change of model or a fork makes a new agent, and then calls `on_new_agent`."""

    agent: Agent

    def __init__(
        self, options: Options, parts: AgentParts, sessions: Sessions | None, id: str
    ) -> None:
        self.options = options
        self.parts = parts
        self.sessions = sessions
        self.id = id
        self.log: SessionLog = sessions.store.session(id) if sessions else InMemoryLog()
        self.on_new_agent: Callable[[], None] = lambda: None
        self.context_tokens = self._stated_window = 0
        self._earlier_runs: list[Usage] = []
        self._latest_run: Usage | None = None

    async def open(self, agent: Agent) -> None:
        await self._use_agent(agent, self.options, self.id)
        is_paused = bool(agent.state.pending_approvals)
        this_run: list[Usage] = []
        for message in agent.state.messages:
            if is_prompt(message):
                self._earlier_runs, this_run = self._earlier_runs + this_run, []
            elif isinstance(message, AssistantMessage) and message.usage:
                this_run.append(message.usage)
                self.context_tokens = message.usage.total_tokens or self.context_tokens
        if not is_paused:  # A resumed run reports its whole usage, so it must not count twice.
            self._earlier_runs += this_run

    @property
    def context_window(self) -> int:
        return self.options.context_window or learnt_window(self.agent) or self._stated_window

    @property
    def usages(self) -> list[Usage]:
        return [*self._earlier_runs, *filter(None, [self._latest_run])]

    @property
    def folder(self) -> Path:
        return self.options.workspace or Path.cwd()

    async def history(self) -> "History | None":
        """The undo history of the workspace, or of the one that this session last had."""
        from cyclops.cli._sessions.undo import history_of

        if self.parts.workspace and self.parts.workspace.history:
            return self.parts.workspace.history
        return await history_of(self.sessions, self.id) if self.sessions else None

    def note_rewind(self) -> None:
        replies = (
            m for m in reversed(self.agent.state.messages) if isinstance(m, AssistantMessage)
        )
        self.context_tokens = next((m.usage.total_tokens for m in replies if m.usage), 0)

    def end_run(self) -> None:
        self._earlier_runs, self._latest_run = self.usages, None

    async def switch_model(self, model: str) -> None:
        api_base = self.options.api_base if is_same_provider(model, self.options.model) else None
        window = self.options.context_window if model == self.options.model else None
        options = dataclasses.replace(
            self.options, model=model, api_base=api_base, context_window=window
        )
        agent = self.parts.new_agent(config_from(options), self.log)
        if not agent.state.model.provider:
            raise UsageError("Write /model PROVIDER/NAME, such as openai/gpt-5.4-mini.")
        await self._use_agent(agent, options, self.id)
        if self.sessions and self.agent.state.messages:
            await self.sessions.save_options(self.id, options)

    async def fork(self, name: str) -> None:
        if self.sessions is None:
            raise UsageError("With --no-save there is no saved conversation to fork.")
        if not self.agent.state.messages:
            raise UsageError("There is nothing to fork yet.")
        id = checked_id(name or new_id())
        try:
            await self.sessions.store.fork_session(self.id, id)
        except SessionConflict as error:  # Left as it is, this error would end the chat.
            raise UsageError(str(error)) from None
        await self.sessions.save_options(id, self.options)
        options = dataclasses.replace(self.options, model=self.options.model or DEFAULT_MODEL)
        log = self.sessions.store.session(id)
        await self._use_agent(self.parts.new_agent(config_from(options), log), options, id)
        self.log = log

    async def compact(self) -> bool:
        if not self.agent.state.messages:
            return False
        try:
            tokens = await compact(self.agent)
        finally:
            self._latest_run = self.agent.state.usage
        self.context_tokens = tokens or self.context_tokens
        return tokens is not None

    async def _use_agent(self, agent: Agent, options: Options, id: str) -> None:
        """Switch to this agent. If that fails, the chat stays as it was."""
        window = await start_model(agent)
        # The default model is so small that it would ask questions instead of answering.
        can_ask = (options.model or DEFAULT_MODEL) != DEFAULT_MODEL
        if can_ask and all(tool.name != ASK_USER.name for tool in agent.tools):
            agent.tools = [*agent.tools, ASK_USER]
        await load_session(agent)
        if self.sessions:
            self.sessions.save_options_on_run_start(id, options, agent)
        agent.subscribe(self._track_usage)
        self.agent, self.options, self.id, self._stated_window = agent, options, id, window
        self.on_new_agent()

    def _track_usage(self, event: AgentEvent, _: object) -> None:
        if event.type == "message_end" and isinstance(event.message, AssistantMessage):
            usage = event.message.usage
            self.context_tokens = (usage and usage.total_tokens) or self.context_tokens
        if event.type in ("message_end", "agent_end"):
            self._latest_run = self.agent.state.usage
