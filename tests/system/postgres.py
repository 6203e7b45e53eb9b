"""Runs a PostgreSQL server of the caller's own, on loopback and in a temporary folder."""

import os
import pwd
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

USER = "millrace"
PASSWORD = "not-for-the-log"
PATIENCE = 60.0


@contextmanager
def reserved_port():
    """A port that a server may listen on, and that nothing else is given while it is down."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


class Server:
    def __init__(self):
        self._resources = ExitStack()
        temporary = tempfile.TemporaryDirectory(prefix="millrace-postgres-")
        self._folder = Path(self._resources.enter_context(temporary))
        self._programs = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
        self._process = None
        self._options = {"cwd": self._folder}
        if os.geteuid() == 0:  # which PostgreSQL refuses to run as
            account = pwd.getpwnam("postgres")
            os.chown(self._folder, account.pw_uid, account.pw_gid)
            self._options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        self.port = self._resources.enter_context(reserved_port())
        self.uri = f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/postgres"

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
        self._resources.close()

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

    def sql(self, statement):
        command = [self._programs / "psql", "-XAtqc", statement, self.uri]
        return subprocess.check_output(command, text=True).strip()

    @contextmanager
    def silent(self):
        """Freezes the session of the one broker that holds a store."""
        query = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted"
        session = int(self.sql(query))
        os.kill(session, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(session, signal.SIGCONT)

    def stop(self, number=signal.SIGINT):
        """SIGINT is an orderly stop. SIGQUIT is a crash, which the next start recovers from."""
        self._process.send_signal(number)
        self._process.wait(PATIENCE)
        self._process = None
