"""Runs each millrace-bench command briefly, for correctness and not for time."""

import json
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import harness

BRIEF = ["--duration=20ms", "--warm-up=0", "--repeats=1", "--window=64", "--rate=500"]


def bench(*arguments):
    command = [harness.program("millrace-bench"), *BRIEF, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=4 * harness.PATIENCE)


class BenchCase(harness.TestCase):
    def rows(self, command, *arguments):
        done = bench(command, *arguments, "--json")
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        return json.loads(done.stdout)[command]

    def assert_fails(self, status, words, *arguments):
        done = bench(*arguments)
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertRegex(done.stderr, words)


class Commands(BenchCase):
    def test_modes_measures_every_switch_setting(self):
        rows = self.rows("modes", "--repeats=2", "--warm-up=5ms")
        routes = [row["name"].split("-")[0] for row in rows]
        self.assertEqual(routes, ["vm"] * 8 + ["stomp"] * 2 + ["client"] * 4)
        for row in rows:
            rate = row["rate"]
            self.assertTrue(0 < rate["min"] <= rate["median"] <= rate["max"], row)
            self.assertTrue(0 < row["p50Micros"]["median"] <= row["p999Micros"]["median"], row)
        threads = {row["name"]: row["threads"]["median"] for row in rows}
        self.assertLess(threads["vm-straight"], threads["vm-isolated"])

    def test_isolation_accounts_for_every_message_beside_each_trouble(self):
        rows = self.rows("isolation", "--mode=vm-isolated,vm-straight,client-isolated")
        troubles = ["alone", "slow-listener", "stuck-listener", "stalled-socket", "busy-neighbour"]
        self.assertEqual([row["detail"] for row in rows], 3 * troubles)
        for row in rows:
            self.assertIn("longestSendMicros", row)

    def test_pools_runs_handlers_at_their_cost(self):
        one, four = self.rows("pools", "--pool-sizes=1,4", "--handler-cost=2ms")
        self.assertTrue(0 < one["rate"]["median"] <= 500, one)
        self.assertTrue(0 < four["rate"]["median"] <= 2000, four)
        self.assertEqual(one["speedUp"]["median"], 1)
        self.rows("pools", "--pool-sizes=2", "--handler-cost=50us", "--compute", "--mode=client-2")

    def test_run_takes_each_shape_of_work(self):
        uri = f"stomp://127.0.0.1:{self.broker().port}"
        for flags in (
            "--inline --window=1",
            "--producers=3 --consumers=4 --ack=client-individual --prefetch=5",
            "--topic --producers=2 --consumers=5 --destinations=2",
            "--destinations=9 --producers=2 --consumers=2 --size=300KiB --window=9",
            "--persistent --ack=client --size=1KiB --latency-only",
        ):
            with self.subTest(flags):
                (row,) = self.rows("run", uri, *flags.split())
                self.assertGreater(row["rate"]["median"], 0)

    def test_reports_keep_text_as_text_and_leave_the_password_out(self):
        uri = f"stomp://ann:hunter2@127.0.0.1:{self.broker().port}/a&amp"
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "report.html")
            done = bench("modes", "run", uri, "--mode=vm-straight", "--html", path)
            self.assertEqual(done.returncode, 0, done.stderr)
            page = path.read_text()
        self.assertRegex(done.stdout, r"(?m)^vm-straight +none +\d")
        self.assertIn("<figure", page)
        self.assertIn("/a&#38;amp", page)
        self.assertNotRegex(page + done.stdout, "hunter2|src=|href=")

    def test_mistakes_are_named(self):
        self.assert_fails(2, "name a command")
        self.assert_fails(2, "no command 'mode'", "mode")
        self.assert_fails(2, "run needs a URI", "run")
        self.assert_fails(2, "--size must be from 24", "modes", "--size=3")
        self.assert_fails(2, "--duration takes a value like", "modes", "--duration=soon")
        self.assert_fails(1, "vm-straight", "modes", "--mode=vm-1,fast")
        self.assert_fails(1, "stuck-listener", "isolation", "--beside=dragons")
        self.assert_fails(1, "--pool-sizes takes", "pools", "--pool-sizes=0")
        self.assert_fails(1, "SCHEME://", "run", "amqp://127.0.0.1")
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            port = unused.getsockname()[1]
            self.assert_fails(1, "cannot connect", "run", f"stomp://127.0.0.1:{port}")


class FaultyBroker:
    """Enough of a NATS server for one producer. `fault` gives what to deliver for each message."""

    def __init__(self, fault):
        self.fault = fault
        self.bodies = []
        self.subscribers = []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.uri = f"nats://127.0.0.1:{self.listener.getsockname()[1]}"

    def serve(self):
        try:
            with self.listener.accept()[0] as client, client.makefile("rb") as lines:
                client.sendall(b"INFO {}\r\n")
                for line in lines:
                    if line.startswith(b"PING"):
                        client.sendall(b"PONG\r\n")
                    elif line.startswith(b"SUB"):
                        self.subscribers.append(client)
                    elif line.startswith(b"PUB"):
                        self.bodies.append(lines.read(int(line.split()[-1]) + 2))
                        for subscriber, index in self.fault(len(self.bodies) - 1):
                            self.deliver(self.subscribers[subscriber], self.bodies[index])
        except ConnectionError:
            pass  # the generator leaves abruptly once it has seen the fault

    @staticmethod
    def deliver(subscriber, body):
        subscriber.sendall(b"MSG s 0 %d\r\n%s" % (len(body) - 2, body))


class Checks(BenchCase):
    """Each run is ten messages, at a fixed rate."""

    def arguments(self, fault, consumers=1):
        broker = FaultyBroker(fault)
        self.addCleanup(broker.listener.close)
        for _ in range(consumers + 1):
            threading.Thread(target=broker.serve, daemon=True).start()
        return ["run", broker.uri, "--latency-only", f"--consumers={consumers}"]

    def but(self, faults, consumers=1):
        return self.arguments(lambda n: faults.get(n, [(0, n)]), consumers)

    def test_a_gap_fails(self):
        self.assert_fails(1, "message 4 was lost", *self.but({4: []}))

    def test_losing_the_last_fails(self):
        self.assert_fails(1, "1 of 10 messages were lost", *self.but({9: []}), "--patience=3s")

    def test_a_swap_fails_even_on_a_shared_queue(self):
        swap = {4: [], 5: [(0, 5), (0, 4)]}
        self.assert_fails(1, "message 4 was reordered", *self.but(swap, consumers=2))

    def test_a_duplicate_cannot_stand_in_for_a_loss(self):
        self.assert_fails(1, "came twice", *self.but({4: [(1, 3)]}, consumers=2))

    def test_a_stall_counts_against_the_messages_that_it_held_back(self):
        def stall_once(n):
            time.sleep(0.3 if n == 0 else 0)
            return [(0, n)]

        (row,) = self.rows(*self.arguments(stall_once), "--window=1")
        self.assertGreater(row["p50Micros"]["median"], 250_000)


if __name__ == "__main__":
    harness.main()
