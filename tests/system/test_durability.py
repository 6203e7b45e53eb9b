"""Restarts, paging, limits and faults of the default store, as a STOMP client sees them."""

import signal
import sqlite3
from contextlib import closing

import harness
from stomp_wire import bodies, now_ms, numbers
from unreliable_disk import UnreliableDisk

QUEUE, OTHER, TOPIC = "/queue/orders", "/queue/other", "/topic/news"
PERSISTENT = {"persistent": "true"}
EACH = "client-individual"
MIB = 2**20


def for_queues(**settings):
    entry = ", ".join(f"{name}: {value}" for name, value in settings.items())
    return f"destinations:\n  queue.>: {{{entry}}}\n"


def padded(count, size):
    return [number.ljust(size) for number in numbers(count)]


def disk_use(broker):
    return sum(file.stat().st_size for file in broker.data.iterdir())


def files_of(broker):
    return {file.name: file.read_bytes() for file in broker.data.iterdir()}


class Tests(harness.TestCase):
    def drain(self, broker, destination, texts):
        """Exactly these are in the queue, and the broker confirms that they are gone."""
        client = self.connect(broker).subscribe(destination, "client")
        for start in range(0, len(texts), 100):
            wanted = texts[start : start + 100]
            messages = client.take(len(wanted))
            self.assertEqual([text.strip() for text in bodies(messages)], [*map(str.strip, wanted)])
            client.ack(messages[-1])
        client.send(destination, "end")
        self.assertEqual((marker := client.message()).body, b"end")
        client.ack(marker)
        client.disconnect()

    def durable(self, broker, name, **headers):
        client = self.connect(broker, headers={"client-id": name})
        return client.subscribe(TOPIC, "client", {"activemq.subscriptionName": "s", **headers})


class RestartTests(Tests):
    def test_a_message_keeps_its_headers_and_its_id(self):
        broker = self.broker()
        headers = PERSISTENT | {"correlation-id": "c:1", "reply-to": OTHER, "type": "order"}
        headers |= {"priority": "7", "expires": str(now_ms() + 10**8), "note": "caf\u00e9\n"}
        client = self.connect(broker).subscribe(QUEUE, EACH)
        client.send(QUEUE, b"\0\xff", headers | {"content-length": 2, "JMSXGroupID": "g"})
        before = client.message()

        client = self.connect(broker.restart(signal.SIGKILL)).subscribe(QUEUE, EACH)
        after = client.message()
        self.assertEqual(after.body, b"\0\xff")
        for name in [*headers, "message-id", "timestamp", "JMSXGroupID"]:
            self.assertEqual(after.headers[name], before.headers[name])
        client.send(QUEUE, "next", PERSISTENT)
        self.assertNotEqual(client.message().headers["message-id"], before.headers["message-id"])

    def test_only_what_a_consumer_may_have_held_at_a_kill_is_marked_redelivered(self):
        broker = self.broker()
        client = self.connect(broker)
        client.send_all(QUEUE, numbers(3000), PERSISTENT)
        client.send(OTHER, "never delivered", PERSISTENT)
        client.subscribe(QUEUE, EACH, {"activemq.prefetchSize": 5}).take(5)

        broker.restart(signal.SIGKILL).restart()  # the mark outlasts a clean stop
        messages = self.connect(broker).subscribe(QUEUE).take(3000)
        marked = [message.headers.get("redelivered") == "true" for message in messages]
        self.assertEqual(marked[:5], [True] * 5)
        self.assertNotIn(True, marked[1100:])
        self.assertNotIn("redelivered", self.connect(broker).subscribe(OTHER).message().headers)

    def test_a_clean_stop_marks_only_what_was_delivered(self):
        broker = self.broker()
        client = self.connect(broker).subscribe(QUEUE, EACH, {"activemq.prefetchSize": 1})
        client.send_all(QUEUE, numbers(3), PERSISTENT)
        client.message()

        messages = self.connect(broker.restart()).subscribe(QUEUE).take(3)
        marks = [message.headers.get("redelivered") for message in messages]
        self.assertEqual(marks, ["true", None, None])

    def test_a_clean_stop_makes_the_dead_letter_queue_that_it_needs(self):
        broker = self.broker(for_queues(maximumDeliveries=1))
        client = self.connect(broker).subscribe(QUEUE, EACH)
        client.send(QUEUE, "held", PERSISTENT)
        client.message()

        client = self.connect(broker.restart()).subscribe("/queue/ActiveMQ.DLQ")
        self.assertEqual(client.message().body, b"held")

    def test_failures_count_across_restarts(self):
        broker = self.broker(for_queues(maximumRedeliveries=1, redeliveryDelay="1s"))
        client = self.connect(broker).subscribe(QUEUE, EACH)
        client.send(QUEUE, "poison", PERSISTENT)
        client.ack(client.message(), verb="NACK")

        client = self.connect(broker.restart(signal.SIGKILL)).subscribe(QUEUE, EACH)
        message = client.message()
        self.assertEqual(message.headers["redelivered"], "true")
        client.ack(message, verb="NACK")

        broker.restart(signal.SIGKILL)
        self.drain(broker, "/queue/ActiveMQ.DLQ", ["poison"])
        self.drain(broker, QUEUE, [])

    def test_a_delayed_message_keeps_its_due_time(self):
        broker = self.broker()
        client = self.connect(broker)
        sent_at = now_ms()
        client.send(QUEUE, "tomorrow", PERSISTENT | {"AMQ_SCHEDULED_DELAY": 86400000})
        client.send(QUEUE, "soon", PERSISTENT | {"AMQ_SCHEDULED_DELAY": 1500})

        client = self.connect(broker.restart(signal.SIGKILL)).subscribe(QUEUE)
        self.assertEqual(client.message().body, b"soon")
        self.assertGreaterEqual(now_ms(), sent_at + 1500)
        client.quiet()

    def test_durable_subscriptions_keep_their_selectors_and_share_bodies(self):
        broker = self.broker()
        for name in "abcdef":
            self.durable(broker, name).disconnect()
        self.durable(broker, "picky", selector="kind = 'rare'").disconnect()

        client = self.connect(broker.restart(signal.SIGKILL))
        texts = padded(20, 100_000)
        client.send_all(TOPIC, texts, PERSISTENT)
        client.send(TOPIC, "rare", PERSISTENT | {"kind": "rare"})
        broker.stop()
        self.assertLess(disk_use(broker), 3 * MIB)

        broker.start()
        self.durable(broker, "picky", selector="kind = 'rare'").gets(["rare"])
        for name in "af":
            self.assertTrue(bodies(self.durable(broker, name).take(21)) == [*texts, "rare"])

    def test_a_deleted_subscription_stays_gone(self):
        broker = self.broker()
        client = self.durable(broker, "a")
        client.send(TOPIC, "old", PERSISTENT)
        client.unsubscribe(headers={"activemq.subscriptionName": "s"})

        client = self.durable(broker.restart(signal.SIGKILL), "a")
        client.send(TOPIC, "new", PERSISTENT)
        self.assertEqual(client.message().body, b"new")


class PagingTests(Tests):
    def test_a_queue_far_past_its_memory_keeps_its_order(self):
        broker = self.broker(for_queues(memoryLimit="64KiB"))
        texts = padded(3000, 1000)
        client = self.connect(broker)
        for start in range(0, len(texts), 250):
            client.send_all(QUEUE, texts[start : start + 250], PERSISTENT if start % 500 else None)
        broker.wait_log("pages to the store")

        client.send_all(OTHER, numbers(10))
        self.drain(broker, OTHER, numbers(10))
        self.drain(broker, QUEUE, texts)
        self.drain(broker.restart(), QUEUE, [])

    def test_disk_space_returns(self):
        broker = self.broker()
        texts = padded(200, 100_000)
        self.connect(broker).send_all(QUEUE, texts, PERSISTENT)
        self.assertGreater(disk_use(broker), 19 * MIB)
        self.drain(broker.restart(), QUEUE, texts)
        harness.eventually(lambda: disk_use(broker) < MIB, "the data folder to shrink")

    def test_store_limit_refuses_sends_until_consumers_make_room(self):
        broker = self.broker("storeLimit: 1MiB\n" + for_queues(sendTimeout="500ms"))
        client = self.connect(broker)
        texts = padded(30, 50_000)
        for stored, text in enumerate(texts):  # noqa: B007
            client.post("SEND", {"destination": QUEUE, "receipt": "r", **PERSISTENT}, text)
            if (answer := client.read()).command == "ERROR":
                break
        self.assertIn("storeLimit", answer.headers.get("message", ""))
        self.assertIn(stored, range(15, 21))

        self.drain(broker, QUEUE, texts[:stored])
        self.connect(broker).send_all(QUEUE, texts[:15], PERSISTENT)
        self.drain(broker, QUEUE, texts[:15])

    def test_a_send_that_waits_for_store_limit_is_freed_by_its_own_acknowledgement(self):
        broker = self.broker("storeLimit: 1MiB\n")
        client = self.connect(broker).subscribe(QUEUE, EACH)
        client.send(QUEUE, "x" * 600_000, PERSISTENT)
        first = client.message()
        client.post("SEND", {"destination": QUEUE, "receipt": "r", **PERSISTENT}, "y" * 600_000)
        broker.wait_log("storeLimit")
        client.post("ACK", {"id": first.headers["ack"]})
        client.expect("RECEIPT")
        self.assertEqual(client.message().body[:1], b"y")


class FaultTests(Tests):
    def recover_from(self, fault, words):
        disk = UnreliableDisk(self)
        broker = self.broker(**disk.broker_options)
        self.connect(broker).send_all(QUEUE, numbers(4), PERSISTENT)
        broker.restart()
        disk.switch_on(fault)

        refusal = self.connect(broker).refused("SEND", {"destination": QUEUE, **PERSISTENT}, "no")
        self.assertIn(words, refusal.headers["message"])
        client = self.connect(broker)
        client.begin("t")
        client.send(QUEUE, "no", PERSISTENT | {"transaction": "t"})
        client.refused("COMMIT", {"transaction": "t"})

        bystander = self.connect(broker).subscribe(OTHER)
        bystander.send(OTHER, "goes on")
        self.assertEqual(bystander.message().body, b"goes on")
        consumer = self.connect(broker).subscribe(QUEUE, EACH)
        messages = consumer.take(4)
        consumer.post("ACK", {"id": messages[0].headers["ack"]})
        consumer.refused("ACK", {"id": messages[1].headers["ack"]})

        disk.switch_off(fault)
        broker.wait_log("the store commits again")
        self.connect(broker).send(QUEUE, "4", PERSISTENT)
        self.drain(broker.restart(signal.SIGKILL), QUEUE, ["2", "3", "4"])

    def test_a_full_disk(self):
        self.recover_from("full", "is full")

    def test_a_failing_disk(self):
        self.recover_from("failing", "I/O error")

    def test_a_full_disk_loses_no_message_that_would_have_been_paged(self):
        disk = UnreliableDisk(self)
        broker = self.broker(for_queues(memoryLimit="64KiB"), **disk.broker_options)
        disk.switch_on("full")
        client = self.connect(broker)
        texts = padded(100, 1000)
        for text in texts:
            client.post("SEND", {"destination": QUEUE}, text)
        broker.wait_log("the store cannot commit")
        disk.switch_off("full")
        client.send(QUEUE, "100")
        self.drain(broker, QUEUE, [*texts, "100"])

    def test_a_broker_starts_and_delivers_on_a_full_disk(self):
        disk = UnreliableDisk(self)
        broker = self.broker(**disk.broker_options)
        self.connect(broker).send_all(QUEUE, numbers(3), PERSISTENT)
        disk.switch_on("full")
        client = self.connect(broker.restart(signal.SIGKILL)).subscribe(QUEUE, EACH)
        self.assertEqual(bodies(client.take(3)), numbers(3))

    def test_a_second_broker_is_refused_by_name(self):
        first = self.broker("brokerName: the-first\n")
        second = self.broker(data=first.data, wait=False)
        self.assertNotEqual(second.wait_exit(), 0)
        self.assertRegex(second.log, f"{first.data}.* in use by .*the-first")
        self.connect(first).send(QUEUE, "unharmed", PERSISTENT)

    def assert_refused_untouched(self, spoil, words):
        broker = self.broker()
        self.connect(broker).send_all(QUEUE, padded(100, 1000), PERSISTENT)
        broker.stop()
        spoil(broker.data / "millrace.db")
        before = files_of(broker)
        self.assertNotEqual(broker.start(wait=False).wait_exit(), 0)
        self.assertIn(words, broker.log)
        self.assertTrue(files_of(broker) == before)

    def test_a_damaged_store_is_refused(self):
        def cut_short(file):
            file.write_bytes(file.read_bytes()[:50_000])

        self.assert_refused_untouched(cut_short, "is damaged")

    def test_a_newer_store_is_refused(self):
        def raise_version(file):
            with closing(sqlite3.connect(file)) as database:
                database.execute("PRAGMA user_version = 3")

        self.assert_refused_untouched(raise_version, "format version 3")


if __name__ == "__main__":
    harness.main()
