"""Features that their own tests try one at a time, together and with exact counts."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from signal import SIGKILL
from socket import MSG_PEEK

import bridging
import harness
import mqtt_harness
import version_1
import xa_wire
from admin_client import ADMIN, Admin
from stomp_wire import PERSISTENT
from wire import numbers

PAGED_BY_PRIORITY = {"prioritizedMessages": True, "memoryLimit": "32KiB"}


class DevicesThroughABridge(bridging.TestCase, mqtt_harness.TestCase):
    BURSTS, BURST = 6, 100

    def publish_burst(self, device, burst, priorities, dup=False):
        for n in burst:
            priority = [("priority", priorities[n])]
            device.write(device.publication("plant/7", str(n), 2, n + 1, dup=dup, user=priority))

    def finish_burst(self, device, burst):
        for n in burst:
            device.succeeds("PUBREC", n + 1)
        for n in burst:
            device.answer("PUBREL", n + 1)
        for n in burst:
            device.succeeds("PUBCOMP", n + 1)

    def test_a_paged_queue_gets_each_message_once_by_priority_through_kills(self):
        dice = random.Random(1)
        priorities = dice.choices(numbers(10), k=self.BURSTS * self.BURST)
        link = self.wan()
        hub = self.node(
            destinations={
                "topic.plant.>": {"forwardTo": ["queue.work"]},
                "queue.work": PAGED_BY_PRIORITY,
            }
        )
        link.connect(hub.port)
        bridge = {"remote": f"{link.uri}?maxReconnectDelay=50ms", "push": "topic.plant.>"}
        edge = self.start(json.dumps({"bridges": {"b": bridge}}), args=ADMIN)
        bridging.await_status(edge, state="running")
        device = self.resume("meter", False)

        for turn in range(self.BURSTS):
            burst = range(turn * self.BURST, (turn + 1) * self.BURST)
            self.publish_burst(device, burst, priorities)
            victim = (edge, hub)[turn % 2]
            device.socket.recv(1, MSG_PEEK)  # the first PUBREC: the burst has begun to cross
            victim.restart(SIGKILL)
            link.connect(hub.port)
            if victim is edge:
                device = self.resume("meter", True)
                self.publish_burst(device, burst, priorities, dup=True)
            self.finish_burst(device, burst)

        Admin(hub).await_figures("/queue/work", depth=len(priorities))
        self.assertGreater(Admin(hub).named("destinations", "/queue/work")["paged"], 0)
        wanted = sorted(range(len(priorities)), key=priorities.__getitem__, reverse=True)
        self.connect(hub).subscribe("/queue/work").gets([str(n) for n in wanted])

    def test_only_a_digit_is_taken_for_a_priority(self):
        subscriber = self.connect(self.start()).subscribe("/topic/t")
        for name, value, priority in [
            ("JMSPriority", "0", "0"),
            ("priority", "high", "4"),
            ("priority", "10", "4"),
            ("floor", "9", "4"),
        ]:
            self.device().publish("t", user=[(name, value)])
            self.assertEqual(subscriber.message().headers["priority"], priority)


class BackupOfAnUpgradedStore(harness.TestCase):
    SETTINGS = json.dumps({"destinations": {"queue.>": PAGED_BY_PRIORITY}})
    OPTIONS = {"listen": [harness.STOMP, "tcp://127.0.0.1:0"], "args": ADMIN}
    ORDERS, HELD, SHIPPED = version_1.QUEUE, "/queue/held", "/queue/shipped"

    def manager(self, broker):
        client = xa_wire.Client(broker)
        self.addCleanup(client.close)
        return client

    def ids(self, broker, queue):
        found, query = [], f"browse?destination={queue}&limit=1000&bodyLimit=1"
        page = Admin(broker).get(query)
        while True:
            found += [message["id"] for message in page["messages"]]
            if not page["next"]:
                return found
            page = Admin(broker).get(f"{query}&after={page['next']}")

    def test_it_holds_prepared_branches_and_each_moving_message_once(self):
        broker = harness.Broker(self.SETTINGS, **self.OPTIONS)
        self.addCleanup(broker.close)
        version_1.unpack("killed", broker.data)
        admin = Admin(broker.start())
        bodies = [text.ljust(1000) for text in numbers(3000)]
        self.connect(broker).send_all(self.ORDERS, bodies, PERSISTENT)
        ids = self.ids(broker, self.ORDERS)
        self.assertEqual(len(set(ids)), len(version_1.ORDERS[1:]) + len(bodies))

        manager = self.manager(broker).subscribe(self.ORDERS, prefetch=2)
        for xid in ("kept", "undone"):
            manager.prepare(xid, [(self.SHIPPED, xid)], [manager.receive()])
        manager.close()
        admin.await_figures(self.ORDERS, inFlight=2)

        copy = broker.folder / "copy"
        admin.post("move", destination=self.ORDERS, to=self.HELD, limit=len(bodies) // 2)
        with ThreadPoolExecutor() as pool:
            backup = pool.submit(admin.post, "backup", folder=str(copy))
            while not backup.done():
                admin.post("move", destination=self.ORDERS, to=self.HELD)
                admin.post("move", destination=self.HELD, to=self.ORDERS)
            backup.result()

        restored = self.broker(self.SETTINGS, data=copy, **self.OPTIONS)
        manager = self.manager(restored)
        self.assertCountEqual(manager.recover(), ["kept", "undone"])
        manager.step(xa_wire.COMMIT, "kept")
        manager.step(xa_wire.ROLLBACK, "undone")
        found = self.ids(restored, self.ORDERS) + self.ids(restored, self.HELD)
        self.assertCountEqual(found, ids[1:])
        self.assertEqual(self.manager(restored).subscribe(self.SHIPPED).receive().text, "kept")
        self.assertEqual(len(self.ids(restored, self.SHIPPED)), 1)


if __name__ == "__main__":
    harness.main()
