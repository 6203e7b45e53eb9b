"""What the raw-socket STOMP and MQTT clients share: bounded reads, checks and a case runner."""

import socket
import sys
import time
import traceback
from collections import deque

PATIENCE = 60.0  # seconds allowed for something that must happen
QUIET = 0.5  # seconds of watching for something that must not happen
WORKERS = 64


class Failure(Exception):
    """The broker did something a client cannot accept."""


def check(condition, cause):
    if not condition:
        raise Failure(cause)


def equal(got, wanted, what="value"):
    check(got == wanted, f"{what}: got {got!r:.300}, wanted {wanted!r:.300}")


def numbers(*bounds):
    return [str(n) for n in range(*bounds)]


class Connection:
    """A socket to 127.0.0.1. Messages wait in an inbox while replies are awaited.

    A protocol's client adds `parse`, which takes one whole frame from the buffer if there is one,
    `poll`, which gives the next message or None, and `bodies`, which gives messages as text.
    """

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.closed = False
        self.buffer = bytearray()
        self.inbox = deque()

    def write(self, data):
        self.socket.settimeout(PATIENCE)
        self.socket.sendall(data)

    def fill(self, deadline):
        """Reads more bytes; false at the deadline or at the end of the stream."""
        left = deadline - time.monotonic()
        if self.closed or left <= 0:
            return False
        self.socket.settimeout(left)
        try:
            data = self.socket.recv(1 << 18)
        except TimeoutError:
            return False
        except ConnectionError:
            data = b""
        self.buffer += data
        self.closed = not data
        return bool(data)

    def read(self, seconds=PATIENCE):
        """The next frame of any kind, or None."""
        deadline = time.monotonic() + seconds
        while not (frame := self.parse()):
            if not self.fill(deadline):
                return None
        return frame

    def silence(self):
        return "connection closed" if self.closed else "timed out"

    def drop(self):
        """Closes the socket without DISCONNECT."""
        self.socket.close()

    def take(self, count, **options):
        """The next count messages. The options are those of `poll`."""
        messages, deadline = [], time.monotonic() + PATIENCE
        while len(messages) < count:
            message = self.poll(deadline - time.monotonic(), **options)
            if not message:
                got = f"{len(messages)} of {count} messages {self.bodies(messages[:10])!r:.200}"
                raise Failure(f"got {got}: {self.silence()}")
            messages.append(message)
        return messages

    def message(self, **options):
        return self.take(1, **options)[0]

    def quiet(self, seconds=QUIET):
        """Nothing arrives for a while, and the connection stays open."""
        if message := self.poll(seconds):
            raise Failure(f"unexpected message {self.bodies([message])!r:.200}")
        check(not self.closed, "the broker closed the connection")

    def gets(self, texts, ordered=True):
        """Exactly these bodies arrive, and no more."""
        messages = self.take(len(texts))
        arrange = list if ordered else sorted
        equal(arrange(self.bodies(messages)), arrange(texts), "bodies")
        self.quiet()
        return messages


def run_case(function, scene, label=""):
    """Runs one case and tidies its scene; returns why it failed, or None."""
    try:
        function(scene)
        return None
    except Exception as error:
        line = traceback.extract_tb(error.__traceback__)[1].lineno
        cause = error if isinstance(error, Failure) else repr(error)
        return f"FAIL {function.__name__}{label} (line {line}): {cause}"
    finally:
        scene.tidy()


def run_from_command_line(run):
    """Returns a suite's exit status.

    `run(port, is_chosen)` runs the cases whose names are chosen. For each run it yields the case
    and what run_case returned.
    """
    if len(sys.argv) < 2 or not sys.argv[1].isdigit():
        print(f"usage: {sys.argv[0]} PORT [NAME_SUBSTRING...]", file=sys.stderr)
        return 2
    parts = sys.argv[2:] or [""]
    chosen, failed = set(), set()
    for case, report in run(int(sys.argv[1]), lambda name: any(part in name for part in parts)):
        chosen.add(case)
        if report:
            failed.add(case)
            print(report, flush=True)
    if not chosen:
        print("no case has such a name", file=sys.stderr)
        return 2
    print(f"{len(chosen) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed else 0
