"""Forks the command from one process that has imported it: imports are most of a short run's time.

`fork_server.py SOCKET` serves until its stdin closes. `fork_server.py SOCKET PROGRAM ARGUMENTS...`
stands in for the command: it hands over its streams, folder and variables, and exits as that does.
"""

import json
import os
import select
import signal
import socket
import sys

PRELOADED = [
    *(
        f"cyclops.cli.{name}"
        for name in (
            "_app",
            "_chat.chat",
            "_config.settings_files",
            "_fix.delivery",
            "_sessions.pause",
            "_sessions.replay",
            "_sessions.undo",
        )
    ),
    *(f"cyclops.tools.{name}" for name in ("data", "sandbox", "web")),
    *("cyclops.core._models.adapters.chat.direct", "cyclops.mcp", "cyclops.memory"),
]


def stand_in(address, *words):
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(address)
        socket.send_fds(link, [b"\n"], [0, 1, 2])
        link.sendall(json.dumps([words, os.getcwd(), dict(os.environ)]).encode() + b"\n")  # noqa: PTH109
        os.closerange(0, 3)
        os._exit(int(link.makefile().readline()))


def serve(address):
    """Returns in each process that is to run the command, with what its stand-in sent."""
    import gc
    from importlib import import_module

    for name in PRELOADED:
        import_module(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("Ready.", flush=True)
        while 0 not in select.select([0, listener], [], [])[0]:
            with listener.accept()[0] as link:
                if not os.fork():
                    listener.close()
                    return fork_command(link)
    os._exit(0)


def fork_command(link):
    """The parent reports how the command ended, and kills it if its stand-in goes first."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _, streams, *_ = socket.recv_fds(link, 1, 3)
    with link.makefile() as lines:
        request = json.loads(lines.readline())
    has_ended, held_by_command = os.pipe()
    if not (pid := os.fork()):
        os.close(has_ended)
        return streams, *request
    for stream in [*streams, held_by_command]:
        os.close(stream)
    if link in select.select([link, has_ended], [], [])[0]:
        os.kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        link.sendall(b"%d\n" % (code if code >= 0 else 128 - code))
    finally:
        os._exit(0)


def run_command(streams, words, folder, variables):
    import fcntl
    import termios

    from cyclops.cli._app import main

    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.setsid()
    if os.isatty(2):
        fcntl.ioctl(2, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv, sys.path[:0] = words, variables["PYTHONPATH"].split(os.pathsep)
    main()


if __name__ == "__main__":
    if sys.argv[2:]:
        stand_in(*sys.argv[1:])
    run_command(*serve(sys.argv[1]))
