#!/usr/bin/python3 -B
"""Measures Millrace beside ActiveMQ, RabbitMQ, NATS, Mosquitto, ZeroMQ and a byte relay.

The contenders of a row take turns, so that a change in the machine's speed meets them all alike.
A figure is the median of the rounds; in brackets is how far the least was below the most.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import results
import servers
from servers import BenchError, Server

JIT_WARM_UP = 8.0  # seconds of a row's own work, before a JVM's first trial of it


class Stage(ExitStack):
    """Starts each peer when a row first needs it, and stops them all at the end."""

    def __init__(self, build: Path) -> None:
        super().__init__()
        self.build = build
        self._servers: dict[str, Server] = {}
        self._programs: dict[str, subprocess.Popen[bytes]] = {}

    @cached_property
    def certificate(self) -> servers.Certificate:
        return self.enter_context(servers.certificate())

    def server(self, name: str) -> Server:
        starters: dict[str, Callable[[], AbstractContextManager[Server]]] = {
            "Millrace": lambda: servers.millraced(self.build),
            "Millrace, TLS": lambda: servers.millraced(self.build, tls=self.certificate),
            "Millrace, PostgreSQL": lambda: servers.millraced(self.build, self.server("pg").uri),
            "Millrace, MQTT": lambda: servers.millraced(self.build, mqtt=True),
            "Mosquitto": servers.mosquitto,
            "pg": servers.postgresql,
            "ActiveMQ": servers.activemq,
            "RabbitMQ": servers.rabbitmq,
            "NATS": servers.nats,
            "NATS, TLS": lambda: servers.nats(self.certificate),
            "relay": servers.relay,
        }
        if name not in self._servers:
            self._servers[name] = self.enter_context(starters[name]())
        return self._servers[name]

    def program(self, name: str) -> subprocess.Popen[bytes]:
        """ActiveMQ's vm://, "straight" or "isolated"."""
        if name not in self._programs:
            command = servers.java(servers.PEERS / "ActiveMQVmBench.java", name)
            self._programs[name] = self.enter_context(
                servers.running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            )
        return self._programs[name]

    def bench(self, arguments: list[str], seconds: float, metric: str, row: int = 0) -> float:
        timing = ["--duration", str(seconds), "--warm-up", str(min(seconds / 4, 1))]
        command = [str(self.build / "millrace-bench"), *arguments, *timing]
        report = json.loads(servers.output_of([*command, "--repeats=1", "--rate=0", "--json"]))
        return float(report[arguments[0]][row][metric]["median"])


@dataclass
class Contender:
    label: str
    trial: Callable[[Stage, float, str], float]  # takes the seconds and the metric

    @property
    def has_jit(self) -> bool:
        return self.label.startswith("ActiveMQ")


def broker(name: str, flags: str = "", label: str = "") -> Contender:
    def trial(stage: Stage, seconds: float, metric: str) -> float:
        arguments = ["run", stage.server(name).uri, *flags.split()]
        if name.endswith("TLS"):
            arguments += ["--ca-file", str(stage.certificate.file)]
        return stage.bench(arguments, seconds, metric)

    return Contender(label or name, trial)


def brokers(flags: str, *names: str) -> list[Contender]:
    """Each broker gets those of the flags that it has a use for."""
    plain = re.sub(r"--inline|--(dispatch-async|ack|prefetch) \S+", "", flags)
    return [broker(name, plain if name.startswith(("NATS", "relay")) else flags) for name in names]


def embedded(arguments: str, label: str = "Millrace", row: int = 0) -> Contender:
    def trial(stage: Stage, seconds: float, metric: str) -> float:
        return stage.bench(arguments.split(), seconds, metric, row)

    return Contender(label, trial)


def zeromq() -> Contender:
    """millrace-bench measures it after any shape, as the last row."""

    def trial(stage: Stage, seconds: float, metric: str) -> float:
        servers.require("libzmq5")
        return stage.bench(["modes", "--shape=bytes", "--mode=vm-straight"], seconds, metric, -1)

    return Contender("ZeroMQ inproc", trial)


def program(name: str, label: str) -> Contender:
    def trial(stage: Stage, seconds: float, _metric: str) -> float:
        process = stage.program(name)
        assert process.stdin and process.stdout
        process.stdin.write(f"{seconds}\n".encode())
        if not (answer := process.stdout.readline()):
            raise BenchError(f"{label} gave no figure")
        return float(answer)

    return Contender(label, trial)


@dataclass
class Row:
    name: str
    work: str
    contenders: list[Contender]  # the subject, what it is held against, and any others
    target: float | None = None
    metric: str = "rate"


def vm_row(name: str, work: str, target: float) -> Row:
    contenders = [embedded(f"modes --mode vm-{name}"), zeromq()]
    return Row(f"vm-{name}", work, [*contenders, program(name, "ActiveMQ vm://")], target)


def tenfold_row(name: str, work: str, flags: str, base: int) -> Row:
    sizes = (10 * base, base)
    return Row(name, work, [broker("Millrace", f"{flags} {n}", f"{n:,} {name}") for n in sizes])


def mqtt_row(name: str, work: str, flags: str, target: float) -> Row:
    contenders = [broker("Millrace, MQTT", flags, "Millrace"), broker("Mosquitto", flags)]
    return Row(name, work, contenders, target)


def latency_row(name: str, work: str, dispatch_async: str, target: float | None) -> Row:
    flags = f"--dispatch-async {dispatch_async} --window 1"
    return Row(name, work, brokers(flags, "Millrace", "relay"), target, "p50Micros")


def neighbour_row(name: str, work: str, dispatch_async: str, target: float | None) -> Row:
    """Holds a mode against the pool, while a topic with 1,000 subscribers in that mode is busy."""
    flags = "--window 1 --neighbour 1000 --dispatch-async"
    contenders = [
        broker("Millrace", f"{flags} {value}", f"dispatchAsync={value}")
        for value in (dispatch_async, "true")
    ]
    return Row(name, work, contenders, target, "p99Micros")


ACKED = "--ack client-individual --prefetch 1000"
DURABLE = f"--persistent --size 1KiB {ACKED}"
STUCK = "isolation --mode vm-isolated --beside stuck-listener"

ROWS = [
    Row(
        "inline",
        "STOMP queue, one to one, inline",
        brokers("--inline", "Millrace", "NATS", "relay"),
        2,
    ),
    Row(
        "pooled", "STOMP queue, one to one, through the pool", brokers("", "Millrace", "NATS"), 1.4
    ),
    Row(
        "acknowledged",
        "STOMP queue, each message acknowledged",
        brokers(ACKED, "Millrace", "ActiveMQ", "RabbitMQ"),
        15,
    ),
    Row(
        "acknowledged-nats",
        "The same, against NATS, which acknowledges nothing",
        brokers(ACKED, "Millrace", "NATS"),
        1,
    ),
    Row(
        "headers",
        "Five headers and 1 KiB, inline",
        brokers("--inline --headers 5 --size 1KiB", "Millrace", "NATS"),
        2,
    ),
    Row(
        "client",
        "The library's STOMP client, inline",
        [
            embedded("modes --mode client-inline", "library"),
            embedded("modes --mode stomp-inline", "bare generator"),
        ],
        0.8,
    ),
    Row(
        "fan-out",
        "Topic to 10 subscribers, inline, deliveries",
        brokers("--inline --topic --consumers 10", "Millrace", "NATS"),
        2.2,
    ),
    Row(
        "latency",
        "One in flight, inline, p50",
        brokers("--inline --window 1", "Millrace", "relay", "NATS", "ActiveMQ"),
        1.25,
        "p50Micros",
    ),
    latency_row("latency-pooled", "One in flight, through the pool, p50", "true", None),
    latency_row("latency-auto", "One in flight, auto, p50", "auto", 1.15),
    neighbour_row("neighbour-inline", "One in flight beside a busy topic, p99", "false", None),
    neighbour_row("neighbour-auto", "One in flight beside a busy topic, auto, p99", "auto", 1),
    Row(
        "persistent-one",
        "Persistent 1 KiB, one at a time",
        brokers(f"{DURABLE} --window 1", "Millrace", "ActiveMQ"),
        1.5,
    ),
    Row(
        "persistent-many",
        "Persistent 1 KiB, 1,000 in flight",
        brokers(f"{DURABLE} --window 1000", "Millrace", "ActiveMQ", "RabbitMQ"),
        70,
    ),
    Row(
        "postgresql",
        "Persistent 1 KiB, 1,000 in flight, on PostgreSQL",
        brokers(f"{DURABLE} --window 1000", "Millrace, PostgreSQL", "ActiveMQ"),
        5,
    ),
    mqtt_row("mqtt", "MQTT at QoS 0, one to one", "", 15),
    mqtt_row("mqtt-fan-out", "MQTT at QoS 0 to 10 subscribers, deliveries", "--consumers 10", 25),
    mqtt_row(
        "mqtt-kept",
        "MQTT at QoS 1 to a kept session, 1,000 in flight",
        "--persistent --window 1000",
        1,
    ),
    vm_row("straight", "vm:// straight through", 3),
    vm_row("isolated", "vm:// isolated", 1.5),
    Row(
        "stuck",
        "A healthy consumer beside a stuck one, isolated",
        [embedded(STUCK, "beside it", row=1), embedded(f"{STUCK} --beside alone", "alone")],
        0.9,
    ),
    Row(
        "large",
        "16 KiB bodies, 500 in flight, inline",
        brokers("--inline --size 16KiB --window 500", "Millrace", "NATS", "relay"),
    ),
    Row(
        "crowd",
        "100 producers and 100 consumers on one queue",
        brokers("--producers 100 --consumers 100", "Millrace", "NATS"),
    ),
    Row("tls", "TLS, one to one, inline", brokers("--inline", "Millrace, TLS", "NATS, TLS")),
    tenfold_row("queues", "Ten times the queues", "--destinations", 100),
    tenfold_row("subscribers", "Ten times the subscribers, deliveries", "--topic --consumers", 10),
]


def measure(row: Row, stage: Stage, options: argparse.Namespace) -> results.Result:
    contenders = row.contenders[:2] if options.pairs else row.contenders
    for contender in contenders:
        seconds = options.jit_warm_up if contender.has_jit else options.duration / 4
        contender.trial(stage, seconds, row.metric)

    samples: dict[str, list[float]] = {contender.label: [] for contender in contenders}
    for _ in range(options.rounds):
        for contender in contenders:
            samples[contender.label].append(contender.trial(stage, options.duration, row.metric))
    return results.Result(row.name, row.work, row.metric != "rate", row.target, samples)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {row.name:19}{row.work}" for row in ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="the rows to measure (all)")
    servers.add_build_flag(parser)
    parser.add_argument("--rounds", type=int, default=5, help="trials of each contender (5)")
    parser.add_argument("--duration", type=float, default=0.7, help="seconds a trial (0.7)")
    parser.add_argument("--jit-warm-up", type=float, default=JIT_WARM_UP, metavar="SECONDS")
    parser.add_argument("--pairs", action="store_true", help="only the two that a ratio needs")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write JSON, Markdown and SVG")
    options = parser.parse_args()
    if unknown := set(options.rows) - {row.name for row in ROWS}:
        parser.error(f"there is no row {', '.join(sorted(unknown))}; --help lists them")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return options


def main() -> int:
    options = parse_arguments()
    chosen = [row for row in ROWS if row.name in options.rows or not options.rows]
    measured = []
    print(results.HEADINGS, flush=True)
    with Stage(options.build) as stage:
        for row in chosen:
            try:
                measured.append(measure(row, stage, options))
                print(measured[-1].markdown(), flush=True)
            except (BenchError, OSError) as error:
                print(f"{row.name}: {error}", file=sys.stderr)
    if options.out:
        results.save(measured, options.out, [row.name for row in ROWS])
    return 0 if len(measured) == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
