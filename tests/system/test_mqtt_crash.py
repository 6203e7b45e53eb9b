"""Kills millraced, cuts its power and resets connections at seeded moments, under MQTT load.

The clients keep their side of a session as the specification says. In the end each QoS 2 message
must have been handed over exactly once, each QoS 1 message at least once, and both in order.
"""

import random
import select
import signal
import socket
import struct

import harness
import mqtt_harness
from unreliable_disk import UnreliableDisk

WINDOW = 20


class Publisher:
    """Few identifiers, so that each is soon used again."""

    def __init__(self, qos):
        self.qos, self.client = qos, None
        self.count = 0
        self.open = {}  # by identifier: the number of its message, or None after PUBREC

    def send(self, id, dup=False):
        if (number := self.open[id]) is None:
            self.client.answer("PUBREL", id)
        else:
            packet = self.client.publication(f"t/{self.qos}", str(number), self.qos, id, dup=dup)
            self.client.write(packet)

    def resume(self, client):
        self.client = client
        for id in self.open:
            self.send(id, dup=True)

    def fill_window(self):
        for id in set(range(1, WINDOW + 1)) - set(self.open):
            self.open[id] = self.count
            self.count += 1
            self.send(id)

    def take(self, packet):
        assert packet.code == 0, packet
        if packet.kind == "PUBREC":
            self.open[packet.id] = None
            self.send(packet.id)
        else:
            del self.open[packet.id]


class Subscriber:
    def __init__(self):
        self.client = None
        self.unreleased = set()
        self.got = {1: [], 2: []}

    def resume(self, client):
        self.client = client

    def handle(self, packet):
        """Returns the kind of packet that answers it."""
        if packet.kind == "PUBREL":
            self.unreleased.discard(packet.id)
            return "PUBCOMP"
        if packet.qos == 1 or packet.id not in self.unreleased:
            self.got[packet.qos].append(int(packet.payload))
        if packet.qos == 2:
            self.unreleased.add(packet.id)
        return "PUBACK" if packet.qos == 1 else "PUBREC"

    def take(self, packet):
        self.client.answer(self.handle(packet), packet.id)

    def take_unanswered(self, most):
        """As if the crash had come while the answers were on their way."""
        for _ in range(most):
            if packet := self.client.read(0.01):
                self.handle(packet)


class Survival(mqtt_harness.TestCase):
    def replace_broker(self, number):
        self.server.restart(number)

    def serve(self, parties):
        """Lets one party take one packet."""
        while True:
            for party in self.dice.sample(parties, len(parties)):
                if packet := party.client.parse():
                    party.take(packet)
                    return
            clients = {party.client.socket: party.client for party in parties}
            readable, _, _ = select.select(list(clients), [], [], harness.PATIENCE)
            self.assertTrue(readable, "the broker has gone silent")
            for each in readable:
                data = each.recv(1 << 16)
                self.assertTrue(data, f"the broker closed a connection:\n{self.server.log}")
                clients[each].buffer += data

    def end_life(self, life, parties):
        if life % 3 == 2:  # the next connections take the sessions over, or follow a reset
            for party in self.dice.sample(parties, 2):
                linger = struct.pack("ii", 1, 0)
                party.client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                party.client.drop()
        else:
            self.replace_broker(signal.SIGTERM if life == 4 else signal.SIGKILL)

    def survive(self, seed, lives=12):
        self.dice = random.Random(seed)
        publishers, subscriber = [Publisher(1), Publisher(2)], Subscriber()
        parties = [*publishers, subscriber]
        names = ["p1", "p2", "s"]
        clients = [self.resume(name, False) for name in names]
        clients[-1].subscribe("t/1", 1).subscribe("t/2", 2)
        for life in range(lives + 1):
            self.device().publish(f"last/{life}", str(life), retain=True)
            for name, party in zip(names, parties, strict=True):
                party.resume(self.resume(name, True, receive_maximum=self.dice.choice([3, 100])))
            for _ in range(self.dice.randint(50, 300)):
                self.dice.choice(publishers).fill_window()
                self.serve(parties)
            if life < lives:
                subscriber.take_unanswered(self.dice.randint(0, 5))
                self.end_life(life, parties)

        def is_done(publisher):
            return not publisher.open and publisher.count - 1 in subscriber.got[publisher.qos]

        while not all(map(is_done, publishers)) or subscriber.unreleased:
            self.serve(parties)
        self.assertEqual(list(dict.fromkeys(subscriber.got[1])), list(range(publishers[0].count)))
        self.assertEqual(subscriber.got[2], list(range(publishers[1].count)))
        retained = self.device().subscribe("last/+").take(lives + 1)
        self.assertEqual(
            sorted(int(message.payload) for message in retained), list(range(lives + 1))
        )


class Crashes(Survival):
    def test_sigkill_pooled(self):
        self.start("transportThreads: 2")
        self.survive(seed=1)

    def test_power_cut_inline(self):
        disk = UnreliableDisk(self)
        disk.switch_on("volatile")
        self.start("mqttDispatchAsync: false", **disk.broker_options)
        self.survive(seed=2)


if __name__ == "__main__":
    harness.main()
