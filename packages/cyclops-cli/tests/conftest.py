import fcntl
import os
import pty
import select
import shutil
import signal
import subprocess
import sysconfig
import termios
import time
from pathlib import Path

import pyte
import pytest

from support.programs import forked_python, require

PROGRAM = Path(sysconfig.get_path("scripts"), "cyclops")


class Terminal:
    """A process on a real pty, seen through a terminal emulator."""

    def __init__(self, command, arguments, piped, columns, forked):
        self._keys, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, columns))
        self._screen = pyte.HistoryScreen(columns, 24, history=10_000)
        self._emulator, self.raw = pyte.ByteStream(self._screen), b""

        def take_terminal():
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            fcntl.ioctl(2, termios.TIOCSCTTY, 0)

        self.process = command.start(
            *arguments,
            forked=forked,
            env={"TERM": "xterm-256color", "COLUMNS": None, "LINES": None, "NO_COLOR": None},
            stdin=theirs if piped is None else subprocess.PIPE,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=None if forked else take_terminal,
        )
        os.close(theirs)
        if piped is not None:
            with self.process.stdin as stdin:
                stdin.write(piped)

    @property
    def text(self):
        """The screen, with what has scrolled off it."""
        columns = range(self._screen.columns)
        gone = ["".join(row[x].data for x in columns) for row in self._screen.history.top]
        return "\n".join(line.rstrip() for line in [*gone, *self._screen.display]).rstrip()

    def type(self, keys):
        os.write(self._keys, keys.encode())

    def wait_until(self, holds):
        deadline = time.monotonic() + 30
        while not holds(self.text):
            assert time.monotonic() < deadline and self._read(), self.text

    def wait_for(self, text):
        self.wait_until(lambda shown: text in shown)

    def wait_for_prompt(self):
        self.wait_until(lambda shown: shown.endswith("\nyou:"))

    def exit_code(self):
        while self._read():
            pass
        return self.process.wait(30)

    def close(self):
        os.close(self._keys)

    def _read(self):
        if not select.select([self._keys], [], [], 0.1)[0]:
            return True
        try:
            data = os.read(self._keys, 2**16)
        except OSError:  # Linux's way of saying that the other side has closed.
            return False
        self.raw += data
        self._emulator.feed(data)
        return bool(data)


class Command:
    """`cyclops` as a real process, whose model is the scripted server.

    `start` runs the installed program. Calls and terminals use the fork server, unless told not to.
    """

    def __init__(self, server, folder):
        self.folder = folder
        self.started, self.terminals = [], []
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("CYCLOPS_", "OPENAI_")) and not name.endswith("_API_KEY")
        } | {"CYCLOPS_MODEL": "openai/m", "OPENAI_BASE_URL": server.url}
        self.env |= {"XDG_DATA_HOME": str(folder / "data"), "PYTHONPATH": str(folder / "site")}
        self.env["CYCLOPS_LOCAL_THREADS"] = "1"  # On busy cores, its threads wait for each other.
        self.env["XDG_CONFIG_HOME"] = str(folder / "config")
        self.env["UV_RUN_RECURSION_DEPTH"] = "1"  # As under `uv run`, however pytest was started.
        (tools := folder / "site" / "programs").mkdir(parents=True)
        (tools / "bwrap").symlink_to(require("bwrap"))
        self.env["PATH"] += f"{os.pathsep}{tools}"
        metadata = folder / "site" / "mail-1.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: mail\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text("[cyclops.packs]\nmail = mail_pack:tools\n")
        shutil.copy(Path(__file__).with_name("mail_pack.py"), metadata.parent)

    @property
    def sent(self):
        """What the `send` tool has sent."""
        path = self.folder / "sent.txt"
        return path.read_text().splitlines() if path.exists() else []

    def on_terminal(self, *arguments, piped=None, columns=100, forked=True):
        self.terminals.append(Terminal(self, arguments, piped, columns, forked))
        return self.terminals[-1]

    def start(self, *arguments, env=None, forked=False, **options):
        """A value of None in `env` removes that variable."""
        variables = {k: v for k, v in (self.env | (env or {})).items() if v is not None}
        defaults = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        if not forked:  # A test run in the background would pass on its ignoring of Ctrl-C.
            defaults["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        process = subprocess.Popen(
            [*(forked_python() if forked else ()), PROGRAM, *arguments],
            env=variables,
            **defaults | {"cwd": self.folder} | options,
        )
        self.started.append(process)
        return process

    def __call__(self, *arguments, stdin=b"", env=None, forked=True):
        process = self.start(*arguments, env=env, forked=forked)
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
    for terminal in command.terminals:
        terminal.close()
