"""The server process. Reads settings on stdin, reports on stdout, and exits when stdin closes."""

import http.client
import json
import os
import sys
import threading
from typing import Any
from urllib.parse import urlsplit

_PROMPT_CACHE_MIB = 1024


def main() -> None:
    settings = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # This keeps llama.cpp's output out of the report.
    server = _start_server(settings)
    properties = _get_properties(server.listening_address, settings["key"])
    with report:
        summary = {
            "url": f"{server.listening_address}/v1",
            "supports_tools": bool(properties["chat_template_caps"]["supports_tools"]),
            "context": properties["default_generation_settings"]["n_ctx"],
        }
        report.write(json.dumps(summary) + "\n")
    threading.Event().wait()


def _exit_when_stdin_closes() -> None:
    while os.read(0, 1):
        pass
    os._exit(0)


def _start_server(settings: dict[str, Any]) -> Any:
    # Threads that spin while they wait slow to a crawl as soon as another program wants a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = settings["weights"]
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [settings["key"]]
    params.ui = params.endpoint_slots = params.warmup = False
    params.verbosity = 1  # Only errors are logged, so the log has no conversation and stays small.
    params.n_ctx, params.cache_ram_mib = settings["context"], _PROMPT_CACHE_MIB
    params.n_predict = settings["context"] // 4  # Small models can repeat themselves without end.
    if settings["threads"]:
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    return xllamacpp.Server(params)


def _get_properties(url: str, key: str) -> Any:
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request("GET", "/props", headers={"Authorization": f"Bearer {key}"})
    return json.load(connection.getresponse())


if __name__ == "__main__":
    main()
