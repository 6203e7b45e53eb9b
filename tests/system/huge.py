"""What the tests of huge messages share: each message takes half of the broker's memoryLimit."""

import random
from concurrent.futures import ThreadPoolExecutor

import secure_wire
import stomp_wire

MIB = 1 << 20
LIMIT, SIZE = 64 * MIB, 32 * MIB
BODY = random.Random(1).randbytes(SIZE)
SETTINGS = f"memoryLimit: {LIMIT}\ndestinations: {{queue.filler.>: {{sendTimeout: 0}}}}\n"


class TestCase(secure_wire.TestCase):
    def start(self, **options):
        self.server = self.broker(SETTINGS, **options)

    def client(self):
        return self.connect(self.server)

    def send(self, queue, body=BODY, **headers):
        self.client().send(queue, body, {"content-length": len(body), **headers})

    def assert_bounded(self):
        self.assert_served(self.client())
        self.assert_peak_below(self.server, LIMIT + LIMIT // 4 + SIZE)

    def assert_held_once(self):
        self.assert_peak_below(self.server, SIZE + 20 * MIB)

    def fill(self):
        """Fills a broker that has no store."""
        producer = self.client()
        for queue in "ab":
            with self.assertRaisesRegex(stomp_wire.Failure, "memoryLimit"):
                for _ in range(500):
                    producer.send(f"/queue/filler.{queue}", "x" * 100_000)

    def assert_stored_within_the_bound(self, data=None):
        """Huge messages pass even though consumers that acknowledge nothing fill the broker."""
        self.start(data=data)
        for queue in "/queue/held.a", "/queue/held.b":
            holder = self.client().subscribe(queue, "client")
            self.client().send_all(queue, ["x" * 100_000] * 180)
            holder.take(180)

        def consume(queue):
            consumer = self.client().subscribe(queue, "client")
            message = consumer.message()
            consumer.ack(message)
            return message.body == BODY

        queues = [f"/queue/huge.{number}" for number in range(3)]
        with ThreadPoolExecutor(len(queues)) as pool:
            list(pool.map(lambda queue: self.send(queue, persistent="true"), queues))
            self.assertTrue(all(pool.map(consume, queues)))
        self.assert_bounded()
