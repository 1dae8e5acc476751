"""Forks Python programs from one process that has imported Cyclops, which is most of a short run.

`fork_server.py SOCKET` serves until its stdin closes. `fork_server.py SOCKET ARGUMENTS...` stands
in for `python ARGUMENTS...`: it hands over its streams, folder and variables, passes on SIGINT,
SIGTERM and SIGHUP, and ends as the program does. The arguments start with a file, `-c` or `-m`.
"""

import marshal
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
    *("cyclops.core._models.adapters.chat.direct", "cyclops.core.testing"),
    *("cyclops.mcp._client.client", "cyclops.mcp._server.server", "mcp.client", "mcp.server"),
    *("cyclops.memory", "cyclops.memory._database.postgres", "cyclops.runner"),
]


def stand_in(address, *words):
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(address)
        socket.send_fds(link, [b"\n"], [0, 1, 2])
        request = marshal.dumps([words, os.getcwd(), dict(os.environ)])  # noqa: PTH109
        link.sendall(b"%d\n%s" % (len(request), request))
        os.closerange(0, 3)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: link.send(bytes([number])))
        code = int(link.makefile().readline())
    if code < 0:
        if code != -signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code)


def preload():
    import gc
    from importlib import import_module

    from pydantic import BaseModel

    gc.disable()
    for name in PRELOADED:
        import_module(name)
    # Our models put off building their validators until their first use.
    models = BaseModel.__subclasses__()
    for model in models:
        models.extend(model.__subclasses__())
        if model.__module__.startswith("cyclops."):
            model.model_rebuild(raise_errors=False)
    gc.freeze()
    gc.enable()


def serve(address):
    """Returns in each process that is to run a program, with what its stand-in sent."""
    watchers = []
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("Ready.", flush=True)
        while 0 not in select.select([0, listener], [], [])[0]:
            with listener.accept()[0] as link:
                if not (pid := os.fork()):
                    listener.close()
                    return fork_program(link)
            watchers = [pid for pid in [*watchers, pid] if not os.waitpid(pid, os.WNOHANG)[0]]
    os._exit(0)


def fork_program(link):
    """The parent reports how the program ended, and kills it if its stand-in goes first."""
    _, streams, *_ = socket.recv_fds(link, 1, 3)
    with link.makefile("rb", buffering=0) as sent:
        size = int(sent.readline())
    request = marshal.loads(link.recv(size, socket.MSG_WAITALL))
    has_ended, held_by_program = os.pipe()
    if not (pid := os.fork()):
        os.close(has_ended)
        return streams, *request
    try:
        for stream in [*streams, held_by_program]:
            os.close(stream)
        while has_ended not in select.select([link, has_ended], [], [])[0]:
            (number,) = link.recv(1) or [signal.SIGKILL]
            os.kill(pid, number)
            if number == signal.SIGKILL:
                break
        link.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def run_program(streams, words, folder, variables):
    import fcntl
    import runpy
    import termios
    import types

    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.setsid()
    if os.isatty(2):
        fcntl.ioctl(2, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:0] = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
    if words[0] == "-c":
        sys.argv = ["-c", *words[2:]]
        sys.path.insert(0, "")
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(words[1], vars(module))
    elif words[0] == "-m":
        sys.argv = list(words[1:])
        sys.path.insert(0, folder)
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = list(words)
        sys.path.insert(0, os.path.dirname(os.path.abspath(words[0])))  # noqa: PTH100, PTH120
        runpy.run_path(words[0], run_name="__main__")


def main(address):
    import atexit

    codes = []

    @atexit.register
    def skip_teardown():
        """Runs after all other exit handlers. Freeing the modules takes longer than most runs."""
        if codes:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(*codes)

    preload()
    try:
        run_program(*serve(address))
    except SystemExit as ending:
        if isinstance(ending.code, int | None):
            codes.append(ending.code or 0)
        raise
    codes.append(0)


if __name__ == "__main__":
    if sys.argv[2:]:
        stand_in(*sys.argv[1:])
    main(sys.argv[1])
