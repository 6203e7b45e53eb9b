"""What the tests of bridges share."""

import importlib
import itertools
import json
import os
import sys
import threading
from contextlib import suppress
from signal import SIGHUP

import harness
import stomp_wire
from admin_client import ADMIN, Admin
from stomp_wire import PERSISTENT

sys.path.append(os.path.join(os.environ["MILLRACE_SOURCE"], "bench"))
wan = importlib.import_module("wan")

BURST = 10


def uri(broker):
    return f"stomp://127.0.0.1:{broker.port}"


def status(broker, name="b"):
    return Admin(broker).named("bridges", name)


def await_status(broker, name="b", **figures):
    def reached():
        found = status(broker, name)
        return found if found and figures.items() <= found.items() else None

    try:
        return harness.eventually(reached, f"{figures} on the bridge")
    except AssertionError as error:
        raise AssertionError(f"{error}: {status(broker, name)}\n{broker.log}") from None


def await_error(broker, words):
    harness.eventually(lambda: words in (status(broker)["lastError"] or ""), f"the error {words}")


def await_progress(broker):
    before = status(broker)
    harness.eventually(
        lambda: all(status(broker)[key] > before[key] for key in ("pushed", "pulled")), "progress"
    )


def reload(broker, **settings):
    broker.config.write_text(json.dumps(settings))
    broker.signal(SIGHUP)


def drain(client, queue):
    """The bodies of all that is in the queue."""
    client.send(queue, "end")
    client.subscribe(queue, id=queue)
    return list(iter(lambda: client.message().body.decode(), "end"))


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


class TestCase(harness.TestCase):
    def node(self, data=None, wait=True, **settings):
        """A broker with an admin listener."""
        return self.broker(json.dumps(settings), args=ADMIN, data=data, wait=wait)

    def bridged(self, remote, **keys):
        """A broker whose bridge is named b."""
        return self.node(bridges={"b": {"remote": remote, **keys}})

    def wan(self, round_trip=0.0):
        link = wan.Wan(round_trip)
        self.addCleanup(link.close)
        return link

    def assert_once_and_in_order(self, producer, source, target):
        """Stops the producer. A topic is read from its virtual queue Consumer.c."""
        producer.finish()
        self.assertTrue(producer.confirmed)
        for destination in producer.destinations:
            self.connect(source).send(destination, "end", PERSISTENT)
            queue = destination.replace("/topic/", "/queue/Consumer.c.")
            consumer = self.connect(target).subscribe(queue)
            got = [int(body) for body in iter(lambda c=consumer: c.message().body, b"end")]
            self.assertTrue(got == sorted(set(got)), f"a repeat or disorder in {destination}")
            self.assertFalse(set(producer.confirmed) - set(got), f"a loss in {destination}")
