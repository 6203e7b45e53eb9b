"""What the security tests share: certificates, users, and STOMP clients over TLS and WebSocket."""

import base64
import hashlib
import os
import ssl
import struct
import subprocess
import uuid

import harness
import stomp_wire

TEXT, BINARY, CLOSE, PING, PONG = 1, 2, 8, 9, 10


class Authority:
    """A certificate authority whose files lie in a folder."""

    def __init__(self, folder, name, parent=None):
        self.folder = folder
        signer = ["-CA", parent.certificate, "-CAkey", parent.key] if parent else []
        self.certificate, self.key = self._make(name, signer)

    def _make(self, name, arguments):
        stem = self.folder / uuid.uuid4().hex
        certificate, key = stem.with_suffix(".crt"), stem.with_suffix(".key")
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc".split()
        command += ["-subj", f"/CN={name}", "-out", certificate, "-keyout", key, *arguments]
        subprocess.run(command, check=True, capture_output=True)
        return certificate, key

    def issue(self, name, hosts=None):
        """The paths of a new certificate and its key."""
        arguments = ["-CA", self.certificate, "-CAkey", self.key]
        arguments += ["-addext", "basicConstraints=critical,CA:FALSE"]
        if hosts:
            arguments += ["-addext", f"subjectAltName={hosts}"]
        return self._make(name, arguments)

    def context(self, identity=None):
        """A client's context that trusts this authority alone."""
        context = ssl.create_default_context(cafile=self.certificate)
        if identity:
            context.load_cert_chain(*identity)
        return context


def password_hash(password, rounds=1000):
    """As `millrace passwd` writes it, but with few rounds."""
    salt = os.urandom(16)
    digest = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, rounds)
    return f"$pbkdf2-sha256${rounds}${salt.hex()}${digest.hex()}"


class WebSocket:
    """Stands in for a socket. `frames` keeps the opcode and payload of all that it received."""

    def __init__(self, socket, headers):
        self.socket = socket
        self.pending = bytearray()
        self.frames = []
        self.settimeout, self.close = socket.settimeout, socket.close
        lines = {
            "Host": "127.0.0.1:{1}".format(*socket.getpeername()),
            "Upgrade": "websocket",
            "Connection": "Upgrade",
            "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
            "Sec-WebSocket-Version": "13",
            **headers,
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in lines.items())
        socket.sendall(f"GET /stomp HTTP/1.1\r\n{head}\r\n".encode())
        answer = b""
        while not answer.endswith(b"\r\n\r\n"):
            answer += self._take(1)
        self.answer = answer.decode()
        self.status = int(answer.split()[1])

    def _take(self, size):
        while len(self.pending) < size:
            if not (data := self.socket.recv(1 << 18)):
                raise ConnectionError("the broker closed the socket")
            self.pending += data
        taken = bytes(self.pending[:size])
        del self.pending[:size]
        return taken

    def sendall(self, payload, opcode=BINARY):
        size = len(payload)
        if size < 126:
            length = struct.pack("!B", 0x80 | size)
        elif size < 65536:
            length = struct.pack("!BH", 0x80 | 126, size)
        else:
            length = struct.pack("!BQ", 0x80 | 127, size)
        mask = os.urandom(4)
        stream = (mask * (size // 4 + 1))[:size]
        masked = int.from_bytes(payload, "big") ^ int.from_bytes(stream, "big")
        self.socket.sendall(bytes([0x80 | opcode]) + length + mask + masked.to_bytes(size, "big"))

    def recv(self, _size):
        while True:
            first, size = self._take(2)
            if size >= 126:
                size = int.from_bytes(self._take(2 if size == 126 else 8), "big")
            opcode, payload = first & 15, self._take(size)
            self.frames.append((opcode, payload))
            if opcode == PING:
                self.sendall(payload, PONG)
            elif opcode != PONG:
                return b"" if opcode == CLOSE else payload


class TestCase(harness.TestCase):
    def dial(self, broker, scheme="stomp", tls=None, headers=None):
        """A stomp_wire.Client that has made its handshakes but sent no frame."""
        client = stomp_wire.Client(broker.port_of(scheme))
        self.addCleanup(client.drop)
        if tls:
            client.socket = tls.wrap_socket(client.socket, server_hostname="localhost")
        if scheme in ("ws", "wss"):
            client.socket = WebSocket(client.socket, headers or {})
        return client

    def assert_served(self, client):
        """The client, which must be connected, can still send and receive."""
        queue = f"/queue/bystander.{uuid.uuid4().hex}"
        client.subscribe(queue, id="bystander").send(queue, "still served")
        self.assertEqual(client.message().body, b"still served")
        client.unsubscribe("bystander")

    def assert_error(self, frame, pattern):
        self.assertEqual(frame.command, "ERROR")
        self.assertRegex(frame.headers["message"], pattern)
