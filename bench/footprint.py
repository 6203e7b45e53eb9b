#!/usr/bin/python3 -B
"""Measures what millraced takes of the machine: time to start, memory, threads and descriptors.

A lost or reordered message, or any other fault, gives status 1. A missed target only says so.
"""

import argparse
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import probe
import servers
import soak
from probe import MIB, Client

BATCH = 500


@dataclass
class Figure:
    what: str
    value: float
    limit: float | None = None

    def __str__(self) -> str:
        text = f"  {self.what:58}{self.value:12,.1f}"
        if self.limit is None:
            return text
        return (
            f"{text}  at most {self.limit:.4g}: {'met' if self.value <= self.limit else 'MISSED'}"
        )


Benchmark = Callable[[argparse.Namespace], Iterator[Figure]]


def scaled(count: int, options: argparse.Namespace) -> int:
    return max(10, int(count * options.scale))


def batches(count: int) -> Iterator[range]:
    return (range(first, min(first + BATCH, count)) for first in range(0, count, BATCH))


def start(options: argparse.Namespace) -> Iterator[Figure]:
    """The time until CONNECT is answered, and the cost of idling."""
    times = []
    for _ in range(5):
        began = time.monotonic()
        with servers.millraced(options.build) as server, Client(server):
            times.append(time.monotonic() - began)
    yield Figure("ms from starting to CONNECTED, median of 5", 1e3 * statistics.median(times), 100)

    with servers.millraced(options.build) as server, Client(server) as client:
        client.subscribe("/queue/idle")
        time.sleep(0.5)
        cpu, wake_ups = probe.cpu_seconds(server), probe.wake_ups(server)
        time.sleep(seconds := max(0.5, 5 * options.scale))
        yield Figure("MiB while idle", probe.memory(server) / MIB, 10)
        yield Figure(f"ms of CPU in {seconds:g} idle s", 1e3 * (probe.cpu_seconds(server) - cpu), 0)
        yield Figure("wake-ups in that time", probe.wake_ups(server) - wake_ups)


def backlog_of(count: int, options: argparse.Namespace) -> Iterator[Figure]:
    queue = "/queue/backlog"
    with servers.scratch() as folder:
        data = folder / "data"
        with servers.millraced(options.build, data) as server, Client(server) as producer:
            for numbers in batches(count):
                producer.send_numbered(numbers, 1024, f"destination:{queue}", "persistent:true")
            yield Figure(f"peak MiB storing {count:,}", probe.peak_memory(server) / MIB, 100)
        yield Figure("MiB on disk", probe.folder_size(data) / MIB)

        began = time.monotonic()
        with servers.millraced(options.build, data) as server, Client(server) as consumer:
            yield Figure("ms to restart", 1e3 * (time.monotonic() - began), 1000)
            began = time.monotonic()
            consumer.subscribe(queue, "ack:client", f"activemq.prefetchSize:{4 * BATCH}")
            for numbers in batches(count):
                consumer.send("ACK", consumer.expect_numbered(numbers)[-1].ack_id)
            consumer.confirm("DISCONNECT")
            yield Figure("s to drain, all in order", time.monotonic() - began)
            yield Figure("peak MiB draining", probe.peak_memory(server) / MIB, 100)
            time.sleep(10)  # the store gives back what has been free for up to 6 s
            yield Figure("MiB on disk 10 s later", probe.folder_size(data) / MIB)


def backlog(options: argparse.Namespace) -> Iterator[Figure]:
    """200,000 persistent messages of 1 KiB: store, restart and drain."""
    return backlog_of(scaled(200_000, options), options)


def huge_backlog(options: argparse.Namespace) -> Iterator[Figure]:
    """The same with 2,000,000."""
    return backlog_of(scaled(2_000_000, options), options)


def slow_subscriber(options: argparse.Namespace) -> Iterator[Figure]:
    """1 GiB through a topic, past a subscriber that never reads."""
    count, topic = scaled(2**20, options), "/topic/flood"
    with (
        servers.millraced(options.build) as server,
        Client(server) as producer,
        Client(server) as healthy,
        Client(server) as deaf,
    ):
        healthy.subscribe(topic)
        deaf.subscribe(topic)
        for numbers in batches(count):
            producer.send_numbered(numbers, 1024, f"destination:{topic}")
            healthy.expect_numbered(numbers)
        yield Figure("MiB that the healthy subscriber got, all in order", count * 1024 / MIB)
        yield Figure("peak MiB", probe.peak_memory(server) / MIB, 100)


def growth(
    server: servers.Server, count: int, add: Callable[[int], None], limit: float
) -> Iterator[Figure]:
    before, threads = probe.memory(server), 0
    for index in range(count):
        add(index)
        if index == count // 10:
            threads = probe.threads(server)
    yield Figure(
        f"KiB for each of {count:,}", (probe.memory(server) - before) / count / 1024, limit
    )
    yield Figure("threads, against those at a tenth of that", probe.threads(server), threads)


def connections(options: argparse.Namespace) -> Iterator[Figure]:
    """10,000 idle connections, each with a subscription."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with servers.millraced(options.build) as server, ExitStack() as clients:

        def add(_index: int) -> None:
            clients.enter_context(Client(server)).subscribe("/topic/idle")

        yield from growth(server, scaled(10_000, options), add, 8)


def queues(options: argparse.Namespace) -> Iterator[Figure]:
    """10,000 queues, each holding one small message."""
    with servers.millraced(options.build) as server, Client(server) as client:

        def add(index: int) -> None:
            client.confirm("SEND", f"destination:/queue/many.{index}", body=b"x")

        yield from growth(server, scaled(10_000, options), add, 4)


def soak_test(options: argparse.Namespace) -> Iterator[Figure]:
    """Mixed clients for --soak seconds: does everything level off? Runs only when named."""
    with servers.scratch() as folder, servers.millraced(options.build, folder / "data") as server:
        samples = soak.run(server, folder / "data", options.soak)
    for name, values in samples.items():
        third = len(values) // 3
        first, middle, last = (values[i * third : (i + 1) * third] for i in range(3))
        course = f"{statistics.median(first):.1f}, {statistics.median(middle):.1f} and last"
        # Level means that the last third is typically no higher than the middle one's peak.
        yield Figure(f"{name}, by thirds: {course}", statistics.median(last), 1.02 * max(middle))


BENCHMARKS: dict[str, Benchmark] = {
    "start": start,
    "backlog": backlog,
    "huge-backlog": huge_backlog,
    "slow-subscriber": slow_subscriber,
    "connections": connections,
    "queues": queues,
    "soak": soak_test,
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="benchmarks:\n" + "\n".join(f"  {n:17}{b.__doc__}" for n, b in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="BENCHMARK")
    servers.add_build_flag(parser)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size (1)")
    parser.add_argument("--soak", type=float, default=1200, metavar="SECONDS", help="(1200)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}; --help lists them")

    status = 0
    for name in options.names or [name for name in BENCHMARKS if name != "soak"]:
        print(name, flush=True)
        try:
            for figure in BENCHMARKS[name](options):
                print(figure, flush=True)
        except (servers.BenchError, OSError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
