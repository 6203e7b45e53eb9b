"""Runs each millrace-bench command briefly, for correctness and not for time."""

import ctypes.util
import json
import os
import re
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import harness

BRIEF = ["--duration=20ms", "--warm-up=0", "--repeats=1", "--window=64", "--rate=500"]
NO_ZEROMQ = "millrace-bench: libzmq.so.5 is not installed, so there is no ratio to ZeroMQ\n"
SHAPES = [
    "bytes",
    "topic",
    "pipeline",
    "properties",
    "two-senders",
    "selector",
    "receive",
    "request",
]


def bench(*arguments, brief=BRIEF):
    command = [harness.program("millrace-bench"), *brief, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=4 * harness.PATIENCE)


class BenchCase(harness.TestCase):
    def report(self, *arguments, brief=BRIEF):
        done = bench(*arguments, "--json", brief=brief)
        self.assertEqual((done.returncode, done.stderr.replace(NO_ZEROMQ, "")), (0, ""))
        return json.loads(done.stdout)

    def rows(self, command, *arguments, brief=BRIEF):
        return self.report(command, *arguments, brief=brief)[command]

    def assert_fails(self, status, words, *arguments):
        done = bench(*arguments)
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertRegex(done.stderr, words)


class Commands(BenchCase):
    def test_modes_measures_every_switch_setting(self):
        rows = self.rows("modes", "--repeats=2", "--warm-up=5ms")
        routes = [row["name"].split("-")[0] for row in rows]
        self.assertEqual(routes, ["vm"] * 9 + ["stomp"] * 3 + ["client"] * 5)
        for row in rows:
            rate = row["rate"]
            self.assertTrue(0 < rate["min"] <= rate["median"] <= rate["max"], row)
            self.assertTrue(0 < row["p50Micros"]["median"] <= row["p999Micros"]["median"], row)
        threads = {row["name"]: row["threads"]["median"] for row in rows}
        self.assertLess(threads["vm-straight"], threads["vm-isolated"])

    def test_isolation_accounts_for_every_message_beside_each_trouble(self):
        rows = self.rows("isolation", "--mode=vm-isolated,vm-straight,client-isolated")
        troubles = ["alone", "slow-listener", "stuck-listener", "stalled-socket", "busy-neighbour"]
        troubles.append("slow-session")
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
            "--headers=5 --dispatch-async=true --neighbour=3",
            "--producers=3 --consumers=4 --ack=client-individual --prefetch=5",
            "--topic --producers=2 --consumers=5 --destinations=2",
            "--destinations=9 --producers=2 --consumers=2 --size=300KiB --window=9",
            "--persistent --ack=client --size=1KiB --latency-only",
            "--persistent --library --window=1000",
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


class Shapes(BenchCase):
    def test_each_shape_runs_in_each_mode_that_can_take_it(self):
        rows = self.rows("modes", "--shape=all", "--count=101", brief=["--window=16"])
        modes = {shape: [row["name"] for row in rows if row["detail"] == shape] for shape in SHAPES}
        with_library = [name for name in modes["bytes"] if not name.startswith("stomp-")]
        self.assertLess(len(with_library), len(modes["bytes"]))
        for shape, names in modes.items():
            needs_library = shape in ("pipeline", "receive", "request")
            self.assertEqual(names, with_library if needs_library else modes["bytes"], shape)
        self.assertNotIn("zeromq", [row["name"] for row in rows])

    def test_each_shape_has_a_latency_and_a_ratio_to_the_defaults(self):
        rows = self.rows("modes", "--shape=all", "--mode=vm-isolated,vm-straight")
        rows = [row for row in rows if row["name"] != "zeromq"]
        self.assertEqual([row["detail"] for row in rows[::2]], SHAPES)
        for isolated, straight in zip(rows[::2], rows[1::2], strict=True):
            ratio = straight["rate"]["median"] / isolated["rate"]["median"]
            self.assertAlmostEqual(straight["timesDefaults"]["median"] / ratio, 1, places=3)
            self.assertGreater(straight["p50Micros"]["median"], 0)

    def test_zeromq_is_measured_in_the_same_run(self):
        if not ctypes.util.find_library("zmq"):
            self.skipTest("ZeroMQ is not installed")
        ours, zeromq = self.rows("modes", "--shape=topic", "--mode=vm-3")
        ratio = ours["rate"]["median"] / zeromq["rate"]["median"]
        self.assertAlmostEqual(ours["timesZeromq"]["median"] / ratio, 1, places=3)

    def test_persistence_uses_a_store_and_removes_it(self):
        arguments = ["modes", "--persistent", "--mode=vm-straight,stomp-inline,client-isolated"]
        with tempfile.TemporaryDirectory() as folder:
            with mock.patch.dict(os.environ, TMPDIR=folder):
                report = self.report(*arguments, "--shape=all", "--count=3", brief=[])
            self.assertIn("--persistent", report["conditions"])
            self.assertEqual(list(Path(folder).iterdir()), [])
            with mock.patch.dict(os.environ, TMPDIR=f"{folder}/missing"):
                self.assert_fails(1, "cannot make a store", *arguments)

    def test_a_handler_cannot_beat_its_cost(self):
        for flags, most in (
            ("--handler-cost=5ms", 200),
            ("--handler-cost=5ms --compute", 200),
            ("--slow-every=5 --slow-cost=10ms", 500),
        ):
            arguments = ["modes", "--mode=vm-isolated,vm-straight", "--count=10", *flags.split()]
            for row in self.rows(*arguments, brief=[]):
                self.assertLessEqual(row["rate"]["median"], most, flags)

    def test_trials_are_long_enough_to_meet_the_slow_calls(self):
        flags = ["--mode=vm-straight", "--slow-every=400", "--slow-cost=50ms", "--latency-only"]
        report = self.report("modes", *flags, brief=["--rate=2k", "--repeats=1", "--warm-up=0"])
        self.assertGreater(report["modes"][0]["p999Micros"]["median"], 49_000)
        self.assertIn("trials of 0.4 s", report["conditions"])

    def test_messages_that_a_slow_handler_kept_from_being_sent_count_as_late(self):
        arguments = ["--mode=vm-straight", "--handler-cost=50ms", "--rate=100k", "--latency-only"]
        (row,) = self.rows("modes", *arguments)
        self.assertGreater(row["p50Micros"]["median"], 20_000)

    def test_a_flag_that_would_have_no_effect_is_refused(self):
        for status, words, arguments in (
            (2, "--topic .* it is for run", "modes --topic"),
            (2, "--persistent would have no effect", "isolation --persistent"),
            (2, "--window would have no effect", "isolation --beside=stuck-listener"),
            (2, "--window would have no effect", "modes --shape=request"),
            (2, "--shape would have no effect", "pools --shape=topic"),
            (2, "--mode would have no effect", "run stomp://127.0.0.1:1 --mode=vm-1"),
            (2, "--duration cannot go with --count", "modes --count=5"),
            (2, "--compute needs", "modes --compute"),
            (2, "--slow-cost needs", "modes --slow-cost=1ms"),
            (2, "needs a --duration of 4s", "modes --slow-every=1000"),
            (2, "--function needs", "modes --function=f"),
            (1, "runs no handler", "modes --mode=vm-1,stomp-inline --handler-cost=1ms"),
            (1, "library's calls", "modes --mode=stomp-inline --shape=bytes,receive"),
            (1, "cannot wait", "modes --mode=client-inline --shape=pipeline --persistent"),
            (1, "--shape takes all, or some of: bytes", "modes --shape=round"),
            (1, "need a STOMP broker", "run nats://127.0.0.1:1 --inline"),
            (1, "--ca-file needs", "run stomp://127.0.0.1:1 --ca-file=ca.pem"),
        ):
            with self.subTest(arguments):
                self.assert_fails(status, words, *arguments.split())


LISTENER = """
#include <millrace.h>
#include <unistd.h>

mr_status on_message(mr_message *message, void *context)
{
    const char *region;
    usleep(2000);
    return mr_message_get_string(message, "region", &region);
}
"""


class Advice(BenchCase):
    def advise(self, *arguments):
        return self.report("advise", "--repeats=2", *arguments)

    def test_the_uri_is_that_of_the_mode_which_it_names(self):
        uris = {
            "vm-isolated": "vm://NAME",
            "vm-straight": "vm://NAME?async=false&dispatchAsync=false&optimizedDispatch=true",
            "vm-auto": "vm://NAME?async=false&dispatchAsync=auto&optimizedDispatch=auto",
        }
        report = self.advise("--mode=vm-straight,vm-auto", "--latency-bound=100s")
        advice = report["advice"]
        self.assertEqual([row["name"] for row in report["advise"]], list(uris))
        self.assertEqual(advice["uri"], uris[advice["mode"]])
        self.assertIn("against a bound of 100 s", advice["latency"])
        self.assertRegex(advice["risks"], "slow listener .* p99 was [0-9]")

    def test_it_says_when_no_mode_meets_the_bound(self):
        flags = ["--remote", "--handler-cost=1ms", "--latency-bound=500us"]
        advice = self.advise(*flags)["advice"]
        self.assertFalse(advice["meetsBound"])
        self.assertRegex(advice["latency"], "^No mode")
        self.assertRegex(advice["uri"], r"^stomp://HOST:PORT($|\?[do])")

    def test_it_runs_the_users_own_listener(self):
        include = Path(__file__).resolve().parents[2] / "include"
        with tempfile.TemporaryDirectory() as folder:
            plugin = Path(folder, "listener.so")
            command = ["cc", "-shared", "-fPIC", f"-I{include}", "-xc", "-", "-o", plugin]
            subprocess.run(command, input=LISTENER, text=True, check=True)
            flags = ["--mode=vm-straight", f"--listener={plugin}"]
            for row in self.advise(*flags, "--shape=properties")["advise"]:
                self.assertLessEqual(row["rate"]["max"], 500)
            self.assert_fails(1, "did not return MR_OK", "modes", *flags)
            self.assert_fails(1, "no function absent", "modes", *flags, "--function=absent")
        self.assert_fails(1, "cannot load", "modes", *flags)

    def test_the_report_plots_speed_against_harm_for_each_mode(self):
        for arguments in (["advise", "--repeats=2"], ["isolation"]):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "report.html")
                self.report(*arguments, "--mode=vm-isolated,vm-1,vm-straight", f"--html={path}")
                page = path.read_text()
            dots = re.findall(r"<circle [^>]*cx=[\d.]+ cy=[\d.]+ [^>]*><text[^>]*>([^<]+)", page)
            self.assertEqual(dots, ["vm-isolated", "vm-1", "vm-straight"])

    def test_mistakes_are_named(self):
        self.assert_fails(2, "--repeats of 2 or more", "advise")
        self.assert_fails(1, "one --shape", "advise", "--repeats=2", "--shape=all")
        self.assert_fails(1, "either vm", "advise", "--repeats=2", "--mode=vm-1,client-2")
        self.assert_fails(2, "it is for advise", "modes", "--latency-bound=1ms")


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
