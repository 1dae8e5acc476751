"""A server that is our child process.

The SDK's launcher hides the exit status, and leaves a server's children running if the server
itself exits.
"""

import asyncio
import contextlib
import os
import shutil
import signal
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from mcp.client.stdio import get_default_environment

from cyclops.mcp._client.peer import Peer, is_refusal
from cyclops.mcp._client.pipes import Pipes
from cyclops.toolkit import ToolDefinitionError
from cyclops.toolkit._addons import child_process, describe_error, signal_group, wait_at_most

PathText = str | os.PathLike[str]

_EXIT_GRACE_S, _HURRIED_GRACE_S, _SIGNAL_GRACE_S, _DRAIN_S = 2.0, 0.3, 1.0, 0.2
# Behind a proxy that inspects TLS, a server reaches nothing without these.
_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "NODE_USE_SYSTEM_CA",
    "DENO_CERT",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "UV_NATIVE_TLS",
)


class StdioPeer(Peer):
    def __init__(
        self, command: Sequence[PathText], env: Mapping[str, str] | None, cwd: PathText | None
    ) -> None:
        if (
            isinstance(command, str | os.PathLike)
            or not command
            or not all(isinstance(part, str | os.PathLike) for part in command)
        ):
            raise ToolDefinitionError(
                "command must be a list of texts, the program and then each argument, "
                'such as ["npx", "-y", "some-server"].'
            )
        for name, value in (env or {}).items():
            if not isinstance(value, str):
                raise ToolDefinitionError(
                    f"env[{name!r}] must be text, not {type(value).__name__}."
                )
        self._command, self._cwd = [os.fspath(part) for part in command], cwd
        trust = {name: os.environ[name] for name in _CERTIFICATE_VARIABLES if name in os.environ}
        self._env = get_default_environment() | trust | dict(env or {})
        # The name in errors is only the program's. Arguments may hold keys, also where a whole
        # command line was given as the program.
        first = self._command[0]
        super().__init__(
            Path(first if shutil.which(first) else first.split(" ")[0]).name, env or {}
        )
        self._pipes: Pipes | None = None
        self._exit_status: int | None = None

    def modes(self, prefers_modern: bool) -> tuple[str, ...]:
        # The older handshake is the safer start: an old server ignores the new one or crashes on
        # it, whereas a new server accepts the old one or refuses it cleanly.
        return ("auto", "legacy") if prefers_modern else ("legacy", "auto")

    def may_try_next_mode(self, mode: str, error: BaseException | None) -> bool:
        return is_refusal(error) if mode == "legacy" else self._pipes is not None

    @contextlib.asynccontextmanager
    async def open(self, mode: str, on_lost: Callable[[], object]) -> AsyncIterator[Any]:
        async with child_process(self._start(on_lost), self._stop) as (_, pipes):
            yield pipes, pipes

    async def _start(
        self, on_lost: Callable[[], object]
    ) -> tuple[asyncio.SubprocessTransport, Pipes]:
        program, *arguments = self._command
        if sys.platform == "win32":  # On Windows, npx is npx.cmd.
            program = shutil.which(program, path=self._env.get("PATH")) or program
        process, pipes = await asyncio.get_running_loop().subprocess_exec(
            lambda: Pipes(on_lost),
            program,
            *arguments,
            env=self._env,
            cwd=self._cwd,
            start_new_session=True,
        )
        pipes.stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
        self._pipes = pipes
        return process, pipes

    async def _stop(self, process: asyncio.SubprocessTransport, pipes: Pipes) -> None:
        """Close its input, then end its process group: with SIGTERM, and then SIGKILL."""
        task = asyncio.current_task()
        hurried = pipes.fault or (task is not None and task.cancelling())
        try:
            pipes.stdin.close()
            await wait_at_most(pipes.exited, _HURRIED_GRACE_S if hurried else _EXIT_GRACE_S)
            self._exit_status = process.get_returncode()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SIGNAL_GRACE_S):
                    alive = signal_group(process, "SIGTERM")
                    while alive:
                        await asyncio.sleep(0.01)
                        alive = signal_group(process, None)
        finally:
            signal_group(process, "SIGKILL")
            try:
                await wait_at_most(pipes.exited, _SIGNAL_GRACE_S)
                await wait_at_most(pipes.stderr_closed, _DRAIN_S)
            finally:
                pipes.end()
                process.close()

    def describe_failure(self, error: BaseException | None) -> str:
        if self._pipes is None:
            return f"could not be started: {self._why_not_started(error)}"
        if self._pipes.fault:
            return self._pipes.fault
        if self._exit_status is None:
            return "closed its end of the connection"
        if self._exit_status < 0:
            return (
                f"was ended by signal {-self._exit_status} ({signal.strsignal(-self._exit_status)})"
            )
        return f"exited with status {self._exit_status}"

    def _why_not_started(self, error: BaseException | None) -> str:
        program = self._command[0]
        if self._cwd is not None and not Path(self._cwd).is_dir():
            return f"its working folder {os.fspath(self._cwd)!r} does not exist"
        if not isinstance(error, FileNotFoundError):
            return describe_error(error) if error else "it was stopped"
        if " " in program:
            return "its program was not found. Give the program and each argument separately"
        return f"the program {program!r} was not found. Install it, or give its full path"

    def stderr_tail(self) -> str:
        tail = self._pipes.tail if self._pipes else ""
        return tail and f" Its last output:\n{tail}"
