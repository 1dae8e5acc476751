"""Downloads, from a stand-in for Hugging Face on loopback into an empty cache."""

import contextlib
import hashlib
import json
import os
import pty
import resource
import termios
import threading
import time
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
        body = self.reply()
        if self.server.stalls and self.path.endswith(".safetensors"):
            self.wfile.write(body[:1000])
            self.rfile.read()  # Until the client has gone.
        else:
            self.wfile.write(body)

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
        server.files, server.requests, server.stalls = {}, [], False
        server.start = lambda model="local/owner/repo", **options: program(
            model,
            **options,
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


def test_a_failed_conversion_leaves_no_model_behind(hub, smollm_files, tmp_path):
    hub.files = smollm_files | {"model.safetensors": smollm_files["model.safetensors"][:100_000]}
    assert "ProviderError: Cannot convert" in hub.start().communicate()[1]
    assert not [*tmp_path.glob("assets/**/*.gguf"), *tmp_path.glob("assets/**/*.partial")]


def unfinished_files(folder):
    return [*folder.rglob("*.incomplete"), *folder.rglob("*.partial")]


def kill_when_there_is(pattern, folder, process):
    while not any(folder.rglob(pattern)):
        assert process.poll() is None
        time.sleep(0.02)
    process.kill()
    process.wait()


def test_runs_that_were_killed_leave_nothing_in_the_way(hub, smollm_files, tmp_path):
    hub.files, hub.stalls = smollm_files, True
    weights = hashlib.sha256(b"model.safetensors").hexdigest()
    kill_when_there_is(f"{weights}*.incomplete", tmp_path, hub.start())
    hub.stalls = False
    kill_when_there_is("*.partial", tmp_path, hub.start())
    assert not list(tmp_path.rglob("*.gguf"))
    answer, printed = hub.start().communicate()
    assert ("Paris" in answer, printed) == (True, "")
    assert unfinished_files(tmp_path) == []


def test_a_write_that_fails_says_where_to_make_room(hub, smollm_files, tmp_path):
    """A cap on the size of files stands in for a full disk."""

    def error_with_small_files():
        process = hub.start(
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, 10**7))
        )
        return process.communicate()[1]

    hub.files = smollm_files
    expected = f"Cannot save owner/repo under {tmp_path}: File too large. Make room"
    assert expected in error_with_small_files()
    assert unfinished_files(tmp_path) == []
    kill_when_there_is("*.partial", tmp_path, hub.start())  # The download is whole now.
    assert expected in error_with_small_files()
    assert [*unfinished_files(tmp_path), *tmp_path.rglob("*.gguf")] == []


def test_with_no_network_the_error_says_what_to_do(hub):
    hub.shutdown()
    hub.server_close()
    # The hub's client would wait 23 s in all between its tries.
    process = hub.start(prelude="import time; time.sleep = lambda seconds: None")
    assert "needs the network: connect and try again" in process.communicate()[1]


def split_in_two(weights):
    """Two safetensors files that share the tensors of one, and their index."""
    start = 8 + int.from_bytes(weights[:8], "little")
    entries = [each for each in json.loads(weights[8:start]).items() if each[0] != "__metadata__"]
    files, index = {}, {}
    for file, half in {"a.safetensors": entries[:99], "b.safetensors": entries[99:]}.items():
        header, data = {}, bytearray()
        for name, entry in half:
            first, last = entry["data_offsets"]
            header[name] = entry | {"data_offsets": [len(data), len(data) + last - first]}
            data += weights[start + first : start + last]
            index[name] = file
        text = json.dumps(header).encode()
        files[file] = len(text).to_bytes(8, "little") + text + data
    return files | {"model.safetensors.index.json": json.dumps({"weight_map": index}).encode()}


def test_programs_that_start_together_convert_shards_once_with_progress_on_a_terminal(
    hub, smollm_files, gguf_file, tmp_path
):
    hub.files = split_in_two(smollm_files.pop("model.safetensors")) | smollm_files
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    both, shown = [hub.start(stderr=theirs, HF_HUB_DISABLE_PROGRESS_BARS="0") for _ in "12"], b""
    for process in both:
        process.stdin.close()
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while data := terminal.read(2**16):
            shown += data
    assert all("Paris" in process.stdout.read() for process in both)
    assert sorted(hub.downloads()) == sorted(hub.files)
    assert b"Downloading b.safetensors" in shown and b"Converting owner/repo" in shown
    (converted,) = tmp_path.rglob("*.gguf")
    assert converted.read_bytes() == gguf_file.read_bytes()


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
