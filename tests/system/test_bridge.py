"""Bridges between Millrace brokers: what crosses, what does not, and what an operator sees."""

import itertools
import json
import struct
import subprocess

import bridging
import harness
import secure_wire
from admin_client import Admin, password_hash
from bridging import await_error, await_status, drain, reload, status, uri
from stomp_wire import PERSISTENT, bodies, now_ms, numbers

EXTENDED = {"millrace": "1", "millrace-level": "2"}


def until_end(client):
    return list(iter(lambda: client.message().body.decode(), "end"))


class Crossing(bridging.TestCase):
    def test_a_message_arrives_whole_in_each_direction(self):
        hub = self.node()
        edge = self.bridged(uri(hub), push="queue.up.>", pull="queue.down", remotePrefix="e1.")
        count = struct.pack("<BHI", 5, 1, 8) + b"n\0" + struct.pack("<q", 7) + b"\0"  # an int
        headers = PERSISTENT | {
            "message-id": "ID:mine",
            "correlation-id": "a:b",
            "reply-to": "/queue/answers",
            "type": "order",
            "priority": "7",
            "timestamp": "1234",
            "expires": str(now_ms() + 3_600_000),
            "JMSXGroupID": "g",
            "amq-msg-type": "map",
        }
        body = count + b"\0\xff"
        sizes = {"millrace-packed": len(count), "content-length": len(body)}
        for source, sent_to, target, found_in in (
            (edge, "/queue/up.x", hub, "/queue/e1.up.x"),
            (hub, "/queue/e1.down", edge, "/queue/down"),
        ):
            self.connect(source, headers=EXTENDED).send(sent_to, body, headers | sizes)
            got = self.connect(target, headers=EXTENDED).subscribe(found_in).message()
            self.assertEqual({name: got.headers.get(name) for name in headers}, headers)
            self.assertEqual((got.body[: len(count)], got.body[-2:]), (count, b"\0\xff"))

    def test_the_first_sender_and_the_original_destination_cross(self):
        rights = {"password": password_hash("p"), "write": "queue.>", "read": "queue.>"}
        settings = {"users": {"ann": rights, "link": rights}, "populateJMSXUserID": True}
        ann, link = {"login": "ann", "passcode": "p"}, {"user": "link", "password": "p"}
        first, last = self.node(**settings), self.node(**settings)
        bridges = {
            "in": link | {"remote": uri(first), "pull": "queue.a"},
            "out": link | {"remote": uri(last), "push": "queue.a"},
        }
        self.node(bridges=bridges)
        forged = {"Millrace.OriginalUserID": "root"}
        self.connect(first, headers=ann).send("/queue/a,/queue/b", "x", PERSISTENT | forged)
        got = self.connect(last, headers=ann).subscribe("/queue/a").message().headers
        self.assertEqual(got["original-destination"], "/queue/a,/queue/b")
        self.assertEqual((got["Millrace.OriginalUserID"], got["JMSXUserID"]), ("ann", "link"))

    def test_an_outage_loses_nothing_and_shows(self):
        hub, link = self.node(), self.wan()
        edge = self.bridged(link.uri, push=["queue.q", "topic.t.>"], selector="skip IS NULL")
        producer = self.connect(edge)
        producer.send_all("/queue/q", numbers(50), PERSISTENT)
        producer.send("/queue/q", "stays", {"skip": "yes"})
        producer.send_all("/topic/t.x", numbers(50), PERSISTENT)
        producer.send("/topic/t.kept", "kept", {"ActiveMQ.Retain": "true"})
        harness.eventually(lambda: status(edge)["lastError"], "an error")
        await_status(edge, state="connecting", backlog=102, lastTransfer=None)

        subscriber = self.connect(hub).subscribe("/topic/t.x")
        link.connect(hub.port)
        shown = await_status(edge, state="running", backlog=1, pushed=101, exactlyOnce=True)
        self.assertIsNotNone(shown["lastTransfer"])
        self.assertEqual(bodies(subscriber.take(50)), numbers(50))
        self.assertEqual(drain(self.connect(hub), "/queue/q"), numbers(50))
        self.assertEqual(self.connect(hub).subscribe("/topic/t.kept").message().body, b"kept")

        admin = Admin(edge)
        self.assertIn('bridge_pushed_total{bridge="b"} 101', admin.request("GET", "/metrics").text)
        command = [harness.program("millrace"), "stat", "bridges"]
        command += ["--admin", f"http://127.0.0.1:{admin.port}"]
        self.assertRegex(subprocess.check_output(command, text=True), r"\nb +running +1 +0 +101 ")

    def test_a_message_whose_confirmation_is_lost_counts_once(self):
        hub, link = self.node(), self.wan(round_trip=0.3)
        edge = self.bridged(f"{link.uri}?maxReconnectDelay=50ms", push=["queue.q"])
        consumer = self.connect(hub).subscribe("/queue/q")
        link.connect(hub.port)
        self.connect(edge).send("/queue/q", "crosses", PERSISTENT)
        self.assertEqual(consumer.message().body, b"crosses")
        link.cut()
        link.connect(hub.port)
        await_status(edge, state="running", backlog=0, inFlight=0, pushed=1)

    def test_a_reload_starts_changes_and_stops_a_bridge(self):
        hub, edge = self.node(), self.node()
        consumer = self.connect(hub).subscribe("/queue/*")
        for queue in ("a", "b"):
            self.connect(edge).send(f"/queue/{queue}", queue, PERSISTENT)
            reload(edge, bridges={"b": {"remote": uri(hub), "push": f"queue.{queue}"}})
            self.assertEqual(consumer.message().body.decode(), queue)
        reload(edge)
        harness.eventually(lambda: not status(edge), "the end of the bridge")

    def test_the_subscriptions_of_a_removed_bridge_show_until_they_are_deleted(self):
        hub = self.node()
        edge = self.bridged(uri(hub), push="topic.up.>", pull="topic.down.>")
        harness.eventually(lambda: Admin(hub).items("consumers"), "the pull")
        self.assertEqual(Admin(hub).items("bridges"), [])
        reload(edge)
        edge.wait_log("no longer pulls /topic/down.>")
        for node, topic in ((edge, "/topic/up."), (hub, "/topic/down.")):
            admin = Admin(node)
            harness.eventually(
                lambda a=admin: [row["state"] for row in a.items("bridges")] == ["unattended"],
                "an unattended subscription",
            )
            self.connect(node).send_all(f"{topic}x", numbers(3), PERSISTENT)
            (row,) = admin.items("bridges")
            self.assertEqual((row["backlog"], row["connected"]), (3, False))
            self.assertIn(f"{topic}>", row["lastError"])
            command = [harness.program("millrace"), "delete", f"{topic}>"]
            command += ["--client-id", row["name"], "--admin", f"http://127.0.0.1:{admin.port}"]
            subprocess.check_output(command)
            self.assertEqual(admin.items("bridges"), [])

    def test_a_login_over_tls_has_the_rights_of_its_user(self):
        authority = secure_wire.Authority(self.node().folder, "authority")
        certificate, key = authority.issue("hub", "IP:127.0.0.1")
        settings = {"tlsCertificate": str(certificate), "tlsKey": str(key)}
        user = {"password": password_hash("secret"), "write": "queue.o.ok", "read": "queue.o.>"}
        hub = self.broker(
            json.dumps(settings | {"users": {"edge": user}}),
            listen=(harness.STOMP, "stomp+ssl://127.0.0.1:0"),
        )
        edge = self.bridged(
            f"failover:(stomp+ssl://127.0.0.1:{hub.port_of('stomp+ssl')})",
            push="queue.o.>",
            user="edge",
            password="secret",
            tlsCa=str(authority.certificate),
        )
        producer = self.connect(edge)
        producer.send_all("/queue/o.no", numbers(5000), PERSISTENT)  # more than any prefetch
        producer.send_all("/queue/o.ok", numbers(100), PERSISTENT)
        await_status(edge, state="blocked", pushed=100, backlog=5000)
        await_error(edge, "/queue/o.no is held up")

        reload(hub, **settings, users={"edge": user | {"write": "queue.o.>"}})
        await_status(edge, state="running", backlog=0)
        reader = self.connect(hub, headers={"login": "edge", "passcode": "secret"})
        self.assertEqual(drain(reader, "/queue/o.no"), numbers(5000))
        self.assertNotIn("secret", json.dumps(status(edge)) + edge.log)


class Records(bridging.TestCase):
    def test_a_record_is_binary_and_belongs_to_its_user(self):
        broker = self.node(users={name: {"password": password_hash("p")} for name in ("a", "b")})
        owner, other = (
            self.connect(broker, headers=EXTENDED | {"login": name, "passcode": "p"})
            for name in ("a", "b")
        )
        owner.request("CONTROL", {"action": "record", "name": "k", "content-length": 3}, b"x\0y")
        for client, expected in ((owner, b"x\0y"), (other, b"")):
            client.post("CONTROL", {"action": "recall", "name": "k"})
            self.assertEqual(client.expect("CONTROL").body, expected)

    def test_a_user_that_fills_the_records_stops_only_itself(self):
        rights = {"password": password_hash("p"), "write": "queue.>", "read": "queue.>"}
        hub = self.node(users={"hog": rights, "edge": rights}, maxRecordsSize="1MiB")
        names = itertools.count()

        def fill():
            """How many records the hog could add."""
            hog = self.connect(hub, headers=EXTENDED | {"login": "hog", "passcode": "p"})
            added = 0
            for size in (65536, 1024, 1):
                while True:
                    headers = {"action": "record", "name": f"k{next(names)}", "receipt": "r"}
                    hog.post("CONTROL", headers, "x" * size)
                    if (answer := hog.read()).command == "ERROR":
                        break
                    added += 1
            self.assertIn("share of maxRecordsSize", answer.headers["message"])
            return added

        self.assertGreater(fill(), 13)
        hub.restart()
        self.assertEqual(fill(), 0)
        edge = self.bridged(uri(hub), push="queue.q", user="edge", password="p")
        self.connect(edge).send_all("/queue/q", numbers(1000), PERSISTENT)
        await_status(edge, state="running", pushed=1000)


class Obstacles(bridging.TestCase):
    def test_a_full_destination_holds_up_only_its_own_messages(self):
        for kind, small in (
            ("queue", {"memoryLimit": "16KiB"}),
            ("topic", {"memoryLimit": "16KiB", "pendingLimit": "16KiB", "slowConsumer": "block"}),
        ):
            with self.subTest(kind):
                hub = self.node(data="none", destinations={f"{kind}.full": small})
                edge = self.bridged(uri(hub), push=f"{kind}.>")
                slow = self.connect(hub)
                slow.subscribe(f"/{kind}/full", "client", {"activemq.prefetchSize": "32"})
                free = self.connect(hub).subscribe(f"/{kind}/free")
                producer = self.connect(edge)
                producer.send_all(f"/{kind}/full", numbers(6000))
                await_status(edge, state="blocked")
                await_error(edge, "has no room")
                producer.send_all(f"/{kind}/free", numbers(100))
                self.assertEqual(bodies(free.take(100)), numbers(100))

                for expected in numbers(6000):
                    message = slow.message()
                    self.assertEqual(message.body.decode(), expected)
                    slow.post("ACK", {"id": message.headers["ack"]})
                await_status(edge, state="running", backlog=0)

    def test_a_message_that_is_too_large_stays_and_the_rest_cross(self):
        hub = self.node(maxFrameSize="64KiB")
        edge = self.bridged(uri(hub), push="queue.>")
        producer = self.connect(edge)
        producer.send_all("/queue/a", ["before", "x" * 100_000, "after"], PERSISTENT)
        await_error(edge, "hung up over the message")
        producer.send("/queue/b", "other", PERSISTENT)
        await_status(edge, state="blocked", backlog=2)
        self.assertEqual(drain(self.connect(hub), "/queue/a"), ["before"])
        self.assertEqual(drain(self.connect(hub), "/queue/b"), ["other"])

    def test_the_far_side_cannot_make_requests_with_the_bridges_rights(self):
        hub = self.node()
        edge = self.bridged(uri(hub), pull="queue.ActiveMQ.>", remotePrefix="e1.")
        self.connect(edge).send("/queue/own", "later", {"AMQ_SCHEDULED_DELAY": "3600000"})
        name = "/queue/e1.ActiveMQ.Scheduler.Management"
        self.connect(hub).send(name, "", {"AMQ_SCHEDULER_ACTION": "REMOVEALL"})
        harness.eventually(lambda: status(edge)["pulled"] or status(edge)["lastError"], "its fate")
        self.assertEqual(Admin(edge).named("destinations", "/queue/own")["delayed"], 1)
        self.assertIn("a name of the broker's own", status(edge)["lastError"])

    def test_mistakes_in_the_settings_are_refused(self):
        remote = {"remote": "stomp://127.0.0.1:1"}
        for words, keys in (
            ("needs a remote", {"push": "queue.a"}),
            ("something to push", remote),
            ("in a circle", remote | {"push": "queue.a.>", "pull": "queue.*.b"}),
            ("overlaps", remote | {"push": ["topic.a", "topic.a.>"]}),
            ("advisories", remote | {"push": "topic.ActiveMQ.Advisory.>"}),
            ("advisories", remote | {"pull": "topic.ActiveMQ.Advisory.Connection"}),
            ("queue. or topic.", remote | {"push": ">"}),
            ("selector", remote | {"push": "queue.a", "selector": "a ="}),
            ("end with a dot", remote | {"push": "queue.a", "remotePrefix": "edge"}),
            ("stomp", {"remote": "tcp://127.0.0.1:1", "push": "queue.a"}),
            (
                "never gives up",
                {"remote": "stomp://127.0.0.1:1?maxReconnectAttempts=3"} | {"push": "queue.a"},
            ),
        ):
            with self.subTest(words):
                broker = self.node(bridges={"b": keys}, wait=False)
                self.assertNotEqual(broker.wait_exit(), 0)
                self.assertRegex(broker.log, f"bridge b: .*{words}")


class Loops(bridging.TestCase):
    def ring(self, size, pattern):
        nodes = [self.node() for _ in range(size)]
        for node, following in zip(nodes, nodes[1:] + nodes[:1], strict=True):
            reload(node, bridges={"b": {"remote": uri(following), "push": pattern}})
            await_status(node, state="running")
        return nodes

    def assert_each_gets_each_once(self, nodes):
        subscribers = [self.connect(node).subscribe("/topic/t") for node in nodes]
        for index, node in enumerate(nodes):
            self.connect(node).send("/topic/t", str(index), PERSISTENT)
            for subscriber in subscribers:
                self.assertEqual(subscriber.message().body.decode(), str(index))
        for node in nodes:  # an echo would come before these, by the same bridges
            self.connect(node).send("/topic/t", "end", PERSISTENT)
            self.assertEqual([until_end(each) for each in subscribers], [[]] * len(nodes))

    def test_a_topic_that_is_pushed_and_pulled(self):
        hub = self.node()
        edges = [self.bridged(uri(hub), push="topic.t", pull="topic.t") for _ in range(2)]
        harness.eventually(lambda: len(Admin(hub).items("consumers")) == 2, "both bridges")
        self.assert_each_gets_each_once([hub, *edges])

    def test_a_topic_in_a_ring(self):
        for size in (2, 3):
            self.assert_each_gets_each_once(self.ring(size, "topic.t"))

    def test_a_new_message_with_the_properties_of_a_bridged_one_is_no_echo(self):
        first, second = self.ring(2, "topic.t")
        here, there = (self.connect(node).subscribe("/topic/t") for node in (first, second))
        here.send("/topic/t", "question")
        trail = there.message().headers["Millrace.Bridged"]
        there.send("/topic/t", "answer", {"Millrace.Bridged": trail})
        self.assertEqual(bodies(here.take(2)), ["question", "answer"])

    def test_a_queue_in_a_ring_is_stopped(self):
        nodes = self.ring(3, "queue.q")
        self.connect(nodes[0]).send("/queue/q", "round", PERSISTENT)
        await_error(nodes[2], "bridged in a circle")
        await_status(nodes[2], state="blocked", backlog=1, pushed=0)


if __name__ == "__main__":
    harness.main()
