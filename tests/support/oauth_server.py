"""An MCP server on loopback that is also its own OAuth server. A refresh token works once."""

import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit


class OAuthServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.valid, self.refreshable, self.issued, self.grants = set(), set(), [], []
        self.tenants = []  # The X-Tenant header of each request to the MCP endpoint.

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def token(self, form):
        self.grants.append(form["grant_type"])
        if form["grant_type"] == "refresh_token":
            if form["refresh_token"] not in self.refreshable:
                return 400, {"error": "invalid_grant"}
            self.refreshable.remove(form["refresh_token"])
            time.sleep(0.3)  # Long enough for a second client to try too.
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.valid.add(access)
        self.refreshable.add(refresh)
        self.issued += [access, refresh]
        tokens = {"access_token": access, "refresh_token": refresh, "expires_in": 3600}
        return 200, tokens | {"token_type": "Bearer"}

    def mcp(self, message, token):
        info = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "locked", "version": "1"}}
        result = {
            "initialize": info | {"capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "whoami", "inputSchema": {}}]},
            "tools/call": {"content": [{"type": "text", "text": f"You hold {token}"}]},
        }.get(message["method"])
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "No"}}
        return (
            (200, {"jsonrpc": "2.0", "id": message["id"], **outcome})
            if "id" in message
            else (202, {})
        )


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, origin = urlsplit(self.path), self.server.origin
        if url.path.startswith("/.well-known/oauth-protected-resource"):
            return self._send(200, {"resource": self.server.url, "authorization_servers": [origin]})
        if url.path == "/.well-known/oauth-authorization-server":
            names = "authorization", "token", "registration", "revocation"
            about = {f"{name}_endpoint": f"{origin}/{name}" for name in names}
            about |= {"response_types_supported": ["code"], "issuer": origin}
            return self._send(200, about | {"code_challenge_methods_supported": ["S256"]})
        if url.path == "/authorization":
            query = dict(parse_qsl(url.query))
            answer = urlencode({"code": "granted", "state": query["state"]})
            return self._send(302, {}, location=f"{query['redirect_uri']}?{answer}")
        return self._send(405, {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        token = self.headers.get("authorization", "").removeprefix("Bearer ")
        if self.path == "/registration":
            return self._send(201, json.loads(body) | {"client_id": "registered"})
        if self.path == "/token":
            return self._send(*self.server.token(dict(parse_qsl(body))))
        if self.path == "/revocation":
            self.server.refreshable.discard(dict(parse_qsl(body))["token"])
            return self._send(200, {})
        self.server.tenants.append(self.headers.get("x-tenant"))
        if token not in self.server.valid:
            return self._send(401, {}, **{"www-authenticate": 'Bearer error="invalid_token"'})
        return self._send(*self.server.mcp(json.loads(body), token))

    def _send(self, status, data, **headers):
        body = json.dumps(data).encode()
        self.send_response(status)
        headers |= {"content-type": "application/json", "content-length": str(len(body))}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
