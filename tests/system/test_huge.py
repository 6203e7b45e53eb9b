"""Messages of half of memoryLimit arrive whole, and keep millraced within its resident bound."""

import socket
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import harness
import huge
import xa_wire
from huge import BODY, MIB, SIZE

GRIN, MODIFIED_GRIN = "😀".encode(), b"\xed\xa0\xbd\xed\xb8\x80"
LISTEN = harness.STOMP, "tcp://127.0.0.1:0"


def counted(data):
    return struct.pack(">I", len(data)) + data


class Stomp(huge.TestCase):
    def test_a_message_is_in_memory_only_once_on_its_way_through_the_store(self):
        self.start()
        self.send("/queue/a", persistent="true")
        self.assert_held_once()
        self.server.restart()
        self.assertTrue(self.client().subscribe("/queue/a").message().body == BODY)
        self.assert_held_once()

    def test_stored_messages_pass_through_a_full_broker(self):
        self.assert_stored_within_the_bound()

    def test_unread_backlogs_make_room_for_a_transaction_of_any_size_that_fits(self):
        self.start()
        client = self.client()
        client.send_all("/queue/unread", ["x" * 100_000] * 300, {"persistent": "true"})
        body = BODY[: 14 * MIB]
        client.begin("t")
        for _ in range(2):
            client.send("/queue/a", body, {"content-length": len(body), "transaction": "t"})
        client.commit("t")
        self.assertTrue([each.body for each in client.subscribe("/queue/a").take(2)] == [body] * 2)

    def test_a_frame_that_does_not_fit_waits_and_smaller_ones_pass_it(self):
        self.start(data="none")
        self.fill()
        self.send("/queue/first")
        with ThreadPoolExecutor(3) as pool:
            sends = [pool.submit(self.send, f"/queue/{number}") for number in range(3)]
            self.send("/topic/unheard", BODY[: 2 * MIB])
            self.assertFalse(any(send.done() for send in sends))
            consumer = self.client().subscribe("/queue/first")
            for number in range(3):
                consumer.subscribe(f"/queue/{number}", id=str(number))
            self.assertTrue(all(consumer.message().body == BODY for _ in range(4)))
            for send in sends:
                send.result()
        self.assert_bounded()

    def test_a_relay_is_read_while_producers_wait_for_the_queue_that_it_empties(self):
        self.start(data="none")
        body, count = BODY[: 12 * MIB], 10
        relay = self.client().subscribe(
            "/queue/in", "client-individual", {"activemq.prefetchSize": 1}
        )
        consumer = self.client().subscribe("/queue/out")
        with ThreadPoolExecutor(count) as pool:
            sends = [pool.submit(self.send, "/queue/in", body) for _ in range(count)]
            self.server.wait_log("its producers wait")
            for _ in range(count):
                message = relay.message()
                relay.send("/queue/out", message.body, {"content-length": len(body)})
                relay.ack(message)
                self.assertTrue(consumer.message().body == body)
            for send in sends:
                send.result()
        self.assert_peak_below(self.server, huge.LIMIT + huge.LIMIT // 4 + len(body))

    def test_huge_headers_are_refused(self):
        self.start()
        client = self.client()
        headers = {f"h{number}": "x" * 60_000 for number in range(100)}
        error = client.refused("SEND", {"destination": "/queue/a", **headers})
        self.assert_error(error, "headers and properties .* an eighth of the broker's memoryLimit")
        self.assert_served(client)


class OpenWire(huge.TestCase):
    def setUp(self):
        self.start(listen=LISTEN, data="none")

    def jms(self):
        client = xa_wire.Client(self.server)
        self.addCleanup(client.close)
        return client

    def post(self, to, content, **options):
        self.jms().send_content(None, to, "huge", content, persistent=False, **options)

    def test_content_that_is_inflated_or_converted_is_in_memory_only_once(self):
        line, repeats = b"x" * 994, SIZE // 1000
        text, modified = (line + GRIN) * repeats, counted((line + MODIFIED_GRIN) * repeats)
        consumer = self.client().subscribe("/queue/a")
        for body, content, kind, compressed in [
            (BODY, BODY, xa_wire.BYTES, False),
            (BODY, struct.pack(">I", SIZE) + zlib.compress(BODY, 0), xa_wire.BYTES, True),
            (text, modified, xa_wire.TEXT, False),
            (text, zlib.compress(modified, 1), xa_wire.TEXT, True),
        ]:
            with self.subTest(kind=kind, compressed=compressed):
                self.post("/queue/a", content, kind=kind, compressed=compressed)
                self.assertTrue(consumer.message().body == body)
                self.assert_held_once()

    def test_text_is_converted_for_each_consumer_without_a_copy(self):
        consumers = [self.jms().subscribe("/topic/a") for _ in range(8)]
        repeats = 8 * MIB // 7
        producer = self.client()
        producer.write(b"SEND\ndestination:/topic/a\n\n" + (b"abc" + GRIN) * repeats + b"\0")
        producer.write(b"SEND\ndestination:/topic/a\n\nlast\0")
        wanted = counted((b"abc" + MODIFIED_GRIN) * repeats)
        for consumer in consumers:
            self.assertTrue(consumer.receive().content == wanted)
            self.assertEqual(consumer.receive().content, counted(b"last"))
        self.assert_held_once()

    def test_small_frames_that_inflate_greatly_wait_for_room(self):
        size, count = 2 * MIB, 100
        content = struct.pack(">I", size) + zlib.compress(bytes(size))
        for _ in range(count):
            self.post("/queue/a", content, compressed=True)
        self.server.wait_log("its producers wait")
        self.assert_bounded()
        consumer = self.client().subscribe("/queue/a")
        self.assertTrue(all(consumer.message().body == bytes(size) for _ in range(count)))
        self.assert_peak_below(self.server, huge.LIMIT + huge.LIMIT // 4 + size)

    def test_frames_that_are_inflated_in_slices_keep_their_order_and_outlive_their_sender(self):
        consumer = self.client().subscribe("/queue/a")
        bodies = [b"first", b"a" * 5 * MIB, b"b" * MIB, b"c" * 5 * MIB, b"last"]
        producer = self.jms()
        for body in bodies:
            content = struct.pack(">I", len(body)) + zlib.compress(body)
            producer.send_content(None, "/queue/a", "", content, persistent=False, compressed=True)
        producer.socket.shutdown(socket.SHUT_WR)
        self.assertTrue([consumer.message().body for _ in bodies] == bodies)

    def test_many_huge_frames_take_turns_to_inflate(self):
        self.server = self.broker(f"{huge.SETTINGS}transportThreads: 1\n", LISTEN, data="none")
        size = 5 * MIB
        for level in 0, 9:
            content = struct.pack(">I", size) + zlib.compress(bytes(size), level)

            def send(client, content=content):
                client.send_content(None, "/topic/unheard", "", content, False, compressed=True)
                client.recover()

            clients = [self.jms() for _ in range(30)]
            with ThreadPoolExecutor(len(clients)) as pool:
                list(pool.map(send, clients))
        self.assert_peak_below(self.server, huge.LIMIT + huge.LIMIT // 4 + size)


if __name__ == "__main__":
    harness.main()
