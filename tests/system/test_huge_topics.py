"""A topic's huge messages slow its producers for as long as its subscribers read them."""

import time
from concurrent.futures import ThreadPoolExecutor

import harness
import huge
import mqtt_harness
import xa_wire
from huge import LIMIT, MIB

BODY, COUNT = huge.BODY[: 20 * MIB], 4


class TestCase(mqtt_harness.TestCase):
    def begin(self, settings=""):
        listen = "tcp://127.0.0.1:0", "ws://127.0.0.1:0"
        self.start(f"memoryLimit: {LIMIT}\n{settings}", listen, data="none")

    def publish(self, topics):
        """Returns a future."""
        producer, pool = self.device(), ThreadPoolExecutor(1)
        self.addCleanup(pool.shutdown)
        return pool.submit(lambda: [producer.publish(topic, BODY) for topic in topics])

    def tearDown(self):
        self.assert_peak_below(self.server, LIMIT + LIMIT // 4 + len(BODY))


class Burst(TestCase):
    def setUp(self):
        self.begin("destinations: {topic.a: {maxLag: 60s}}\n")

    def assert_all_come(self, next_body):
        """The subscriber starts only when the broker has found that it is behind."""
        watcher = self.connect(self.server).subscribe("/topic/ActiveMQ.Advisory.SlowConsumer.>")
        sends = self.publish("a" * COUNT)
        watcher.message()
        for _ in range(COUNT):
            self.assertTrue(next_body() == BODY)
        sends.result()

    def test_mqtt_at_qos_0(self):
        client = self.device().subscribe("a", 0)
        self.assert_all_come(lambda: client.message().payload)

    def test_mqtt_at_qos_1(self):
        client = self.device().subscribe("a", 1)
        self.assert_all_come(lambda: client.message().payload)

    def test_stomp(self):
        client = self.connect(self.server).subscribe("/topic/a")
        self.assert_all_come(lambda: client.message().body)

    def test_websocket(self):
        client = self.dial(self.server, "ws").connect().subscribe("/topic/a")
        self.assert_all_come(lambda: client.message().body)

    def test_openwire(self):
        client = xa_wire.Client(self.server).subscribe("/topic/a")
        self.addCleanup(client.close)
        self.assert_all_come(lambda: client.receive().content)


class Pace(TestCase):
    def setUp(self):
        self.begin()

    def test_a_message_may_take_longer_than_max_lag_to_read(self):
        client = self.device().subscribe("a", 0)
        sends = self.publish("a" * COUNT)
        self.server.wait_log("its producers wait")
        for _ in range(30):
            wanted = len(client.buffer) + MIB // 2
            while len(client.buffer) < wanted:
                self.assertTrue(client.fill(time.monotonic() + harness.PATIENCE))
            time.sleep(0.1)  # sets the reader's speed, and orders nothing
        self.assertTrue(all(message.payload == BODY for message in client.take(COUNT)))
        sends.result()

    def test_a_subscriber_that_has_stopped_is_closed(self):
        self.device().subscribe("a", 0)
        self.publish("a" * COUNT).result()
        self.server.wait_log("is too slow")

    def test_messages_count_until_they_are_written(self):
        topics = "abcdef"
        clients = [self.device().subscribe(topic, 0) for topic in topics]
        sends = self.publish(topics)
        with self.assertRaises(TimeoutError):
            sends.result(1)
        self.assertTrue(all(client.message().payload == BODY for client in clients))
        sends.result()


if __name__ == "__main__":
    harness.main()
