"""XA branches through kills, stops and power cuts, and in an operator's hands."""

import itertools
import json
import random
import signal
import time

import harness
from admin_client import ADMIN, Admin
from test_access import password, users
from test_damage import millrace
from unreliable_disk import UnreliableDisk
from xa_wire import (
    BEGIN,
    COMMIT,
    END,
    FORGET,
    HEURCOM,
    HEURRB,
    NOTA,
    PREPARE,
    RBROLLBACK,
    RMERR,
    RMFAIL,
    ROLLBACK,
    Client,
    XaError,
    shown,
)

LISTEN = [harness.STOMP, "tcp://127.0.0.1:0"]
IN, OUT = "/queue/in", "/queue/out"
PERSISTENT = {"persistent": "true"}
LIVES = 8


class Case(harness.TestCase):
    def start(self, settings="", **options):
        self.server = self.broker(settings, LISTEN, args=ADMIN, **options)

    def client(self, *login, **options):
        client = Client(self.server, *login, **options)
        self.addCleanup(client.close)
        return client

    def fill(self, texts):
        client = self.connect(self.server)
        for text in texts:
            client.post("SEND", {"destination": IN, "correlation-id": text, **PERSISTENT}, text)
        client.disconnect()

    def contents(self, queue):
        """What a new consumer gets ahead of a marker. Only the marker is consumed."""
        client = self.connect(self.server)
        client.subscribe(queue, "client-individual", {"activemq.prefetchSize": 30000})
        client.send(queue, "end")
        texts = []
        while (message := client.message()).body != b"end":
            texts.append(message.body.decode().strip())
        client.ack(message)
        client.disconnect()
        return texts

    def prepare_moves(self, *texts):
        """Each text's branch has that name, takes it from IN, and sends it to OUT."""
        self.fill(texts)
        client = self.client().subscribe(IN)
        for text in texts:
            client.prepare(text, [(OUT, text)], [client.receive()])
        return client

    def assert_fails(self, code, client, operation, xid):
        with self.assertRaises(XaError) as raised:
            client.step(operation, xid)
        self.assertEqual(raised.exception.code, code, raised.exception)
        return str(raised.exception)

    def survive(self, crash, seed, lives=LIVES):
        """Plays a transaction manager that moves messages while `crash` replaces the broker.

        Whatever the moment, each message is in one place: IN, OUT or a prepared branch.
        """
        dice, numbers = random.Random(seed), itertools.count()
        everything, committed = [], set()
        for life in range(lives):
            fresh = [f"m{next(numbers)}" for _ in range(30)]
            everything += fresh
            self.fill(fresh)
            client, held, in_doubt = self.client().subscribe(IN), {}, {}
            for number in range(dice.randint(2, 9)):
                xid, taken = f"{life}.{number}", [client.receive() for _ in range(3)]
                held[xid] = [delivery.text for delivery in taken]
                sends = [(OUT, text) for text in held[xid]]
                client.work(xid, sends, taken, size=dice.choice([0, 9000, 200_000]))
                last = xid
                if number > 0:
                    previous = f"{life}.{number - 1}"
                    client.step(PREPARE, previous)
                    in_doubt[previous] = True
                    if dice.random() < 0.5:
                        client.step(COMMIT, previous)
                        committed.update(held[previous])
                        del in_doubt[previous]

            # These are on their way when the broker goes.
            decided = dice.choice([None, *in_doubt])
            client.post_step(PREPARE, last)
            if decided:
                client.post_step(COMMIT, decided)
            time.sleep(dice.random() / 300)
            crash(life)

            manager, place = self.client(), f"after life {life} of seed {seed}"
            found = manager.recover()
            self.assertEqual(set(found) - {last, decided}, set(in_doubt) - {decided}, place)
            if decided and decided not in found:
                committed.update(held[decided])
            hidden = {text for xid in found for text in held[xid]}
            self.assertCountEqual(self.contents(OUT), committed, place)
            self.assertCountEqual(self.contents(IN), set(everything) - committed - hidden, place)
            for xid in found:
                commits = xid == decided or dice.random() < 0.5
                manager.step(COMMIT if commits else ROLLBACK, xid)
                committed.update(held[xid] if commits else [])
        self.assertCountEqual(self.contents(OUT), committed)
        self.assertEqual(self.contents(IN), [text for text in everything if text not in committed])
        self.assertTrue(committed)


class Crashes(Case):
    def restart(self, life):
        self.server.restart(signal.SIGTERM if life % 4 == 1 else signal.SIGKILL)

    def test_kills_and_stops(self):
        self.start()
        self.survive(self.restart, seed=1)

    def test_power_cuts_while_paging(self):
        disk = UnreliableDisk(self)
        disk.switch_on("volatile")
        self.start("destinations: {queue.out: {memoryLimit: 256KiB}}", **disk.broker_options)
        self.survive(self.restart, seed=2)

    def test_a_branch_that_takes_many_slices(self):
        self.start()
        texts = [str(number) for number in range(4500)]
        self.fill(texts)
        client = self.client().subscribe(IN, len(texts))
        client.prepare("big", [(OUT, text) for text in texts], [client.receive() for _ in texts])
        self.server.restart(signal.SIGKILL)
        self.assertEqual(self.contents(IN) + self.contents(OUT), [])
        self.client().step(COMMIT, "big")
        self.server.restart(signal.SIGKILL)
        self.assertEqual(self.client().recover(), [])
        self.assertEqual((self.contents(IN), self.contents(OUT)), ([], texts))

    def test_a_rollback_after_a_kill_redelivers_in_order(self):
        self.start()
        self.prepare_moves("a")
        self.fill(["b"])
        self.server.restart()
        self.client().step(ROLLBACK, "a")
        client = self.client().subscribe(IN)
        first, second = client.receive(), client.receive()
        self.assertEqual((first.text, first.redelivered, second.text), ("a", True, "b"))

    def test_a_copy_of_the_store_keeps_its_branches(self):
        self.start()
        self.prepare_moves("a")
        self.server.stop()
        self.assertEqual(millrace("store", "check", self.server.data).returncode, 0)
        copy = self.server.folder / "copy"
        self.assertEqual(millrace("store", "copy", self.server.data, copy).returncode, 0)
        self.start(data=copy)
        self.assertEqual(self.contents(IN), [])
        self.client().step(COMMIT, "a")
        self.assertEqual((self.contents(IN), self.contents(OUT)), ([], ["a"]))

    def test_sends_whose_record_is_damaged_are_left_to_an_operator(self):
        self.start()
        self.prepare_moves("a")
        self.server.stop()
        file, record = self.server.data / "millrace.db", shown("a").encode() + b"\0prepared"
        self.assertIn(record, file.read_bytes())
        file.write_bytes(file.read_bytes().replace(record, record.upper()))
        xid = self.server.start().wait_log(r"listed as (damaged-\d+)")[1]
        self.assertEqual(self.client().recover(), [])
        Admin(self.server).post("resolve", xid=xid, decision="commit")
        self.assertEqual((self.contents(IN), self.contents(OUT)), (["a"], ["a"]))

    def test_a_failing_store_ends_only_a_branch_that_is_not_prepared(self):
        disk = UnreliableDisk(self)
        self.start(**disk.broker_options)
        client = self.prepare_moves("a")
        client.work("b", [(OUT, "b")])
        disk.switch_on("full")
        self.assert_fails(RBROLLBACK, client, PREPARE, "b")
        self.assert_fails(RMFAIL, client, COMMIT, "a")
        self.assertEqual(client.recover(), ["a"])
        disk.switch_off("full")
        client.step(COMMIT, "a")
        self.server.restart(signal.SIGKILL)
        self.assertEqual((self.contents(IN), self.contents(OUT)), ([], ["a"]))


class Operators(Case):
    def command(self, *words):
        admin = f"127.0.0.1:{self.server.port_of('http')}"
        return millrace(*words, "--admin", admin)

    def test_a_decision_is_kept_until_the_manager_has_learnt_it(self):
        self.start()
        self.prepare_moves("a", "b", "c")
        listed = json.loads(self.command("stat", "branches", "--json").stdout)["branches"]
        self.assertEqual([branch["xid"] for branch in listed], [shown(xid) for xid in "abc"])
        wanted = {"state": "prepared", "user": None, "sends": 1, "acknowledgements": 1}
        self.assertLessEqual(wanted.items(), listed[0].items())
        self.assertIn("undecided", self.command("resolve", shown("a"), "forget").stderr)
        for xid, action in [("a", "commit"), ("b", "rollback"), ("c", "rollback")]:
            self.assertEqual(self.command("resolve", shown(xid), action).returncode, 0)
        self.assertIn("has committed", self.command("resolve", shown("a"), "rollback").stderr)
        self.assertEqual(
            Admin(self.server).try_post("resolve", xid="x", decision="commit").code, 404
        )

        self.server.restart(signal.SIGKILL)
        self.assertEqual((self.contents(IN), self.contents(OUT)), (["b", "c"], ["a"]))
        self.assertRegex(self.command("stat", "branches").stdout, shown("b") + " +rolledBack")
        manager = self.client()
        self.assertEqual(manager.recover(), ["a", "b", "c"])
        self.assert_fails(HEURCOM, manager, ROLLBACK, "a")
        self.assert_fails(HEURRB, manager, COMMIT, "b")
        manager.step(FORGET, "a")
        manager.step(ROLLBACK, "b")
        Admin(self.server).post("resolve", xid=shown("c"), decision="forget")
        self.server.restart(signal.SIGKILL)
        self.assertEqual(self.client().recover(), [])

    def test_a_forced_rollback_frees_what_a_live_consumer_had_acknowledged(self):
        self.start()
        client = self.prepare_moves("a")
        Admin(self.server).post("resolve", xid=shown("a"), decision="rollback")
        client.prepare("again", [(OUT, "a")], [client.receive()])
        client.step(COMMIT, "again")
        client.close()
        self.assertEqual((self.contents(IN), self.contents(OUT)), ([], ["a"]))

    def test_a_deleted_queue_is_made_again_for_a_commit(self):
        self.start()
        client = self.prepare_moves("a")
        Admin(self.server).post("delete", destination=OUT)
        client.step(COMMIT, "a")
        self.assertEqual(self.contents(OUT), ["a"])


class Limits(Case):
    def test_two_brokers_with_one_name_are_two_resources(self):
        self.start()
        first, second = self.client(), self.client()
        self.start()
        self.assertEqual(first.broker_id, second.broker_id)
        self.assertNotEqual(first.broker_id, self.client().broker_id)

    def test_a_branch_is_for_its_user_and_for_admins(self):
        self.start(users({"ann": {"write": [">"]}, "bob": {}, "root": {"admin": [">"]}}))
        self.client("ann", password("ann")).prepare("a", [(OUT, "a")])
        self.server.restart(signal.SIGKILL)
        ann, bob, root = (self.client(user, password(user)) for user in ("ann", "bob", "root"))
        self.assertEqual((ann.recover(), bob.recover(), root.recover()), (["a"], [], ["a"]))
        self.assert_fails(RMERR, bob, ROLLBACK, "a")
        root.step(COMMIT, "a")
        self.assert_fails(NOTA, ann, COMMIT, "a")

    def test_a_prepared_branch_commits_though_its_message_cannot_be_retained(self):
        self.start("maxRetainedSize: 4KiB")
        client, reader = self.client(), self.connect(self.server).subscribe("/topic/t")
        client.prepare("fits", [("/topic/t", "small")], flag="ActiveMQ.Retain")
        client.prepare("passes", [("/topic/t", "large")], size=5000, flag="ActiveMQ.Retain")
        for xid, body in ("fits", b"small"), ("passes", b"large"):
            client.step(COMMIT, xid)
            self.assertEqual(reader.message().body.strip(), body)
        self.connect(self.server).subscribe("/topic/t").gets(["small"])

    def test_a_prepared_branch_commits_though_others_have_reached_max_destinations(self):
        self.start("maxDestinations: 1")
        self.client().prepare("a", [(OUT, "a")])
        self.server.restart(signal.SIGKILL)
        self.fill(["takes the place"])
        self.client().step(COMMIT, "a")
        self.assertEqual(self.contents(OUT), ["a"])

    def test_branches_are_bounded_and_counted(self):
        self.start("maxXaBranches: 2\nmaxTransactionSize: 1MiB")
        client, admin = self.client(), Admin(self.server)
        for _ in range(2):
            client.work("joined", [(OUT, "a")], size=600_000)
        self.assertIn(
            "maxTransactionSize", self.assert_fails(RBROLLBACK, client, PREPARE, "joined")
        )
        for xid in "ab":
            client.prepare(xid, [(OUT, xid)], size=500_000)
        self.assertGreater(admin.items("broker")["memoryUsed"], 1_000_000)
        with self.assertRaises(XaError):
            client.work("c", [(OUT, "c")])
        self.server.wait_log("maxXaBranches")
        for xid in "ab":
            client.step(ROLLBACK, xid)
        harness.eventually(lambda: admin.items("broker")["memoryUsed"] < 10_000, "a refund")

    def test_the_end_waits_for_sends_that_wait_for_room(self):
        self.start("persistent: false\ndestinations: {queue.in: {memoryLimit: 1}}", data="none")
        self.fill(["first"])
        client = self.client()
        client.post_step(BEGIN, "a")
        client.send("a", IN, "second")
        client.post_step(END, "a")
        Admin(self.server).await_figures(IN, blockedProducers=1)
        reader = self.connect(self.server).subscribe(IN)
        client.answer()
        client.step(PREPARE, "a")
        client.step(COMMIT, "a")
        reader.gets(["first", "second"])


class Reconnects(Case):
    def prepare_range(self, client, xid, deliveries):
        client.post_step(BEGIN, xid)
        client.send(xid, OUT, xid)
        client.acknowledge_range(xid, deliveries)
        client.step(END, xid)
        client.step(PREPARE, xid)

    def test_a_range_that_covers_other_messages_than_were_received_is_not_prepared(self):
        self.start()
        self.fill("xabc")
        stale = self.client().subscribe(IN, prefetch=1).receive()
        for received in ("xab", "axb", "ba", "bac", "ac"):
            with self.subTest(received):
                client = self.client(reconnects=True).subscribe(IN)
                held = {each.text: each for each in (stale, *(client.receive() for _ in "abc"))}
                with self.assertRaises(ConnectionError):
                    self.prepare_range(client, "t", [held[text] for text in received])
                self.assertEqual(self.client().recover(), [])
                Admin(self.server).await_figures(IN, depth=3)

    def test_a_range_may_repeat_what_an_undecided_branch_acknowledged(self):
        self.start()
        self.fill("abcd")
        client = self.client(reconnects=True).subscribe(IN)
        received = [client.receive() for _ in "abc"]
        self.prepare_range(client, "first", received[:2])
        self.prepare_range(client, "second", received)
        client.step(COMMIT, "first")
        client.step(COMMIT, "second")
        client.close()
        self.assertEqual(self.client().subscribe(IN).receive().text, "d")
        self.assertEqual(self.contents(OUT), ["first", "second"])


if __name__ == "__main__":
    harness.main()
