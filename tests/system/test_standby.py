"""A pair of brokers on PostgreSQL, with failover clients, through each kind of takeover."""

import itertools
import json
import os
import signal
import socket
import subprocess
import threading
import time
from collections import Counter, namedtuple
from contextlib import suppress
from pathlib import Path

import harness
import java
import postgres
import stomp_wire
from admin_client import ADMIN, Admin

JAVA_LOAD = Path(__file__).resolve().parent.parent / "store" / "FailoverLoad.java"
PERSISTENT = {"persistent": "true"}
STEP = 20  # messages that each client must get through between two faults

Probe = namedtuple("Probe", "body sent_at confirmed_at")


def health(broker):
    reply = Admin(broker).request("GET", "/healthz")
    return reply.code, json.loads(reply.text)["state"]


def drain(client, queue):
    """The bodies of all that is in the queue."""
    client.send(queue, "end")
    client.subscribe(queue, id=queue)
    return list(iter(lambda: client.message().body.decode(), "end"))


class Load:
    """A run of failover_load.c or FailoverLoad.java, and the numbers that it has reported."""

    def __init__(self, command, name):
        self.name = name
        self.numbers = {"confirmed": [], "received": []}
        self.process = subprocess.Popen(
            [*command, name], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        with self.process.stdout as output:
            for line in output:
                event, number = line.split()
                self.numbers[event].append(number)

    def await_progress(self):
        for event, numbers in self.numbers.items():
            goal = len(numbers) + STEP
            harness.eventually(lambda n=numbers, g=goal: len(n) >= g, f"{self.name}: more {event}")

    def finish(self):
        print(file=self.process.stdin, flush=True)
        status = self.process.wait(harness.PATIENCE)
        self._reader.join()
        return status

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self._reader.join()


class Witness:
    """Sends to one broker alone, whenever it can. A term is what one connection had confirmed."""

    QUEUE = "/queue/witness"

    def __init__(self, port):
        self.port = port
        self.terms = []
        self.latest = Probe(None, 0, 0)
        self._bodies = (f"{port}.{number}" for number in itertools.count())
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def _run(self):
        while not self._stopping.wait(0.02):
            term = []
            with suppress(OSError, stomp_wire.Failure):
                self._send_while_served(term)
            if term:
                self.terms.append(term)

    def _send_while_served(self, term):
        client = stomp_wire.Client(self.port)
        with client.socket:
            client.connect()
            while not self._stopping.wait(0.005):
                body, sent_at = next(self._bodies), time.monotonic()
                client.send(self.QUEUE, body, PERSISTENT)
                term.append(Probe(body, sent_at, time.monotonic()))
                self.latest = term[-1]

    def await_progress(self):
        now = time.monotonic()
        harness.eventually(lambda: self.latest.sent_at > now, f"a receipt from port {self.port}")

    def stop(self):
        self._stopping.set()
        self._thread.join()


class Standby(harness.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.database = cls.enterClassContext(postgres.Server())

    def reserve_port(self):
        return self.enterContext(postgres.reserved_port())

    def member(self, name, **options):
        """A started broker of the pair with that name."""
        return self.broker(f"brokerName: {name}", data=self.database.uri, args=ADMIN, **options)

    def assert_no_password(self, text):
        self.assertNotIn(postgres.PASSWORD, text)

    def await_roles(self):
        """Waits until one serves both loads and its witness, and the other stands by."""

        def settled():
            ranked = sorted(self.pair, key=health)
            return [*map(health, ranked)] == [(200, "active"), (503, "standby")] and ranked

        active, standby = harness.eventually(settled, "one active broker and one standby")
        for port in self.pair[standby]:
            with self.assertRaises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", port)).close()
        for sender in (*self.loads, self.witnesses[active]):
            sender.await_progress()
        return active, standby

    def start_pair_under_load(self):
        self.pair, self.witnesses = {}, {}
        for _ in range(2):
            stomp, openwire = self.reserve_port(), self.reserve_port()
            listen = [f"stomp://127.0.0.1:{stomp}", f"tcp://127.0.0.1:{openwire}"]
            broker = self.member("pair", listen=listen, wait=False)
            broker.wait_log(r"\bready$|standing by")
            self.pair[broker] = stomp, openwire
            self.witnesses[broker] = Witness(stomp)
            self.addCleanup(self.witnesses[broker].stop)

        c_load = [harness.program("tests/store/failover_load")]
        java_load = [*java.build([JAVA_LOAD], broker.folder), "FailoverLoad"]
        self.loads = []
        for index, (name, command) in enumerate([("c", c_load), ("java", java_load)]):
            uris = ",".join(broker.listen[index] for broker in self.pair)
            self.loads.append(Load([*command, f"failover:({uris})?maxReconnectDelay=100"], name))
            self.addCleanup(self.loads[-1].close)

    def kill_the_primary(self):
        primary, standby = self.await_roles()
        primary.kill()
        self.assert_no_password(primary.log)
        self.witnesses[standby].await_progress()
        primary.start(wait=False).wait_log("standing by")

    def freeze_and_thaw_the_primary(self):
        primary, standby = self.await_roles()
        listener = self.connect(primary).subscribe("/topic/stale")
        senders = {durable: self.connect(primary) for durable in ("true", "false")}
        primary.signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, primary.process.pid, os.WSTOPPED)
            for durable, sender in senders.items():
                headers = {"persistent": durable, "receipt": "stale"}
                sender.post("SEND", {"destination": "/topic/stale,/queue/stale", **headers})
            self.witnesses[standby].await_progress()
        finally:
            primary.signal(signal.SIGCONT)
        for client in (listener, *senders.values()):
            self.assertLessEqual({frame.command for frame in iter(client.read, None)}, {"ERROR"})
            self.assertTrue(client.closed)
        self.assertEqual(self.await_roles(), (standby, primary))

    def silence_the_database(self):
        primary, _ = self.await_roles()
        client = self.connect(primary)
        with self.database.silent():
            harness.eventually(lambda: health(primary) == (503, "standby"), "the lease's end")
            client.post("SEND", {"destination": "/topic/unheard", "receipt": "early"})
            frame = client.read(stomp_wire.QUIET)
            self.assertNotEqual(frame and frame.command, "RECEIPT")

    def restart_the_database(self, number):
        self.await_roles()
        self.database.stop(number)
        try:
            for broker in self.pair:
                harness.eventually(lambda b=broker: health(b) == (503, "standby"), "a standby")
        finally:
            self.database.start()

    def assert_one_confirmed_at_a_time(self, terms):
        """A broker served before its first receipt came, and after its last probe had left."""
        terms.sort(key=lambda term: term[0].confirmed_at)
        for earlier, later in itertools.combinations(terms, 2):
            self.assertLess(earlier[-1].sent_at, later[0].confirmed_at)

    def assert_none_lost(self, confirmed, found):
        self.assertEqual(set(confirmed) - set(found), set())

    def test_no_confirmed_message_is_lost_and_one_broker_confirms_at_a_time(self):
        self.start_pair_under_load()
        self.kill_the_primary()
        self.freeze_and_thaw_the_primary()
        self.silence_the_database()
        self.restart_the_database(signal.SIGINT)
        self.restart_the_database(signal.SIGQUIT)
        active, _ = self.await_roles()

        for load in self.loads:
            self.assertEqual(load.finish(), 0, load.name)
        for witness in self.witnesses.values():
            witness.stop()
        terms = [term for witness in self.witnesses.values() for term in witness.terms]
        self.assertGreaterEqual(len(terms), 5)
        self.assert_one_confirmed_at_a_time(terms)

        client = self.connect(active)
        probes = [probe.body for term in terms for probe in term]
        self.assert_none_lost(probes, drain(client, Witness.QUEUE))
        self.assertEqual(drain(client, "/queue/stale"), [])
        for load in self.loads:
            kept, left = (drain(client, f"/queue/{load.name}.{end}") for end in ("kept", "flow"))
            self.assert_none_lost(load.numbers["confirmed"], kept + left + load.numbers["received"])
            self.assertEqual(kept, sorted(kept, key=int))
            if load.name == "java":
                self.assertEqual([body for body, count in Counter(kept).items() if count > 1], [])
        for broker in self.pair:
            self.assert_no_password(broker.log + Admin(broker).request("GET", "/api/status").text)

    def test_a_wrong_password_stops_the_broker_and_is_not_shown(self):
        uri = self.database.uri.replace(postgres.PASSWORD, postgres.PASSWORD + "-wrong")
        broker = self.broker(data=uri, wait=False)
        self.assertNotEqual(broker.wait_exit(), 0)
        self.assertIn("authentication failed", broker.log)
        self.assert_no_password(broker.log)

    def copy(self, source, target, status=0):
        command = [harness.program("millrace"), "store", "copy", source, target]
        result = subprocess.run([*command, "--broker-name", "copy"], capture_output=True, text=True)
        output = result.stdout + result.stderr
        self.assertEqual(result.returncode, status, output)
        self.assert_no_password(output)
        return output

    def test_a_store_is_copied_to_postgresql_and_back(self):
        bodies = stomp_wire.numbers(3000)
        login, durable = {"client-id": "reader"}, {"activemq.subscriptionName": "news"}
        first = self.broker()
        self.connect(first, headers=login).subscribe("/topic/t", headers=durable).disconnect()
        client = self.connect(first)
        client.send_all("/queue/q", bodies, PERSISTENT)
        client.send("/topic/t", "published", PERSISTENT | {"colour": "red"})
        self.assertIn("stop that broker first", self.copy(first.data, self.database.uri, 1))
        first.stop()

        output = self.copy(first.data, self.database.uri)
        self.assertIn("100% of 3001 messages", output)
        self.assertIn("Copied 3001 messages", output)
        self.assertIn("not empty", self.copy(first.data, self.database.uri, 1))

        restored = first.folder / "restored"
        second = self.member("copy")
        self.connect(second).send("/queue/q", "added", PERSISTENT)
        self.assertIn("stop that broker first", self.copy(self.database.uri, restored, 1))
        second.stop()
        self.assertIn("not empty", self.copy(self.database.uri, first.data, 1))
        self.assertIn("Copied 3002 messages", self.copy(self.database.uri, restored))

        for broker in (self.broker(data=restored), second.start()):
            client = self.connect(broker, headers=login)
            self.assertEqual(drain(client, "/queue/q"), [*bodies, "added"])
            message = client.subscribe("/topic/t", headers=durable).message()
            self.assertEqual((message.body, message.headers["colour"]), (b"published", "red"))


if __name__ == "__main__":
    harness.main()
