"""What the footprint benchmarks see a broker with: a small STOMP client, and /proc."""

import ctypes
import os
import re
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType

from servers import HOST, PATIENCE, BenchError, Server

MIB = 2**20


def frame(command: str, *headers: str, body: bytes = b"") -> bytes:
    """A body must hold no NUL."""
    return "\n".join([command, *headers, "\n"]).encode() + body + b"\0"


@dataclass
class Frame:
    head: bytes
    body: bytes

    @property
    def ack_id(self) -> str:
        """The header with which an ACK or NACK names this message."""
        return "id:" + self.head.partition(b"\nack:")[2].partition(b"\n")[0].decode()


class Client:
    def __init__(self, server: Server, *headers: str) -> None:
        self.socket = socket.create_connection((HOST, server.port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._frames: list[bytes] = []  # whole ones, the next last
        self._rest = b""
        self.send("CONNECT", "accept-version:1.2", "host:/", *headers)
        self.expect(b"CONNECTED")

    def __enter__(self) -> "Client":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.socket.close()

    def send(self, command: str, *headers: str, body: bytes = b"") -> None:
        self.socket.sendall(frame(command, *headers, body=body))

    def confirm(self, command: str, *headers: str, body: bytes = b"") -> None:
        self.send(command, *headers, "receipt:r", body=body)
        self.expect(b"RECEIPT")

    def subscribe(self, destination: str, *headers: str) -> None:
        self.confirm("SUBSCRIBE", f"destination:{destination}", "id:0", *headers)

    def expect(self, command: bytes = b"MESSAGE") -> Frame:
        while not self._frames:
            if not (data := self.socket.recv(256 * 1024)):
                raise BenchError("the broker closed the connection")
            *self._frames, self._rest = (self._rest + data).split(b"\0")
            self._frames.reverse()
        head, _, body = self._frames.pop().lstrip(b"\n").partition(b"\n\n")
        if not head.startswith(command):
            raise BenchError(f"expected {command.decode()}, and got {head!r}")
        return Frame(head, body)

    def send_numbered(self, numbers: range, size: int, *headers: str) -> None:
        """Returns once the broker has confirmed the last."""
        head = frame("SEND", *headers)[:-1]
        self.socket.sendall(b"".join(b"%s%-*d\0" % (head, size, n) for n in numbers[:-1]))
        self.confirm("SEND", *headers, body=b"%-*d" % (size, numbers[-1]))

    def expect_numbered(self, numbers: range) -> list[Frame]:
        messages = [self.expect() for _ in numbers]
        for number, message in zip(numbers, messages, strict=True):
            if int(message.body[:20]) != number:
                raise BenchError(f"expected message {number}, and got {message.body[:20]!r}")
        return messages


def _field(status: Path, name: str) -> int:
    found = re.search(rf"^{name}:\s*(\d+)", status.read_text(), re.MULTILINE)
    if not found:
        raise BenchError("the broker has exited")
    return int(found[1])


def _folder(server: Server) -> Path:
    return Path("/proc", str(server.process.pid))


def memory(server: Server) -> int:
    return 1024 * _field(_folder(server) / "status", "VmRSS")


def peak_memory(server: Server) -> int:
    return 1024 * _field(_folder(server) / "status", "VmHWM")


def threads(server: Server) -> int:
    return _field(_folder(server) / "status", "Threads")


def descriptors(server: Server) -> int:
    return len(os.listdir(_folder(server) / "fd"))


def wake_ups(server: Server) -> int:
    tasks = _folder(server).glob("task/*/status")
    return sum(_field(status, "voluntary_ctxt_switches") for status in tasks)


def cpu_seconds(server: Server) -> float:
    """By the process's CPU clock, since /proc counts only in steps of 10 ms."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(server.process.pid, ctypes.byref(clock)) != 0:
        raise BenchError("the broker has exited")
    return time.clock_gettime(clock.value)


def folder_size(folder: Path) -> int:
    """The disk space in use, which leaves out the holes of a store that has given space back."""
    return sum(file.stat().st_blocks * 512 for file in folder.iterdir())
