"""Measure Cyclops, its peers and bare baselines against one scripted server."""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from pathlib import Path

Samples = dict[str, list[float]]

HERE = Path(__file__).resolve().parent
SDK = "openai==3.76.1 httpx2==2.18.4 pydantic==2.14.4"
LITELLM = f"litellm==1.115.1 aiohttp==3.14.5 {SDK}"
PYDANTIC_AI = f"pydantic-ai-slim[openai]==2.85.0 {SDK}"
LANGCHAIN = (
    f"langchain==1.7.1 langchain-core==1.9.8 langchain-openai==1.8.11 langgraph==1.3.6 {SDK}"
)
PEERS = {
    "pydantic-ai": PYDANTIC_AI,
    "openai-agents": f"openai-agents==0.30.0 {SDK}",
    "langchain": LANGCHAIN,
    "agno": f"agno==3.1.10 {SDK}",
    "strands": f"strands-agents==1.70.0 {SDK}",
    "smolagents": f"smolagents==1.26.0 {SDK}",
    "agent-framework": f"agent-framework-core==1.26.0 agent-framework-openai==1.18.2 {SDK}",
    "cyclops-ai": f"cyclops-ai==0.3.0 {LITELLM}",
}
# These save each step, in SQLite.
DURABLE_PEERS = {
    "langgraph-sqlite": f"{LANGCHAIN} langgraph-checkpoint-sqlite==3.2.0",
    "pydantic-ai-dbos": f"{PYDANTIC_AI} dbos==3.9.0",
}
BASELINES = {
    "litellm": LITELLM,
    "litellm-streamed": LITELLM,
    "httpx": "httpx==0.29.0 httpcore==1.0.9",
    "httpx2": "httpx2==2.18.4",
    "aiohttp": "aiohttp==3.14.5",
}
PINS = PEERS | DURABLE_PEERS | BASELINES
OURS = ["cyclops", "cyclops-session", "cyclops-litellm"]
OWN = dict.fromkeys(["cyclops", "cyclops-session", "aiohttp"], "")
CLAUDE = "anthropic==2.25.0"
GEMINI = "google-genai==3.12.0"
BOTO = "boto3==1.45.10"
ENTRA = "azure-identity==1.27.1"
# Who speaks each wire, and what it adds to their pins.
WIRES = {
    "chat": dict.fromkeys([*OURS, *PINS], ""),
    "anthropic": {
        **OWN,
        **dict.fromkeys(["pydantic-ai", "pydantic-ai-dbos", "agno", "strands"], CLAUDE),
        **dict.fromkeys(["langchain", "langgraph-sqlite"], "langchain-anthropic==1.9.3"),
        "agent-framework": "agent-framework-anthropic==1.0.0b261112",
    },
    "responses": {
        **OWN,
        **dict.fromkeys(["pydantic-ai", "openai-agents", "langchain", "agno", "strands"], ""),
        **dict.fromkeys(["agent-framework", *DURABLE_PEERS], ""),
    },
    "gemini": {
        **OWN,
        **dict.fromkeys(["pydantic-ai", "pydantic-ai-dbos", "agno"], GEMINI),
        **dict.fromkeys(["langchain", "langgraph-sqlite"], "langchain-google-genai==4.6.0"),
        "strands": "google-genai==2.34.0",
        "agent-framework": "agent-framework-gemini==1.0.0b261112",
    },
    "bedrock": {"cyclops": "", "pydantic-ai": BOTO, "agno": "aioboto3==15.5.0", "strands": BOTO},
    "vertex": {
        "cyclops": "",
        "pydantic-ai": GEMINI,
        "agno": GEMINI,
        "strands": "google-genai==2.34.0",
    },
    "azure": {"cyclops": ""} | dict.fromkeys(["pydantic-ai", "agno", "strands"], ENTRA),
}
COLUMNS = {
    "cold": ["cold_wall_ms", "cold_cpu_ms", "cold_rss_mb"],
    "warm": ["warm_cpu_ms"],
    "growth": ["growth_cpu_ms"],
    "stream": ["stream_cpu_us"],
    "fanout": ["fanout_wall_s", "fanout_cpu_s", "fanout_rss_mb"],
    "build": ["build_us", "define_us"],
    "crowd": ["crowd_cpu_s"],
    "help": ["help_wall_ms"],
}
CYCLOPS_ONLY = {"crowd", "help"}
OFFLINE = {
    "AGNO_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
}
BASE_URLS = ["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "OPENAI_BASE_URL"]
TIMEOUT_S = 300


def takes_part(name: str, workload: str) -> bool:
    if name in DURABLE_PEERS:
        return workload == "warm"
    return workload not in CYCLOPS_ONLY or name in ("cyclops", "cyclops-session")


def interpreter(name: str, wire: str, cache: Path) -> str:
    """The contender's own environment, built on first use. Cyclops uses this one."""
    if name not in PINS:
        return sys.executable
    pins = f"{PINS[name]} {WIRES[wire][name]}".strip()
    key = hashlib.sha256(f"{sys.version} {pins}".encode()).hexdigest()[:8]
    venv = cache / f"{name}-{key}"
    python = str(venv / "bin" / "python")
    if not (venv / "ready").exists():
        create = ["uv", "venv", "-q", "--clear", "-p", sys.executable, str(venv)]
        install = ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", python]
        subprocess.run(create, check=True)
        subprocess.run([*install, *pins.split()], check=True)
        (venv / "ready").touch()
    return python


def compile_bytecode() -> None:
    """The peers are installed with bytecode, so this environment gets it too."""
    sources = map(str, HERE.parents[1].glob("packages/*/src"))
    command = [sys.executable, "-m", "compileall", "-qq", "-j0", sysconfig.get_path("purelib")]
    subprocess.run([*command, *sources], check=False, stderr=subprocess.DEVNULL)


def fake_credentials(wire: str, url: str, folder: Path) -> dict[str, str]:
    """Variables with which each cloud's own library signs in, at the scripted server."""
    if wire == "bedrock":
        keys = {"AWS_ACCESS_KEY_ID": "AKIDBENCH", "AWS_SECRET_ACCESS_KEY": "bench"}
        return keys | {"AWS_DEFAULT_REGION": "us-east-1", "AWS_ENDPOINT_URL": url}
    if wire == "azure":
        identity = {"IDENTITY_ENDPOINT": f"{url}/token", "IDENTITY_HEADER": "bench"}
        only = {"AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential"}
        return identity | only | {"AZURE_API_BASE": url}
    if wire != "vertex":
        return {}
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "bench", "token_uri": f"{url}/token"}
    account |= {"client_email": "bench@example.com", "private_key": key.decode()}
    (path := folder / "account.json").write_text(json.dumps(account))
    return {"GOOGLE_APPLICATION_CREDENTIALS": str(path), "VERTEXAI_API_BASE": url}


def measure_help() -> dict[str, float]:
    start = time.perf_counter()
    command = [str(Path(sys.executable).with_name("cyclops")), "--help"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return {"help_wall_ms": (time.perf_counter() - start) * 1e3}


def measure(
    python: str, name: str, workload: str, url: str, wire: str, credentials: dict[str, str]
) -> dict[str, float]:
    """Run one workload in a fresh process that inherits no keys or proxies."""
    if workload == "help":
        return measure_help()
    adapter = f"on_{name.replace('-', '_')}"
    command = [python, "-B", str(HERE / "worker.py"), adapter, workload, url, wire]
    env = {key: os.environ[key] for key in ("PATH", "HOME") if key in os.environ}
    env |= OFFLINE | dict.fromkeys(BASE_URLS, url) | credentials
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        with subprocess.Popen(
            command, env=env, stdout=subprocess.PIPE, stderr=log, text=True
        ) as child:
            watchdog = threading.Timer(TIMEOUT_S, child.kill)
            watchdog.daemon = True
            watchdog.start()
            line = next((x for x in child.stdout or () if x.startswith("RESULT ")), "")
            wall_ms = (time.perf_counter() - start) * 1e3
            watchdog.cancel()
            child.kill()
        if not line:
            log.seek(0)
            raise RuntimeError(log.read()[-1000:] or "no result")
    figures: dict[str, float] = json.loads(line.removeprefix("RESULT "))
    return figures | {"cold_wall_ms": wall_ms} if workload == "cold" else figures


def table(results: dict[str, Samples], columns: list[str]) -> str:
    """Medians in Markdown, each with its ratio to the best peer. Lower is better."""
    rows = [["contender", "---", *results]]
    for column in columns:
        mid = {n: statistics.median(s[column]) for n, s in results.items() if column in s}
        best = min((value for n, value in mid.items() if n in PEERS), default=0)
        cells = {
            n: (f"{value:.0f}" if value >= 100 else f"{value:.3g}")
            + (f" ({value / best:.2f}x)" if best else "")
            for n, value in mid.items()
        }
        rows.append([column, "---", *(cells.get(n, "-") for n in results)])
    padded = [[cell.ljust(max(map(len, row))) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))


def arguments() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", type=lambda text: text.split(","), default=[*OURS, *PINS])
    add("--wire", choices=WIRES, default="chat", help="the API that the server speaks")
    add("--workloads", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    add("--python", action="append", default=[], metavar="NAME=PATH")
    add("--repeat", type=int, default=3, help="fresh processes per figure")
    add("--cache", type=Path, default=cache / "cyclops-bench")
    add("--json", type=Path, metavar="FILE", help="write every sample here")
    args = parser.parse_args()
    args.python = dict(item.partition("=")[::2] for item in args.python)
    if unknown := {*args.only, *args.python} - {*OURS, *PINS}:
        parser.error(f"unknown contenders: {', '.join(sorted(unknown))}")
    return args


def main() -> int:
    args = arguments()
    wire = args.wire
    names = [name for name in args.only if name in WIRES[wire]]
    if skipped := [name for name in args.only if name not in names]:
        print(f"Skipped on {wire}: {', '.join(skipped)}", file=sys.stderr)
    pythons = {n: args.python.get(n) or interpreter(n, wire, args.cache) for n in names}
    if sys.executable in pythons.values():
        compile_bytecode()
    results: dict[str, Samples] = {name: {} for name in pythons}
    failed: set[tuple[str, str]] = set()
    # Contenders take turns, so a busy spell on the machine is spread over all of them.
    jobs = [(n, w) for _ in range(args.repeat) for w in args.workloads for n in pythons]
    command = [sys.executable, "-B", str(HERE / "server.py"), wire]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        try:
            assert server.stdout
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            if wire in ("chat", "responses"):  # the other SDKs add a version themselves
                url += "/v1"
            credentials = fake_credentials(wire, url, Path(folder))
            for name, workload in jobs:
                if (name, workload) in failed or not takes_part(name, workload):
                    continue
                try:
                    figures = measure(pythons[name], name, workload, url, wire, credentials)
                except RuntimeError as error:
                    failed.add((name, workload))
                    print(f"FAILED {name} {workload}: {error}", file=sys.stderr)
                    continue
                shown = " ".join(f"{key}={value:.4g}" for key, value in figures.items())
                print(name, shown, file=sys.stderr)
                for key, value in figures.items():
                    results[name].setdefault(key, []).append(round(value, 3))
                if args.json:
                    args.json.write_text(json.dumps(results) + "\n")
        finally:
            server.terminate()
    print(table(results, [column for w in args.workloads for column in COLUMNS[w]]))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
