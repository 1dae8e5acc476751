import os
import signal
import subprocess
import sysconfig
from pathlib import Path

import pytest


class Command:
    """The installed `cyclops`, as a real process whose model is the scripted server."""

    def __init__(self, server, folder):
        self.folder = folder
        self.started = []
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("CYCLOPS_", "OPENAI_")) and not name.endswith("_API_KEY")
        } | {"CYCLOPS_MODEL": "openai/m", "OPENAI_BASE_URL": server.url}

    def start(self, *arguments, env=None, **options):
        """A value of None in `env` removes that variable."""
        variables = {k: v for k, v in (self.env | (env or {})).items() if v is not None}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [Path(sysconfig.get_path("scripts"), "cyclops"), *arguments],
            env=variables,
            cwd=self.folder,
            # A test run in the background would pass on its ignoring of Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **streams | options,
        )
        self.started.append(process)
        return process

    def __call__(self, *arguments, stdin=b"", env=None):
        process = self.start(*arguments, env=env)
        out, err = process.communicate(stdin, timeout=60)
        return subprocess.CompletedProcess(
            arguments, process.returncode, out.decode(), err.decode()
        )


@pytest.fixture
def cyclops(server, tmp_path):
    command = Command(server, tmp_path)
    yield command
    for process in command.started:
        with process:
            process.kill()
