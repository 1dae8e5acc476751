"""Saved conversations, each with the options and the folder of its last run."""

import contextlib
import hashlib
import os
import secrets
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from cyclops.cli._config.default_model import DEFAULT_MODEL, FORMER_DEFAULT_MODEL
from cyclops.cli._config.options import Options
from cyclops.cli._config.passwords import options_with_passwords, password_hint
from cyclops.cli._config.stores import absolute_sqlite_url, open_named_store
from cyclops.cli._config.trust import require_unchanged
from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.output import note, one_line, shortened
from cyclops.cli._terminal.prompt import is_prompt
from cyclops.core import Agent, AgentEvent, CyclopsError, get_model
from cyclops.core._addons import replay
from cyclops.core.memory import Memory

_TITLE_CHARS = 60


def is_same_provider(model: str | None, other: str | None) -> bool:
    """Whether two models share a provider, so that --api-base can be kept without leaking a key."""
    return _provider_of(model or DEFAULT_MODEL) == _provider_of(other or DEFAULT_MODEL)


def _provider_of(model: str) -> str:
    prefix, has_prefix, _ = model.strip().partition("/")
    return prefix if has_prefix else get_model("", prefix).provider


class Sessions:
    """The store that `--store` names. A SQLite file that is named but absent needs `create`."""

    def __init__(self, url: str | None, *, create: bool = False, option: str = "--store") -> None:
        self.url = absolute_sqlite_url(url) if url else None
        self.store = open_named_store(url, create=create, option=option)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    async def require(self, id: str) -> None:
        if not await self.store.session(id).read():
            raise no_session_error(id)

    async def delete(self, id: str) -> bool:
        await self._options_store(id).clear()
        return await self.store.delete_session(id)

    async def save_log(self, log: "InMemoryLog") -> str:
        """Save a conversation that began without a session, and return its id."""
        session, previous_entry = self.store.session(log.id), ""
        for position, entry in enumerate(log.entries):
            await session.append(position, entry, previous_entry)
            previous_entry = entry
        return log.id

    async def save_options(self, id: str, options: Options) -> None:
        hidden = options_with_passwords(options)
        # The default is saved by name, since a later release may change it.
        if options.model is None:
            options = replace(options, model=DEFAULT_MODEL)
        saved = _without_passwords(options)
        record = {"options": saved, "withheld": hidden, "folder": str(Path.cwd())}
        await self._options_store(id).store("last_run", record)
        await self.save_workspace(id, options)

    async def save_workspace(self, id: str, options: Options) -> None:
        """Save the workspace for undo, in its own record, since a later run may have none."""
        if options.workspace:
            await self._options_store(id).store("last_in_workspace", _without_passwords(options))

    def save_options_on_run_start(self, id: str, options: Options, agent: Agent) -> None:
        """Save the options when a run starts, so that a refused command saves nothing."""

        async def listen(event: AgentEvent, _: object) -> None:
            if event.type == "agent_start":
                await self.save_options(id, options)

        agent.subscribe(listen)

    async def restore(self, id: str, given: Options, typed_names: Collection[str]) -> Options:
        """Change to the last run's folder. Returns its options, overridden by those typed now."""
        record: dict[str, Any] | None = await self._options_store(id).retrieve("last_run")
        if record is None:
            return given
        saved, withheld = (
            TypeAdapter(Options).validate_python(record["options"]),
            record["withheld"],
        )
        if "model" in typed_names and given.model != saved.model:
            typed_names = [*typed_names, "context_window"]
        if "model" in typed_names and not is_same_provider(given.model, saved.model):
            typed_names = [*typed_names, "api_base"]
            withheld = [name for name in withheld if name != "api_base"]
        for name in withheld:
            if not getattr(given, name):
                raise UsageError(f"The run had {password_hint(name)}")
        # A new workspace must not inherit the old one's permissions.
        if "workspace" in typed_names:
            typed_names = [*typed_names, "disposable", "allow_file", "unconfined_check"]
        overrides = {name: _with_absolute_paths(getattr(given, name)) for name in typed_names}
        overrides |= {name: getattr(given, name) for name in withheld}
        try:
            os.chdir(record["folder"])
        except OSError as error:
            note(f"warning: The run began in {record['folder']}: {error.strerror}. Resuming here.")
        for file in () if "mcp" in overrides else saved.mcp or ():
            require_unchanged(file)
        overrides.setdefault("model", saved.model or FORMER_DEFAULT_MODEL)
        return replace(saved, **overrides)

    async def options_with_workspace(self, id: str) -> Options | None:
        """The options of the last run that had a workspace, without any that had a password."""
        saved = await self._options_store(id).retrieve("last_in_workspace")
        return TypeAdapter(Options).validate_python(saved) if saved else None

    async def keep_model(self, id: str, given: Options) -> Options:
        """If no model is named, a saved session stays on the one that it had, and on its server."""
        record = None if given.model else await self._options_store(id).retrieve("last_run")
        model = record and (record["options"].get("model") or FORMER_DEFAULT_MODEL)
        if not record or not model or model == DEFAULT_MODEL:
            return given
        if "api_base" in record["withheld"] and not given.api_base:
            raise UsageError(f"The run had {password_hint('api_base')}")
        note(f"Using {model}, as this session did before. --model changes that.")
        api_base = given.api_base or record["options"].get("api_base")
        window = given.context_window or record["options"].get("context_window")
        return replace(given, model=model, api_base=api_base, context_window=window)

    async def latest_here(self) -> str | None:
        """The latest conversation whose last run was in the current folder."""
        for session in await self.store.list_sessions():
            record = await self._options_store(session.id).retrieve("last_run")
            is_here = record and record["folder"] == str(Path.cwd())
            if is_here and await self.fix_record(session.id) is None:
                return session.id
        return None

    async def fix_record(self, id: str) -> dict[str, Any] | None:
        """What `cyclops fix` has saved, or `None` if the session is not a fix."""
        record: dict[str, Any] | None = await self._options_store(id).retrieve("fix")
        return record

    async def save_fix_record(self, id: str, record: dict[str, Any]) -> None:
        await self._options_store(id).store("fix", record)

    async def title_of(self, id: str, updated_at: datetime) -> str:
        """The start of its first prompt. It is cached, since finding it reads the whole session."""
        cache, version = self._options_store(id), updated_at.isoformat()
        if (saved := await cache.retrieve("title")) and saved["version"] == version:
            return str(saved["text"])
        try:
            messages = replay(await self.store.session(id).read()).messages
        except CyclopsError:
            return "(cannot be read)"
        prompts = (message.text for message in messages if is_prompt(message))
        title = shortened(one_line(next(prompts, "")[:1000]), _TITLE_CHARS)
        with contextlib.suppress(CyclopsError):  # The store may be read-only.
            await cache.store("title", {"version": version, "text": title})
        return title

    def _options_store(self, id: str) -> Memory:
        # The id is hashed, because a long one with the prefix would exceed a namespace's limit.
        digest = hashlib.sha256(id.encode(errors="replace")).hexdigest()
        return self.store.memory(f"cyclops-cli/{digest}")


class InMemoryLog:
    """A session's log in memory, in case the run pauses and has to be saved after all."""

    def __init__(self) -> None:
        self.id = new_id()
        self.entries: list[str] = []

    async def read(self) -> Sequence[str]:
        return self.entries

    async def append(self, position: int, entry: str, after: str) -> None:
        self.entries.append(entry)


def new_id() -> str:
    return secrets.token_hex(6)


def checked_id(id: str) -> str:
    if not id.strip() or not id.isprintable():
        raise UsageError(f"--session takes a name of printable characters, not {id!r}.")
    return id


def no_session_error(*ids: str) -> UsageError:
    return UsageError(
        f"There is no session {', '.join(map(repr, ids))}. See 'cyclops sessions list'."
    )


def _without_passwords(options: Options) -> Any:
    hidden = set(options_with_passwords(options))
    return TypeAdapter(Options).dump_python(options, mode="json", exclude=hidden)


def _with_absolute_paths(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_absolute_paths(item) for item in value]
    if isinstance(value, Path):
        return value.absolute()
    return absolute_sqlite_url(value) if isinstance(value, str) else value
