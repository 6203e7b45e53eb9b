"""Runs a PostgreSQL server of the caller's own, on loopback and in a temporary folder."""

import os
import pwd
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

USER = "millrace"
PASSWORD = "not-for-the-log"
PATIENCE = 60.0


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self):
        self._temporary = tempfile.TemporaryDirectory(prefix="millrace-postgres-")
        self._folder = Path(self._temporary.name)
        self._programs = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
        self._process = None
        self._options = {"cwd": self._folder}
        if os.geteuid() == 0:  # which PostgreSQL refuses to run as
            account = pwd.getpwnam("postgres")
            os.chown(self._folder, account.pw_uid, account.pw_gid)
            self._options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        self.port = free_port()
        self.uri = self.uri_through(self.port)

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        command = [self._programs / "initdb", "--no-sync", "--no-locale", "--auth=scram-sha-256"]
        command += [f"--username={USER}", "--pwfile=password", "data"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._options)
        self.start()
        return self

    def __exit__(self, *exception):
        if self._process:
            self.stop(signal.SIGQUIT)
        self._temporary.cleanup()

    @staticmethod
    def uri_through(port):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port}/postgres"

    def start(self):
        log = self._folder / "log"
        command = [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-k", ""]
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [*command, "-p", str(self.port)], stderr=output, **self._options
            )
        deadline = time.monotonic() + PATIENCE
        while "ready to accept connections" not in log.read_text():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")
            time.sleep(0.05)

    def stop(self, number=signal.SIGINT):
        """SIGINT is an orderly stop. SIGQUIT is a crash, which the next start recovers from."""
        self._process.send_signal(number)
        self._process.wait(PATIENCE)
        self._process = None
