"""Runs the MQTT benchmarks briefly, for correctness and not for time."""

import subprocess
import sys
from pathlib import Path

import admin_client
import harness
import mqtt_harness
import test_bench

DEVICES = Path(__file__).resolve().parents[2] / "bench" / "devices.py"


class Benchmarks(test_bench.BenchCase):
    def test_run_takes_each_shape_of_work_and_leaves_no_session(self):
        broker = self.broker(listen=[mqtt_harness.MQTT], args=admin_client.ADMIN)
        uri = f"mqtt://127.0.0.1:{broker.port_of('mqtt')}"
        for flags in (
            "--window=1",
            "--producers=2 --consumers=5 --destinations=2 --neighbour=2",
            "--destinations=9 --size=300KiB --window=9",
            "--persistent --consumers=2 --window=1000",
        ):
            with self.subTest(flags):
                (row,) = self.rows("run", uri, *flags.split())
                self.assertGreater(row["rate"]["median"], 0)
        admin = admin_client.Admin(broker)
        self.assertGreater(admin.get("broker")["broker"]["commits"], 0)
        self.assertEqual(admin.items("sessions"), [])

    def test_flags_that_mqtt_has_no_use_for_are_refused(self):
        for flag in ("--inline", "--ack=client", "--headers=1", "--prefetch=5"):
            self.assert_fails(1, "STOMP broker|MQTT", "run", "mqtt://127.0.0.1:1", flag)

    def test_devices(self):
        command = [sys.executable, "-B", DEVICES, "--few=10", "--many=120", "--messages=240"]
        for each in (command, [*command, "--kept"]):
            done = subprocess.run(each, capture_output=True, text=True, timeout=harness.PATIENCE)
            self.assertEqual((done.returncode, done.stderr), (0, ""))
            self.assertRegex(done.stdout, r"\| 120 \| [\d.]+ \| [\d.]+ \|")


if __name__ == "__main__":
    harness.main()
