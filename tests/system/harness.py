"""Runs millraced for black-box tests, on free loopback ports and a temporary data folder.

The programs come from the folder that MILLRACE_BIN names. A broker that exits uncleanly fails
its test and shows its log, which is how a sanitizer's report gets noticed.
"""

import os
import re
import subprocess
import tempfile
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from signal import SIGKILL, SIGTERM

import stomp_wire

PATIENCE = 60.0  # seconds; only there to end a hang
STOMP = "stomp://127.0.0.1:0"


def program(name):
    """The path of a built program, relative to the top of the build folder."""
    return str(Path(os.environ["MILLRACE_BIN"]).resolve() / name)


def eventually(condition, what):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return result


class Broker:
    """One millraced, which can be started again on the same data.

    settings is the text of its YAML file. data replaces the temporary data folder. args are
    further flags, prefix is a command to run it under, executable names another build of it, and
    popen goes to subprocess.Popen.
    """

    def __init__(
        self,
        settings="",
        listen=(STOMP,),
        data=None,
        args=(),
        prefix=(),
        executable="millraced",
        **popen,
    ):
        self._temporary = tempfile.TemporaryDirectory(prefix="millrace-")
        self.folder = Path(self._temporary.name)
        self.config = self.folder / "millrace.yaml"
        self.config.write_text(settings or "{}")
        self.data = data or self.folder / "data"
        self.listen = list(listen)
        self.args = list(args)
        self.process = None
        self.lines = []
        self._prefix = list(prefix)
        self._executable = executable
        self._popen = popen
        self._changed = threading.Condition()
        self._reader = None
        self._log_ended = False

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.close()

    def start(self, wait=True):
        """Starts with an empty log. Without wait, follow with wait_ready or wait_exit."""
        command = [*self._prefix, program(self._executable), "--config", self.config]
        command += ["--data", self.data, *self.args]
        for uri in self.listen:
            command += ["--listen", uri]
        self.lines, self._log_ended = [], False
        self.process = subprocess.Popen(
            command,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            **self._popen,
        )
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        return self.wait_ready() if wait else self

    def _read_log(self):
        with self.process.stdout as output:
            for line in output:
                with self._changed:
                    self.lines.append(line.decode(errors="replace").rstrip("\n"))
                    self._changed.notify_all()
        with self._changed:
            self._log_ended = True
            self._changed.notify_all()

    @property
    def log(self):
        with self._changed:
            return "\n".join(self.lines)

    def wait_log(self, pattern, count=1):
        """Waits until that many lines match the regular expression; returns the last match."""

        def matches():
            return [match for line in self.lines if (match := re.search(pattern, line))]

        with self._changed:
            self._changed.wait_for(lambda: self._log_ended or len(matches()) >= count, PATIENCE)
            found = matches()
        if len(found) < count:
            raise AssertionError(f"millraced did not log {pattern!r}:\n{self.log}")
        return found[count - 1]

    def wait_ready(self):
        self.wait_log(r"\bready$")
        return self

    def port_of(self, scheme):
        """The port of the first listener with this scheme; "http" gives the console's."""
        return int(self.wait_log(rf"\bon {re.escape(scheme)}://\S*?:(\d+)(?:[/?\s]|$)")[1])

    @property
    def port(self):
        return self.port_of("stomp")

    def signal(self, number):
        self.process.send_signal(number)

    def wait_exit(self):
        """Returns the exit status, once the log is complete."""
        try:
            status = self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
            raise AssertionError(f"millraced did not exit:\n{self.log}") from None
        finally:
            self._reader.join()
            self.process = None
        if re.search(r"Sanitizer|runtime error:", self.log):
            raise AssertionError(f"a sanitizer reported on millraced:\n{self.log}")
        return status

    def stop(self, number=SIGTERM):
        """Fails unless the broker exits as that signal should make it."""
        self.signal(number)
        status = self.wait_exit()
        if status != (-number if number == SIGKILL else 0):
            raise AssertionError(f"millraced exited with {status}:\n{self.log}")

    def kill(self):
        self.stop(SIGKILL)

    def restart(self, number=SIGTERM):
        """The ports change, unless `listen` names them."""
        self.stop(number)
        return self.start()

    def close(self):
        try:
            if self.process:
                self.stop()
        finally:
            self._temporary.cleanup()


class TestCase(unittest.TestCase):
    """Closes the brokers and connections that a test made."""

    def broker(self, *args, wait=True, **options):
        """A started Broker."""
        broker = Broker(*args, **options)
        self.addCleanup(broker.close)
        return broker.start(wait)

    def open(self, broker):
        """A stomp_wire.Client that has sent nothing yet."""
        client = stomp_wire.Client(broker.port)
        self.addCleanup(client.drop)
        return client

    def connect(self, broker, *args, **options):
        return self.open(broker).connect(*args, **options)

    def assert_peak_below(self, broker, size):
        """The most that it has had resident, unless a sanitizer's allocator takes far more."""
        status = Path(f"/proc/{broker.process.pid}/status").read_text()
        kib = {name: int(figure) for name, figure in re.findall(r"(Vm\w+):\s*(\d+)", status)}
        if kib["VmSize"] < 1 << 30:
            self.assertLess(kib["VmHWM"], size >> 10)

    def run_suite(self, suite, broker):
        """Runs the cases of a stomp_wire.Suite side by side."""
        self.assertTrue(suite.cases)
        port = broker.port
        with ThreadPoolExecutor(stomp_wire.WORKERS) as pool:
            reports = list(pool.map(lambda case: suite.attempt(case, port), suite.cases))
        if failures := [report for report in reports if report]:
            self.fail("\n".join([f"{len(failures)} of {len(reports)} cases failed", *failures]))


main = unittest.main
