"""Opens data folders that were written in format version 1."""

import itertools
import signal
import subprocess

import harness
import version_1
from unreliable_disk import UnreliableDisk


class UpgradeTests(harness.TestCase):
    def old_broker(self, ending):
        broker = harness.Broker()
        self.addCleanup(broker.close)
        version_1.unpack(ending, broker.data)
        return broker

    def test_every_message_survives(self):
        for ending in version_1.ENDINGS:
            with self.subTest(ending):
                version_1.check(self, self.old_broker(ending).start(), ending == "killed")

    def test_a_copy_marks_what_an_upgrade_would(self):
        for ending in version_1.ENDINGS:
            old = self.old_broker(ending)
            copy = old.folder / "copy"
            command = [harness.program("millrace"), "store", "copy", old.data, copy]
            subprocess.run(command, capture_output=True, check=True)
            version_1.check(self, self.broker(data=copy), ending == "killed")

    def test_a_check_does_not_upgrade(self):
        for ending in version_1.ENDINGS:
            data = self.old_broker(ending).data
            before = {file: file.read_bytes() for file in data.iterdir()}
            self.assertIn(f"Found {version_1.STORED} sound", version_1.check_store(data))
            self.assertTrue({file: file.read_bytes() for file in data.iterdir()} == before)

    def test_a_power_cut_at_any_step_of_the_upgrade_loses_nothing(self):
        disk = UnreliableDisk(self)
        disk.switch_on("volatile")
        for step in itertools.count():
            broker = self.old_broker("killed")
            disk.broker_options["env"]["MILLRACE_TEST_LAST_STEP"] = str(step)
            doomed = self.broker(data=broker.data, wait=False, **disk.broker_options)
            try:
                doomed.wait_ready()
            except AssertionError:
                self.assertEqual(doomed.wait_exit(), -signal.SIGKILL, doomed.log)
            else:
                doomed.kill()
                break
            version_1.check(self, broker.start(), killed=True)
        self.assertGreater(step, 4)


if __name__ == "__main__":
    harness.main()
