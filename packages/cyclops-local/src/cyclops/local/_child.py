"""The server process. It reads its order on stdin, reports on stdout, and ends with stdin."""

import http.client
import json
import os
import sys
import threading
from typing import Any
from urllib.parse import urlsplit

_PROMPT_CACHE_MIB = 1024


def main() -> None:
    order = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Native code prints too.
    server = _serve(order)
    facts = _properties(server.listening_address, order["key"])
    with report:
        summary = {
            "url": f"{server.listening_address}/v1",
            "supports_tools": bool(facts["chat_template_caps"]["supports_tools"]),
            "context": facts["default_generation_settings"]["n_ctx"],
        }
        report.write(json.dumps(summary) + "\n")
    threading.Event().wait()


def _end_with_parent() -> None:
    while os.read(0, 1):
        pass
    os._exit(0)


def _serve(order: dict[str, Any]) -> Any:
    # Threads that spin while they wait slow to a crawl as soon as another program wants a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = order["weights"]
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [order["key"]]
    params.ui = params.endpoint_slots = params.warmup = False
    params.verbosity = 1  # Errors only, so the log holds no conversation and stays small.
    params.n_ctx, params.cache_ram_mib = order["context"], _PROMPT_CACHE_MIB
    params.n_predict = order["context"] // 4  # Small models can repeat themselves without end.
    if order["threads"]:
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = order["threads"]
    return xllamacpp.Server(params)


def _properties(url: str, key: str) -> Any:
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request("GET", "/props", headers={"Authorization": f"Bearer {key}"})
    return json.load(connection.getresponse())


if __name__ == "__main__":
    main()
