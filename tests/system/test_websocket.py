"""STOMP over WebSocket, against clients on plain TCP."""

import os
import tempfile
import time
from pathlib import Path

import harness
import secure_wire
import stomp_wire
import test_stomp_auto_ack
from secure_wire import BINARY, CLOSE, PING, PONG, TEXT

LISTEN = [harness.STOMP, "ws://127.0.0.1:0"]


class WebSocket(secure_wire.TestCase):
    def start(self, settings=""):
        self.server = self.broker(settings, LISTEN)
        self.plain = self.connect(self.server)

    def web(self, headers=None):
        return self.dial(self.server, "ws", headers=headers)

    def test_each_subprotocol_is_taken(self):
        self.start()
        for version in ["1.0", "1.1", "1.2"]:
            name = f"v{version.replace('.', '')}.stomp"
            client = self.web({"Sec-WebSocket-Protocol": f"chat, {name}"})
            self.assertIn(f"Sec-WebSocket-Protocol: {name}\r\n", client.socket.answer)
            self.assert_served(client.connect(version))

    def test_each_frame_is_one_message_and_binary_unless_it_is_utf8(self):
        self.start()
        bodies = ["gr\u00fc\u00df".encode(), b"\xff\0", b"a" * (1 << 20), os.urandom(1 << 20), b""]
        for body in bodies:
            self.plain.send("/queue/a", body, {"content-length": len(body)})
        client = self.web().connect().subscribe("/queue/a")
        self.assertEqual([frame.body for frame in client.take(len(bodies))], bodies)
        opcodes = [code for code, data in client.socket.frames if data.startswith(b"MESSAGE")]
        self.assertEqual(opcodes, [TEXT, BINARY, TEXT, BINARY, TEXT])

    def test_payloads_are_read_as_one_stream(self):
        self.start()
        client = self.web().connect()
        bodies = [b"one", b"two", os.urandom(1 << 20)]
        stream = b"".join(
            stomp_wire.encode(
                "SEND", {"destination": "/queue/a", "content-length": len(body)}, body
            )
            for body in bodies
        )
        client.socket.sendall(stream[:3], TEXT)
        client.socket.sendall(b"there?", PING)
        client.socket.sendall(stream[3:-1])
        client.socket.sendall(stream[-1:], TEXT)
        self.assertEqual([frame.body for frame in self.plain.subscribe("/queue/a").take(3)], bodies)
        self.assert_served(client)
        self.assertIn((PONG, b"there?"), client.socket.frames)

    def test_a_close_is_answered_and_returns_what_was_held(self):
        self.start()
        self.plain.send("/queue/a", "held")
        client = self.web().connect().subscribe("/queue/a", "client")
        client.message()
        client.socket.sendall(b"\x03\xe8", CLOSE)
        client.expect_close()
        self.assertEqual(client.socket.frames[-1], (CLOSE, b"\x03\xe8"))
        self.assertEqual(self.plain.subscribe("/queue/a").message().body, b"held")

    def test_a_client_that_only_answers_pings_outlives_its_heart_beats(self):
        self.start("heartBeatGrace: 800ms")
        silent = self.dial(self.server).connect(headers={"heart-beat": "100,0"})
        tab = self.web().connect(headers={"heart-beat": "100,100"})
        while tab.socket.frames.count((PING, b"")) < 3:
            self.assertTrue(tab.fill(time.monotonic() + stomp_wire.PATIENCE))
        self.assert_error(silent.read(), "came for 1000 ms")
        self.assert_served(tab)

    def test_only_listed_origins_are_let_in(self):
        self.start("allowedOrigins: ['https://shop.example']")
        self.assertEqual(self.web({"Origin": "https://other.example"}).socket.status, 403)
        self.server.wait_log("https://other.example is not in allowedOrigins")
        self.assert_served(self.web({"Origin": "https://shop.example"}).connect())
        self.assert_served(self.plain)

    def test_limits_hold_as_on_tcp(self):
        self.start("maxFrameSize: 64KiB")
        client = self.web().connect()
        client.post("SEND", {"destination": "/queue/a"}, "x" * 100_000)
        self.assert_error(client.read(), "maxFrameSize")
        client.expect_close()
        self.assertEqual(client.socket.frames[-1][0], CLOSE)
        self.assert_served(self.plain)

    def test_wss_carries_large_messages(self):
        folder = tempfile.TemporaryDirectory(prefix="millrace-")
        self.addCleanup(folder.cleanup)
        authority = secure_wire.Authority(Path(folder.name), "Test authority")
        files = "tlsCertificate={}&tlsKey={}".format(*authority.issue("broker", "DNS:localhost"))
        broker = self.broker(listen=[f"wss://127.0.0.1:0?{files}"])
        client = self.dial(broker, "wss", authority.context()).connect().subscribe("/queue/a")
        body = os.urandom(1 << 20)
        client.send("/queue/a", body, {"content-length": len(body)})
        self.assertEqual(client.message().body, body)

    def test_stomp_without_an_upgrade_is_refused(self):
        self.start()
        client = stomp_wire.Client(self.server.port_of("ws"))
        self.addCleanup(client.drop)
        client.hello("1.2")
        client.expect_close()
        self.assertRegex(client.buffer, rb"^HTTP/1.1 400 (?s:.*)opens a WebSocket")
        self.assert_served(self.plain)


class AutoAck(test_stomp_auto_ack.Plain):
    scheme = "ws"


if __name__ == "__main__":
    harness.main()
