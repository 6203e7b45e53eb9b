#!/usr/bin/python3 -B
"""Runs millraced at N and at 10 N in each dimension, and prints a Markdown table.

A fault gives status 1. A missed target only says so.
"""

import argparse
import math
import random
import resource
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import probe
import servers
from probe import MIB, Client, frame
from servers import Server

MOST_GROWTH = 1.5
BATCH = 500
BODY = b"x" * 100
PERSISTENT = "persistent:true"
ONE_AT_A_TIME = ("ack:client-individual", "activemq.prefetchSize:1")
SETTINGS = """
destinations:
  queue.full.>: {memoryLimit: 1KiB, sendTimeout: 10m}
"""


class Scene:
    """One broker and its clients."""

    def __init__(self, server: Server, stack: ExitStack, scale: float) -> None:
        self.server, self.stack, self.scale = server, stack, scale

    def client(self, *headers: str) -> Client:
        return self.stack.enter_context(Client(self.server, *headers))

    def scaled(self, count: int) -> int:
        return max(1, int(count * self.scale))


def send(destination: str, *headers: str) -> bytes:
    return frame("SEND", f"destination:{destination}", *headers, body=BODY)


def subscribe(number: int, destination: str, *headers: str) -> bytes:
    return frame("SUBSCRIBE", f"id:{number}", f"destination:{destination}", *headers)


def post(client: Client, frames: Iterable[bytes]) -> None:
    """Returns once the broker has read them all."""
    client.socket.sendall(b"".join(frames))
    client.confirm("SEND", "destination:/topic/nobody")


def take(client: Client, count: int) -> None:
    for _ in range(count):
        client.expect()


def relay(producer: Client, consumer: Client, sends: list[bytes], count: int) -> int:
    """Passes `count` messages from one to the other, going round `sends`."""
    for first in range(0, count, BATCH):
        numbers = range(first, min(first + BATCH, count))
        producer.socket.sendall(b"".join(sends[n % len(sends)] for n in numbers))
        take(consumer, len(numbers))
    return count


def drain(consumer: Client, destination: str, count: int, prefetch: int) -> int:
    consumer.socket.sendall(
        subscribe(0, destination, "ack:client", f"activemq.prefetchSize:{prefetch}")
    )
    for first in range(0, count, prefetch):
        take(consumer, min(prefetch, count - first) - 1)
        consumer.send("ACK", consumer.expect().ack_id)
    consumer.confirm("UNSUBSCRIBE", "id:0")
    return count


def acknowledge(consumer: Client, count: int, at_once: int) -> int:
    for _ in range(count // at_once):
        held = [consumer.expect().ack_id for _ in range(at_once)]
        consumer.socket.sendall(b"".join(frame("ACK", each) for each in held))
    return count


# A dimension sets its scene, and returns the work to be measured, which returns its messages.
Work = Callable[[], int]


def queues(scene: Scene, n: int) -> Work:
    """Queues, each with a consumer"""
    producer, consumer = scene.client(), scene.client()
    post(consumer, (subscribe(i, f"/queue/q.{i}") for i in range(n)))
    sends = [send(f"/queue/q.{i}") for i in range(n)]
    return lambda: relay(producer, consumer, sends, scene.scaled(100_000))


def idle_subscriptions(scene: Scene, n: int) -> Work:
    """Idle subscriptions on a connection whose socket keeps filling"""
    consumer = scene.client()
    post(consumer, (subscribe(i, f"/queue/idle.{i}") for i in range(n)))
    count = scene.scaled(20_000)
    post(scene.client(), [frame("SEND", "destination:/queue/q", body=40 * BODY)] * count)

    def work() -> int:
        consumer.socket.sendall(subscribe(n, "/queue/q"))
        take(consumer, count)
        return count

    return work


def subscribers(scene: Scene, n: int) -> Work:
    """Subscribers of one topic, by the copy"""
    producer, consumer = scene.client(), scene.client()
    post(consumer, (subscribe(i, "/topic/t") for i in range(n)))

    def work() -> int:
        rounds = max(1, scene.scaled(200_000) // n)
        for _ in range(rounds):
            producer.socket.sendall(send("/topic/t"))
            take(consumer, n)
        return rounds * n

    return work


def wildcards(scene: Scene, n: int) -> Work:
    """Wildcard subscribers, each with a topic, including the cost of subscribing"""
    producer, consumer = scene.client(), scene.client()

    def work() -> int:
        post(consumer, (subscribe(i, f"/topic/device.{i}.>") for i in range(n)))
        return relay(producer, consumer, [send(f"/topic/device.{i}.state") for i in range(n)], n)

    return work


def wildcard_queues(scene: Scene, n: int) -> Work:
    """Queues with a backlog, under one wildcard consumer"""
    count = max(n, scene.scaled(10_000))
    post(scene.client(), (send(f"/queue/tenant.{i % n}") for i in range(2 * count)))
    consumer = scene.client()
    consumer.send(
        "SUBSCRIBE", "id:0", "destination:/queue/tenant.>", "ack:client", "activemq.prefetchSize:1"
    )

    def work() -> int:
        for _ in range(count):
            consumer.send("ACK", consumer.expect().ack_id)
        return count

    return work


def choose(scene: Scene, n: int, destination: str) -> Work:
    producer, consumer = scene.client(), scene.client()
    post(consumer, (subscribe(i, destination, f"selector:worker = 'w{i}'") for i in range(n)))
    # In a repeating order, a queue's turns would soon bring each message's consumer to the front.
    count, kinds = scene.scaled(200_000), [send(destination, f"worker:w{i}") for i in range(n)]
    sends = random.Random(n).choices(kinds, k=count)
    return lambda: relay(producer, consumer, sends, count)


def topic_selectors(scene: Scene, n: int) -> Work:
    """Selectors on one topic, of which one matches"""
    return choose(scene, n, "/topic/t")


def queue_selectors(scene: Scene, n: int) -> Work:
    """Selectors on one queue, of which one matches"""
    return choose(scene, n, "/queue/q")


def selector_backlog(scene: Scene, n: int) -> Work:
    """Selectors on one queue, with a paged backlog and a prefetch of 1"""
    producer, consumer = scene.client(), scene.client()
    sends = [send("/queue/q", f"worker:w{i}") for i in range(n)]
    rounds = max(2, scene.scaled(200_000) // n)  # too many to stay in memory

    def work() -> int:
        post(producer, sends * rounds)
        consumer.socket.sendall(
            b"".join(
                subscribe(i, "/queue/q", f"selector:worker = 'w{i}'", *ONE_AT_A_TIME)
                for i in range(n)
            )
        )
        return acknowledge(consumer, n * rounds, math.gcd(n, 50))

    return work


def priorities(scene: Scene, n: int) -> Work:
    """Consumers of one queue, half of them with a higher priority"""
    producer, consumer = scene.client(), scene.client()
    post(consumer, (subscribe(i, "/queue/q", f"activemq.priority:{i % 2}") for i in range(n)))
    return lambda: relay(producer, consumer, [send("/queue/q")], scene.scaled(200_000))


def groups(scene: Scene, n: int) -> Work:
    """Message groups, over four consumers"""
    producer, consumer = scene.client(), scene.client()
    post(consumer, (subscribe(i, "/queue/q") for i in range(4)))
    sends = [send("/queue/q", f"JMSXGroupID:{i}") for i in range(n)]
    return lambda: relay(producer, consumer, sends, scene.scaled(200_000))


def owners(scene: Scene, n: int) -> Work:
    """Consumers of one queue, each with ten message groups"""
    producer, consumer = scene.client(), scene.client()
    post(consumer, (subscribe(i, "/queue/q") for i in range(n)))
    count = scene.scaled(200_000)
    kinds = [send("/queue/q", f"JMSXGroupID:{i}") for i in range(10 * n)]
    sends = random.Random(n).choices(kinds, k=count)
    return lambda: relay(producer, consumer, sends, count)


def full_owners(scene: Scene, n: int) -> Work:
    """Owners of message groups with a backlog and a prefetch of 1, beside as many idle consumers"""
    producer, consumer = scene.client(), scene.client()
    post(consumer, (subscribe(i, "/queue/q", *ONE_AT_A_TIME) for i in range(2 * n)))
    sends = [send("/queue/q", f"JMSXGroupID:{i}") for i in range(n)]
    rounds = max(2, scene.scaled(300_000) // n)  # too many to stay in memory

    def work() -> int:
        post(producer, sends * rounds)
        return acknowledge(consumer, n * rounds, math.gcd(n, 50))

    return work


def offline_durables(scene: Scene, n: int) -> Work:
    """Offline durable subscribers, by the copy"""
    with Client(scene.server, "client-id:away") as away:
        post(away, (subscribe(i, "/topic/t", f"activemq.subscriptionName:{i}") for i in range(n)))
        away.confirm("DISCONNECT")
    producer = scene.client()

    def work() -> int:
        count = max(1, scene.scaled(100_000) // n)
        for _ in range(count):
            producer.confirm("SEND", "destination:/topic/t", PERSISTENT, body=BODY)
        return count * n

    return work


def scheduled(scene: Scene, n: int) -> Work:
    """Scheduled messages that wait, while others fall due"""
    producer, consumer = scene.client(), scene.client()
    post(producer, (send("/queue/q", f"AMQ_SCHEDULED_DELAY:{3_600_000 + i}") for i in range(n)))
    consumer.subscribe("/queue/q")
    sends = [send("/queue/q", "AMQ_SCHEDULED_DELAY:1")]
    return lambda: relay(producer, consumer, sends, scene.scaled(50_000))


def browser(scene: Scene, n: int) -> Work:
    """Unacknowledged messages that a browser is shown, with 100 for each consumer"""
    producer, consumer = scene.client(), scene.client()
    headers = ("ack:client", "activemq.prefetchSize:100")
    post(consumer, (subscribe(i, "/queue/q", *headers) for i in range(n // 100 + 1)))
    relay(producer, consumer, [send("/queue/q")], n)
    post(producer, [send("/queue/q")] * 200)
    reader = scene.client()

    def work() -> int:
        rounds = max(1, scene.scaled(200_000) // n)
        for number in range(rounds):
            reader.socket.sendall(subscribe(number, "/queue/q", "browser:true"))
            take(reader, n + 200 + 1)  # and the end
        return rounds * (n + 200)

    return work


def blocked_producers(scene: Scene, n: int) -> Work:
    """Producers that wait for one full queue"""
    count = max(n, scene.scaled(5_000))
    message = frame("SEND", "destination:/queue/full.q", body=8 * BODY)
    for _ in range(n):
        post(scene.client(), [message] * (count // n + 1))
    return lambda: drain(scene.client(), "/queue/full.q", n * (count // n + 1), 1)


def store(producer: Client, count: int, size: int) -> None:
    for first in range(0, count, BATCH):
        numbers = range(first, min(first + BATCH, count))
        producer.send_numbered(numbers, size, "destination:/queue/q", PERSISTENT)


def backlog(scene: Scene, n: int) -> Work:
    """Backlog of persistent messages, stored and drained"""

    def work() -> int:
        store(scene.client(), n, len(BODY))
        return drain(scene.client(), "/queue/q", n, BATCH)

    return work


def transaction_size(scene: Scene, n: int) -> Work:
    """Persistent messages in one transaction"""
    producer = scene.client()

    def work() -> int:
        rounds = max(1, scene.scaled(100_000) // n)
        for _ in range(rounds):
            producer.send("BEGIN", "transaction:t")
            producer.socket.sendall(send("/queue/q", "transaction:t", PERSISTENT) * n)
            producer.confirm("COMMIT", "transaction:t")
        return rounds * n

    return work


@dataclass
class Dimension:
    prepare: Callable[[Scene, int], Work]
    n: int
    has_store: bool = True
    settings: str = ""


DIMENSIONS = {
    dimension.prepare.__name__.replace("_", "-"): dimension
    for dimension in [
        Dimension(queues, 1_000),
        Dimension(idle_subscriptions, 1_000),
        Dimension(subscribers, 200),
        Dimension(wildcards, 10_000, settings="memoryLimit: 2GiB"),
        Dimension(wildcard_queues, 500),
        Dimension(topic_selectors, 100),
        Dimension(queue_selectors, 100),
        Dimension(selector_backlog, 100),
        Dimension(priorities, 200),
        Dimension(groups, 10_000),
        Dimension(owners, 100),
        Dimension(full_owners, 100),
        Dimension(offline_durables, 100),
        Dimension(scheduled, 10_000),
        Dimension(browser, 5_000),
        Dimension(blocked_producers, 100, has_store=False),  # with a store, the queue would page
        Dimension(backlog, 20_000),
        Dimension(transaction_size, 10_000),
    ]
}


@dataclass
class Result:
    microseconds: float = 0  # of CPU time for a message
    peak: float = 0  # MiB
    longest_wait: float = 0  # ms


@contextmanager
def bystander(server: Server, result: Result, *headers: str) -> Iterator[None]:
    """Every 20 ms, has a message confirmed and delivered on a queue of its own."""
    done = threading.Event()
    errors: list[Exception] = []

    def run(producer: Client, consumer: Client) -> None:
        try:
            while True:
                began = time.monotonic()
                producer.confirm("SEND", "destination:/queue/bystander", *headers)
                consumer.expect()
                result.longest_wait = max(result.longest_wait, 1e3 * (time.monotonic() - began))
                if done.wait(0.02):
                    return
        except (servers.BenchError, OSError) as error:
            errors.append(error)

    with Client(server) as producer, Client(server) as consumer:
        consumer.subscribe("/queue/bystander")
        thread = threading.Thread(target=run, args=(producer, consumer))
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
    if errors:
        raise servers.BenchError(f"the bystander failed: {errors[0]}")


def measure(dimension: Dimension, n: int, options: argparse.Namespace) -> Result:
    result = Result()
    data = None if dimension.has_store else "none"
    settings = SETTINGS + dimension.settings
    with servers.millraced(options.build, data, settings=settings) as server, ExitStack() as stack:
        work = dimension.prepare(Scene(server, stack, options.scale), n)
        with bystander(server, result, *([PERSISTENT] if dimension.has_store else [])):
            before = probe.cpu_seconds(server)
            messages = work()
            result.microseconds = 1e6 * (probe.cpu_seconds(server) - before) / messages
        result.peak = probe.peak_memory(server) / MIB
    return result


def row(dimension: Dimension, options: argparse.Namespace) -> str:
    n = max(1, int(dimension.n * options.scale))
    trials = [[measure(dimension, k, options) for k in (n, 10 * n)] for _ in range(options.trials)]
    small, large = (
        Result(
            min(each.microseconds for each in results),
            max(each.peak for each in results),
            max(each.longest_wait for each in results),
        )
        for results in zip(*trials, strict=True)
    )
    growth = large.microseconds / small.microseconds
    return (
        f"| {dimension.prepare.__doc__} | {n:,} "
        f"| {small.microseconds:.1f}, {large.microseconds:.1f} "
        f"| {growth:.2f}{'' if growth < MOST_GROWTH else ', missed'} "
        f"| {small.peak:.0f}, {large.peak:.0f} "
        f"| {small.longest_wait:.0f}, {large.longest_wait:.0f} |"
    )


def stored_table(options: argparse.Namespace) -> str:
    count = max(1, int(10_000_000 * options.scale))
    with servers.scratch() as folder:
        with servers.millraced(options.build, folder / "data") as server, Client(server) as client:
            store(client, count, 1024)
            peak = probe.peak_memory(server)
        began = time.monotonic()
        with servers.millraced(options.build, folder / "data") as server, Client(server) as client:
            restart = time.monotonic() - began
            client.subscribe("/queue/q", "ack:client", "activemq.prefetchSize:1")
            client.expect_numbered(range(1))
            peak = max(peak, probe.peak_memory(server))
    return (
        "| Stored messages of 1 KiB | Peak MiB (target 100) | Restart, ms (target 1,000) |\n"
        f"|---|---|---|\n| {count:,} | {peak / MIB:.0f} | {1e3 * restart:.0f} |"
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="dimensions:\n"
        + "\n".join(f"  {name:19}{each.prepare.__doc__}" for name, each in DIMENSIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="DIMENSION")
    servers.add_build_flag(parser)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size (1)")
    parser.add_argument("--trials", type=int, default=3, help="of each size (3)")
    parser.add_argument(
        "--stored", action="store_true", help="also store ten million messages: 12 GiB of disk"
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(DIMENSIONS):
        parser.error(f"there is no dimension {', '.join(sorted(unknown))}; --help lists them")
    if options.trials < 1:
        parser.error("--trials must be at least 1")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sys.setswitchinterval(0.0005)  # so that the bystander waits for the broker, and not for Python

    print("| Dimension | N | CPU µs a message | Growth | Peak MiB | Bystander's longest wait, ms |")
    print("|---|---|---|---|---|---|", flush=True)
    try:
        for name in options.names or DIMENSIONS:
            print(row(DIMENSIONS[name], options), flush=True)
        if options.stored:
            print(f"\n{stored_table(options)}")
    except (servers.BenchError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
