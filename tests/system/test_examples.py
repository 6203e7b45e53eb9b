"""Runs the examples, which are linked against the real library, and checks what they print."""

import itertools
import socket
import subprocess
import tempfile

import harness
import stomp_wire

QUICK_RETRIES = """
destinations:
  queue.example.>:
    redeliveryStrategy: fixed
    redeliveryDelay: 10ms
"""

SQUARES = ["1 squared is 1", "2 squared is 4", "3 squared is 9"]

RESULTS = [
    "archive: done on attempt 1",
    "flaky: done on attempt 2",
    "index: done on attempt 1",
    "malformed: rejected on attempt 1",
    "resize: done on attempt 1",
]

VM_MODES = [
    f"async={one}&dispatchAsync={two}&optimizedDispatch={three}"
    for one, two, three in itertools.product(("true", "false"), repeat=3)
]
ORDERS = [f"customer{number % 7} {number}" for number in range(1000)]


class Examples(harness.TestCase):
    def lines_of(self, name, *args):
        command = [harness.program(f"examples/{name}"), *args]
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=harness.PATIENCE, check=False
        )
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return result.stdout.splitlines()

    def network_uris(self):
        uri = f"stomp://127.0.0.1:{self.broker(QUICK_RETRIES).port}"
        return [uri, f"{uri}?optimizedDispatch=true", f"failover:({uri})"]

    def test_a_send_ends_in_the_listener(self):
        self.assertEqual(self.lines_of("embed"), ["received hello", "the send has returned"])

    def test_the_tutorial_runs_its_jobs_where_it_says(self):
        def on_sender(options):
            lines = self.lines_of("thread_modes", f"vm://tutorial?async=false&{options}")
            return ["the sender's thread" in line for line in lines]

        self.assertEqual(on_sender("dispatchAsync=true"), [False] * 5)
        self.assertEqual(on_sender("dispatchAsync=false&optimizedDispatch=true"), [True] * 5)
        # Where the other jobs run depends on how long the quick ones took.
        automatic = on_sender("dispatchAsync=auto&optimizedDispatch=auto")
        self.assertEqual((automatic[0], automatic[2]), (True, False))

    def test_request_and_reply(self):
        for uri in ["vm://squares", *self.network_uris()]:
            with self.subTest(uri):
                self.assertEqual(self.lines_of("request_reply", uri), SQUARES)

    def test_the_same_worker_runs_on_every_transport(self):
        for uri in ["vm://jobs", *self.network_uris()]:
            with self.subTest(uri):
                self.assertEqual(sorted(self.lines_of("worker", uri)), RESULTS)

    def test_an_embedded_broker_serves_the_network(self):
        command = [harness.program("examples/listening_broker"), harness.STOMP]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                port = int(process.stdout.readline().rsplit(":", 1)[1])
                client = stomp_wire.Client(port)
                self.addCleanup(client.drop)
                client.connect()
                for body in ("hello", "stop"):
                    client.post("SEND", {"destination": "/queue/inbox"}, body)
                self.assertEqual(process.wait(harness.PATIENCE), 0)
                self.assertEqual(process.stdout.read(), "received hello\nreceived stop\n")
            finally:
                process.kill()


class Service(harness.TestCase):
    def count_at(self, port):
        client = stomp_wire.Client(port)
        self.addCleanup(client.drop)
        client.connect().subscribe("/temp-queue/answers")
        client.send("/queue/example.count", headers={"reply-to": "/temp-queue/answers"})
        return stomp_wire.bodies(client.take(1))

    def serve(self, *args, broker=None):
        """Stops the service as soon as it has answered the last order, with most still inside."""
        command = [harness.program("examples/service"), *args]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:

                def next_port():
                    return int(process.stdout.readline().rsplit(":", 1)[1])

                broker_port = broker.port if broker else next_port()
                address = ("127.0.0.1", next_port())
                self.assertEqual(self.count_at(broker_port), ["0"])
                with socket.create_connection(address, harness.PATIENCE) as orders:
                    orders.sendall("".join(f"{order}\n" for order in ORDERS).encode())
                    with orders.makefile() as answers:
                        self.assertEqual({answers.readline() for _ in ORDERS}, {"ok\n"})
                process.terminate()
                self.assertEqual(process.wait(harness.PATIENCE), 0)
                self.assertEqual(process.stdout.read(), "1000 written\n")
            finally:
                process.kill()

    def check_ledger(self, broker):
        client = self.connect(broker)
        client.subscribe("/queue/example.ledger")
        entries = stomp_wire.bodies(client.take(len(ORDERS)))
        client.disconnect()

        def by_customer(orders):
            return sorted(orders, key=lambda order: order.split()[0])

        self.assertEqual(by_customer(entries), by_customer(ORDERS))

    def test_with_its_own_broker_it_loses_nothing_in_any_mode(self):
        for mode in VM_MODES:
            with self.subTest(mode), tempfile.TemporaryDirectory(prefix="millrace-") as data:
                self.serve(f"vm://shop?{mode}", data)
                with harness.Broker(data=data) as broker:
                    self.check_ledger(broker)

    def test_with_a_remote_broker_it_loses_nothing_in_any_mode(self):
        broker = self.broker()
        uri = f"stomp://127.0.0.1:{broker.port}"
        modes = [mode.partition("&")[2] for mode in VM_MODES[:4]]
        for each in [f"failover:({uri})", *(f"{uri}?{mode}" for mode in modes)]:
            with self.subTest(each):
                self.serve(each, broker=broker)
                self.check_ledger(broker)


if __name__ == "__main__":
    harness.main()
