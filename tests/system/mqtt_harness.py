"""What the MQTT tests share: a broker with MQTT listeners, and clients that are cleaned up."""

import harness
import mqtt_wire
import secure_wire
from mqtt_wire import V5, encode, encode_connect, string

MQTT = "mqtt://127.0.0.1:0"
KEPT = {"clean": False, "session_expiry": 600}


def with_login(hello, user, password):
    """Adds a user name and a password to a CONNECT packet."""
    reader = mqtt_wire.Reader(hello[1:])
    body = bytearray(reader.take(reader.varint()))
    body[7] |= 0xC0
    return encode("CONNECT", bytes(body) + string(user) + string(password))


class TestCase(secure_wire.TestCase):
    def start(self, settings="", listen=(), **options):
        self.server = self.broker(settings, [harness.STOMP, MQTT, *listen], **options)
        return self.server

    def socket(self, version=V5, scheme="mqtt", tls=None):
        """An mqtt_wire.Client that has made its handshakes but sent no packet."""
        client = mqtt_wire.Client(self.server.port_of(scheme), version)
        self.addCleanup(client.drop)
        if tls:
            client.socket = tls.wrap_socket(client.socket, server_hostname="localhost")
        if scheme in ("ws", "wss"):
            client.socket = secure_wire.WebSocket(client.socket, {"Sec-WebSocket-Protocol": "mqtt"})
        return client

    def attempt(self, client_id="", version=V5, login=None, client=None, **options):
        """A client with its `connack`, whatever that says."""
        client = client or self.socket(version)
        hello = encode_connect(client.version, client_id, **options)
        client.write(with_login(hello, *login) if login else hello)
        client.connack = client.expect("CONNACK")
        return client

    def device(self, *args, **options):
        client = self.attempt(*args, **options)
        self.assertEqual(client.connack.code, 0, client.connack.properties)
        return client

    def resume(self, client_id, present, **options):
        client = self.device(client_id, **(KEPT | options))
        self.assertEqual(client.connack.session_present, present)
        return client

    def assert_next(self, client, topic, texts):
        """These messages come, and then a marker that is sent now."""
        self.device().publish(topic, "end")
        self.assertEqual(mqtt_wire.bodies(client.take(len(texts) + 1)), [*texts, "end"])
