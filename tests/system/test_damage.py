"""Flips bits in a data folder. Each confirmed message comes unchanged, or its loss is named."""

import os
import random
import re
import subprocess

import harness
from admin_client import ADMIN, Admin

QUEUE = "/queue/pay"
PERSISTENT = {"persistent": "true"}
ROUNDS = int(os.environ.get("FLIP_ROUNDS", "12"))


def millrace(*words):
    command = [harness.program("millrace"), *words]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=harness.PATIENCE, check=False
    )


def files_of(folder):
    return {file: file.read_bytes() for file in folder.iterdir()}


class DamageTests(harness.TestCase):
    def drain(self, broker):
        client = self.connect(broker)
        client.send(QUEUE, "end")
        client.subscribe(QUEUE)
        return list(iter(lambda: client.message().body, b"end"))

    def test_a_changed_body_is_named_and_its_queue_goes_on(self):
        broker = self.broker(args=ADMIN)
        self.connect(broker).send_all(QUEUE, ["pay 1", "pay 1000", "pay 3"], PERSISTENT)
        broker.stop()
        check = millrace("store", "check", broker.data)
        self.assertEqual((check.returncode, check.stdout), (0, "Found 3 sound messages.\n"))
        database = broker.data / "millrace.db"
        database.write_bytes(database.read_bytes().replace(b"pay 1000", b"pay 9000"))
        before = files_of(broker.data)

        finding = rf"message \d+ of {QUEUE}, which arrived at \S+, is %s: its checksum does not"
        check = millrace("store", "check", broker.data)
        self.assertEqual(check.returncode, 1)
        self.assertRegex(check.stdout, finding % "lost")
        salvage = millrace("store", "salvage", broker.data, broker.folder / "saved")
        self.assertEqual(salvage.returncode, 0)
        self.assertRegex(salvage.stdout, finding % "lost")
        self.assertIn("Saved 2 sound messages; 1 more is lost.", salvage.stdout)
        self.assertTrue(files_of(broker.data) == before)
        self.assertEqual(
            self.drain(self.broker(data=broker.folder / "saved")), [b"pay 1", b"pay 3"]
        )

        self.assertEqual(self.drain(broker.start()), [b"pay 1", b"pay 3"])
        broker.wait_log("error: .*" + finding % "set aside")
        admin = Admin(broker)
        self.assertIn(
            "millrace_store_damaged_messages_total 1\n", admin.request("GET", "/metrics").text
        )
        shown = millrace("stat", "broker", "--admin", f"127.0.0.1:{admin.port}").stdout
        self.assertRegex(shown, r"Damaged messages +1\n")
        admin.await_figures(QUEUE, depth=0)

    def test_the_command_wants_the_right_operands(self):
        for words in (["check", "a", "b"], ["salvage", "a"], ["copy", "a"], ["mend", "a", "b"]):
            self.assertEqual(millrace("store", *words).returncode, 2)

    def recover(self, broker, saved):
        """Returns the bodies that can be had, and how many were named as lost, if that is known."""
        try:
            broker.start()
        except AssertionError:
            self.assertEqual(broker.wait_exit(), 1)
            self.assertRegex(broker.log, "is damaged|has format version")
            salvage = millrace("store", "salvage", broker.data, saved)
            if salvage.returncode:
                self.assertRegex(salvage.stderr, "is damaged|has format version")
                return [], None
            with harness.Broker(data=saved) as rescue:
                return self.drain(rescue), None
        found = self.drain(broker)
        broker.kill()
        counts = re.findall(r"has lost (\d+) of", broker.log)
        return found, broker.log.count("is set aside") + sum(map(int, counts))

    def survive_flips(self, name, seed):
        dice = random.Random(seed)
        sent = [b"%04d" % number * dice.choice([3, 300]) for number in range(200)]
        broker = self.broker()
        self.connect(broker).send_all(QUEUE, sent[:170], PERSISTENT)
        client = self.connect(broker.restart())
        for body in sent[170:]:
            client.send(QUEUE, body, PERSISTENT)
        broker.kill()
        sound, noticed = files_of(broker.data), 0
        for number in range(ROUNDS):
            for file, content in sound.items():
                file.write_bytes(content)
            content = bytearray(sound[broker.data / name])
            content[place := dice.randrange(len(content))] ^= 1 << dice.randrange(8)
            (broker.data / name).write_bytes(content)
            found, named = self.recover(broker, broker.folder / f"saved-{number}")
            kept = set(found)
            self.assertTrue(found == [body for body in sent if body in kept], f"changed at {place}")
            if named is not None:
                self.assertEqual(len(found) + named, len(sent), f"at {place}:\n{broker.log}")
            noticed += named != 0
        self.assertGreater(noticed, 0)

    def test_flipped_bits_in_the_database_after_a_kill(self):
        self.survive_flips("millrace.db", seed=1)

    def test_flipped_bits_in_the_log_after_a_kill(self):
        self.survive_flips("millrace.db-wal", seed=2)


if __name__ == "__main__":
    harness.main()
