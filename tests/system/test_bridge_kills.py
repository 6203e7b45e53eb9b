"""Kills either end of a bridge and cuts its link, at random and under load.

BRIDGE_SEED and BRIDGE_FAULTS choose another or a longer run.
"""

import itertools
import os
import random
import threading
import time
from contextlib import suppress

import bridging
import harness
import stomp_wire
from bridging import status
from stomp_wire import PERSISTENT

SEED = int(os.environ.get("BRIDGE_SEED", "1"))
FAULTS = int(os.environ.get("BRIDGE_FAULTS", "16"))
BURST = 10


class Producer(threading.Thread):
    """Sends each number to each destination, and never again if its broker dies meanwhile."""

    def __init__(self, broker, destinations):
        super().__init__(daemon=True)
        self.port = broker.port
        self.destinations = destinations
        self.confirmed = []
        self.stopping = threading.Event()
        self.start()

    def run(self):
        firsts = itertools.count(0, BURST)
        while not self.stopping.wait(0.005):
            with suppress(OSError, stomp_wire.Failure):
                client = stomp_wire.Client(self.port)
                with client.socket:
                    self._send(client.connect(), firsts)

    def _send(self, client, firsts):
        while not self.stopping.wait(0.005):
            burst = range(first := next(firsts), first + BURST)
            for number, destination in itertools.product(burst, self.destinations):
                client.post("SEND", {"destination": destination} | PERSISTENT, str(number))
            client.send("/topic/unheard")  # its receipt follows the commit of all before it
            self.confirmed += burst

    def finish(self):
        self.stopping.set()
        self.join()


class Kills(bridging.TestCase):
    def test_each_message_arrives_once_and_in_order(self):
        chance = random.Random(SEED)
        up = ["/queue/up.a", "/queue/up.b", "/topic/VirtualTopic.up"]
        down = ["/queue/down.a", "/queue/down.b", "/topic/VirtualTopic.down"]
        link = self.wan(round_trip=0.01)
        hub = self.node(destinations={"queue.Consumer.c.VirtualTopic.up": {}})
        bridge = {
            "remote": f"{link.uri}?maxReconnectDelay=50ms",
            "push": ["queue.up.>", "topic.VirtualTopic.up"],
            "pull": ["queue.down.*", "topic.VirtualTopic.down"],
        }
        edge = self.node(
            bridges={"b": bridge}, destinations={"queue.Consumer.c.VirtualTopic.down": {}}
        )
        link.connect(hub.port)
        harness.eventually(lambda: len(bridging.Admin(hub).items("consumers")) == 2, "the pulls")
        producers = {edge: Producer(edge, up), hub: Producer(hub, down)}
        for producer in producers.values():
            self.addCleanup(producer.finish)

        for _ in range(FAULTS):
            before = status(edge)
            harness.eventually(
                lambda b=before: all(status(edge)[key] > b[key] for key in ("pushed", "pulled")),
                "progress",
            )
            time.sleep(chance.uniform(0, 0.05))  # chooses the moment of the fault
            fault = chance.choice([edge, hub, "cut", "silent cut"])
            if fault in producers:
                fault.kill()
                producers[fault].port = fault.start().port
            else:
                link.cut(silently=fault == "silent cut")
            link.connect(hub.port)

        for (source, producer), target in zip(producers.items(), (hub, edge), strict=True):
            producer.finish()
            self.assertTrue(producer.confirmed)
            for destination in producer.destinations:
                self.connect(source).send(destination, "end", PERSISTENT)
                queue = destination.replace("/topic/", "/queue/Consumer.c.")
                consumer = self.connect(target).subscribe(queue)
                got = [int(body) for body in iter(lambda c=consumer: c.message().body, b"end")]
                where = f"{destination}, with the seed {SEED}"
                self.assertTrue(got == sorted(set(got)), f"a repeat or disorder in {where}")
                self.assertFalse(set(producer.confirmed) - set(got), f"a loss in {where}")


if __name__ == "__main__":
    harness.main()
