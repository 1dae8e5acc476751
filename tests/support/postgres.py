"""A real PostgreSQL server in a temporary folder, on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.programs import free_port, require


class Postgres:
    def __enter__(self):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
        self._pg_ctl = str(debian[-1]) if debian else require("pg_ctl")
        self._user = "nobody" if os.geteuid() == 0 else None  # The server refuses to be root.
        self._folder, self._numbers = tempfile.mkdtemp(prefix="cyclops-pg-"), itertools.count()
        if self._user:
            shutil.chown(self._folder, self._user)
        self.port = free_port()
        self._control("initdb", "-o", "-U cyclops -A trust -E UTF8 --no-locale --no-sync")
        self._control("start", "-o", f"-p {self.port} -h 127.0.0.1 -k {self._folder}")
        return self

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

    def _control(self, *arguments):
        command = [self._pg_ctl, "-s", "-D", "data", "-l", "log", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True)
