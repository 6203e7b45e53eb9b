"""Headers of several MiB cost no consumer a copy, and larger ones are refused without any."""

import struct

import harness
import mqtt_harness
import secure_wire
import stomp_wire
import xa_wire
from huge import LIMIT, MIB

GRIN, MODIFIED_GRIN = "😀".encode(), b"\xed\xa0\xbd\xed\xb8\x80"
LISTEN = "tcp://127.0.0.1:0", "ws://127.0.0.1:0"
REFUSAL = "headers and properties .* an eighth of the broker's memoryLimit"
SUBSCRIBERS = 20
QUOTA_EXCEEDED = 0x97

# Names and values that each protocol has to escape or convert, and that are cut into many slices.
LONG = {f"{'n' * 500 * (i % 8)}:😀{i}": f"{'v' * (6000 + i)}:😀" * 10 for i in range(72)}
LONG |= {"empty": "", "short": "s"}
TOO_LONG = {f"h{number}": "x" * 60_000 for number in range(520)}


def java_map(properties):
    def entry(name, value):
        name, value = (text.encode().replace(GRIN, MODIFIED_GRIN) for text in (name, value))
        size = (
            struct.pack(">BH", 9, len(value))
            if len(value) < 1 << 15
            else struct.pack(">BI", 13, len(value))
        )
        return struct.pack(">H", len(name)) + name + size + value

    return struct.pack(">I", len(properties)) + b"".join(entry(*p) for p in properties.items())


class TestCase(mqtt_harness.TestCase):
    def setUp(self):
        self.start(f"memoryLimit: {LIMIT}\n", LISTEN, data="none")

    def stomp(self, scheme="stomp"):
        return self.dial(self.server, scheme).connect()

    def jms(self):
        client = xa_wire.Client(self.server)
        self.addCleanup(client.close)
        return client


class Refused(TestCase):
    def tearDown(self):
        """The frame itself takes 30MiB."""
        self.assert_peak_below(self.server, 50 * MIB)

    def refuse_stomp(self, scheme):
        client = self.stomp(scheme)
        self.assert_error(client.refused("SEND", {"destination": "/queue/a", **TOO_LONG}), REFUSAL)
        self.assert_served(client)

    def test_stomp(self):
        self.refuse_stomp("stomp")

    def test_websocket(self):
        self.refuse_stomp("ws")

    def test_escaped_headers_fail_their_transaction(self):
        client = self.stomp()
        client.begin("t")
        escaped = {name: ":" + value for name, value in TOO_LONG.items()}
        error = client.refused("SEND", {"destination": "/queue/a", **escaped, "transaction": "t"})
        self.assert_error(error, REFUSAL)
        self.assertEqual(error.headers["receipt-id"], "refused")
        self.assert_error(client.refused("COMMIT", {"transaction": "t"}), REFUSAL)

    def test_another_stomp_command(self):
        headers = {"destination": "/queue/a", "id": "s", **TOO_LONG}
        self.assert_error(self.stomp().refused("SUBSCRIBE", headers), REFUSAL)

    def test_packed_stomp_properties(self):
        packed = struct.pack("<BHI", 9, 1, 30 * MIB) + b"p\0" + b"x" * 30 * MIB + b"\0"
        sizes = {"content-length": len(packed), "millrace-packed": len(packed)}
        error = self.stomp().refused("SEND", {"destination": "/queue/a", **sizes}, packed)
        self.assert_error(error, REFUSAL)

    def test_openwire(self):
        client = self.jms()
        options = {"persistent": False, "packed": java_map(TOO_LONG), "wants_answer": True}
        client.send_content(None, "/queue/a", "id", b"", **options)
        with self.assertRaisesRegex(xa_wire.XaError, REFUSAL):
            client.answer()

    def test_mqtt(self):
        client = self.device()
        client.write(client.publication("a", qos=1, user=list(TOO_LONG.items())))
        answer = client.expect("PUBACK", 1)
        self.assertEqual(answer.code, QUOTA_EXCEEDED)
        self.assertRegex(answer.properties["reason_string"], REFUSAL)
        client.ping()


class FanOut(TestCase):
    def tearDown(self):
        self.assert_peak_below(self.server, 40 * MIB)

    def publish(self, body="body", **headers):
        self.stomp().send("/topic/a", body, LONG | headers)

    def assert_stomp_gets(self, clients, headers):
        for client in clients:
            message = client.message()
            self.assertTrue(headers.items() <= message.headers.items())
            self.assertEqual(message.body, b"body")

    def test_stomp(self):
        fields = dict.fromkeys(("correlation-id", "type", "JMSXGroupID"), ("f" * 99 + ":") * 500)
        fields |= {"reply-to": "/queue/r", "JMSXGroupSeq": "7"}
        clients = [self.stomp().subscribe("/topic/a") for _ in range(SUBSCRIBERS)]
        self.publish(**fields)
        self.assert_stomp_gets(clients, LONG | fields)

    def test_websocket(self):
        clients = [self.stomp("ws").subscribe("/topic/a") for _ in range(SUBSCRIBERS)]
        self.publish()
        self.assert_stomp_gets(clients, LONG)
        self.assertEqual(clients[0].socket.frames[-1][0], secure_wire.TEXT)

    def test_a_websocket_message_is_binary_if_a_long_header_is_not_utf8(self):
        client = self.stomp("ws").subscribe("/topic/a")
        frame = stomp_wire.encode("SEND", {"destination": "/topic/a", "h": "x" * 50_000 + "?"})
        self.stomp().write(frame.replace(b"?", b"\xff"))
        self.assertIn(b"x" * 50_000 + b"\xff\n", client.socket.recv(0))
        self.assertEqual(client.socket.frames[-1][0], secure_wire.BINARY)

    def test_openwire(self):
        clients = [self.jms().subscribe("/topic/a") for _ in range(SUBSCRIBERS)]
        self.publish("b" * 50_000, **{"content-length": 50_000})
        wanted = java_map(LONG)
        for client in clients:
            delivery = client.receive()
            self.assertTrue(delivery.properties == wanted)
            self.assertTrue(delivery.content == b"b" * 50_000)

    def test_mqtt(self):
        clients = [self.device().subscribe("a", number % 2) for number in range(SUBSCRIBERS)]
        properties = {"content_type": "text/long", "user": list(LONG.items())}
        self.device().publish("a", "body", **properties)
        for client in clients:
            message = client.message()
            self.assertTrue(message.properties == properties)
            self.assertEqual(message.payload, b"body")


if __name__ == "__main__":
    harness.main()
