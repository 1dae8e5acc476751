"""Keeping the runner at work for as long as the app is served."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator

from starlette.types import ASGIApp, Receive, Scope, Send

from cyclops.runner import Runner


class Lifetime:
    """An app that is mounted in another gets no lifespan, so its first request starts it too."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._working: asyncio.Task[None] | None = None

    async def start(self) -> None:
        if self._working is None or self._working.done():
            self._started = asyncio.get_running_loop().create_future()
            self._working = asyncio.create_task(self._work(), context=contextvars.Context())
        await asyncio.shield(self._started)

    @contextlib.asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        await self.start()
        try:
            yield
        finally:
            if self._working is not None:
                self._working.cancel()
                await asyncio.wait([self._working])

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def start_first(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http":
                await self.start()
            await app(scope, receive, send)

        return start_first

    async def _work(self) -> None:
        try:
            async with self._runner:
                self._started.set_result(None)
                await asyncio.Future()
        except Exception as error:
            self._started.set_exception(error)
