"""A crowd that waits at one queue holds up no large send to another, by any protocol."""

import contextlib

import harness
import mqtt_harness
import stomp_wire
import xa_wire

BODY = b"y" * 200_000
SETTINGS = """memoryLimit: 32MiB
transportThreads: 1
destinations: {queue.full: {memoryLimit: 1KiB, sendTimeout: 1h}}
"""


class Bystanders(mqtt_harness.TestCase):
    def test_large_sends_pass_the_frames_that_are_held_back(self):
        self.start(SETTINGS, ("tcp://127.0.0.1:0",), data="none")
        consumer = self.connect(self.server).subscribe("/topic/a")
        stomp, device = self.connect(self.server), self.device()
        jms = xa_wire.Client(self.server)
        self.addCleanup(jms.close)

        stomp.send("/queue/full", "x")
        frame = stomp_wire.encode("SEND", {"destination": "/queue/full"}, "x" * 100_000)
        for client in [self.connect(self.server) for _ in range(150)]:
            client.socket.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                client.socket.send(frame)
            stomp.send("/topic/unheard")  # the one thread reads every socket meanwhile
        for _ in range(100):
            stomp.send("/topic/unheard")

        for name, send in [
            ("STOMP", lambda: stomp.send("/topic/a", BODY)),
            ("MQTT", lambda: device.publish("a", BODY)),
            ("OpenWire", lambda: jms.send_content(None, "/topic/a", "b", BODY, persistent=False)),
        ]:
            with self.subTest(name):
                send()
                self.assertTrue(consumer.message().body == BODY)
        self.assert_peak_below(self.server, 40 << 20)


if __name__ == "__main__":
    harness.main()
