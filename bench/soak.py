"""Clients that come and go at a modest rate, while the broker's use of the machine is sampled.

Each visit connects, does one kind of work, checks what it gets, and leaves nothing behind. So
whatever still grows in the last third of the run is the broker's own.

The store's files keep the size of the largest burst so far, and a new record can come at any time.
So what they hold must stay level, and so must whatever room they take beyond a burst's worth.
"""

import random
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import probe
from probe import Client
from servers import Server, scratch

VISITORS = 6
SAMPLES = 60
MOST_MESSAGES = 50
SIZES = (20, 1000, 20000)
BURST = VISITORS * MOST_MESSAGES * max(SIZES)  # the bytes that the visitors can send at once

DATABASE, LOG = "millrace.db", "millrace.db-wal"
# The log's format is in section 4 of https://www.sqlite.org/fileformat2.html.
PAGE, LOG_HEADER, FRAME = 4096, 32, 24 + 4096
FULL_LOG = 4096 * FRAME  # the store's wal_autocheckpoint: the commit that passes it ends a lap
# The queues' rows spread over more pages as queues come and go, since SQLite merges only pages that
# are under a third full. This is room for them at that fill, and less is reported as this much.
LEAST_IN_USE = 128 * 1024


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


def keep_visiting(server: Server, seed: int, busy: threading.Lock, stop: threading.Event) -> int:
    chance, visits = random.Random(seed), 0
    while not stop.wait(chance.uniform(0, 0.2)):
        kind = chance.choice(KINDS)
        # A connection that was dropped may still hold its queue, so each kind has its own.
        name = f"soak.{seed}.{kind.__name__}.{visits % 20}"
        with busy:
            kind(Visit(server, name, range(chance.randint(1, MOST_MESSAGES)), chance.choice(SIZES)))
        visits += 1
    return visits


def log_header(folder: Path) -> bytes:
    with (folder / LOG).open("rb") as log:
        return log.read(LOG_HEADER)


def copy_store(data: Path, to: Path) -> None:
    """The log makes good a checkpoint during the copy, unless it began a new lap meanwhile."""
    while True:
        header = log_header(data)
        for name in (DATABASE, LOG):
            shutil.copyfile(data / name, to / name)
        if log_header(data) == header:
            return


def lap_size(log: bytes) -> int:
    """The longer of the log's last two laps. Each lap adds 1 to the first salt of its frames."""
    salt = int.from_bytes(log[16:20], "big")
    return FRAME * sum(
        (salt - int.from_bytes(log[start + 8 : start + 12], "big")) % 2**32 <= 1
        for start in range(LOG_HEADER, len(log), FRAME)
    )


def ask(database: sqlite3.Connection, query: str) -> int:
    return int(database.execute(query).fetchone()[0])


def measure_store(data: Path) -> dict[str, float]:
    """Reads a copy, since the broker keeps the database locked."""
    with scratch() as copy:
        copy_store(data, copy)
        lap = lap_size((copy / LOG).read_bytes())
        with closing(sqlite3.connect(copy / DATABASE)) as database:
            pages = ask(database, "PRAGMA page_count") - ask(database, "PRAGMA freelist_count")
            tables = database.execute(
                "SELECT name FROM sqlite_master WHERE type = 'table'"
            ).fetchall()
            rows = sum(ask(database, f"SELECT count(*) FROM {name}") for (name,) in tables)
    sizes = {file.name: file.stat().st_blocks * 512 for file in data.iterdir()}
    excess = max(0, sizes.pop(DATABASE) - pages * PAGE - BURST)
    excess += max(0, sizes.pop(LOG) - FULL_LOG - BURST)
    return {
        "store's rows": rows,
        "store in use, KiB": max(LEAST_IN_USE, pages * PAGE + sum(sizes.values())) / 1024,
        "store's log lap, MiB": lap / probe.MIB,
        "store's excess room, MiB": excess / probe.MIB,
    }


def run(server: Server, data: Path, seconds: float) -> dict[str, list[float]]:
    """Returns the samples of each resource."""
    samples: dict[str, list[float]] = {}
    stop, locks = threading.Event(), [threading.Lock() for _ in range(VISITORS)]
    with ThreadPoolExecutor(VISITORS) as pool:
        visitors = [
            pool.submit(keep_visiting, server, seed, busy, stop) for seed, busy in enumerate(locks)
        ]
        try:
            for _ in range(SAMPLES):
                if wait(visitors, seconds / SAMPLES, FIRST_EXCEPTION).done:
                    break
                sample = {
                    "memory, MiB": probe.memory(server) / probe.MIB,
                    "descriptors": probe.descriptors(server),
                    "threads": probe.threads(server),
                }
                # The store is read between visits, since one visit's messages would hide a leak.
                with ExitStack() as pause:
                    for busy in locks:
                        pause.enter_context(busy)
                    sample |= measure_store(data)
                for name, value in sample.items():
                    samples.setdefault(name, []).append(value)
        finally:
            stop.set()
        print(f"  {sum(visitor.result() for visitor in visitors):,} visits")
    return samples
