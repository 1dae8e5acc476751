"""An ASGI app on a real socket, and a real Chromium."""

import asyncio
import contextlib
import shutil
import socket
import threading
import time

import uvicorn

from cyclops.toolkit import maybe_await
from support.programs import require


@contextlib.contextmanager
def serving(app):
    """Yields the app's address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # A busy client may reuse an idle connection just as the default of 5 seconds closes it.
        config = uvicorn.Config(
            app, log_config=None, timeout_graceful_shutdown=1, timeout_keep_alive=120
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    # The whole browser builds a window for each context, which costs many times what a page does.
    program = shutil.which("chromium-headless-shell")
    program = program or shutil.which("google-chrome") or require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


def eventually(check, seconds=20):
    """What `check()` gives, once that is true."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "It never came true."
        time.sleep(0.03)
    return value


async def soon(check, seconds=20):
    """`eventually`, for async code. `check` may be async."""
    async with asyncio.timeout(seconds):
        while not (value := await maybe_await(check())):
            await asyncio.sleep(0.02)
    return value
