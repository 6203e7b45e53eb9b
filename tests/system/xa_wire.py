"""As much of an OpenWire client as XA needs, so that the quick tests can do without a JVM."""

import itertools
import re
import socket
import struct
import uuid
from collections import deque, namedtuple

import harness

BEGIN, PREPARE, ONE_PHASE, COMMIT, ROLLBACK, RECOVER, FORGET, END = range(8)
HEURRB, HEURCOM, RBROLLBACK, RMERR, NOTA, PROTO, RMFAIL = 6, 7, 100, -3, -4, -6, -7
FORMAT = 7
BYTES, TEXT = 24, 28
NULL = b"\0"

Delivery = namedtuple("Delivery", "text id redelivered content properties")


class XaError(Exception):
    def __init__(self, message):
        super().__init__(message)
        code = re.search(r"xaErrorCode:(-?\d+)$", message)
        self.code = int(code[1]) if code else None


def shown(xid):
    """A branch's id as operators see it."""
    return f"{FORMAT}:{xid.encode().hex()}:"


def string(text):
    return NULL if text is None else b"\1" + struct.pack(">H", len(text)) + text.encode()


def octets(data):
    return b"\1" + struct.pack(">I", len(data)) + data


def nested(kind, *fields):
    return bytes([1, kind]) + b"".join(fields)


def longs(*numbers):
    return struct.pack(f">{len(numbers)}q", *numbers)


def destination(name):
    _, kind, path = name.split("/", 2)
    return nested(100 if kind == "queue" else 101, string(path))


def transaction(xid):
    if xid is None:
        return NULL
    return nested(112, struct.pack(">i", FORMAT), octets(xid.encode()), octets(b""))


class Reader:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, size):
        self.at += size
        return self.data[self.at - size : self.at]

    def number(self, size):
        return int.from_bytes(self.take(size), "big")

    def counted(self, width):
        return self.take(self.number(width)).decode() if self.number(1) else None

    def skip(self, fields):
        """Passes an object, if it is there. s is a string, l a long, and p a producer's id."""
        start = self.at
        if self.number(1):
            self.take(1)
            for field in fields:
                if field == "s":
                    self.counted(2)
                elif field == "l":
                    self.take(8)
                else:
                    self.skip("sll")
        return self.data[start : self.at]


def read_delivery(reader):
    reader.skip("sll"), reader.skip("s"), reader.take(7)
    reader.skip("sll"), reader.skip("s"), reader.skip(""), reader.skip("s")
    message_id = reader.skip("spll")
    reader.skip(""), reader.counted(2), reader.take(4)
    text = reader.counted(2)
    reader.take(10), reader.skip("s"), reader.take(8), reader.counted(2)
    content = reader.take(reader.number(4)) if reader.number(1) else None
    properties = reader.take(reader.number(4)) if reader.number(1) else None
    return Delivery(text, message_id, any(reader.data[-4:]), content, properties)


class Client:
    """A message's text travels as its correlation id, and as the start of its body."""

    def __init__(self, broker, user=None, password=None, reconnects=False):
        self.socket = socket.create_connection(("127.0.0.1", broker.port_of("tcp")))
        self.socket.settimeout(harness.PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.name = string(f"ID:{uuid.uuid4().hex}")
        self.ids = itertools.count(1)
        self.sends = itertools.count(1)
        self.inbox = deque()
        self.broker_id = None
        self.write(b"\1ActiveMQ" + struct.pack(">i", 12) + NULL)
        flags = bytes(5), bytes([reconnects]), NULL
        self.call(3, nested(120, self.name), NULL, string(password), string(user), *flags)

    def close(self):
        self.input.close()
        self.socket.close()

    def write(self, frame):
        self.socket.sendall(struct.pack(">I", len(frame)) + frame)

    def post(self, kind, *fields, wants_answer=False):
        self.write(struct.pack(">Bi?", kind, next(self.ids), wants_answer) + b"".join(fields))

    def read(self):
        """Takes one frame, and returns the rest of it if it is a response."""
        reader = Reader(self.input.read(int.from_bytes(self.input.read(4), "big")))
        if not reader.data:
            raise ConnectionResetError("the broker closed the connection")
        kind = reader.take(6)[0]
        if kind == 2:
            self.broker_id = reader.skip("s")
        elif kind == 21:
            self.inbox.append(read_delivery(reader))
        if kind not in (30, 31, 33, 34):
            return None
        reader.take(4)
        if kind == 31:
            reader.take(1), reader.counted(2)
            raise XaError(reader.counted(2))
        return reader

    def answer(self):
        while not (reader := self.read()):
            pass
        return reader

    def call(self, kind, *fields):
        self.post(kind, *fields, wants_answer=True)
        return self.answer()

    def post_step(self, operation, xid):
        fields = NULL, transaction(xid), bytes([operation])
        self.post(7, *fields, wants_answer=operation != BEGIN)

    def step(self, operation, xid):
        self.post_step(operation, xid)
        return self.answer()

    def recover(self):
        reader, xids = self.step(RECOVER, None), []
        reader.take(1)
        for _ in range(reader.number(2)):
            reader.take(6)
            xids.append(reader.counted(4))
            reader.counted(4)
        return xids

    def send(self, xid, to, text, size=0, persistent=True, flag=None):
        """`flag` names a property that is true."""
        self.send_content(xid, to, text, text.encode().ljust(size), persistent, flag)

    def send_content(
        self,
        xid,
        to,
        text,
        content,
        persistent=True,
        flag=None,
        kind=BYTES,
        compressed=False,
        packed=None,
        wants_answer=False,
    ):
        """`packed` is a map of properties, as it goes on the wire."""
        producer = nested(123, self.name, longs(1, 1))
        message_id = nested(110, NULL, producer, longs(next(self.sends), 0))
        head = producer, destination(to), transaction(xid), NULL, message_id, bytes(6), string(text)
        envelope = bytes([persistent]), longs(0), b"\4", NULL, longs(0), NULL
        if flag:
            packed = struct.pack(">ih", 1, len(flag)) + flag.encode() + b"\1\1"
        tail = octets(packed) if packed else NULL, bytes([0, 0, compressed]), bytes(34)
        self.post(kind, *head, *envelope, octets(content), *tail, wants_answer=wants_answer)

    def subscribe(self, name, prefetch=1000):
        consumer = nested(122, self.name, longs(1, 1))
        self.call(5, consumer, NULL, destination(name), struct.pack(">i", prefetch), bytes(18))
        return self

    def receive(self):
        while not self.inbox:
            self.read()
        return self.inbox.popleft()

    def acknowledge(self, xid, delivery):
        consumer = nested(122, self.name, longs(1, 1))
        self.post(22, NULL, transaction(xid), consumer, b"\4", NULL, delivery.id, bytes(5))

    def acknowledge_range(self, xid, deliveries):
        consumer = nested(122, self.name, longs(1, 1))
        ends = deliveries[0].id, deliveries[-1].id, struct.pack(">i", len(deliveries))
        self.post(22, NULL, transaction(xid), consumer, b"\2", *ends, NULL)

    def work(self, xid, sends=(), deliveries=(), **options):
        """Starts a branch, makes the sends, which are (destination, text), and ends it."""
        self.post_step(BEGIN, xid)
        for delivery in deliveries:
            self.acknowledge(xid, delivery)
        for to, text in sends:
            self.send(xid, to, text, **options)
        self.step(END, xid)

    def prepare(self, xid, *args, **options):
        self.work(xid, *args, **options)
        self.step(PREPARE, xid)
