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

_RELATIONS = "FROM pg_class WHERE relnamespace = 'public'::regnamespace"


class _ReusableDatabase:
    def __init__(self, url):
        import psycopg

        from cyclops.memory import open_store

        open_store(url).close()
        self.url, self._connection = url, psycopg.connect(url, autocommit=True)
        self._run, self.close = self._connection.execute, self._connection.close
        self._run("CREATE TEMPORARY TABLE first_schema AS TABLE cyclops_schema")
        self._tables = [
            name for (name,) in self._run(f"SELECT relname {_RELATIONS} AND relkind = 'r'")
        ]
        self._definitions = self._read_definitions()

    def is_unchanged(self):
        """False once a test has altered a table, or restarted the server."""
        import psycopg

        try:
            return self._read_definitions() == self._definitions
        except psycopg.OperationalError:
            return False

    def is_in_use(self):
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        return bool(self._run(f"SELECT 1 FROM pg_stat_activity WHERE {others}").fetchall())

    def empty(self):
        self._run(
            "".join(f"DELETE FROM {table}; " for table in self._tables)
            + "INSERT INTO cyclops_schema TABLE first_schema; "
            + f"SELECT setval(oid, 1, false) {_RELATIONS} AND relkind = 'S'"
        )

    def _read_definitions(self):
        # A row's xmin is the transaction that last wrote it.
        return self._run(f"SELECT oid, xmin {_RELATIONS} ORDER BY oid").fetchall()


class Postgres:
    def __init__(self, pg_ctl=None):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
        self._pg_ctl = pg_ctl or (str(debian[-1]) if debian else require("pg_ctl"))

    def __enter__(self):
        self._user = "nobody" if os.geteuid() == 0 else None  # The server refuses to be root.
        self._folder, self._numbers = tempfile.mkdtemp(prefix="cyclops-pg-"), itertools.count()
        if self._user:
            shutil.chown(self._folder, self._user)
        self.port, self._returned = free_port(), []
        self._control("initdb", "-o", "-U cyclops -A trust -E UTF8 --no-locale --no-sync")
        self.start()
        return self

    def start(self):
        # No test cuts the power, so waiting for the disk (which -F turns off) would prove nothing.
        self._control("start", "-o", f"-F -p {self.port} -h 127.0.0.1 -k {self._folder}")

    def stop(self):
        self._control("stop", "-m", "fast")

    def __exit__(self, *_):
        for database in self._returned:
            database.close()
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
    def empty_store(self):
        """The URL of a database that has Cyclops's tables, as a first `open_store` leaves them.

        Making the tables takes longer than most tests, so a database is emptied and lent again.
        """
        database = self._reclaim() or _ReusableDatabase(self.new_database())
        try:
            yield database.url
        finally:
            self._returned.append(database)

    def _reclaim(self):
        for database in self._returned.copy():
            if not database.is_unchanged():
                self._returned.remove(database)
                database.close()
            elif not database.is_in_use():
                self._returned.remove(database)
                database.empty()
                return database
        return None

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
