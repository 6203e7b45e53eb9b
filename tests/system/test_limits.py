"""Each limit refuses with its own name, while a bystander is served before and after."""

import os
import re
import resource
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import secure_wire
import stomp_wire
from admin_client import ADMIN, Admin

MIB = 1 << 20
QUEUE = {"destination": "/queue/a"}


class Limits(secure_wire.TestCase):
    def start(self, settings="", **options):
        self.server = self.broker(settings, **options)
        self.bystander = self.connect(self.server)
        self.assert_served(self.bystander)

    def client(self):
        return self.connect(self.server)

    def assert_refused(self, client, setting):
        self.assert_error(client.expect("ERROR"), setting)
        self.assert_served(self.bystander)

    def assert_closed_for(self, client, setting):
        self.assert_refused(client, setting)
        client.expect_close()

    def test_a_claimed_length_is_refused_before_any_body(self):
        self.start()
        for length in [100 * MIB + 1, 2**63 - 1]:
            client = self.client()
            client.write(f"SEND\ndestination:/queue/a\ncontent-length:{length}\n\n".encode())
            self.assert_closed_for(client, "maxFrameSize")

    def test_a_frame_without_a_length_is_refused_before_its_end(self):
        self.start("maxFrameSize: 1MiB")
        client = self.client()
        client.send("/queue/a", "x" * (MIB - 100))
        client.write(b"SEND\ndestination:/queue/a\n\n" + b"x" * 8 * MIB)
        self.assert_closed_for(client, "maxFrameSize")

    def test_frames_are_far_smaller_before_the_login(self):
        self.start()
        client = self.open(self.server)
        client.write(b"CONNECT\n\n" + b"x" * 17 * 1024)
        self.assert_closed_for(client, "maxLoginFrameSize")

    def test_header_size_and_count(self):
        self.start()
        client = self.client()
        client.send("/queue/a", headers={"h": "x" * 60_000})
        client.write(b"SEND\nh:" + b"x" * 70_000)
        self.assert_closed_for(client, "maxHeaderSize")

        client = self.client()
        client.send("/queue/a", headers={f"h{n}": n for n in range(990)})
        client.write(b"SEND\n" + b"h:x\n" * 1001)
        self.assert_closed_for(client, "maxHeaders")

    def test_name_length(self):
        self.start()
        longest = "/queue/" + "n" * 1024
        self.client().send(longest)
        for command in ["SEND", "SUBSCRIBE"]:
            client = self.client()
            client.post(command, {"destination": longest + "n", "id": "s"})
            self.assert_refused(client, "maxNameLength")

    def test_selector_depth(self):
        self.start()
        self.client().subscribe("/queue/a", headers={"selector": "(" * 50 + "a = 1" + ")" * 50})
        for selector in ["(" * 20_000, "NOT " * 10_000 + "a", "-" * 20_000 + "a = 1"]:
            client = self.client()
            client.post("SUBSCRIBE", {**QUEUE, "id": "s", "selector": selector})
            self.assert_refused(client, "maxSelectorDepth")

    def test_connections(self):
        self.start("maxConnections: 2")
        second, third = self.client(), self.open(self.server)
        third.hello("1.2")
        self.assert_closed_for(third, "maxConnections")
        self.server.wait_log("maxConnections")
        second.request("DISCONNECT", {})
        second.expect_close()
        self.assert_served(self.client())

    def test_destinations(self):
        self.server = self.broker("maxDestinations: 3")
        first = self.client().subscribe("/queue/a")
        first.send("/queue/b")
        first.send("/queue/c")
        for command in ["SEND", "SUBSCRIBE"]:
            refusal = self.client().refused(command, {"destination": "/queue/d", "id": "s"})
            self.assert_error(refusal, "maxDestinations")
        self.client().send("/queue/a", "still served")
        self.assertEqual(first.message().body, b"still served")

    def test_subscriptions_of_one_connection(self):
        self.start("maxSubscriptions: 2")
        client = self.client().subscribe("/queue/a", id="1").subscribe("/queue/a", id="2")
        client.unsubscribe("2")
        client.subscribe("/queue/a", id="3")
        client.post("SUBSCRIBE", {**QUEUE, "id": "4"})
        self.assert_refused(client, "maxSubscriptions")

    def test_open_transactions_of_one_connection(self):
        self.start("maxTransactions: 2")
        client = self.client()
        client.begin("1")
        client.begin("2")
        client.abort("2")
        client.begin("3")
        client.post("BEGIN", {"transaction": "4"})
        self.assert_refused(client, "maxTransactions")

    def test_transaction_size(self):
        self.start("maxTransactionSize: 64KiB")
        client = self.client()
        client.begin("t")
        client.send("/queue/a", "x" * 40_000, {"transaction": "t"})
        client.post("SEND", {**QUEUE, "transaction": "t"}, "x" * 40_000)
        self.assert_refused(client, "maxTransactionSize")

    def test_time_to_log_in_is_not_extended_by_input(self):
        self.start("loginTimeout: 3s")
        silent, dripping = self.open(self.server), self.open(self.server)
        dripping.write(b"CONNECT\nh:")
        while not (frame := dripping.read(0.1)):
            dripping.write(b"x")
        self.assert_error(frame, "loginTimeout")
        self.assert_closed_for(silent, "loginTimeout")

    def test_partly_read_frames_count_against_memory(self):
        self.start("memoryLimit: 4MiB")
        head = f"SEND\ndestination:/queue/a\ncontent-length:{90 * MIB}\n\n".encode()
        for _ in range(20):
            self.client().write(head)  # a claim alone costs nothing
        for _ in range(2):  # so what the first held must have been given back
            client = self.client()
            client.send("/topic/unheard", "x" * 3 * MIB)
            client.write(head + b"x" * 5 * MIB)
            self.assert_closed_for(client, "memoryLimit")

    def test_large_frames_that_overlap_take_turns(self):
        self.start("memoryLimit: 4MiB")
        clients = [self.client() for _ in range(8)]
        head = f"SEND\ndestination:/topic/unheard\nreceipt:r\ncontent-length:{3 * MIB}\n\n".encode()
        for client in clients:  # together these pass the limit, and the kernel takes the excess
            client.write(head + b"x" * (600 << 10))
        self.assert_served(self.bystander)

        def finish(client):
            client.write(b"x" * (3 * MIB - (600 << 10)) + b"\0")
            client.expect("RECEIPT")

        with ThreadPoolExecutor(len(clients)) as pool:
            list(pool.map(finish, clients))

    def test_what_blocked_producers_send_ahead_stays_in_their_sockets(self):
        self.start("memoryLimit: 4MiB\ndestinations: {queue.full: {memoryLimit: 1KiB}}", args=ADMIN)
        frame = b"SEND\ndestination:/queue/full\n\n" + b"x" * 8000 + b"\0"
        clients = [self.client() for _ in range(150)]
        for client in clients:  # together these are more than twice the limit
            client.write(frame * 8)
        for _ in range(3):  # the second finds its queue in use, and so cannot have the reserve
            self.bystander.send("/queue/unread", "x" * 5000)
        self.assert_served(self.bystander)
        figures = Admin(self.server).items("broker")
        self.assertLess(figures["memoryUsed"] + figures["memoryWaiting"], 5 * MIB)

    def test_a_frame_that_stalls_gives_way_to_those_that_wait(self):
        self.start("memoryLimit: 4MiB")
        stalled, waiting = self.client(), self.client()
        head = f"SEND\ndestination:/topic/unheard\nreceipt:r\ncontent-length:{3 * MIB}\n\n".encode()
        for client in stalled, waiting:
            client.write(head + b"x" * 2 * MIB)
        self.server.wait_log("a frame has stalled.*memoryLimit")
        self.assert_served(self.bystander)

    def test_other_protocols_are_refused_at_once(self):
        self.start("loginTimeout: 1h")
        hello = ssl.MemoryBIO()
        tls = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), hello, server_hostname="a")
        self.assertRaises(ssl.SSLWantReadError, tls.do_handshake)
        for data, cause in [
            (b"GET / HTTP/1.1\r\n", "HTTP"),
            (hello.read(), "TLS"),
            (b"\x9c\x00\xfe", "the byte 0x9c"),
        ]:
            client = self.open(self.server)
            client.write(data)
            self.assert_closed_for(client, cause)

    def processor_seconds(self):
        fields = (
            Path(f"/proc/{self.server.process.pid}/stat").read_text().rpartition(")")[2].split()
        )
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def test_running_out_of_descriptors_pauses_accepting(self):
        self.start()
        pid = self.server.process.pid
        before = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        limit = len(os.listdir(f"/proc/{pid}/fd")) + 4
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, before[1]))
        *crowd, last = [self.open(self.server) for _ in range(20)]
        last.hello("1.2")
        self.server.wait_log("pausing new connections.*Too many open files")
        self.assert_served(self.bystander)

        used = self.processor_seconds()
        time.sleep(1)
        self.assertLess(self.processor_seconds() - used, 0.2)
        for client in crowd:
            client.drop()
        last.expect("CONNECTED")
        resource.prlimit(pid, resource.RLIMIT_NOFILE, before)

    def test_a_client_that_never_reads_its_receipts_is_held_back(self):
        self.start()
        client = self.client()
        frame = stomp_wire.encode("SEND", {"destination": "/topic/a", "receipt": "r" * 10_000})
        client.socket.settimeout(1)
        with self.assertRaises(TimeoutError):
            for _ in range(20_000):
                client.socket.sendall(frame)
        self.assert_served(self.bystander)

    def test_a_client_cannot_forge_a_log_line_or_a_header(self):
        self.start("logLevel: debug")
        forgery = "x\nforged:line\r\x1b[2J"
        old = self.connect(self.server, "1.0").subscribe("/queue/a")
        self.client().send("/queue/a", "", {"note": forgery, "subscription": "forged"})
        headers = old.message().headers
        self.assertNotIn("forged", headers)
        self.assertEqual(headers["subscription"], "s")

        for command, header in [("SEND", "destination"), ("COMMIT", "transaction")]:
            self.assertNotIn("forged", self.client().refused(command, {header: forgery}).headers)
        self.client().subscribe("/topic/a", headers={"activemq.subscriptionName": forgery})
        self.server.wait_log(r"durable subscription x\\x0aforged")
        self.assertNotRegex(self.server.log, re.compile("^forged|[\r\x1b]", re.MULTILINE))


if __name__ == "__main__":
    harness.main()
