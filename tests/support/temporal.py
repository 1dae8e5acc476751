"""A real Temporal dev server on loopback, and worker processes for it."""

import os
import subprocess
import sys
import time

from support.programs import free_port, require


class Temporal:
    def __enter__(self):
        program, port = require("temporal"), free_port()
        self.address = f"127.0.0.1:{port}"
        options = f"--headless --ip 127.0.0.1 --port {port} --log-level never".split()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._server = subprocess.Popen([program, "server", "start-dev", *options], **quiet)
        self._workers = []
        ready = [program, "operator", "namespace", "describe", "-n", "default"]
        while subprocess.run([*ready, "--address", self.address], **quiet).returncode:
            assert self._server.poll() is None, "The Temporal dev server did not start."
            time.sleep(0.1)
        return self

    def __exit__(self, *_):
        self.kill_workers()
        self._server.kill()
        self._server.wait()

    def start_worker(self, agents, *options, cwd, **variables):
        """`cyclops worker`, once it is serving."""
        worker = subprocess.Popen(
            [sys.executable, "-m", "cyclops.cli", "worker", agents, *options],
            cwd=cwd,
            env=os.environ | {"TEMPORAL_ADDRESS": self.address} | variables,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._workers.append(worker)
        assert worker.stdout.readline().startswith("Serving")
        return worker

    def kill_workers(self):
        while self._workers:
            worker = self._workers.pop()
            worker.kill()
            worker.communicate()
