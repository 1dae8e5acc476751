"""Naming this process, so that another on the same machine can tell at once that it has ended."""

import hashlib
import os
import socket
import uuid
from pathlib import Path


def this_process() -> str:
    return f"{_pid_space() or uuid.uuid4().hex[:12]}:{os.getpid()}:{_started_at(os.getpid())}"


def has_ended(process: str) -> bool:
    """False where that cannot be told from here, as for another machine or container."""
    space, _, rest = process.partition(":")
    if space != _pid_space():
        return False
    pid, started_at = rest.split(":")
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return _started_at(int(pid)) not in (started_at, None)


def _pid_space() -> str | None:
    """The same for all processes that see the same process ids. Only Linux tells."""
    try:
        if Path("/proc/self").readlink().name != str(os.getpid()):
            return None  # /proc belongs to another namespace.
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        namespace = Path("/proc/self/ns/pid").readlink()
    except OSError:
        return None
    # Machines that were restored from one snapshot share a boot id, but rarely a name.
    return hashlib.sha256(f"{boot} {namespace} {socket.gethostname()}".encode()).hexdigest()[:12]


def _started_at(pid: int) -> str | None:
    """It tells a process from a later one with the same id."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return "ended" if state == b"Z" else fields[18].decode()
