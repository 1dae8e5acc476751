"""Downloads, from a stand-in for Hugging Face on loopback into an empty cache."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from huggingface_hub import try_to_load_from_cache

pytestmark = pytest.mark.timeout(600)


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.reply()

    def do_GET(self):
        self.wfile.write(self.reply())

    def reply(self):
        path, files = urlsplit(self.path).path, self.server.files
        name = path.removeprefix("/owner/repo/resolve/main/")
        status, body, headers = 200, b"", {"X-Repo-Commit": "a" * 40}
        self.server.requests.append((self.command, name))
        if path == "/api/models/owner/repo/tree/main":
            listing = [{"type": "file", "path": each, "size": 1, "oid": "0"} for each in files]
            body = json.dumps(listing).encode()
        elif name in files:
            body, headers["ETag"] = files[name], hashlib.sha256(name.encode()).hexdigest()
        else:
            status = 404
            headers["X-Error-Code"] = "EntryNotFound" if "/owner/repo/" in path else "RepoNotFound"
        self.send_response(status)
        for header, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(header, value)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(program, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {}, []
        server.start = lambda model="local/owner/repo": program(
            model,
            HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}",
            HF_HOME=str(tmp_path),
            HF_HUB_CACHE=str(tmp_path / "hub"),
            HF_ASSETS_CACHE=str(tmp_path / "assets"),
            HF_HUB_OFFLINE="0",
            HF_TOKEN="",
        )
        server.downloads = lambda: [
            name for method, name in server.requests if method == "GET" and name in server.files
        ]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def smollm_files(small_model):
    repository = small_model.removeprefix("local/")
    names = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    return {name: Path(try_to_load_from_cache(repository, name)).read_bytes() for name in names}


def test_a_repository_gives_its_usual_gguf_once(hub, gguf_file):
    hub.files = {"m-F16.gguf": b"", "m-Q4_K_M.gguf": gguf_file.read_bytes(), "mmproj.gguf": b""}
    assert "Paris" in hub.start().communicate()[0]
    assert hub.downloads() == ["m-Q4_K_M.gguf"]
    hub.requests.clear()
    assert "Paris" in hub.start().communicate()[0]
    assert "Paris" in hub.start("local/owner/repo/m-Q4_K_M.gguf").communicate()[0]
    assert hub.requests == []


def test_every_part_of_a_split_model_is_fetched(hub):
    hub.files = {f"big/m-0000{part}-of-00002.gguf": b"GGUF" for part in (1, 2)}
    assert "m-00001-of-00002.gguf" in hub.start().communicate()[1].splitlines()[-1]
    assert hub.downloads() == list(hub.files)


def test_programs_that_start_together_convert_once(hub, smollm_files, tmp_path):
    hub.files = smollm_files
    for process in [hub.start(), hub.start()]:
        assert "Paris" in process.communicate()[0]
    assert sorted(hub.downloads()) == sorted(smollm_files)
    assert len(list(tmp_path.glob("assets/**/*.gguf"))) == 1


def test_a_failed_conversion_leaves_no_model_behind(hub, smollm_files, tmp_path):
    hub.files = smollm_files | {"model.safetensors": smollm_files["model.safetensors"][:100_000]}
    assert "ProviderError: Cannot convert" in hub.start().communicate()[1]
    assert not [*tmp_path.glob("assets/**/*.gguf"), *tmp_path.glob("assets/**/*.partial")]


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    names = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    hub.files = dict.fromkeys(names, b'{"model_type": "qwen3"}')
    assert "Use a GGUF of this model" in hub.start().communicate()[1]
    assert hub.downloads() == ["config.json"]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("local/owner/other", "Hugging Face has no model owner/other"),
        ("local/owner/repo/c.gguf", "owner/repo lacks c.gguf"),
        ("local/owner/repo", "Name one, as in local/owner/repo/a.gguf"),
    ],
)
def test_a_name_that_picks_no_file_is_explained(hub, model, cause):
    hub.files = {"a.gguf": b"", "b.gguf": b""}
    assert cause in hub.start(model).communicate()[1]
