"""Clients that come and go at a modest rate, while the broker's use of the machine is sampled.

Each visit connects, does one kind of work, checks what it gets, and leaves nothing behind. So
whatever still grows in the last third of the run is the broker's own.
"""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import probe
from probe import Client
from servers import Server

VISITORS = 6
SAMPLES = 60


@dataclass
class Visit:
    server: Server
    name: str  # no other visitor uses it
    numbers: range
    size: int

    @property
    def queue(self) -> str:
        return f"/queue/{self.name}"

    def produce(self, destination: str, *headers: str) -> None:
        with Client(self.server) as producer:
            producer.send_numbered(self.numbers, self.size, f"destination:{destination}", *headers)

    def consume(self, client: Client, destination: str, *headers: str) -> None:
        client.subscribe(destination, "ack:client", *headers)
        client.confirm("ACK", client.expect_numbered(self.numbers)[-1].ack_id)


def persistent_queue(visit: Visit) -> None:
    visit.produce(visit.queue, "persistent:true", "colour:red")
    with Client(visit.server) as consumer:
        visit.consume(consumer, visit.queue, "selector:colour = 'red'")
        consumer.confirm("DISCONNECT")


def crashing_consumer(visit: Visit) -> None:
    visit.produce(visit.queue)
    with Client(visit.server) as doomed:
        doomed.subscribe(visit.queue, "ack:client-individual")
        doomed.expect_numbered(visit.numbers)
        doomed.socket.sendall(b"SEND\ndestination:/queue/never\ncontent-length:9999\n\nhalf")
    with Client(visit.server) as heir:
        visit.consume(heir, visit.queue, "activemq.dispatchAsync:false")


def transactions(visit: Visit) -> None:
    with Client(visit.server) as client:
        for name, ending in (("aborted", "ABORT"), ("left", None), ("kept", "COMMIT")):
            client.send("BEGIN", f"transaction:{name}")
            headers = (f"destination:{visit.queue}", f"transaction:{name}", "persistent:true")
            client.send_numbered(visit.numbers, visit.size, *headers)
            if ending:
                client.confirm(ending, f"transaction:{name}")
        visit.consume(client, visit.queue)


def topic(visit: Visit) -> None:
    """Each has a new name, so a topic that outlives its subscribers shows as growth."""
    name = f"/topic/{visit.name}.{time.monotonic_ns()}"
    with Client(visit.server) as reader, Client(visit.server) as idler:
        reader.subscribe(name)
        idler.subscribe(f"/topic/{visit.name}.>")
        visit.produce(name)
        reader.expect_numbered(visit.numbers)


def durable_subscription(visit: Visit) -> None:
    name, durable = f"/topic/{visit.name}", "activemq.subscriptionName:soak"
    with Client(visit.server, f"client-id:{visit.name}.{time.monotonic_ns()}") as subscriber:
        subscriber.subscribe(name, durable)
        subscriber.confirm("UNSUBSCRIBE", "id:0")
        visit.produce(name, "persistent:true")
        visit.consume(subscriber, name, durable)
        subscriber.confirm("UNSUBSCRIBE", "id:0", durable)


def temporary_queue(visit: Visit) -> None:
    with Client(visit.server, "heart-beat:0,1000") as client:
        client.subscribe("/temp-queue/replies")
        client.send("SEND", "destination:/temp-queue/replies", "AMQ_SCHEDULED_DELAY:5", body=b"0")
        client.expect_numbered(range(1))


def dead_letters(visit: Visit) -> None:
    visit.produce(visit.queue, "persistent:true", f"visitor:{visit.name}")
    with Client(visit.server) as consumer:
        consumer.subscribe(visit.queue, "ack:client-individual")
        for message in consumer.expect_numbered(visit.numbers):
            consumer.confirm("NACK", message.ack_id, "requeue:false")
        consumer.confirm("UNSUBSCRIBE", "id:0")
        visit.consume(consumer, "/queue/ActiveMQ.DLQ", f"selector:visitor = '{visit.name}'")


KINDS: list[Callable[[Visit], None]] = [
    persistent_queue,
    crashing_consumer,
    transactions,
    topic,
    durable_subscription,
    temporary_queue,
    dead_letters,
]


def keep_visiting(server: Server, seed: int, stop: threading.Event) -> int:
    chance, visits = random.Random(seed), 0
    while not stop.wait(chance.uniform(0, 0.2)):
        kind = chance.choice(KINDS)
        # A connection that was dropped may still hold its queue, so each kind has its own.
        name = f"soak.{seed}.{kind.__name__}.{visits % 20}"
        kind(Visit(server, name, range(chance.randint(1, 50)), chance.choice((20, 1000, 20000))))
        visits += 1
    return visits


def run(server: Server, data: Path, seconds: float) -> dict[str, list[float]]:
    """Returns the samples of each resource."""
    gauges: dict[str, Callable[[], float]] = {
        "memory, MiB": lambda: probe.memory(server) / probe.MIB,
        "descriptors": lambda: probe.descriptors(server),
        "threads": lambda: probe.threads(server),
        "store, MiB": lambda: probe.folder_size(data) / probe.MIB,
    }
    samples: dict[str, list[float]] = {name: [] for name in gauges}
    stop = threading.Event()
    with ThreadPoolExecutor(VISITORS) as pool:
        visitors = [pool.submit(keep_visiting, server, seed, stop) for seed in range(VISITORS)]
        try:
            for _ in range(SAMPLES):
                if wait(visitors, seconds / SAMPLES, FIRST_EXCEPTION).done:
                    break
                for name, gauge in gauges.items():
                    samples[name].append(gauge())
        finally:
            stop.set()
        print(f"  {sum(visitor.result() for visitor in visitors):,} visits")
    return samples
