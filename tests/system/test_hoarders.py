"""Crowds of consumers that acknowledge nothing stay within memoryLimit, and keep nobody out."""

import resource

import harness
import mqtt_harness
import mqtt_wire
import stomp_wire

PERSISTENT = {"persistent": "true"}


def setUpModule():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class Hoarders(mqtt_harness.TestCase):
    def setUp(self):
        super().setUp()
        self.start("memoryLimit: 32MiB")

    def assert_newcomer_is_served(self):
        body = "x" * (2 << 20)
        client = self.connect(self.server).subscribe("/queue/new")
        client.send("/queue/new", body, PERSISTENT)
        self.assertEqual(stomp_wire.bodies(client.take(1)), [body])
        client.disconnect()
        self.assert_peak_below(self.server, 42 << 20)

    def test_consumers_that_hold_more_than_the_limit_lose_nothing(self):
        texts = [f"{number:60000}" for number in range(8)]
        producer = self.connect(self.server)
        hoarders = {f"/queue/{number}": self.connect(self.server) for number in range(60)}
        for number, (queue, hoarder) in enumerate(hoarders.items()):
            hoarder.subscribe(queue, "client")
            producer.send_all(queue, texts, PERSISTENT if number % 2 else {})
        for hoarder in hoarders.values():
            hoarder.take(len(texts))
        self.assert_newcomer_is_served()

        for queue, hoarder in hoarders.items():
            hoarder.disconnect()
            successor = self.connect(self.server).subscribe(queue)
            self.assertEqual(stomp_wire.bodies(successor.take(len(texts))), texts)

    def test_kept_sessions_that_acknowledge_nothing_and_then_leave_lose_nothing(self):
        texts = [str(number) for number in range(400)]
        devices = [self.resume(f"d{number}", False).subscribe("all/#") for number in range(200)]
        self.device().publish_all("all/x", texts)
        self.assert_newcomer_is_served()
        for device in devices:
            device.drop()
        for number in 0, 100, 199:
            device = self.resume(f"d{number}", True)
            self.assertEqual(mqtt_wire.bodies(device.take(len(texts))), texts)
        self.assert_newcomer_is_served()

    def test_an_unsubscribe_does_not_gather_what_a_session_cannot_save(self):
        texts = [f"{number:300000}" for number in range(200)]
        device, publisher = self.resume("d", False).subscribe("t"), self.device()
        for text in texts:
            publisher.publish("t", text)
            device.take(1, ack=False)
        device.unsubscribe("t")
        self.assert_newcomer_is_served()
        self.assertEqual(mqtt_wire.bodies(self.resume("d", True).take(6)), texts[:6])

    def test_a_subscriber_can_hold_again_all_that_it_has_failed(self):
        count, body = 10_000, "x" * 17_000
        self.start(
            "memoryLimit: 32MiB\n"
            "destinations: {topic.t: {redeliveryStrategy: fixed, redeliveryDelay: 50ms}}"
        )
        subscriber, producer = self.connect(self.server), self.connect(self.server)
        subscriber.subscribe("/topic/t", "client-individual")
        ids = []
        for _ in range(count // 100):
            producer.send_all("/topic/t", [body] * 100)
            ids += [message.headers["ack"] for message in subscriber.take(100)]
        subscriber.write(b"".join(stomp_wire.encode("NACK", {"id": id}) for id in ids))
        self.assertEqual(stomp_wire.bodies(subscriber.take(count)), [body] * count)

    def test_a_device_that_is_refused_for_memory_is_told_that_the_server_is_unavailable(self):
        for number in range(10_000):
            device = self.attempt(f"d{number}", version=4)
            if device.connack.code:
                break
        self.assertEqual(device.connack.code, 3)
        self.server.wait_log("memoryLimit.*another connection")


if __name__ == "__main__":
    harness.main()
