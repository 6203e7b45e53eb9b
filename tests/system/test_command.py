"""Uses the `millrace` command as an operator would, against a running broker."""

import base64
import json
import os
import pty
import re
import socket
import subprocess
import tempfile
from pathlib import Path

import harness

ADMIN = ("--admin", "127.0.0.1:0")
HOSTILE = "\x1b[2J\u009b"


class CommandCase(harness.TestCase):
    def setUp(self):
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("MILLRACE_")}
        # Unless a test starts a broker, the command meets a port of ours that refuses it.
        unused = socket.socket()
        self.addCleanup(unused.close)
        unused.bind(("127.0.0.1", 0))
        self.point_at("stomp", unused.getsockname()[1], "http", unused.getsockname()[1])
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def point_at(self, scheme, port, admin_scheme, admin_port):
        self.environment["MILLRACE_URL"] = f"{scheme}://127.0.0.1:{port}"
        self.environment["MILLRACE_ADMIN"] = f"{admin_scheme}://127.0.0.1:{admin_port}"

    def serve(self, settings="", **options):
        broker = self.broker(settings, args=ADMIN, **options)
        self.point_at("stomp", broker.port, "http", broker.port_of("http"))
        return broker

    def attempt(self, *arguments, stdin=b"", stdout=subprocess.PIPE):
        return subprocess.run(
            [harness.program("millrace"), *arguments],
            input=stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=self.environment,
            cwd=self.folder,
            timeout=harness.PATIENCE,
        )

    def output(self, *arguments, **options):
        done = self.attempt(*arguments, **options)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def text(self, *arguments, **options):
        return self.output(*arguments, **options).decode()

    def json(self, *arguments):
        return json.loads(self.output(*arguments, "--json"))

    def assert_fails(self, status, words, *arguments, **options):
        done = self.attempt(*arguments, **options)
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertRegex(done.stderr.decode(), words)
        return done


class Usage(CommandCase):
    def test_each_command_has_help(self):
        commands = re.findall(r"^  (\S+)", self.text("--help"), re.MULTILINE)
        self.assertLessEqual({"send", "receive", "explain", "store", "passwd"}, set(commands))
        for command in commands:
            self.assertIn(f"Example: millrace {command}", self.text(command, "--help"))
        self.assertRegex(self.text("--version"), r"^millrace \d")

    def test_mistakes_give_status_2(self):
        for words, *arguments in (
            ("name a command",),
            ("no command 'sned'", "sned"),
            ("usage: millrace send DESTINATION", "send"),
            ("no flag --loud", "send", "/queue/a", "--loud"),
            ("--count needs a value", "receive", "/queue/a", "--count"),
            ("--timeout", "receive", "/queue/a", "--timeout=soon"),
            ("--priority", "send", "/queue/a", "x", "--priority=10"),
            ("purge takes no --persistent", "purge", "/queue/a", "-p"),
            ("not both", "send", "/queue/a", "x", "--file=y"),
            ("not both", "send", "/queue/a", "x", "-p", "--non-persistent"),
            ("same process", "send", "/queue/a", "x", "--url=vm://a"),
            ("clientId=NAME", "receive", "/topic/a?consumer.durableName=desk"),
            ("KEY=VALUE", "pool", "default", "16"),
            ("inline or pooled", "dispatch", "/queue/a", "fast"),
            ("destinations, consumers", "stat", "everything"),
            ("empty", "passwd"),
        ):
            with self.subTest(arguments):
                self.assert_fails(2, words, *arguments)

    def test_an_absent_broker_says_what_to_do(self):
        self.assert_fails(1, "millraced runs there.*--url", "send", "/queue/a", "x")
        self.assert_fails(1, "start millraced with --admin", "stat")


class Messages(CommandCase):
    def test_lines_arrive_in_order_and_count_leaves_the_rest(self):
        self.serve()
        self.output("send", "/queue/a", stdin=b"one\r\n\nthree\nfour")
        self.assertEqual(self.output("receive", "/queue/a", "-n3"), b"one\n\nthree\n")
        self.assertEqual(self.output("receive", "/queue/a", "-n1"), b"four\n")
        self.assertEqual(self.output("receive", "/queue/a", "--timeout=50ms"), b"")
        self.assert_fails(1, "only 0 of 1", "receive", "/queue/a", "-n1", "--timeout=50ms")

    def test_a_message_is_persistent_unless_told_otherwise(self):
        broker = self.serve()
        self.output("send", "/queue/a", "fleeting", "--non-persistent")
        self.output("send", "/queue/a", "lasting")
        broker.restart()
        self.point_at("stomp", broker.port, "http", broker.port_of("http"))
        self.assertEqual(self.output("receive", "/queue/a", "-n1"), b"lasting\n")

    def test_a_broker_without_a_store_takes_all_but_an_explicitly_persistent_message(self):
        self.serve(data="none")
        self.assert_fails(1, "no store", "send", "/queue/a", "0", "--persistent")
        self.assert_fails(1, "no store", "send", "/queue/a", "0", "-Hpersistent=true")
        self.output("send", "/queue/a", stdin=b"1\n2\n")
        self.assertEqual(self.output("receive", "/queue/a", "-n2"), b"1\n2\n")

    def test_a_reader_that_stops_early_leaves_the_rest_queued(self):
        self.serve()
        self.output("send", "/queue/a", stdin=b"1\n2\n3\n4\n")
        with subprocess.Popen(
            ["head", "-2"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as head:
            self.attempt("receive", "/queue/a", "--timeout=10s", stdout=head.stdin)
            self.assertEqual(head.communicate()[0], b"1\n2\n")
        self.assertEqual(self.output("receive", "/queue/a", "-n2", "-t10s"), b"3\n4\n")

    def test_a_file_keeps_its_bytes(self):
        self.serve()
        content = bytes(range(256)) * 1000
        (self.folder / "file").write_bytes(content)
        self.output("send", "/queue/a", "--file=file")
        self.assertEqual(base64.b64decode(self.json("browse", "/queue/a")["body-base64"]), content)
        self.assertEqual(self.output("receive", "/queue/a", "-n1", "--raw"), content)
        self.assert_fails(1, "cannot read absent", "send", "/queue/a", "--file=absent")

    def test_flags_reach_the_message_and_selectors_choose(self):
        self.serve()
        self.output("send", "/queue/a", "other", "-H", "colour=blue")
        flags = ["-p", "--priority=7", "--ttl=1h", "-Hcolour=red", "-Hcorrelation-id=a=b"]
        self.output("send", "/queue/a", "thé", *flags)
        got = self.json("receive", "/queue/a", "-n1", "--selector", "colour = 'red'")
        self.assertEqual((got["body"], got["persistent"], got["priority"]), ("thé", True, 7))
        self.assertEqual((got["correlation-id"], got["properties"]["colour"]), ("a=b", "red"))
        self.assertGreater(got["expires"], got["timestamp"])
        self.assertRegex(self.text("browse", "/queue/a"), r"^ID .* BODY\n.* 5B  other\n$")

    def test_a_header_does_what_it_does_over_stomp(self):
        client = self.connect(self.serve())
        client.subscribe("/queue/a", headers={"selector": "size > 5"})
        for given in (
            {"persistent": "false", "priority": "12", "expires": "4102444800000"},
            {"JMSDeliveryMode": "NON_PERSISTENT", "JMSPriority": "1", "JMSType": "a:b\nc"},
            {"persistent": "true", "JMSXGroupID": "g", "JMSXGroupSeq": "3", "reply-to": "bare"},
            {"persistent": "false", "amq-msg-type": "bytes", "JMSCorrelationID": "c"},
            {"persistent": "false", "JMSXUserID": "root", "redelivered": "true"},
        ):
            with self.subTest(given):
                given = {"size": "10", "timestamp": "1234", "amq-msg-type": "text"} | given
                client.send("/queue/a", "x", given)
                self.output("send", "/queue/a", "x", *(f"-H{k}={v}" for k, v in given.items()))
                wanted, got = (
                    message.headers | {"message-id": "", "JMSXGroupFirstForConsumer": ""}
                    for message in client.take(2)
                )
                self.assertEqual(got, wanted)

    def test_a_header_that_cannot_take_effect_is_named(self):
        self.serve()
        for words, *flags in (
            ("persistent header", "-Hpersistent=perhaps"),
            ("priority header", "-Hpriority=high"),
            ("sets the transaction header itself", "-Htransaction=t"),
            ("--persistent or .* not both", "-p", "-Hpersistent=false"),
            ("--priority or .* not both", "--priority=4", "-HJMSPriority=9"),
            ("--ttl or .* not both", "--ttl=1s", "-Hexpires=0"),
            ("--delay or .* not both", "--delay=1s", "-HAMQ_SCHEDULED_DELAY=5"),
        ):
            with self.subTest(flags):
                self.assert_fails(2, words, "send", "/queue/a", "x", *flags)
        done = self.attempt("send", "/queue/a", "x", "-Hmessage-id=7", "-Hgroup-id=g")
        self.assertIn(b"only a broker sets message-id", done.stderr)
        self.assertEqual(self.json("receive", "/queue/a", "-n1")["group-id"], "g")

    def test_a_destination_in_a_patterns_notation_is_not_taken_for_another(self):
        self.serve()
        done = self.attempt("receive", "topic.news", "--timeout", "1ms")
        self.assertEqual(done.returncode, 2)
        self.assertIn(b"as /topic/news", done.stderr)

    def test_a_durable_subscription_is_resumed(self):
        url = f"--url=stomp://127.0.0.1:{self.serve().port}?clientId=ann"
        receive = ("receive", "/topic/news?consumer.durableName=desk", url)
        self.assertEqual(self.output(*receive, "--timeout=1ms"), b"")
        self.output("send", "/topic/news", "missed")
        self.assertRegex(self.text("stat"), r"(?m)^/topic/news +1 .* desk +ann$")
        self.assertEqual(self.output(*receive, "-n1"), b"missed\n")

    def test_a_message_that_cannot_be_written_is_kept(self):
        self.serve()
        self.output("send", "/queue/a", "precious")
        with open("/dev/full", "wb") as full:
            self.assert_fails(1, "cannot write", "receive", "/queue/a", "-n1", stdout=full)
        self.assertEqual(self.output("receive", "/queue/a", "-n1"), b"precious\n")

    def test_a_client_cannot_drive_the_terminal(self):
        self.serve()
        self.output("send", "/queue/a\u009b", HOSTILE, "-H", f"note={HOSTILE}")
        for arguments in (["browse", "/queue/a\u009b"], ["stat"]):
            for shown in (self.text(*arguments), self.text(*arguments, "--json")):
                self.assertRegex(shown, r"\\x9[bB]|\\u009B")
                self.assertNotRegex(shown, "[\x1b\u009b]")
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        self.output("receive", "/queue/a\u009b", "-n1", stdout=terminal)
        self.assertRegex(os.read(screen, 100), rb"^\\x1[bB]\[2J\\x")


class Administration(CommandCase):
    def depth(self, name):
        (destination,) = self.json("stat", "destinations", name)["destinations"]
        return destination["depth"]

    def test_stat_purge_and_delete(self):
        self.serve()
        self.output("send", "/queue/a", stdin=b"1\n2\n3\n")
        self.assertRegex(self.text("stat"), r"(?m)^/queue/a +3 +0 ")
        self.assertRegex(self.text("stat", "broker"), r"(?m)^Destinations +\d")
        self.assertEqual(self.text("purge", "/queue/a"), "3 messages purged.\n")
        self.assertEqual(self.depth("/queue/a"), 0)
        self.output("delete", "/queue/a")
        self.assert_fails(1, "/queue/a", "purge", "/queue/a")
        self.assert_fails(1, "/queue/a", "explain", "/queue/a")

    def test_a_move_says_what_a_transaction_holds(self):
        client = self.connect(self.serve())
        self.output("send", "/queue/a", stdin=b"1\n2\n")
        first, _ = client.subscribe("/queue/a", "client-individual").take(2)
        client.request("BEGIN", {"transaction": "t"})
        client.request("ACK", {"id": first.headers["ack"], "transaction": "t"})
        said = self.text("move", "/queue/a", "/queue/b")
        self.assertIn("1 skipped: in flight.\n1 not examined: held by a transaction", said)

    def test_retry_moves_dead_letters_back(self):
        client = self.connect(self.serve())
        self.output("send", "/queue/a", stdin=b"1\n2\n")
        client.subscribe("/queue/a", "client-individual")
        for message in client.take(2):
            client.request("NACK", {"id": message.headers["ack"], "requeue": "false"})
        client.disconnect()
        self.assertEqual(self.text("retry", "--count=1"), "1 message moved back.\n")
        self.assertEqual(self.output("receive", "/queue/a", "-n1"), b"1\n")
        self.assertEqual(self.depth("/queue/ActiveMQ.DLQ"), 1)

    def test_explain_follows_the_dispatch_mode(self):
        self.connect(self.serve()).subscribe("/queue/a")
        self.assertRegex(self.text("explain", "/queue/a"), r"(?m)^ *2 .* yes .*dispatchAsync")
        self.output("dispatch", "/queue/a", "inline")
        self.assertRegex(self.text("explain", "/queue/a"), r"(?m)^ *2 .* no .*optimizedDispatch")
        (consumer,) = self.json("explain", "/queue/a")["consumers"]
        self.assertEqual(len(consumer["route"]), 3)
        self.output("dispatch", "/queue/a", "auto")
        self.assertIn(
            "auto has removed hop 2, since dispatch is cheap. Changes so far: 0.",
            self.text("explain", "/queue/a"),
        )

    def test_disconnect(self):
        self.connect(self.serve()).subscribe("/queue/a")
        self.assertIn("/queue/a", self.text("stat", "consumers"))
        self.assertIn("127.0.0.1:", self.text("stat", "connections"))
        (connection,) = self.json("stat", "connections")["connections"]
        self.output("disconnect", str(connection["id"]))
        harness.eventually(lambda: not self.json("stat", "consumers")["consumers"], "the close")

    def test_pool_resizes(self):
        self.connect(self.serve()).subscribe("/queue/a")
        self.output("pool", "default", "corePoolSize=3", "maximumPoolSize=5")
        (pool,) = self.json("pool", "default")["pools"]
        self.assertEqual((pool["corePoolSize"], pool["maximumPoolSize"]), (3, 5))
        self.assertRegex(self.text("pool"), r"(?m)^default .* 3 +5 ")
        self.assert_fails(1, "corePoolSize", "pool", "default", "corePoolSize=many")

    def test_a_backup_can_be_copied_and_served(self):
        broker = self.serve()
        self.output("send", "/queue/a", "--persistent", stdin=b"1\n2\n")
        self.output("backup", "backup")
        self.assert_fails(1, "stop that broker", "store", "copy", broker.data, "copy")
        self.assertEqual(self.text("store", "copy", "backup", "copy"), "Copied 2 messages.\n")
        self.assert_fails(1, "empty", "store", "copy", "backup", "copy")
        self.serve(data=self.folder / "copy")
        self.assertEqual(self.output("receive", "/queue/a", "-n2"), b"1\n2\n")

    def test_passwd_makes_a_login_that_works_over_tls(self):
        password = "p&ss:w%rd?"
        hashed = self.text("passwd", stdin=password.encode() + b"\n").strip()
        key, certificate = self.folder / "key.pem", self.folder / "certificate.pem"
        make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
        files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
        subprocess.run([*make.split(), *files], check=True, capture_output=True)
        settings = (
            f"adminTls: true\ntlsCertificate: {certificate}\ntlsKey: {key}\n"
            f"users:\n  ann:\n    password: '{hashed}'\n    write: ['>']\n    admin: ['>']\n"
        )
        broker = self.broker(settings, listen=["stomp+ssl://127.0.0.1:0"], args=ADMIN)
        self.point_at("stomp+ssl", broker.port_of("stomp+ssl"), "https", broker.port_of("https"))

        self.assert_fails(1, "cannot trust", "stat")
        self.assert_fails(1, "refused.*--ca-file", "send", "/queue/a", "x")
        plain = f"--url=stomp://127.0.0.1:{broker.port_of('stomp+ssl')}"
        self.assert_fails(1, r"stomp\+ssl", "send", "/queue/a", "x", plain)
        self.environment["MILLRACE_CA_FILE"] = str(certificate)
        self.assert_fails(1, "--user", "stat")
        self.assert_fails(1, "--user", "send", "/queue/a", "x")
        self.environment["MILLRACE_PASSWORD"] = password
        self.output("send", "/queue/a", "x", "--user=ann")
        self.assertIn("/queue/a", self.text("stat", "--user=ann"))


if __name__ == "__main__":
    harness.main()
