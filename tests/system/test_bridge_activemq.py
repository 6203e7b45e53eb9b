"""Drains a real ActiveMQ through a bridge, while its producers go on."""

import importlib
import struct
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import bridging
import harness
import java
from bridging import Producer, await_error, await_status, drain, status
from stomp_wire import PERSISTENT, bodies, numbers

servers = importlib.import_module("servers")


class ActiveMq(bridging.TestCase):
    @classmethod
    def setUpClass(cls):
        stack = ExitStack()
        cls.addClassCleanup(stack.close)
        cls.old = stack.enter_context(servers.activemq(tuned=False))

    def test_a_queue_is_drained_while_its_producer_goes_on(self):
        self.connect(self.old).send_all("/queue/drain.idle", numbers(300), PERSISTENT)
        producer = Producer(self.old, ["/queue/drain.busy"])
        self.addCleanup(producer.finish)
        harness.eventually(lambda: len(producer.confirmed) > 200, "a backlog")
        new = self.bridged(self.old.uri, pull="queue.drain.>")
        await_status(new, state="running", exactlyOnce=False)
        sent = len(producer.confirmed)
        harness.eventually(lambda: status(new)["pulled"] > 300 + sent + 200, "new messages")
        producer.finish()
        await_status(new, pulled=300 + len(producer.confirmed), inFlight=0)
        self.assertEqual(drain(self.connect(new), "/queue/drain.idle"), numbers(300))
        got = drain(self.connect(new), "/queue/drain.busy")
        self.assertEqual([int(body) for body in got], producer.confirmed)
        new.stop()
        self.assertEqual(drain(self.connect(self.old), "/queue/drain.busy"), [])

    def test_a_stop_under_load_repeats_nothing(self):
        self.connect(self.old).send_all("/queue/stops", numbers(3000))
        new = self.bridged(self.old.uri, pull="queue.stops")
        consumer = self.connect(new).subscribe("/queue/stops")
        got = bodies(consumer.take(100))
        for selector in ("1 = 1", "2 = 2", "3 = 3"):  # a change restarts the bridge
            keys = {"remote": self.old.uri, "pull": "queue.stops", "selector": selector}
            bridging.reload(new, bridges={"b": keys})
            got += bodies(consumer.take(700))
        got += bodies(consumer.take(800))
        self.assertEqual(got, numbers(3000))

    def test_a_topic_crosses_both_ways_once_and_through_an_outage(self):
        link = self.wan()
        link.connect(self.old.port)
        new = self.bridged(link.uri, push="topic.both", pull="topic.both")
        here, there = (self.connect(each).subscribe("/topic/both") for each in (new, self.old))
        here.send("/topic/both", "from here", PERSISTENT)
        await_status(new, pushed=1)  # ActiveMQ has answered the subscription, which came first
        link.cut()
        await_status(new, state="connecting")
        there.send("/topic/both", "from there", PERSISTENT)
        link.connect(self.old.port)
        here.gets(["from here", "from there"])
        there.gets(["from here", "from there"])

    def test_a_map_message_stays_in_activemq(self):
        with tempfile.TemporaryDirectory() as folder:
            command = java.build([Path(__file__).with_name("SendMap.java")], folder)
            address = f"tcp://127.0.0.1:{self.old.openwire_port}"
            subprocess.run([*command, "SendMap", address, "maps"], check=True)
        self.connect(self.old).send("/queue/maps", "text", PERSISTENT)
        new = self.bridged(self.old.uri, pull="queue.maps")
        await_error(new, "stays in /queue/maps")
        await_status(new, state="blocked", pulled=1)
        self.assertEqual(drain(self.connect(new), "/queue/maps"), ["text"])
        new.stop()
        self.assertEqual(bodies(self.connect(self.old).subscribe("/queue/maps").take(1)), [""])

    def test_empty_messages_hold_up_no_others_and_cross_if_allowed(self):
        producer = self.connect(self.old)
        producer.send_all("/queue/blank", [""] * 700 + numbers(10), PERSISTENT)
        new = self.bridged(self.old.uri, pull="queue.blank")
        await_status(new, state="blocked", pulled=10)
        self.assertEqual(drain(self.connect(new), "/queue/blank"), numbers(10))
        new.kill()
        new = self.bridged(self.old.uri, pull="queue.blank", pullEmpty=True)
        await_status(new, state="running", pulled=700)
        self.assertEqual(drain(self.connect(new), "/queue/blank"), [""] * 700)

    def test_a_map_message_stays_in_millrace(self):
        new = self.bridged(self.old.uri, push="queue.out")
        body = struct.pack(">I", 0)
        self.connect(new).send("/queue/out", body, {"amq-msg-type": "map", "content-length": 4})
        self.connect(new).send_all("/queue/out", numbers(100), PERSISTENT)
        await_error(new, "stays in /queue/out")
        await_status(new, state="blocked", pushed=100, backlog=1)
        self.assertEqual(drain(self.connect(self.old), "/queue/out"), numbers(100))


if __name__ == "__main__":
    harness.main()
