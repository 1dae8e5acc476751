"""llama.cpp's server in a child process, where its logs and crashes cannot reach the program."""

import atexit
import contextlib
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Self

from cyclops.core import ConfigurationError, Endpoint, ProviderError

_DEFAULT_CONTEXT = 8192
_MAX_LOG_BYTES = 2**16


@dataclass(frozen=True)
class ServerSettings:
    context: int
    threads: int | None

    @classmethod
    def from_environment(cls) -> Self:
        return cls(
            _integer_from_environment("CYCLOPS_LOCAL_CONTEXT", 256, 2**21) or _DEFAULT_CONTEXT,
            _integer_from_environment("CYCLOPS_LOCAL_THREADS", 1, 512),
        )


class Server:
    """A running server. Making one blocks until the model is loaded. It ends with this program."""

    def __init__(self, weights: Path, settings: ServerSettings) -> None:
        key = secrets.token_urlsafe(32)
        child_settings = {"weights": str(weights), "key": key, **asdict(settings)}
        with tempfile.TemporaryFile() as log:
            self._process = process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("_child.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                # Ctrl-C aborts a run. The model stays loaded for the next one.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            atexit.register(self.stop)
            assert process.stdin and process.stdout
            # The key goes by pipe, since other users can read a command line.
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(json.dumps(child_settings).encode() + b"\n")
            with process.stdout:
                report = process.stdout.readline()
            if not report:
                self.stop()
                raise ProviderError(
                    f"Cannot load {weights}: {_first_error(log)}. Check that it is a whole GGUF "
                    "file of a chat model, and that it fits in memory."
                )
        summary = json.loads(report)
        self.endpoint = Endpoint(summary["url"], key, summary["supports_tools"], summary["context"])

    def is_running(self) -> bool:
        if self._process.poll() is None:
            return True
        self.stop()
        return False

    def stop(self) -> None:
        self._process.kill()  # It holds nothing to save.
        self._process.wait()
        if self._process.stdin:
            self._process.stdin.close()


def _first_error(log: IO[bytes]) -> str:
    log.seek(0)
    lines = log.read(_MAX_LOG_BYTES).decode(errors="replace").strip().splitlines()
    errors = [found[1] for line in lines if (found := re.match(r"(?:[\d.]+ )?E (.+)", line))]
    cause = errors[0] if errors else lines[-1] if lines else "the server was killed"
    return " ".join(cause.split()).rstrip(".")


def _integer_from_environment(variable: str, minimum: int, maximum: int) -> int | None:
    text = os.environ.get(variable, "").strip()
    if not text:
        return None
    with contextlib.suppress(ValueError):
        if minimum <= int(text) <= maximum:
            return int(text)
    raise ConfigurationError(
        f"{variable} must be a number from {minimum} to {maximum}, not {text!r}."
    )
