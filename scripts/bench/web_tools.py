"""Measures the web pack: HTML conversion against markdownify, and reuse of connections.

Usage: python scripts/bench/web_tools.py [PAGE.html]
"""

import asyncio
import os
import ssl
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from unittest import mock

import httpx
import trustme
from markdownify import markdownify

from cyclops.tools.web import html_to_markdown_tool, web_fetch_tool

SIZE, ROUNDS, FETCHES = 1_000_000, 5, 100
SECTION = """<h2>Tides</h2><p>The <em>sea</em> rises twice a day, as <a href="/moon">the moon</a>
passes, and the keeper writes each height in the log.</p><ul><li>Spring<ul><li>High</li></ul></li>
<li>Neap</li></ul><table><tr><th>Hour</th><th>Metres</th></tr><tr><td>6</td><td>4.2</td></tr></table>
<pre><code class="language-python">print(height(6))</code></pre>"""


def best_time(work: Callable[[], object]) -> float:
    """By the clock, since this process's CPU time leaves out the worker that converts."""
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


async def longest_stall(html: str) -> float:
    converting, longest = asyncio.ensure_future(html_to_markdown_tool().execute(html=html)), 0.0
    while not converting.done():
        start = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - start)
    await converting
    return longest


def conversion(html: str) -> bool:
    tool = html_to_markdown_tool()
    ours = best_time(lambda: asyncio.run(tool.execute(html=html)))
    theirs = best_time(lambda: markdownify(html))
    stall = min(asyncio.run(longest_stall(html)) for _ in range(ROUNDS))
    print(f"{len(html):,} characters: {ours:.3f} s, markdownify {theirs:.3f} s")
    print(f"  ratio {ours / theirs:.3f} (target: at most 0.2)")
    print(f"  longest gap of a 1 ms timer: {stall * 1000:.1f} ms, {stall / ours:.0%} of the work")
    return ours / theirs <= 0.2 and stall < ours / 4


class Page(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    connections = 0

    def setup(self) -> None:
        Page.connections += 1
        super().setup()

    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello")

    def log_message(self, format: str, *args: Any) -> None:
        pass


async def fetches(url: str) -> bool:
    tool = web_fetch_tool(allow_private_hosts=["127.0.0.1/32"])
    with mock.patch("httpx.create_ssl_context", wraps=httpx.create_ssl_context) as contexts:
        for _ in range(FETCHES):
            await tool.execute(url=url)
    print(f"{FETCHES} fetches: {Page.connections} connection, {contexts.call_count} TLS context")
    return Page.connections == contexts.call_count == 1


def reuse() -> bool:
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as site, tempfile.TemporaryDirectory() as at:
        authority.cert_pem.write_to_path(trusted := f"{at}/authority.pem")
        os.environ["SSL_CERT_FILE"] = trusted
        site.socket = tls.wrap_socket(site.socket, server_side=True)
        threading.Thread(target=site.serve_forever, daemon=True).start()
        try:
            return asyncio.run(fetches(f"https://127.0.0.1:{site.server_port}/"))
        finally:
            site.shutdown()


if __name__ == "__main__":
    page = Path(sys.argv[1]).read_text(encoding="utf-8") if sys.argv[1:] else SECTION
    met = [conversion((page * (SIZE // len(page) + 1))[:SIZE]), reuse()]
    sys.exit(0 if all(met) else "A target was missed.")
