import atexit
import functools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".tools"
_VARIABLES = dict(os.environ)  # As they are before any test changes them.


def require(program):
    """The program's path. Without it the test is skipped, which fails in CI."""
    found = shutil.which(program) or shutil.which(program, path=f"{TOOLS}/conda/bin:/usr/sbin")
    return found or pytest.skip(f"{program} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@functools.cache
def forked_python():
    """The words to use for `sys.executable`, where a program need not start from nothing.

    The program finds Cyclops imported and skips the interpreter's teardown. Its process id is not
    that of the process that was started, and it outlives a SIGKILL of that process by a moment.
    """
    # The socket is not under pytest's folder, since that path may be too long for one.
    folder = tempfile.mkdtemp(prefix="cyclops-fork-")
    atexit.register(shutil.rmtree, folder)
    words = (str(Path(__file__).with_name("fork_server.py")), f"{folder}/socket")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    server = subprocess.Popen([sys.executable, "-P", *words], env=_VARIABLES, **pipes)
    atexit.register(server.communicate)
    assert server.stdout.readline() == b"Ready.\n", server.communicate()[0].decode()
    return (sys.executable, "-IS", *words)


def start_python(code, *arguments, forked=False, **options):
    """Another process, whose output can be read as text."""
    python = forked_python() if forked else [sys.executable]
    command = [*python, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
