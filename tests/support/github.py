"""GitHub on loopback: one repository's REST API, and pushes to a bare remote through real git."""

import base64
import json
import os
import re
import subprocess
import threading
from collections import defaultdict, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

TOKEN = "ghp_very-secret-token"
_PREFIX = "/api/v3/repos/acme/app"


def git(folder, *words):
    who = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    ran = subprocess.run(["git", "-C", folder, *who, *words], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.strip()


def checkout_state(root):
    """The bytes of every file, of the index and of HEAD, with the commit."""
    files = [path for path in root.rglob("*") if path.is_file() and ".git" not in path.parts]
    files += [root / ".git" / name for name in ("index", "HEAD", "config")]
    return {path: path.read_bytes() for path in files}, git(root, "rev-parse", "HEAD")


def head_of(branch, repository):
    owner = repository.partition("/")[0]
    return {"ref": branch, "label": f"{owner}:{branch}", "repo": {"full_name": repository}}


class GitHubServer(ThreadingHTTPServer):
    """`lists` holds what each path lists. `planned` replies come first, and None passes."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.site = f"http://127.0.0.1:{self.server_port}"
        self.api_url, self.bare = f"{self.site}/api/v3", folder / "hosted" / "acme" / "app.git"
        self.lists, self.planned, self.requests = defaultdict(list), deque(), []
        self.owner, self.has_push_access, self.git_refusal = "acme", True, None
        self.bare.mkdir(parents=True)
        git(self.bare, "init", "--bare", "-b", "main")

    def checkout(self, root, files):
        """A repository with these files, whose origin is this server."""
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        git(root, "init", "-b", "main")
        git(root, "add", ".")
        git(root, "commit", "-m", "Start")
        git(root, "remote", "add", "origin", self.bare)
        git(root, "push", "origin", "main")
        git(root, "remote", "set-url", "origin", f"{self.site}/acme/app.git")
        return root

    @property
    def branches(self):
        return git(self.bare, "branch", "--format=%(refname:lstrip=2)").split("\n")

    def answer(self, method, path, query, fields):
        if method == "POST":
            return self._create(path, fields)
        if path == "":
            names = {"full_name": f"{self.owner}/app", "owner": {"login": self.owner}}
            return 200, {"default_branch": "main", **names}, {}
        if path.startswith("/branches/"):
            name = unquote(path.removeprefix("/branches/"))
            return (200, {"name": name}, {}) if name in self.branches else (404, {}, {})
        if found := re.fullmatch(r"/pulls/(\d+)", path):
            pulls = self.lists["/pulls"][int(found[1]) - 1 :]
            return (200, pulls[0], {}) if pulls else (404, {"message": "Not Found"}, {})
        # `head` is never applied, as when GitHub cannot read it.
        items = self.lists[path]
        if "labels" in query:
            items = [item for item in items if query["labels"] in item["labels"]]
        page, size = int(query.get("page", 1)), min(int(query.get("per_page", 30)), 100)
        following = f"{self.site}{_PREFIX}{path}?{urlencode(query | {'page': page + 1})}"
        link = {"link": f'<{following}>; rel="next"'} if len(items) > page * size else {}
        return 200, items[(page - 1) * size : page * size], link

    def _create(self, path, fields):
        made, problem = dict(fields), None
        if len(fields["body"]) > 65_536 or len(fields.get("title", "")) > 256:
            problem = "too long"
        if path == "/pulls":
            made["head"] = head_of(fields["head"], f"{self.owner}/app")
            if not {fields["head"], fields["base"]} <= set(self.branches):
                problem = "no such branch"
            if any(pull["head"] == made["head"] for pull in self.lists[path]):
                problem = "A pull request already exists"
        if problem:
            return 422, {"message": "Validation Failed", "errors": [{"message": problem}]}, {}
        number = len(self.lists[path]) + 1
        made |= {"number": number, "html_url": f"{self.site}/acme/app{path}/{number}"}
        self.lists[path].append(made | {"user": {"login": "bot"}})
        labels = made.get("labels", []) if self.has_push_access else []
        return 201, made | {"labels": [{"name": name} for name in labels]}, {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers["content-length"] or 0))
        if not url.path.startswith(_PREFIX):
            return self._serve_git(url, body)
        path, query = url.path.removeprefix(_PREFIX), dict(parse_qsl(url.query))
        self.server.requests.append((self.command, path, query))
        reply = self.server.planned.popleft() if self.server.planned else None
        if self.headers["authorization"] != f"Bearer {TOKEN}":
            reply = 401, {"message": f"Bad credentials: {self.headers['authorization']}"}, {}
        status, content, headers = reply or self.server.answer(
            self.command, path, query, json.loads(body or "{}")
        )
        return self._send(status, json.dumps(content).encode(), headers)

    do_POST = do_GET

    def _serve_git(self, url, body):
        login = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if self.headers["authorization"] != f"Basic {login}":
            return self._send(401, b"", {"www-authenticate": 'Basic realm="git"'})
        if self.server.git_refusal:
            text = self.server.git_refusal.format(login=self.headers["authorization"])
            return self._send(403, text.encode(), {"content-type": "text/plain"})
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.bare.parents[1]),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "bot",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": self.headers["content-type"] or "",
        }
        ran = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        head, _, content = ran.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self._send(int(headers.pop("Status", "200")[:3]), content, headers)

    def _send(self, status, content, headers):
        self.send_response(status)
        for name, value in {**headers, "content-length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
