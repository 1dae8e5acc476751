"""Loopback sites, behind a resolver and a dialler that can reach nothing else."""

import contextlib
import socket
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpcore
import pytest
import trustme


@dataclass
class Network:
    names: dict = field(default_factory=dict)
    looked_up: list = field(default_factory=list)
    dialled: list = field(default_factory=list)
    own_sites: set = field(default_factory=set)

    def resolve(self, host, port, *_, **__):
        self.looked_up.append(host)
        try:
            found = self.names.get(host) or [socket.inet_ntoa(socket.inet_aton(host))]
        except OSError:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known") from None
        addresses = found() if callable(found) else found
        return [(0, socket.SOCK_STREAM, 0, "", (address, port)) for address in addresses]


@pytest.fixture(autouse=True)
def network(monkeypatch):
    """Names resolve from `names`. A dial to anything but this test's sites is only recorded."""
    stub, connect = Network(), httpcore.AnyIOBackend.connect_tcp

    async def dial(self, host, port, *args, **kwargs):
        stub.dialled.append((host, port))
        if (host, port) not in stub.own_sites:
            raise httpcore.ConnectError("recorded, not dialled")
        return await connect(self, host, port, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", stub.resolve)
    monkeypatch.setattr(httpcore.AnyIOBackend, "connect_tcp", dial)
    return stub


class Site(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, host, tls):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        self.pages, self.requests, self.closing = {}, [], threading.Event()

    def page(self, path, body=b"", type="text/plain", status=200, **headers):
        """`body` is text, bytes, or a function of the request that yields chunks."""
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        self.pages[path] = status, named | ({"content-type": type} if type else {}), body
        return self.url + path

    def redirect(self, path, location, status=302):
        return self.page(path, "Moved", status=status, location=location)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def answer(self):
        request = SimpleNamespace(
            method=self.command,
            path=self.path,
            headers=self.headers,
            body=self.rfile.read(int(self.headers.get("content-length", 0))),
        )
        self.server.requests.append(request)
        status, headers, body = self.server.pages.get(self.path.split("?")[0], (404, {}, "None"))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        if not callable(body):
            data = body.encode() if isinstance(body, str) else body
            self.send_header("content-length", len(data))
            self.end_headers()
            self.wfile.write(data)
            return
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for data in body(request):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
def trust(authority):
    context = ssl.create_default_context()
    authority.configure_trust(context)
    return context


@pytest.fixture
def start_site(network, authority):
    started = []

    def start(host="127.0.0.1", certificate_for=None):
        tls = None
        if certificate_for:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert(certificate_for).configure_cert(tls)
        started.append(site := Site(host, tls))
        network.names[host] = ["127.0.0.1"]
        network.own_sites.add(("127.0.0.1", site.server_port))
        threading.Thread(target=site.serve_forever, args=(0.005,), daemon=True).start()
        return site

    yield start
    for site in started:
        site.closing.set()
        site.shutdown()
        site.server_close()


@pytest.fixture
def site(start_site):
    return start_site()


@pytest.fixture
def fetch():
    from cyclops.tools.web import web_fetch_tool

    async def once(url, **options):
        tool = web_fetch_tool(allow_private_hosts=["127.0.0.1/32"], **options)
        return await tool.execute(url=url)

    return once
