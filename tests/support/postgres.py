"""A real PostgreSQL server in a temporary folder, on loopback."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from support.programs import free_port, require


class Postgres:
    def __init__(self, pg_ctl=None):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
        self._pg_ctl = pg_ctl or (str(debian[-1]) if debian else require("pg_ctl"))

    def __enter__(self):
        self._user = "nobody" if os.geteuid() == 0 else None  # The server refuses to be root.
        self._folder, self._numbers = tempfile.mkdtemp(prefix="cyclops-pg-"), itertools.count()
        if self._user:
            shutil.chown(self._folder, self._user)
        self.port = free_port()
        self._control("initdb", "-o", "-U cyclops -A trust -E UTF8 --no-locale --no-sync")
        self.start()
        return self

    def start(self):
        # No test cuts the power, so waiting for the disk (which -F turns off) would prove nothing.
        self._control("start", "-o", f"-F -p {self.port} -h 127.0.0.1 -k {self._folder}")

    def stop(self):
        self._control("stop", "-m", "fast")

    def __exit__(self, *_):
        self._control("stop", "-m", "immediate")
        shutil.rmtree(self._folder)

    def restart(self):
        self._control("restart", "-m", "fast")

    def new_database(self):
        import psycopg

        name, server = f"db{next(self._numbers)}", f"postgresql://cyclops@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    @contextlib.contextmanager
    def behind_pgbouncer(self, url):
        """The URL through PgBouncer in transaction mode, with one server connection for all."""
        port, settings = free_port(), Path(self._folder, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=cyclops\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        with subprocess.Popen([require("pgbouncer"), "-q", settings], user=self._user) as pooler:
            try:
                while True:
                    with socket.socket() as probe:
                        if not probe.connect_ex(("127.0.0.1", port)):
                            break
                    assert pooler.poll() is None, "PgBouncer did not start."
                    time.sleep(0.02)
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                pooler.kill()

    def _control(self, *arguments):
        command = [self._pg_ctl, "-s", "-D", "data", "-l", "log", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True)
