"""`millrace store salvage` on whole pages that are bad, and what it says and refuses."""

import os
import random
import re
import shutil

import harness
import version_1
from test_damage import PERSISTENT, QUEUE, files_of, millrace

PAGE = 4096
SENT, CONSUMED = 9000, 3000
BODIES = [b"%08d" % number * 12 for number in range(SENT)]
HEADER, BROKER, SHELVES, ENTRIES, PACKS = range(1, 6)
INTERIOR_KINDS = (2, 5)


class SalvageTests(harness.TestCase):
    def fill(self):
        """The consumed messages leave their rows behind on free pages."""
        broker = self.broker()
        client = self.connect(broker)
        for start in range(0, SENT, 100):
            client.send_all(QUEUE, BODIES[start : start + 100], PERSISTENT)
        client = self.connect(broker.restart())
        client.subscribe(QUEUE, "client", {"activemq.prefetchSize": CONSUMED})
        client.ack(client.take(CONSUMED)[-1])
        client.disconnect()
        broker.stop()
        self.source, self.target = broker.data, broker.folder / "saved"
        self.database = self.source / "millrace.db"
        sound = self.database.read_bytes()
        self.assertGreater(int.from_bytes(sound[36:40], "big"), 50, "free pages")
        return sound

    def salvage(self, content, status=0):
        self.database.write_bytes(content)
        shutil.rmtree(self.target, ignore_errors=True)
        before = files_of(self.source)
        done = millrace("store", "salvage", self.source, self.target)
        self.assertEqual(done.returncode, status, done.stdout[-500:] + done.stderr)
        self.assertTrue(files_of(self.source) == before)
        return done.stdout

    def saved(self, queue=QUEUE):
        with harness.Broker(data=self.target) as broker:
            client = self.connect(broker)
            client.send(queue, "end")
            client.subscribe(queue)
            bodies = list(iter(lambda: client.message().body, b"end"))
        kept = set(bodies)
        self.assertTrue(bodies == [body for body in BODIES[CONSUMED:] if body in kept])
        return len(bodies)

    def test_a_bad_upper_page_costs_only_the_entries_on_it(self):
        sound = self.fill()
        interior = [
            at // PAGE + 1 for at in range(0, len(sound), PAGE) if sound[at] in INTERIOR_KINDS
        ]
        self.assertLessEqual({ENTRIES, PACKS}, set(interior))
        for page in (HEADER, BROKER, *interior):
            with self.subTest(page):
                at = (page - 1) * PAGE
                on_it = int.from_bytes(sound[at + 3 : at + 5], "big") if sound[at] == 2 else 0
                said = self.salvage(sound[:at] + bytes(PAGE) + sound[at + PAGE :])
                lost = SENT - CONSUMED - self.saved()
                self.assertLessEqual(lost, on_it)
                self.assertRegex(said, rf"; {lost} more \w+ lost\.$" if lost else r"messages\.$")

    def test_messages_outlive_the_list_of_queues(self):
        sound = self.fill()
        said = self.salvage(sound[: (SHELVES - 1) * PAGE] + bytes(PAGE) + sound[SHELVES * PAGE :])
        self.assertEqual(self.saved(re.search(r"/queue/salvaged\.\d+", said)[0]), SENT - CONSUMED)

    def test_a_file_that_was_cut_short_gives_what_is_left(self):
        sound = self.fill()
        left = sound[: len(sound) * 85 // 100]
        said = self.salvage(left)
        saved = self.saved()
        self.assertGreater(saved, len(set(re.findall(rb"(\d{8})\1{11}", left))) - CONSUMED - 400)
        self.assertIn(f"Saved {saved} sound messages; {SENT - CONSUMED - saved} more are", said)

    def test_a_payload_that_looks_like_the_free_list_hides_nothing(self):
        broker = self.broker()
        client = self.connect(broker)
        client.send_all(QUEUE, BODIES[:2000], PERSISTENT)
        broker.stop()
        self.source, self.target = broker.data, broker.folder / "saved"
        self.database = self.source / "millrace.db"
        sound = self.database.read_bytes()
        pages = range(PACKS + 1, len(sound) // PAGE)
        mimic = b"".join(number.to_bytes(4, "big") for number in (0, len(pages), *pages))
        said = self.salvage(bytes(PAGE) + sound[PAGE:] + mimic.ljust(PAGE, b"\0"))
        self.assertIn("Saved 2000 sound messages.", said)

    def test_noise_on_the_pages_changes_no_message(self):
        sound, dice = self.fill(), random.Random(1)
        for _ in range(int(os.environ.get("FLIP_ROUNDS", "3"))):
            content = bytearray(sound)
            content[(ENTRIES - 1) * PAGE : PACKS * PAGE] = dice.randbytes(2 * PAGE)
            for _ in range(300):
                page = dice.randrange(PACKS, len(sound) // PAGE)
                content[page * PAGE + dice.randrange(dice.choice([200, PAGE]))] = dice.randrange(
                    256
                )
            self.salvage(content)
            with harness.Broker(data=self.target) as broker:
                client = self.connect(broker)
                client.send(QUEUE, "end")
                client.subscribe(QUEUE)
                bodies = set(iter(lambda client=client: client.message().body, b"end"))
            self.assertTrue(len(bodies) > 1000 and bodies <= set(BODIES))

    def test_a_version_1_store_without_its_header_is_saved(self):
        broker = harness.Broker()
        self.addCleanup(broker.close)
        self.source, self.target = broker.folder / "old", broker.data
        version_1.unpack("stopped", self.source)
        self.database = self.source / "millrace.db"
        self.salvage(bytes(PAGE) + self.database.read_bytes()[PAGE:])
        version_1.check(self, broker.start())

    def test_saving_nothing_is_a_failure(self):
        sound = self.fill()
        self.assertIn("6000 more are lost", self.salvage(sound[: PACKS * PAGE], status=1))
        self.salvage(b"no database" * 1000, status=1)
        self.assertFalse(self.target.exists())

    def test_a_log_that_was_cut_short_is_not_called_whole_or_bad(self):
        broker = self.broker()
        client = self.connect(broker)
        for body in BODIES[:20]:
            client.send(QUEUE, body, PERSISTENT)
        broker.kill()
        log = broker.data / "millrace.db-wal"
        os.truncate(log, log.stat().st_size // 2)
        self.assertRegex(
            millrace("store", "check", broker.data).stdout,
            r"^commits \d+ to \d+ were confirmed, but are missing or damaged\n"
            r"Found \d+ sound messages; an unknown number of others may be lost\.\n$",
        )

    def test_the_target_is_empty_and_outside_the_source(self):
        broker = self.broker()
        broker.stop()
        data, before = broker.data, files_of(broker.data)
        (broker.folder / "link").symlink_to(data)
        for words, target in (
            ("is the source", data),
            ("is the source", broker.folder / "link"),
            ("inside the source", data / "in" / "deeper"),
            ("inside the source", broker.folder / "new" / ".." / "link" / "in"),
            ("not empty", broker.folder),
        ):
            for action in ("salvage", "copy"):
                done = millrace("store", action, data, target)
                self.assertEqual(done.returncode, 1)
                self.assertIn(words, done.stderr)
        self.assertTrue(files_of(data) == before)
        self.assertEqual(
            millrace("store", "salvage", data, f"{data}/../{data.name}2").returncode, 0
        )


if __name__ == "__main__":
    harness.main()
