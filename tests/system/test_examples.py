"""Runs the examples, which are linked against the real library, and checks what they print."""

import subprocess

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


if __name__ == "__main__":
    harness.main()
