#!/usr/bin/python3 -B
"""Connects many MQTT devices, each with its own topic and wildcard filter, and prints their cost.

It compares 1,000 devices with 100,000, or with as many as the descriptor limit allows. The broker
has a memoryLimit of 2560MiB, since subscriptions and topics count against that.
A fault gives status 1. A missed target only says so.
"""

import argparse
import resource
import socket
import sys
from contextlib import ExitStack
from dataclasses import dataclass

import probe
import servers
from servers import BenchError, Server

MOST_BYTES = 12 * 1024
MOST_GROWTH = 1.5
SPARE_DESCRIPTORS = 100
DEVICES_PER_ADDRESS = 10_000  # well within the ports that one address has
TOGETHER = 50
BODY = b"x" * 100


def counted(text: str) -> bytes:
    return len(text).to_bytes(2, "big") + text.encode()


def packet(first: int, rest: bytes) -> bytes:
    assert len(rest) < 128
    return bytes([first, len(rest)]) + rest


class Device:
    def __init__(self, server: Server, number: int, kept: bool, stack: ExitStack) -> None:
        self.socket = stack.enter_context(socket.socket())
        self.socket.settimeout(servers.PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.bind((f"127.0.0.{2 + number // DEVICES_PER_ADDRESS}", 0))
        self.socket.connect((servers.HOST, server.mqtt_port))
        self.qos = int(kept)
        self.topic = counted(f"device/{number}/state")
        self.last_id = 0
        flags = b"\4\0\0\0" if kept else b"\4\2\0\0"
        hello = packet(0x10, counted("MQTT") + flags + counted(f"device{number}"))
        wanted = counted(f"device/{number}/#") + bytes([self.qos])
        self.socket.sendall(hello + packet(0x82, b"\0\1" + wanted))

    def expect(self, *choices: bytes) -> None:
        got, size = b"", len(choices[0])
        while len(got) < size and (more := self.socket.recv(size - len(got))):
            got += more
        if got not in choices:
            raise BenchError(f"a device got {got!r}, and not {choices[0]!r}")

    def publish(self) -> None:
        """The broker numbers its packets as the device does, so the message returns unchanged."""
        self.last_id = self.last_id % 0xFFFF + 1
        packet_id = self.last_id.to_bytes(2, "big") * self.qos
        self.message = packet(0x30 | self.qos << 1, self.topic + packet_id + BODY)
        self.ack = packet(0x40, packet_id) * self.qos
        self.socket.sendall(self.message)

    def receive(self) -> None:
        self.expect(self.ack + self.message, self.message + self.ack)
        if self.ack:
            self.socket.sendall(self.ack)


def connect(server: Server, count: int, kept: bool, stack: ExitStack) -> list[Device]:
    devices: list[Device] = []
    for first in range(0, count, TOGETHER):
        numbers = range(first, min(first + TOGETHER, count))
        devices += (Device(server, number, kept, stack) for number in numbers)
        for device in devices[first:]:
            device.expect(packet(0x20, b"\0\0") + packet(0x90, bytes([0, 1, device.qos])))
    return devices


def exchange(devices: list[Device]) -> None:
    """Each device publishes once, and gets its own message back."""
    for first in range(0, len(devices), TOGETHER):
        some = devices[first : first + TOGETHER]
        for device in some:
            device.publish()
        for device in some:
            device.receive()


@dataclass
class Cost:
    bytes_each: float
    microseconds: float  # of CPU time for a message


def measure(count: int, options: argparse.Namespace) -> Cost:
    broker = servers.millraced(options.build, settings="memoryLimit: 2560MiB\n", mqtt=True)
    with broker as server, ExitStack() as stack:
        empty = probe.memory(server)
        devices = connect(server, count, options.kept, stack)
        exchange(devices)  # which makes their topics
        rounds, before = max(1, options.messages // count), probe.cpu_seconds(server)
        for _ in range(rounds):
            exchange(devices)
        seconds = probe.cpu_seconds(server) - before
        used = probe.memory(server) - empty
    return Cost(used / count, 1e6 * seconds / (rounds * count))


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    servers.add_build_flag(parser)
    parser.add_argument("--few", type=int, default=1000, help="devices (1,000)")
    parser.add_argument("--many", type=int, default=100_000, help="devices (100,000)")
    parser.add_argument("--messages", type=int, default=200_000, help="to time (200,000)")
    parser.add_argument("--kept", action="store_true", help="kept sessions at QoS 1, not QoS 0")
    options = parser.parse_args()
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    counts = [min(count, limit - SPARE_DESCRIPTORS) for count in (options.few, options.many)]
    if min(counts) < 1:
        parser.error("--few and --many must be at least 1")
    try:
        few, many = costs = [measure(count, options) for count in counts]
    except (BenchError, OSError) as error:
        print(error, file=sys.stderr)
        return 1

    print("| Devices | KiB each | CPU µs a message |\n|---|---|---|")
    for count, cost in zip(counts, costs, strict=True):
        print(f"| {count:,} | {cost.bytes_each / 1024:.1f} | {cost.microseconds:.1f} |")
    growth = many.microseconds / few.microseconds
    print(f"\nAt most {MOST_BYTES // 1024} KiB each: {verdict(many.bytes_each <= MOST_BYTES)}.")
    print(f"Growth {growth:.2f}, at most {MOST_GROWTH}: {verdict(growth <= MOST_GROWTH)}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
