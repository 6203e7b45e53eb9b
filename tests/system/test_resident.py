"""millraced stays within memoryLimit and a quarter, and slows clients before it closes any."""

import contextlib
import itertools
import resource
import socket
from concurrent.futures import ThreadPoolExecutor

import harness
import secure_wire
import stomp_wire

FULL = "destinations: {queue.full: {memoryLimit: 1KiB}}"
FULL_AND_FILLER = "destinations: {queue.full: {memoryLimit: 1KiB}, queue.filler: {sendTimeout: 0}}"
OBEYS_PAUSES = {"millrace": "1", "millrace-obeys-pauses": "true"}
CLOSED_THE_OLDEST = "memoryLimit.*stalled the longest"


def setUpModule():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class Resident(secure_wire.TestCase):
    def start(self, settings="", **options):
        common = "memoryLimit: 32MiB\ntransportThreads: 1\nloginTimeout: 1h\n"
        self.server = self.broker(common + settings, **options)
        self.bystander = self.client()

    def client(self):
        return self.connect(self.server)

    def crowd(self, count):
        return [self.client() for _ in range(count)]

    def assert_bounded(self):
        self.assert_served(self.bystander)
        self.assert_peak_below(self.server, 40 << 20)

    def push(self, clients, data, turns=20):
        """Each client sends as much of the data as its socket takes, in each of some turns."""
        rests = {client: memoryview(data) for client in clients}
        for client in clients:
            client.socket.setblocking(False)
        for _ in range(turns):
            for client, rest in rests.items():
                with contextlib.suppress(OSError):
                    rests[client] = rest[client.socket.send(rest) :]
            self.bystander.send("/topic/unheard")  # the one thread reads every socket meanwhile

    def assert_resident_memory_is_bounded(self, **options):
        self.start('destinations: {"queue.full.>": {sendTimeout: 0}}', **options)
        client = self.client()
        for size in range(40, 1400, 64):  # payloads of each size are kept for reuse
            client.begin("t")
            headers = {"destination": "/topic/unheard", "transaction": "t"}
            client.write(stomp_wire.encode("SEND", headers, "x" * size) * (400_000 // size))
            client.abort("t")

        body, topics = "x" * 8000, [f"/topic/{number}" for number in range(4)]
        for topic in topics:  # it acknowledges nothing
            client.subscribe(topic, "client", id=topic)
        for topic in topics * 12:
            client.send_all(topic, [body] * 100)
            client.take(100)

        for number in range(8):  # each queue pages, or refuses in the end
            producer = self.client()
            frame = stomp_wire.encode("SEND", {"destination": f"/queue/full.{number}"}, body)
            with contextlib.suppress(stomp_wire.Failure, OSError):
                producer.write(frame * 600)
                producer.send("/topic/unheard")
        self.assert_bounded()

    def test_resident_memory_stays_within_the_limit_and_a_quarter(self):
        self.assert_resident_memory_is_bounded(data="none")

    def test_resident_memory_stays_within_the_limit_and_a_quarter_with_a_store(self):
        self.assert_resident_memory_is_bounded()

    def test_stalled_readers_share_a_part_of_the_limit(self):
        self.start(data="none")
        *stalled, healthy = [self.client().subscribe("/topic/a") for _ in range(200)]
        texts = [f"{number:3000}" for number in range(250)]
        self.client().send_all("/topic/a", texts)
        for reader in healthy, stalled[0], stalled[-1]:  # none is starved, and none loses anything
            self.assertEqual(stomp_wire.bodies(reader.take(len(texts))), texts)
        self.assert_bounded()

    def test_producers_that_only_claim_to_obey_pauses_share_a_part_of_the_limit(self):
        self.start(FULL, data="none")
        frames = stomp_wire.encode("SEND", {"destination": "/queue/full"}, "x" * 1000) * 500
        clients = [self.connect(self.server, "1.2", OBEYS_PAUSES) for _ in range(200)]
        for client in clients[::2]:
            client.subscribe("/queue/replies")
        self.push(clients, frames)
        self.assert_bounded()

    def test_whatever_a_connection_opens_is_counted(self):
        long = "x" * 50_000
        for what, command, headers in [
            ("transaction", "BEGIN", lambda n: {"transaction": n}),
            ("transaction", "BEGIN", lambda n: {"transaction": f"{n}{long}"}),
            (
                "subscription",
                "SUBSCRIBE",
                lambda n: {"destination": "/queue/a", "id": f"{n}{long}"},
            ),
            (
                "browser",
                "SUBSCRIBE",
                lambda n: {"destination": "/queue/a", "id": n, "browser": "true"},
            ),
        ]:
            with self.subTest(what):
                self.start("maxTransactions: 20000")
                client = self.client()
                with self.assertRaisesRegex(stomp_wire.Failure, f"memoryLimit.*another {what}"):
                    for number in range(20_000):
                        client.request(command, headers(number))
                self.assert_bounded()

    def assert_logins_survive(self, count, command, headers):
        """Each of many clients asks for fewer things than would mark it alone as greedy."""
        self.start()
        answers = set()
        for client in self.crowd(count):
            frames = (stomp_wire.encode(command, {**headers(n), "receipt": "r"}) for n in range(99))
            client.write(b"".join(frames))
            answers |= {client.read().command for _ in range(99)}
        self.assertEqual(answers, {"RECEIPT", "ERROR"})
        self.assert_served(self.client())
        self.assert_bounded()

    def test_a_crowd_with_many_transactions_keeps_nobody_out(self):
        self.assert_logins_survive(300, "BEGIN", lambda n: {"transaction": n})

    def test_a_crowd_with_many_subscriptions_keeps_nobody_out(self):
        self.assert_logins_survive(70, "SUBSCRIBE", lambda n: {"destination": "/queue/a", "id": n})

    def test_a_crowd_with_many_queues_keeps_nobody_out(self):
        names = itertools.count()
        self.assert_logins_survive(
            100, "SUBSCRIBE", lambda n: {"destination": f"/queue/{next(names)}", "id": n}
        )

    def test_logins_are_refused_before_open_connections_lack_room(self):
        self.start()
        clients = []
        with self.assertRaisesRegex(stomp_wire.Failure, "memoryLimit.*another connection"):
            for _ in range(2000):
                clients.append(self.client())
        self.assertGreater(len(clients), 1500)
        self.assert_bounded()
        for client in clients[:10]:
            client.request("DISCONNECT", {})
            client.expect_close()
        self.assert_served(self.client())

    def test_the_connection_that_stalled_first_is_closed_first(self):
        self.start()
        first, *others, last = self.crowd(1500)
        for clients in [first], others[:500], others[500:], [last]:
            self.push(clients, b"SEND\ndestination:/queue/a\nreceipt:r\n\n" + b"x" * 15_000, 5)
        self.assert_error(first.expect("ERROR"), CLOSED_THE_OLDEST)
        last.write(b"\0")
        last.expect("RECEIPT")
        self.assert_bounded()

    def test_connections_that_never_log_in_keep_nobody_out(self):
        self.start()
        self.push([self.open(self.server) for _ in range(2000)], b"CONNECT\nh:" + b"x" * 15_000)
        self.server.wait_log(CLOSED_THE_OLDEST)
        self.assert_served(self.client())
        self.assert_bounded()

    def test_large_frames_that_stop_half_way(self):
        for length in b"", b"content-length:1000000\n":
            with self.subTest(length):
                self.start()
                head = b"SEND\ndestination:/queue/a\n" + length + b"\n"
                self.push(self.crowd(1200), head + b"x" * 100_000)
                self.assert_bounded()

    def test_large_frames_that_stall_hold_up_no_smaller_ones(self):
        self.start()
        head = b"SEND\ndestination:/queue/a\ncontent-length:9000000\n\n"
        self.push(self.crowd(3), head + b"x" * 2_000_000, turns=100)
        self.bystander.send("/topic/unheard", b"x" * 200_000)
        self.assertNotIn("has stalled", self.server.log)

    def test_a_crowd_of_blocked_producers(self):
        self.start(FULL, data="none")
        frame = stomp_wire.encode("SEND", {"destination": "/queue/full"}, "x" * 15_000)
        self.push(self.crowd(1200), frame * 4)
        self.assert_bounded()

    def fill(self):
        """Fills the broker with messages that cannot page."""
        producer = self.client()
        with self.assertRaisesRegex(stomp_wire.Failure, "memoryLimit"):
            for _ in range(200):
                producer.send("/queue/filler", "x" * 100_000)

    def test_a_crowd_of_blocked_producers_in_a_full_broker(self):
        self.start(FULL_AND_FILLER, data="none")
        clients = self.crowd(1000)
        self.fill()
        frame = stomp_wire.encode("SEND", {"destination": "/queue/full"}, "x" * 50_000)
        self.push(clients, frame * 3)
        self.assert_bounded()

    def test_blocked_producers_keep_nobody_out_of_a_full_broker(self):
        self.start(FULL_AND_FILLER, data="none")
        self.fill()
        frame = stomp_wire.encode("SEND", {"destination": "/queue/full"}, "x" * 18_000)
        for _ in range(10):
            self.push(self.crowd(50), frame * 4, turns=5)
        self.assert_served(self.client())
        self.assert_bounded()

    def test_a_crowd_that_has_no_memory_to_wait_in_loses_its_oldest(self):
        self.start(FULL, data="none")
        frame = stomp_wire.encode("SEND", {"destination": "/queue/full"}, "x" * 3500)
        clients = [client.subscribe("/queue/replies") for client in self.crowd(1000)]
        self.push(clients, frame * 4)
        self.server.wait_log("memoryLimit.*waited for room the longest")
        self.assert_bounded()

    def test_wildcards_that_multiply_topics_leave_others_room_for_queues(self):
        self.start(data="none")
        hog = self.client()
        for number in range(1000):
            hog.subscribe("/topic/w.>", id=str(number), headers={"selector": "never = 1"})
        with self.assertRaisesRegex(stomp_wire.Failure, "another destination.*has several"):
            for number in range(100):
                hog.send(f"/topic/w.{number}")
        self.assert_bounded()

    def test_what_browsers_leave_unacknowledged_is_counted(self):
        self.start(data="none")
        self.client().send_all("/queue/a", ["x"] * 20_000)
        headers = {"browser": "true", "activemq.prefetchSize": "100000"}
        with self.assertRaisesRegex(stomp_wire.Failure, "memoryLimit.*browser"):
            for client in self.crowd(20):
                client.subscribe("/queue/a", "client", headers=headers).take(20_000)
        self.assert_bounded()

    def test_replies_that_are_never_read(self):
        self.start()
        clients = self.crowd(40)
        for client in clients:
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        frame = stomp_wire.encode("SEND", {"destination": "/topic/a", "receipt": "r" * 10_000})
        self.push(clients, frame * 800, turns=100)
        self.server.wait_log(CLOSED_THE_OLDEST)
        self.assert_bounded()

    def test_a_wide_topic_does_not_outrun_the_account(self):
        for texts, headers in (["x"] * 100, {}), (["x"] * 2, {"h": "x" * 50_000}):
            with self.subTest(len(texts)):
                self.start(data="none")
                subscribers = [client.subscribe("/topic/a") for client in self.crowd(700)]
                self.client().send_all("/topic/a", texts, headers)
                for subscriber in subscribers[::100]:
                    self.assertEqual(stomp_wire.bodies(subscriber.take(len(texts))), texts)
                self.assert_bounded()

    def test_message_groups_are_forgotten_before_they_fill_memory(self):
        self.start(data="none")
        producer, consumer = self.client(), self.client().subscribe("/queue/a")
        frame = b"SEND\ndestination:/queue/a\nJMSXGroupID:%d\n\n\0"
        for first in range(0, 20_000, 1000):
            producer.write(b"".join(frame % group for group in range(first, first + 1000)))
            consumer.take(1000)
        self.server.wait_log("memoryLimit, and forgets its oldest groups")
        self.assert_bounded()

    def test_a_crowd_that_waits_for_the_store_is_only_slowed(self):
        self.start()
        for size in 1000, 15_000, 60_000:

            def produce(client, size=size):
                client.send_all("/queue/a", ["x" * size] * 10, {"persistent": "true"})

            with ThreadPoolExecutor(150) as pool:
                list(pool.map(produce, self.crowd(150)))
        self.assertNotRegex(self.server.log, "refused|closing")
        self.assert_bounded()


if __name__ == "__main__":
    harness.main()
