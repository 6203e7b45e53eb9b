"""Replies about many things keep millraced within its resident bound, however they are read."""

import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import harness
from admin_client import ADMIN, Admin

MIB = 1 << 20
LIMIT = 64 * MIB
QUEUES = [f"/queue/{number}" for number in range(6000)]


class Case(harness.TestCase):
    def setUp(self):
        self.server = self.broker(f"memoryLimit: {LIMIT}\n", args=ADMIN, data="none")
        self.admin = Admin(self.server)
        self.client = self.connect(self.server)

    def assert_bounded(self):
        self.assert_peak_below(self.server, LIMIT + LIMIT // 4)

    def ask(self, path, version="1.1"):
        """A reader that takes nothing until it is told to."""
        reader = socket.socket()
        self.addCleanup(reader.close)
        reader.settimeout(harness.PATIENCE)
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        reader.connect(("127.0.0.1", self.admin.port))
        headers = "Host: localhost\r\nConnection: keep-alive\r\n"
        reader.sendall(f"GET {path} HTTP/{version}\r\n{headers}\r\n".encode())
        return reader

    def begin(self, reader):
        reply = http.client.HTTPResponse(reader)
        self.addCleanup(reply.close)
        reply.begin()
        self.assertEqual(reply.status, 200)
        return reply


class ManyQueues(Case):
    def setUp(self):
        super().setUp()
        for queue in QUEUES[:-1]:
            self.client.post("SEND", {"destination": queue}, b"x" * 3000)
        self.client.send(QUEUES[-1])

    def test_requests_at_once_are_all_answered_whole(self):
        def listed(path):
            return [item["name"] for item in self.admin.get(path)["destinations"]]

        paths = ["status", "destinations", "destinations?sort=name", "destinations?depth=1"]
        with ThreadPoolExecutor(len(paths)) as pool:
            for names in pool.map(listed, paths):
                self.assertTrue(names == QUEUES)
        lines = self.admin.request("GET", "/metrics").text.splitlines()
        depths = [line for line in lines if line.startswith("millrace_destination_depth{")]
        self.assertTrue(
            depths == [f'millrace_destination_depth{{destination="{name}"}} 1' for name in QUEUES]
        )
        self.assertEqual(lines[-1], "# TYPE millrace_auto_changes_total counter")
        self.assert_bounded()

    def test_readers_that_stall_give_way(self):
        replies = [self.begin(self.ask("/metrics")) for _ in range(6)]
        self.assertEqual(len(self.admin.items("destinations")), len(QUEUES))
        self.server.wait_log("slow reader of the admin listener is closed.*memoryLimit")
        self.assertGreater(self.admin.get("broker")["broker"]["refusedByLimit"], 0)
        with self.assertRaises((http.client.IncompleteRead, ConnectionError)):
            for reply in replies:
                reply.read()
        self.assert_bounded()

    def test_a_stop_waits_for_no_reader(self):
        readers = [self.ask("/metrics") for _ in range(8)]
        self.begin(readers[0])
        self.server.stop()

    def test_a_reader_that_knows_no_chunks(self):
        reply = self.begin(self.ask("/api/destinations", version="1.0"))
        self.assertEqual(json.loads(reply.read())["total"], len(QUEUES))


class ManyConsumers(Case):
    def test_requests_at_once_are_all_answered_whole(self):
        client_id, count = "c" * 200, 4000
        client = self.connect(self.server, headers={"client-id": client_id})
        for number in range(count - 1):
            client.post("SUBSCRIBE", {"destination": f"/queue/{number % 50}", "id": number})
        client.subscribe("/queue/last")
        with ThreadPoolExecutor(4) as pool:
            for consumers in pool.map(self.admin.items, ["consumers"] * 4):
                self.assertTrue([each["clientId"] for each in consumers] == [client_id] * count)
        self.assert_bounded()


class LargePages(Case):
    def test_readers_that_stall_give_way(self):
        self.client.send_all("/queue/a", ["\x01" * 60_000] * 20)
        path = "/api/browse?destination=/queue/a&bodyLimit=65536"
        for reader in [self.ask(path) for _ in range(16)]:
            self.begin(reader)
        self.assert_bounded()


if __name__ == "__main__":
    harness.main()
