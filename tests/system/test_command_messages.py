"""The `millrace` commands that work on many messages: pipes, exports, jobs and requests."""

import json
import re
import select
import signal
import socket
import subprocess

import harness
from admin_client import ADMIN, Admin
from test_command import CommandCase

A, B = "/queue/a", "/queue/b"
SMALL_B = "destinations:\n  queue.b: {memoryLimit: 20KiB, sendTimeout: %s}\n"


def lines(*bounds):
    return "".join(f"{n}\n" for n in range(*bounds)).encode()


class Case(CommandCase):
    def exported(self, *arguments):
        return [json.loads(line) for line in self.output("export", *arguments).splitlines()]

    def bodies(self, *arguments):
        return [message["body"] for message in self.exported(*arguments)]

    def start(self, *arguments):
        process = subprocess.Popen(
            [harness.program("millrace"), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=self.environment,
        )
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process


class Pipes(Case):
    def test_piped_lines_share_commits(self):
        admin = Admin(self.serve())
        self.output("send", A, stdin=lines(3000))
        self.assertLess(admin.get("broker")["broker"]["commits"], 30)
        self.assertEqual(self.output("receive", A, "-n3000"), lines(3000))
        self.assertEqual(self.bodies(A), [])

    def test_a_refused_line_is_named_and_nothing_follows_it(self):
        self.serve("maxFrameSize: 4KiB\n")
        given = lines(1500) + b"x" * 5000 + b"\n" + lines(1500)
        self.assert_fails(1, "stopped at line 1501.*maxFrameSize", "send", A, stdin=given)
        self.assertEqual(self.output("receive", A, "-n1500"), lines(1500))
        self.assertEqual(self.bodies(A), [])

    def test_a_full_queue_stops_the_lines_at_the_one_that_is_named(self):
        self.serve(SMALL_B % "0s", data="none")
        done = self.assert_fails(1, "memoryLimit", "send", B, stdin=lines(3000))
        stopped = int(re.search(rb"stopped at line (\d+):", done.stderr)[1])
        self.assertEqual(self.bodies(B), [str(n) for n in range(stopped - 1)])

    def test_a_line_waits_for_no_other(self):
        client = self.connect(self.serve()).subscribe(A)
        sender = self.start("send", A)
        for line in ("one", "two"):
            sender.stdin.write(f"{line}\n".encode())
            sender.stdin.flush()
            self.assertEqual(client.message().body.decode(), line)

    def test_a_signal_says_how_far_the_lines_got(self):
        admin = Admin(self.serve())
        for command, queue, line in ("send", A, b"x\n"), ("import", B, b'{"body": "x"}\n'):
            sender = self.start(command, queue)
            sender.stdin.write(line * 3)
            sender.stdin.flush()
            admin.await_figures(queue, depth=3)
            sender.send_signal(signal.SIGTERM)
            self.assertEqual(sender.wait(harness.PATIENCE), -signal.SIGTERM)
            self.assertRegex(  # the last answer may still be on its way
                sender.stderr.read().decode(),
                r"interrupted at line (4; every earlier line was sent|[12]; .* up to line 3)\n",
            )

    def test_receive_goes_on_after_a_failover_cuts_off_an_acknowledgement(self):
        first, second = self.broker(), self.broker()
        self.connect(first).send(A, "one")
        self.connect(second).send(A, "two")
        members = ",".join(f"stomp://127.0.0.1:{broker.port}" for broker in (first, second))
        receiver = self.start("receive", A, "--url", f"failover:({members})?randomize=false")
        self.assertTrue(select.select([receiver.stdout], [], [], harness.PATIENCE)[0])
        first.kill()  # a line is acknowledged only once it has been read
        self.assertEqual([receiver.stdout.readline() for _ in range(2)], [b"one\n", b"two\n"])
        self.assertIn(b"may come again", receiver.stderr.readline())

    def test_an_import_that_is_too_large_names_the_limit(self):
        self.serve("maxFrameSize: 1MiB\n")
        line = b'{"body": "%s"}\n' % (b"x" * 40_000_000)
        self.assert_fails(1, "line 1, with 0 imported.*twice maxFrameSize", "import", A, stdin=line)

    def test_an_import_that_reaches_no_broker_leaves_no_doubt(self):
        self.assert_fails(1, "stopped at line 1, with 0 imported", "import", A, stdin=b"{}\n")

    def test_a_byte_order_mark_is_no_part_of_a_line(self):
        self.serve()
        self.output("send", A, stdin="one\r\ntwo".encode("utf-8-sig"))
        self.assert_fails(1, "UTF-16", "send", A, stdin="three\n".encode("utf-16"))
        self.assertEqual(self.bodies(A), ["one", "two"])

    def test_a_request_prints_its_reply(self):
        service = self.connect(self.serve()).subscribe(A)
        asker = self.start("request", A, "tea", "-Hsize=2")
        request = service.message()
        self.assertEqual((request.body, request.headers["size"]), (b"tea", "2"))
        answer = {"correlation-id": request.headers["correlation-id"]}
        service.send(request.headers["reply-to"], "1.50", answer)
        self.assertEqual((asker.wait(harness.PATIENCE), asker.stdout.read()), (0, b"1.50\n"))
        self.assert_fails(1, "no reply.*correlation-id", "request", A, "tea", "--timeout=50ms")
        self.assert_fails(2, "itself", "request", A, "tea", "-Hreply-to=/queue/r")


class Exports(Case):
    def test_an_export_is_imported_whole_and_consumes_nothing(self):
        self.serve()
        (self.folder / "large").write_bytes(bytes(range(256)) * 8000)
        self.output("send", A, stdin=lines(1200))
        self.output("send", A, "--file=large", "-Hcolour=red", "--priority=7")
        export = self.output("export", A)
        self.assertEqual(self.text("import", B, stdin=export), "1201 messages imported.\n")
        place = {"key": 0, "destination": 0}
        first, second = ([m | place for m in self.exported(name)] for name in (A, B))
        self.assertEqual(len(first), 1201)
        self.assertTrue(first == second)
        body = self.output("show", B, first[-1]["id"], "--raw")
        self.assertTrue(body == (self.folder / "large").read_bytes())

    def test_an_import_stops_at_the_line_that_it_names(self):
        self.serve()
        for bad, words in [
            (b'{"body": "x", "priority": 12}', "priority must"),
            (b'{"body": "x", "properties": {"AMQ_SCHEDULED_DELAY": -1}}', "AMQ_SCHEDULED_DELAY"),
            (b'{"body": "cut', "one whole JSON object"),
            (b"[]", "one whole JSON object"),
        ]:
            with self.subTest(bad):
                given = (
                    b'\xef\xbb\xbf{"body": "1"}\r\n\n{"body": "2\\u0000"}\n%s\n{"body": "3"}' % bad
                )
                self.assert_fails(
                    1, f"line 4, with 2 imported: .*{words}", "import", A, stdin=given
                )
                first, second = self.exported(A)
                self.assertEqual((first["body"], second["bodyBase64"]), ("1", "MgA="))
                self.output("purge", A)


class Actions(Case):
    def test_messages_are_found_and_acted_on(self):
        self.serve()
        self.output("send", A, stdin=lines(3))
        self.output("send", A, "later\x1b", "--delay=1h", "-Htable=4", "-Htype=order")
        table = self.text("list", A)
        self.assertRegex(table, r"(?s)^ID .* DUE .* ready .* delayed +20\d\d-.* later\\x1[bB]\n$")
        first, *_, last = (message["id"] for message in self.exported(A))
        self.assertRegex(self.text("show", A, last), r"(?s)Due +20.*Type +order\n.*  table = 4\n")
        self.assertEqual(self.text("copy", A, B, "-n2"), "2 messages copied.\n")
        self.assertEqual(self.text("move", A, B, "-s", "table = 4"), "1 message moved.\n")
        self.assertEqual(self.text("remove", B, "--id", last), "1 message removed.\n")
        self.assertEqual(self.json("remove", A, "--id", first, "--id", last)["done"], 1)
        self.assertEqual((self.bodies(A), self.bodies(B)), (["1", "2"], ["0", "1"]))
        self.assert_fails(1, "no message with such an id", "remove", A, "--id", first)
        self.assert_fails(1, "no message with that id", "show", A, first)
        self.assert_fails(2, "or use purge", "remove", A)

        self.output("pause", A)
        self.assertEqual(self.output("receive", A, "--timeout=50ms"), b"")
        self.output("resume", A)
        self.assertEqual(self.output("receive", A, "-n1"), b"1\n")

    def test_stat_shows_a_pause_and_who_consumes(self):
        self.connect(self.serve(), headers={"client-id": "ann"}).subscribe(A)
        self.assertNotIn(" yes ", self.text("stat"))
        self.output("pause", A)
        self.assertRegex(self.text("stat"), r"PAUSED.*\n/queue/a .* yes ")
        self.assertRegex(self.text("stat", "consumers"), r"/queue/a .* 127.0.0.1:\d+ .* ann ")

    def test_stat_says_why_a_standby_lists_nothing(self):
        self.serve()
        self.assertEqual(self.attempt("stat").stderr, b"")
        absent_database = self.enterContext(socket.socket())
        absent_database.bind(("127.0.0.1", 0))
        data = f"postgresql://127.0.0.1:{absent_database.getsockname()[1]}/millrace"
        port = Admin(self.broker(data=data, args=ADMIN, wait=False)).port
        self.assertIn(b"standing by", self.attempt("stat", f"--admin=127.0.0.1:{port}").stderr)

    def test_a_durable_subscription_is_named_by_its_client(self):
        owner = self.connect(self.serve(), headers={"client-id": "ann"})
        owner.subscribe("/topic/t", headers={"activemq.subscriptionName": "desk"}).disconnect()
        self.output("send", "/topic/t", stdin=lines(2))
        desk = ("desk", "--client-id=ann")
        self.assertEqual(self.bodies(*desk), ["0", "1"])
        self.assertEqual(self.text("purge", *desk), "2 messages purged.\n")
        self.output("delete", *desk)
        self.assert_fails(1, "no durable subscription", "list", *desk)

    def test_an_interrupt_or_a_cancel_stops_a_job_and_says_what_it_did(self):
        admin = Admin(self.serve(SMALL_B % "1h", data="none"))
        self.output("send", A, stdin=lines(1000))
        mover = self.start("move", A, B)
        harness.eventually(
            lambda: any("waitsFor" in j for j in admin.items("jobs")), "a full queue"
        )
        mover.send_signal(signal.SIGINT)
        self.assertEqual(mover.wait(harness.PATIENCE), 1)
        self.assertEqual(mover.stdout.read().decode(), f"{len(self.bodies(B))} messages moved.\n")

        self.assertEqual(self.text("move", A, B, "--background"), "Job 2 has started.\n")
        self.assertRegex(self.text("jobs"), r"(?s)2 +move .* running .* 1 +move .* cancelled")
        self.assertEqual(self.text("cancel", "2"), "Job 2 is cancelled, with 0 done.\n")


if __name__ == "__main__":
    harness.main()
