"""However an ack:auto consumer's connection ends, what was not sent to it returns to its queue."""

import os
import signal
import socket
import tempfile
from pathlib import Path

import harness
import secure_wire
from stomp_wire import PERSISTENT, redelivered

QUEUE = "/queue/jobs"
COUNT = 1500  # of 4 kB each: more than the outbox and the kernel's buffers hold
EVERY = list(range(COUNT))


def numbers_of(frames):
    return [int(frame.body[:8]) for frame in frames if frame.command == "MESSAGE"]


def read_to_end(client):
    return list(iter(client.read, None))


class Plain(secure_wire.TestCase):
    scheme = "stomp"

    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="millrace-")
        self.addCleanup(folder.cleanup)
        self.authority = secure_wire.Authority(Path(folder.name), "Test authority")
        certificate, key = self.authority.issue("broker", "DNS:localhost")
        listen = dict.fromkeys([harness.STOMP, f"{self.scheme}://127.0.0.1:0"])
        self.server = self.broker(f"tlsCertificate: {certificate}\ntlsKey: {key}", listen)

    def fill(self, destination=QUEUE, headers=None):
        self.connect(self.server).send_all(destination, [f"{n:<4000}" for n in EVERY], headers)

    def slow_consumer(self, destination=QUEUE, hello=None, headers=None):
        """A consumer that has been sent something, and reads no more for now."""
        tls = self.authority.context() if self.scheme in ("stomp+ssl", "wss") else None
        client = self.dial(self.server, self.scheme, tls).connect(headers=hello)
        client.subscribe(destination, headers=headers)
        self.assertEqual(numbers_of([client.message()]), [0])
        return client

    def rest(self, destination=QUEUE, hello=None, headers=None):
        """All that the broker still has."""
        client = self.connect(self.server, headers=hello).subscribe(destination, headers=headers)
        client.send(destination, "-1")
        frames = []
        while (frame := client.message()).body != b"-1":
            frames.append(frame)
        return frames

    def assert_none_lost(self, first, second):
        self.assertEqual(sorted({0, *numbers_of(first + second)}), EVERY)
        self.assertEqual(numbers_of(second), sorted(numbers_of(second)))

    def assert_each_once(self, first, second):
        self.assertEqual([0, *numbers_of(first), *numbers_of(second)], EVERY)

    def test_a_stop_repeats_nothing_to_a_consumer_that_reads(self):
        self.fill(headers=PERSISTENT)
        client = self.slow_consumer()
        self.server.signal(signal.SIGTERM)
        first = read_to_end(client)
        self.assert_error(first[-1], "the broker is stopping")
        self.assertEqual(self.server.wait_exit(), 0)
        self.server.start()
        self.assert_each_once(first, self.rest())

    def test_a_stop_loses_nothing_of_a_durable_subscriber_that_does_not_read(self):
        durable = ("/topic/news", {"client-id": "c"}, {"activemq.subscriptionName": "reader"})
        client = self.connect(self.server, headers=durable[1])
        client.subscribe(durable[0], headers=durable[2]).disconnect()
        self.fill(durable[0], PERSISTENT)
        client = self.slow_consumer(*durable)
        self.server.restart()
        self.assert_none_lost(read_to_end(client), self.rest(*durable))

    def test_a_kill_with_unread_input_loses_nothing(self):
        self.fill(headers=PERSISTENT)
        client = self.slow_consumer()
        self.connect(self.server).send("/queue/other", "commits what was settled", PERSISTENT)
        self.server.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.server.process.pid, os.WSTOPPED)
        client.write(b"\n")
        self.server.restart(signal.SIGKILL)
        self.assert_none_lost(read_to_end(client), self.rest())

    def test_a_silent_consumer_gives_up_what_it_was_not_sent(self):
        self.fill()
        client = self.slow_consumer(hello={"heart-beat": "100,0"})
        heir = self.connect(self.server).subscribe(QUEUE)
        second = [heir.message()]
        while not redelivered(second[-1]):
            second.append(heir.message())
        heir.post("DISCONNECT", {})
        second = read_to_end(heir) + second + self.rest()
        self.assertEqual(sorted({0, *numbers_of(read_to_end(client) + second)}), EVERY)

    def test_a_reset_returns_what_the_client_had_no_room_for(self):
        self.fill()
        client = self.slow_consumer()
        tcp = getattr(client.socket, "socket", client.socket)
        room = tcp.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) + len(client.buffer)
        client.drop()
        heir = self.connect(self.server).subscribe(QUEUE)
        # The heir may get later messages first, if it subscribes before the broker sees the reset.
        earliest = len(EVERY)
        while earliest > (room + (1 << 18)) // 4000:
            earliest = min(earliest, *numbers_of([heir.message()]))
        self.assertLess(earliest, len(EVERY) // 2)

    def test_a_disconnect_repeats_nothing(self):
        self.fill()
        client = self.slow_consumer()
        client.post("DISCONNECT", {"receipt": "bye"})
        first = read_to_end(client)
        self.assertEqual(first[-1].headers["receipt-id"], "bye")
        self.assert_each_once(first, self.rest())

    def test_an_unsubscribe_repeats_nothing(self):
        self.fill()
        client = self.slow_consumer()
        client.unsubscribe()
        client.disconnect()
        self.assert_each_once(client.inbox, self.rest())


class Tls(Plain):
    scheme = "stomp+ssl"


if __name__ == "__main__":
    harness.main()
