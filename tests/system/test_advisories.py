"""Advisories and statistics over STOMP: their text, their rights and their limits."""

import json
import time
from signal import SIGHUP
from xml.etree import ElementTree

import harness
from secure_wire import password_hash
from stomp_wire import EACH, PERSISTENT

ADVISORY = "/topic/ActiveMQ.Advisory."
STATISTICS = "/queue/ActiveMQ.Statistics."
END_OF_LIST = "ActiveMQ.Statistics.Destination.List.End.With.Null"
REPLIES = "/temp-queue/replies"


def topic_of(message):
    return message.headers["destination"].removeprefix(ADVISORY)


def ask(client, name):
    """The replies to a query, as dictionaries of text. The client subscribes to REPLIES."""
    client.send(STATISTICS + name, "", {"reply-to": REPLIES})
    client.send(STATISTICS + "Destination.none", "", {"reply-to": REPLIES, END_OF_LIST: "true"})
    replies = []
    while len(entries := ElementTree.fromstring(client.message().body)):
        replies.append({key.text: value.text for key, value in entries})
    return replies


class Advisories(harness.TestCase):
    def start(self, settings="", **options):
        self.server = self.broker(settings, **options)

    def client(self, user=None):
        return self.connect(self.server, headers=user and {"login": user, "passcode": "secret"})

    def test_a_connections_life_is_told_in_order_as_json(self):
        self.start()
        watcher = self.client().subscribe(f"{ADVISORY}>,{ADVISORY}Connection")
        self.assertIn("ConnectionInfo", json.loads(watcher.message().body))
        client = self.connect(self.server, headers={"client-id": "desk"})
        client.subscribe("/queue/a,/topic/b", headers={"selector": "k = 'v'"}).disconnect()
        messages = watcher.take(8)
        watcher.quiet(0.1)
        bodies = [json.loads(message.body) for message in messages]
        consumers = ["Consumer.Queue.a", "Consumer.Topic.b"]
        self.assertEqual(
            [topic_of(message) for message in messages],
            ["Connection", "Queue", "Topic", *consumers, *consumers, "Connection"],
        )
        self.assertEqual([m.headers["consumerCount"] for m in messages[3:7]], list("1100"))
        self.assertEqual({m.headers["transformation"] for m in messages}, {"jms-advisory-json"})
        connection, consumer = bodies[0]["ConnectionInfo"], bodies[3]["ConsumerInfo"]
        self.assertEqual([connection["clientId"], consumer["selector"]], ["desk", "k = 'v'"])
        self.assertEqual(consumer["destination"], {"@class": "ActiveMQQueue", "string": "a"})
        self.assertEqual(
            bodies[7]["RemoveInfo"]["objectId"],
            {"@class": "ConnectionId", **connection["connectionId"]},
        )

    def test_xml_is_given_on_request_and_keeps_names_as_text(self):
        self.start()
        client = self.client()
        client.send("/queue/<a>&b")
        client.subscribe(ADVISORY + "Queue", headers={"transformation": "jms-advisory-xml"})
        destination = ElementTree.fromstring(client.message().body).find("destination")
        self.assertEqual(destination.get("class"), "ActiveMQQueue")
        self.assertEqual(destination.findtext("string"), "<a>&b")

    def test_selectors_apply_and_plain_wildcards_see_nothing(self):
        self.start()
        everything = self.client().subscribe("/topic/>,/topic/ActiveMQ.>,/topic/*.Advisory.>")
        picky = self.client()
        picky.subscribe(ADVISORY + "Consumer.Queue.a", headers={"selector": "consumerCount = 0"})
        self.client().subscribe("/queue/a").unsubscribe()
        self.assertIn(b"RemoveInfo", picky.message().body)
        picky.send("/topic/last", "only this")
        self.assertEqual(everything.message().body, b"only this")

    def test_forged_durable_and_unknown_advisories_are_refused(self):
        self.start()
        client = self.connect(self.server, headers={"client-id": "desk"})
        for command, headers, words in (
            ("SEND", {"destination": ADVISORY + "Queue"}, "only the broker"),
            ("SUBSCRIBE", {"destination": ADVISORY + "MessageConsumed.>"}, "not supported"),
            (
                "SUBSCRIBE",
                {"destination": ADVISORY + ">", "activemq.subscriptionName": "d"},
                "durable",
            ),
            ("SEND", {"destination": STATISTICS + "Broker"}, "reply-to"),
            ("SEND", {"destination": f"/queue/a,{STATISTICS}Broker"}, "only destination"),
        ):
            self.assertIn(words, client.refused(command, {"id": "s", **headers}).headers["message"])

    def test_a_message_that_expires_only_from_a_history_is_not_advised(self):
        self.start("destinations:\n  topic.t: {historySize: 5}\n")
        watcher, client = self.client().subscribe(ADVISORY + "Expired.>"), self.client()
        for name, life in ("/topic/t", 100), ("/queue/q", 400):
            client.send(name, "brief", {"expires": int(time.time() * 1000) + life})
        self.assertEqual(topic_of(watcher.message()), "Expired.Queue.q")

    def test_an_advisory_that_fails_does_not_become_a_dead_letter(self):
        self.start('destinations:\n  ">": {maximumRedeliveries: 0}\n')
        watcher = self.client().subscribe(f"{ADVISORY}NoConsumer.Topic.>,/topic/open", "client")
        for name in "secret", "open":
            self.client().send(f"/topic/{name}", name)
            watcher.nack(watcher.message())
        self.client().subscribe("/queue/ActiveMQ.DLQ").gets(["open"])

    def test_a_full_queue_is_advised(self):
        self.start("destinations: {queue.a: {memoryLimit: 8KiB}}", data="none")
        watcher, producer = self.client().subscribe(ADVISORY + "FULL.>"), self.client()
        for _ in range(3):
            producer.post("SEND", {"destination": "/queue/a"}, "x" * 5000)
        message = watcher.message()
        self.assertEqual(topic_of(message), "FULL.Queue.a")
        self.assertEqual(message.headers["usageName"], "memoryLimit")
        self.assertGreater(int(message.headers["usageCount"]), 5000)

    def test_a_slow_subscriber_is_advised_once(self):
        self.start("destinations: {topic.a: {pendingLimit: 8KiB}}")
        watcher = self.client().subscribe(ADVISORY + "SlowConsumer.>")
        self.client().subscribe("/topic/a", EACH, {"activemq.prefetchSize": 1})
        self.client().send_all("/topic/a", ["x" * 2000] * 20)
        message = watcher.message()
        self.assertEqual(topic_of(message), "SlowConsumer.Topic.a")
        self.assertEqual(json.loads(message.body)["ConsumerInfo"]["prefetchSize"], 1)
        watcher.quiet(0.1)

    def test_a_watcher_that_reads_nothing_holds_up_nobody(self):
        limits = "{pendingLimit: 8KiB, slowConsumer: block}"
        self.start(f"destinations: {{topic.ActiveMQ.Advisory.>: {limits}}}")
        self.client().subscribe(ADVISORY + "NoConsumer.>", EACH, {"activemq.prefetchSize": 1})
        other = self.client().subscribe(ADVISORY + "Queue")
        other.send_all("/topic/a", ["x" * 1000] * 100)
        other.send("/queue/b")
        self.assertIn(b'"b"', other.message().body)
        self.server.wait_log("advisories for .* are dropped")
        self.assertNotIn("producers wait", self.server.log)

    def test_subscriptions_and_destinations_are_counted(self):
        self.start()
        client, worker = self.client().subscribe(REPLIES), self.client()
        worker.subscribe("/queue/a", EACH, {"activemq.prefetchSize": 2})
        worker.send_all("/queue/a", list("12345"))
        worker.ack(worker.take(2)[0])
        worker.message()
        (queue,) = ask(client, "Destination.a")
        names = ("size", "enqueueCount", "dequeueCount", "dispatchCount", "inflightCount")
        self.assertEqual([queue[name] for name in (*names, "consumerCount")], list("451321"))
        (held,) = (one for one in ask(client, "Subscription") if one["destinationName"] == "a")
        self.assertEqual([held["dispatchedCounter"], held["dispatchedQueueSize"]], ["3", "2"])

    def test_users_learn_only_of_what_they_have_rights_on(self):
        secret = password_hash("secret")
        self.start(f"""
            users:
              boss: {{password: "{secret}", read: [">"], write: [">"]}}
              none: {{password: "{secret}", read: [queue.open], write: [queue.open]}}
              some:
                password: "{secret}"
                read: [topic.ActiveMQ.Advisory.>, queue.open]
                write: [queue.ActiveMQ.Statistics.>, queue.drop]
        """)
        none, boss = self.client("none"), self.client("boss")
        none.refused("SUBSCRIBE", {"id": "s", "destination": ADVISORY + "Connection"})
        none.refused("SEND", {"destination": STATISTICS + "Broker", "reply-to": REPLIES})
        topics = ",".join(ADVISORY + name for name in ("Queue", "NoConsumer.>", "Expired.>"))
        watcher = self.client("some").subscribe(topics)
        boss.send("/queue/secret", "hidden", {"expires": 1, **PERSISTENT})
        for name in ("secret", "drop", "open"):
            boss.send(f"/queue/{name}", name)
        made, also_made, unread = watcher.take(3)
        self.assertIn(b'"drop"', made.body)
        self.assertIn(b'"open"', also_made.body)
        self.assertEqual((topic_of(unread), unread.body), ("NoConsumer.Queue.open", b"open"))
        self.assertEqual(unread.headers["original-destination"], "/queue/open")
        watcher.quiet(0.1)

        asker = self.client("some").subscribe(REPLIES)
        names = [reply["destinationName"] for reply in ask(asker, "Destination.>")]
        self.assertEqual(names, ["queue://drop", "queue://open"])
        asker.refused("SEND", {"destination": STATISTICS + "Broker", "reply-to": "/queue/secret"})

    def test_a_watcher_follows_a_reload_of_users_and_rights(self):
        secret = {"password": password_hash("secret")}

        def settings(readable, *others):
            users = {name: secret | {"read": [">"]} for name in others}
            users["watcher"] = secret | {"read": ["topic.ActiveMQ.Advisory.>", readable]}
            return json.dumps({"users": users})

        def told(count):
            return [(topic_of(m), m.headers["consumerCount"]) for m in watcher.take(count)]

        self.start(settings("queue.a", "stays", "goes"))
        watcher = self.client("watcher").subscribe(ADVISORY + "Consumer.>")
        for _ in range(2):
            self.client("goes").subscribe("/queue/b", id="b").subscribe("/queue/a", id="a")
        self.assertEqual(told(2), [("Consumer.Queue.a", count) for count in "12"])

        self.server.config.write_text(settings("queue.b", "stays", "goes"))
        self.server.signal(SIGHUP)
        self.server.wait_log("reloaded")
        self.client("stays").subscribe("/queue/a", id="a").subscribe("/queue/b", id="b")
        self.assertEqual(told(1), [("Consumer.Queue.b", "3")])

        self.server.config.write_text(settings("queue.b", "stays"))
        self.server.signal(SIGHUP)
        self.assertEqual(told(2), [("Consumer.Queue.b", count) for count in "21"])
        watcher.quiet(0.1)


if __name__ == "__main__":
    harness.main()
