"""A raw-socket MQTT 3.1.1 and 5 client, and a case runner for black-box broker tests.

Every wait is bounded and every connection goes to 127.0.0.1. Each packet that arrives is checked
for its flags, lengths and properties, so every case tests the broker's encoder too.
"""

import itertools
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from wire import (
    PATIENCE,
    QUIET,
    WORKERS,
    Connection,
    Failure,
    check,
    equal,
    run_case,
    run_from_command_line,
)
from wire import numbers as numbers

V3, V5 = 4, 5  # the protocol levels of 3.1.1 and 5
BOTH = (V3, V5)
LABELS = {V3: "@3.1.1", V5: "@5"}

KINDS = """reserved CONNECT CONNACK PUBLISH PUBACK PUBREC PUBREL PUBCOMP SUBSCRIBE SUBACK
    UNSUBSCRIBE UNSUBACK PINGREQ PINGRESP DISCONNECT AUTH""".split()
FLAGS = {"PUBREL": 2, "SUBSCRIBE": 2, "UNSUBSCRIBE": 2}

# Version 5's subscription options, to be added to a QoS.
NO_LOCAL, RETAIN_AS_PUBLISHED, RETAINED_IF_NEW, RETAINED_NEVER = 4, 8, 16, 32

# A name's identifier and form. A number is the width of an integer.
PROPERTIES = {
    "payload_format": (0x01, 1),
    "message_expiry": (0x02, 4),
    "content_type": (0x03, "text"),
    "response_topic": (0x08, "text"),
    "correlation_data": (0x09, "binary"),
    "subscription_ids": (0x0B, "varint"),
    "session_expiry": (0x11, 4),
    "assigned_client_id": (0x12, "text"),
    "server_keep_alive": (0x13, 2),
    "authentication_method": (0x15, "text"),
    "authentication_data": (0x16, "binary"),
    "request_problem_information": (0x17, 1),
    "will_delay": (0x18, 4),
    "request_response_information": (0x19, 1),
    "response_information": (0x1A, "text"),
    "server_reference": (0x1C, "text"),
    "reason_string": (0x1F, "text"),
    "receive_maximum": (0x21, 2),
    "topic_alias_maximum": (0x22, 2),
    "topic_alias": (0x23, 2),
    "maximum_qos": (0x24, 1),
    "retain_available": (0x25, 1),
    "user": (0x26, "pair"),
    "maximum_packet_size": (0x27, 4),
    "wildcards_available": (0x28, 1),
    "subscription_ids_available": (0x29, 1),
    "shared_available": (0x2A, 1),
}
BY_IDENTIFIER = {number: (name, form) for name, (number, form) in PROPERTIES.items()}
REPEATABLE = {"user", "subscription_ids"}  # these are lists


def bodies(packets):
    return [packet.payload.decode(errors="replace") for packet in packets]


# Encoding


def raw(value):
    return value.encode() if isinstance(value, str) else value


def short(number):
    return number.to_bytes(2, "big")


def string(value):
    return short(len(raw(value))) + raw(value)


def varint(number):
    low, rest = number & 127, number >> 7
    return bytes([low | 128]) + varint(rest) if rest else bytes([low])


def encode_properties(values):
    """A list as a value repeats its property."""
    forms = {
        "text": string,
        "binary": string,
        "varint": varint,
        "pair": lambda pair: string(pair[0]) + string(pair[1]),
    }
    data = b""
    for name, given in values.items():
        identifier, form = PROPERTIES[name]
        for value in given if isinstance(given, list) else [given]:
            data += bytes([identifier])
            data += forms[form](value) if form in forms else value.to_bytes(form, "big")
    return varint(len(data)) + data


def encode(kind, body=b"", flags=None):
    first = KINDS.index(kind) << 4 | (FLAGS.get(kind, 0) if flags is None else flags)
    return bytes([first]) + varint(len(body)) + body


@dataclass
class Will:
    topic: str
    payload: str = "gone"
    qos: int = 1
    retain: bool = False
    properties: dict = field(default_factory=dict)


def encode_connect(version, client_id, clean=True, keep_alive=0, will=None, flags=0, **properties):
    flags |= clean << 1
    tail = (encode_properties(properties) if version == V5 else b"") + string(client_id)
    if will:
        flags |= 4 | will.qos << 3 | will.retain << 5
        tail += encode_properties(will.properties) if version == V5 else b""
        tail += string(will.topic) + string(will.payload)
    return encode("CONNECT", string("MQTT") + bytes([version, flags]) + short(keep_alive) + tail)


# Decoding


@dataclass
class Packet:
    kind: str
    size: int  # on the wire, with the fixed header
    id: int = 0
    code: int = 0
    codes: list = field(default_factory=list)  # SUBACK and UNSUBACK
    properties: dict = field(default_factory=dict)
    session_present: bool = False
    topic: str = ""
    payload: bytes = b""
    qos: int = 0
    retain: bool = False
    dup: bool = False

    def __str__(self):
        if self.kind == "PUBLISH":
            return f"PUBLISH {self.payload[:40]!r} on {self.topic:.80} at QoS {self.qos}"
        return f"{self.kind} (id {self.id}, code {self.code:#x})"


class Reader:
    def __init__(self, data):
        self.data, self.at = data, 0

    def left(self):
        return len(self.data) - self.at

    def take(self, count):
        check(count <= self.left(), "a field runs past the end of its packet")
        self.at += count
        return self.data[self.at - count : self.at]

    def integer(self, width):
        return int.from_bytes(self.take(width), "big")

    def binary(self):
        return self.take(self.integer(2))

    def text(self):
        return self.binary().decode()

    def pair(self):
        return self.text(), self.text()

    def varint(self):
        number = 0
        for shift in range(0, 28, 7):
            byte = self.integer(1)
            number |= (byte & 127) << shift
            if byte < 128:
                return number
        raise Failure("a variable-length integer of more than four bytes")

    def properties(self):
        inner, values = Reader(self.take(self.varint())), {}
        while inner.left():
            identifier = inner.varint()
            check(identifier in BY_IDENTIFIER, f"unknown property {identifier:#x}")
            name, form = BY_IDENTIFIER[identifier]
            value = inner.integer(form) if isinstance(form, int) else getattr(inner, form)()
            if name in REPEATABLE:
                values.setdefault(name, []).append(value)
            else:
                check(name not in values, f"{name} twice in one packet")
                values[name] = value
        return values


def decode(data, version):
    reader = Reader(data)
    kind, flags = divmod(reader.integer(1), 16)
    reader.varint()
    packet = Packet(KINDS[kind], len(data))
    properties = reader.properties if version == V5 else dict
    if packet.kind == "PUBLISH":
        packet.dup, packet.qos, packet.retain = bool(flags & 8), flags >> 1 & 3, bool(flags & 1)
        packet.topic = reader.text()
        packet.id = reader.integer(2) if packet.qos else 0
        check(packet.qos < 3, "PUBLISH at QoS 3")
        check(packet.id or not packet.qos, "PUBLISH with packet identifier 0")
        check(packet.qos or not packet.dup, "DUP at QoS 0")
        packet.properties = properties()
        packet.payload = reader.take(reader.left())
        return packet
    equal(flags, FLAGS.get(packet.kind, 0), f"flags of {packet.kind}")
    if packet.kind == "CONNACK":
        present, packet.code = reader.take(2)
        check(present <= (0 if packet.code else 1), f"CONNACK flags {present:#x}")
        packet.session_present = bool(present)
        packet.properties = properties() if reader.left() or not packet.code else {}
    elif packet.kind in ("SUBACK", "UNSUBACK"):
        packet.id, packet.properties = reader.integer(2), properties()
        if packet.kind == "SUBACK" or version == V5:
            packet.codes = list(reader.take(reader.left()))
    elif packet.kind != "PINGRESP":
        if packet.kind == "DISCONNECT":
            check(version == V5, "DISCONNECT from a 3.1.1 server")
        else:
            check(packet.kind.startswith("PUB"), f"{packet.kind} from a server")
            packet.id = reader.integer(2)
        if version == V5 and reader.left():
            packet.code = reader.integer(1)
            packet.properties = properties() if reader.left() else {}
    equal(reader.left(), 0, f"spare bytes in {packet.kind}")
    return packet


class Client(Connection):
    bodies = staticmethod(bodies)

    def __init__(self, port, version):
        super().__init__(port)
        self.version = version
        self.connack = None
        self.ids = itertools.cycle(range(1, 65536))

    # Bytes and packets

    def parse(self):
        """Takes one whole packet from the buffer, if there is one."""
        head = bytes(self.buffer[1:5])
        if len(head) < 4 and all(byte & 128 for byte in head):
            return None
        reader = Reader(head)
        end = reader.varint() + reader.at + 1
        if len(self.buffer) < end:
            return None
        data = bytes(self.buffer[:end])
        del self.buffer[:end]
        return decode(data, self.version)

    def expect(self, kind, id=0):
        """The next packet other than PUBLISH, which must be of this kind and identifier."""
        deadline = time.monotonic() + PATIENCE
        while packet := self.read(deadline - time.monotonic()):
            if packet.kind != "PUBLISH" or kind == "CONNACK":
                check((packet.kind, packet.id) == (kind, id), f"wanted {kind} {id}, got {packet}")
                return packet
            self.inbox.append(packet)
        raise Failure(f"no {kind}: {self.silence()}")

    def succeeds(self, kind, id=0):
        packet = self.expect(kind, id)
        check(packet.code < 0x80, f"refused: {packet}")

    def expect_close(self, seconds=PATIENCE):
        """The broker closes. It may first send a CONNACK or DISCONNECT that reports an error."""
        deadline = time.monotonic() + seconds
        farewell = "DISCONNECT" if self.connack else "CONNACK"
        while packet := self.read(deadline - time.monotonic()):
            bad = packet.code >= (0x80 if self.version == V5 else 1)
            check(packet.kind == farewell and bad, f"wanted a close, got {packet}")
        check(self.closed, "the broker left the connection open")

    def closes_on(self, data):
        self.write(data)
        self.expect_close()

    def hang_up(self):
        """Ends the stream without DISCONNECT, and waits until the broker has noticed."""
        self.socket.shutdown(socket.SHUT_WR)
        self.linger()

    def linger(self):
        """Gives the broker time to close first, which it need not do."""
        deadline = time.monotonic() + 1
        while self.fill(deadline):
            pass
        self.drop()

    # Packets as bytes

    def properties(self, values):
        return encode_properties(values) if self.version == V5 else b""

    def publication(self, topic, payload="", qos=0, id=1, retain=False, dup=False, **properties):
        body = string(topic) + (short(id) if qos else b"") + self.properties(properties)
        return encode("PUBLISH", body + raw(payload), dup << 3 | qos << 1 | retain)

    def subscription(self, filters, id=1, flags=None, **properties):
        """`filters` holds pairs of a filter and its options."""
        items = b"".join(string(name) + bytes([options]) for name, options in filters)
        return encode("SUBSCRIBE", short(id) + self.properties(properties) + items, flags)

    # Exchanges

    def connect(self, client_id, **options):
        self.write(encode_connect(self.version, client_id, **options))
        self.connack = self.expect("CONNACK")
        equal(self.connack.code, 0, "CONNACK code")
        return self

    def disconnect(self, code=0, **properties):
        body = bytes([code]) + encode_properties(properties) if code or properties else b""
        self.write(encode("DISCONNECT", body))
        self.linger()

    def ping(self):
        self.write(encode("PINGREQ"))
        self.expect("PINGRESP")

    def answer(self, kind, id, code=0):
        self.write(encode(kind, short(id) + (bytes([code]) if code else b"")))

    def publish(self, topic, payload="x", qos=1, **options):
        """Publishes, and finishes the exchange that the QoS calls for."""
        id = next(self.ids)
        self.write(self.publication(topic, payload, qos, id, **options))
        if qos:
            self.succeeds("PUBACK" if qos == 1 else "PUBREC", id)
        if qos == 2:
            self.answer("PUBREL", id)
            self.succeeds("PUBCOMP", id)
        return self

    def publish_all(self, topic, texts, qos=1):
        for text in texts:
            self.publish(topic, text, qos)

    def subscribe_all(self, filters, **properties):
        """Returns SUBACK's codes."""
        id = next(self.ids)
        self.write(self.subscription(filters, id, **properties))
        return self.expect("SUBACK", id).codes

    def subscribe(self, name, options=1, **properties):
        equal(self.subscribe_all([(name, options)], **properties), [options & 3], "granted QoS")
        return self

    def unsubscribe(self, *names):
        id = next(self.ids)
        body = short(id) + self.properties({}) + b"".join(map(string, names))
        self.write(encode("UNSUBSCRIBE", body))
        return self.expect("UNSUBACK", id).codes

    # Deliveries

    def ack(self, message):
        if message.qos == 1:
            self.answer("PUBACK", message.id)
        elif message.qos == 2:
            self.answer("PUBREC", message.id)
            self.succeeds("PUBREL", message.id)
            self.answer("PUBCOMP", message.id)

    def poll(self, seconds, ack=True):
        """The next PUBLISH, or None."""
        packet = self.inbox.popleft() if self.inbox else self.read(seconds)
        if packet:
            check(packet.kind == "PUBLISH", f"wanted PUBLISH, got {packet}")
            if ack:
                self.ack(packet)
        return packet

    def rest(self, ack=True):
        """Whatever arrives until there is a pause."""
        packets, deadline = [], time.monotonic() + PATIENCE
        while packet := self.poll(QUIET, ack):
            check(time.monotonic() < deadline, "messages keep coming")
            packets.append(packet)
        return packets


def gather(clients, count):
    """Reads exactly `count` messages spread over several clients."""
    packets, deadline = [], time.monotonic() + PATIENCE
    while len(packets) < count:
        check(time.monotonic() < deadline, f"got {len(packets)} of {count} messages: timed out")
        packets += filter(None, [client.poll(0.02) for client in clients])
    for client in clients:
        client.quiet()
    return packets


class Scene:
    """What a case is given: its own names and a protocol version. It tidies up afterwards."""

    def __init__(self, port, version):
        self.port, self.version = port, version
        self.name = self.topic = "c" + uuid.uuid4().hex[:16]
        self.serial = itertools.count()
        self.clients, self.retained, self.sessions = [], set(), set()

    def open(self, version=None):
        self.clients.append(Client(self.port, version or self.version))
        return self.clients[-1]

    def connect(self, client_id=None, version=None, **options):
        if client_id is None:
            client_id = f"{self.name}n{next(self.serial)}"
        if options.get("will") and options["will"].retain:
            self.retained.add(options["will"].topic)
        return self.open(version).connect(client_id, **options)

    def resume(self, present=None, client_id=None, **options):
        """Connects with a session that outlasts the connection; `present` is checked if given."""
        client_id = client_id or self.name
        self.sessions.add(client_id)
        client = self.connect(client_id, **{"clean": False, "session_expiry": 60, **options})
        if present is not None:
            equal(client.connack.session_present, present, "session present")
        return client

    def subscriber(self, name=None, options=1, version=None):
        return self.connect(version=version).subscribe(name or self.topic, options)

    def publish(self, payload="x", qos=1, topic=None, **options):
        """From a connection of its own."""
        self.connect().publish(topic or self.topic, payload, qos, **options)

    def retain(self, payload, qos=1, topic=None, **properties):
        """Returns once a subscriber has seen it, since a PUBACK may precede the storing."""
        topic = topic or self.topic
        self.retained.add(topic)
        client = self.subscriber(topic, 0).publish(topic, payload, qos, retain=True, **properties)
        while (seen := client.message()).retain or seen.payload != raw(payload):
            pass
        client.disconnect()

    def tidy(self):
        for client in self.clients:
            client.drop()
        try:
            for topic in self.retained:
                self.connect().publish(topic, "", retain=True).drop()
            for client_id in self.sessions:
                self.connect(client_id).drop()
        except (Failure, OSError):
            pass  # The case has its result already.


class Suite:
    """Collects cases with `@case(VERSION...)`, and runs them side by side.

    A case runs once for each of its versions, and passes if every run does. A run's name ends in
    its label, so the substring `@3` or `@5` picks one version.
    """

    def __init__(self):
        self.cases = {}

    def __call__(self, *versions):
        def add(function):
            self.cases[function] = versions
            return function

        return add

    @staticmethod
    def attempt(function, port, version):
        return run_case(function, Scene(port, version), LABELS[version])

    def run(self, port, is_chosen):
        with ThreadPoolExecutor(WORKERS) as pool:
            for version in BOTH:
                cases = [
                    case
                    for case, versions in self.cases.items()
                    if version in versions and is_chosen(case.__name__ + LABELS[version])
                ]
                reports = pool.map(partial(self.attempt, port=port, version=version), cases)
                yield from zip(cases, reports, strict=True)

    def main(self):
        return run_from_command_line(self.run)
