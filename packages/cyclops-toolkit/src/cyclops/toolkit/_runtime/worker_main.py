"""The program that a worker process runs. It can import only the standard library."""

import json
import os
import signal
import sys
from collections.abc import Callable
from importlib import import_module
from typing import IO, Any

_HEADER_BYTES = 8
_GRACE_SECONDS = 0.25
_LONGEST_TIMER_SECONDS = 1_000_000
_PR_SET_PDEATHSIG = 1


def send(pipe: IO[bytes], message: bytes) -> None:
    rest = memoryview(len(message).to_bytes(_HEADER_BYTES) + message)
    while rest:
        rest = rest[pipe.write(rest) :]


def receive(pipe: IO[bytes], max_bytes: int = sys.maxsize) -> bytearray:
    size = int.from_bytes(_read(pipe, _HEADER_BYTES))
    if size > max_bytes:
        raise OverflowError
    return _read(pipe, size)


def _read(pipe: IO[bytes], size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (chunk := pipe.read(min(size - len(data), 1 << 16))):
            raise EOFError("the process ended")
        data += chunk
    return data


def _confine(memory_bytes: int) -> None:
    os.environ.clear()
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    if sys.platform == "linux":
        import ctypes

        # A parent that died before this line is noticed when the first reply cannot be sent.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        with open("/proc/self/statm") as sizes:  # noqa: PTH123 (pathlib is slow to import)
            cap = int(sizes.read().split()[0]) * resource.getpagesize() + memory_bytes
        inherited = resource.getrlimit(resource.RLIMIT_AS)[1]
        cap = cap if inherited == resource.RLIM_INFINITY else min(cap, inherited)
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))


def _die_in(seconds: float) -> None:
    """End this process after `seconds`, even if the GIL is held. 0 cancels that."""
    if sys.platform == "win32":
        import faulthandler

        faulthandler.cancel_dump_traceback_later()
        if seconds:
            faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        signal.setitimer(signal.ITIMER_REAL, seconds)


def _answer(handle: Callable[[Any], object], message: bytearray) -> bytes:
    seconds, request = json.loads(message)
    _die_in(min(seconds + _GRACE_SECONDS, _LONGEST_TIMER_SECONDS))
    reply = json.dumps(["value", handle(request)]).encode()
    _die_in(0)
    return reply


def _main(memory_bytes: str, script: str, *arguments: str) -> None:
    with open(0, "rb", buffering=0) as requests, open(1, "wb", buffering=0) as replies:
        try:
            _confine(int(memory_bytes))
            folder, name = os.path.split(script)
            sys.path.append(folder)
            handle = import_module(name.removesuffix(".py")).start(*arguments)
            send(replies, b'["value", null]')
            while True:
                send(replies, _answer(handle, receive(requests)))
        except MemoryError:
            send(replies, b'["memory", null]')
        except Exception as error:
            send(replies, json.dumps(["failure", f"{type(error).__name__}: {error}"]).encode())


if __name__ == "__main__":
    _main(*sys.argv[1:])
