import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".tools"


def require(program):
    """The program's path. Without it the test is skipped, which fails in CI."""
    found = shutil.which(program) or shutil.which(program, path=f"{TOOLS}/conda/bin:/usr/sbin")
    return found or pytest.skip(f"{program} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start_python(code, *arguments, **options):
    """Another process, whose output can be read as text."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
