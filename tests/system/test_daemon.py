"""millraced's flags, settings file and signals."""

import hashlib
import json
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import harness

CLEAN = """\
memoryLimit: 256MiB
destinations:
  topic.ticks.>:
    optimizedDispatch: true
    slowConsumer: dropOldest
    maxLag: 1500ms
"""


def user(name, password):
    salt = bytes(16)
    digest = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 10)
    hashed = f"$pbkdf2-sha256$10${salt.hex()}${digest.hex()}"
    return f"users:\n  {name}:\n    password: {hashed}\n    read: ['>']\n"


NO_NETWORK = ["unshare", "--map-root-user", "--net"]
ENVIRONMENT = {"HOME": "/tmp", "STAGE": "eu", "LIMIT": "1Gi", "BLANK": "", "ODD": "a: ${STAGE} #"}


def check(settings, *flags):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.yaml").write_bytes(settings.encode())
        Path(folder, "secret").write_bytes(b"\xef\xbb\xbfhunter2\r\n")
        Path(folder, "blank").write_text("\n")
        return subprocess.run(
            [harness.program("millraced"), "--check", "--config", "a.yaml", *flags],
            cwd=folder,
            env={**os.environ, **ENVIRONMENT},
            capture_output=True,
            text=True,
            check=False,
        )


class Check(harness.TestCase):
    def effective(self, settings, *flags):
        result = check(settings, *flags)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return result.stdout

    def refusal(self, settings, *flags, status=1):
        result = check(settings, *flags)
        self.assertEqual((result.returncode, result.stdout), (status, ""))
        self.assertEqual(result.stderr.count("\n"), 1, result.stderr)
        return result.stderr

    def test_files_as_people_save_them(self):
        wanted = self.effective(CLEAN)
        self.assertIn("topic.ticks.>:\n    optimizedDispatch: true\n", wanted)
        for variant in (
            "\ufeff" + CLEAN,
            CLEAN.replace("\n", "\r\n"),
            CLEAN.replace("true", "True").replace("256MiB", "256 MB").replace("1500ms", "1.5 s"),
            CLEAN.upper().replace("TICKS", "ticks"),
            CLEAN.replace("topic.ticks", "/topic/ticks"),
            CLEAN.replace("topic.ticks", "topic://ticks").replace("MiB", "Mi"),
            wanted,
        ):
            self.assertEqual(self.effective(variant), wanted)

    def test_mistakes_give_the_line_and_the_cause(self):
        for settings, wanted in (
            ("\nmemoryLimt: 1", r"line 2: .*nearest is 'memoryLimit'"),
            ("listen: ['tcp://127.0.0.1:0?maximumConnections=9']", "use maxConnections at the"),
            ("listen: ['tcp://127.0.0.1:0?transport.tcpNoDelay=true']", "always on"),
            ("colour: red", r"unknown setting 'colour'$"),
            ("pool:\n  a:", r"line 1: .*nearest is 'pools'"),
            ("corePoolSize: 1", r"line 1: .*entry of pools"),
            ("pools:\n\ta:", r"line 2: a tab"),
            ("```yaml\nlogLevel: info\n```", r"line 1: .*Markdown fence"),
            ("logLevel: info\nmaxHeaders:\xa07\ndata: none", r"line 2: .*no-break space"),
            ("pools:\n\xa0\xa0default:", r"line 2: .*no-break space"),
            ("data: \u201c./store\u201d", r"line 1: data is in curly quotes"),
            ("logLevel: info.", r"line 1: .*error, warning, info or debug, not 'info\.'"),
            ("pools:\n  queue.a:\n    corePoolSize: 33", r"line 2: .*maximumPoolSize"),
            ("maxHeaders: 1\nMAXHEADERS: 2", r"line 2: .*already, on line 1"),
            ("memoryLimit: lots", r"line 1: memoryLimit must be a size"),
            ("listen:\n  - stomp://127.0.0.1:0\n  - amqp://a:1", r"line 3: .*'amqp'"),
            ("listen: &a [*a]", r"line 1: .*single value"),
            ("a: " + "[" * 20000, r"line 1: .*nested"),
            ("listen: stomp://0.0.0.0:0", r"allowAnonymous"),
            ("listen: stomp+ssl://127.0.0.1:0", r"tlsCertificate"),
        ):
            self.assertRegex(self.refusal(settings), wanted)
        self.assertIn("missing.yaml", self.refusal("", "--config", "missing.yaml"))
        self.assertIn("--nonsense", self.refusal("", "--nonsense", status=2))

    def test_what_could_have_no_effect_is_refused(self):
        for key in (
            "pendingLimit: 1MiB",
            "pendingStoreLimit: 1MiB",
            "pendingMessageLimit: unlimited",
            "maxLag: 1s",
            "slowConsumer: block",
            "historySize: 1",
            "historyTime: 1s",
            "alwaysRetroactive: true",
        ):
            self.effective(f"destinations: {{'>': {{{key}}}, topic.a: {{{key}}}}}")
            self.assertRegex(
                self.refusal(f"destinations:\n  /queue/a.>:\n    {key}"),
                f"line 3: {key.split(':')[0]} applies only to topics.* queue.a.>",
            )
        for key in ("forwardTo: [queue.audit]", "historySize: 1", "historyTime: 1s"):
            self.assertRegex(
                self.refusal(f"destinations: {{/topic/ActiveMQ.Advisory.>: {{{key}}}}}"),
                f"{key.split(':')[0]} does not apply to advisories",
            )
        self.effective("destinations: {topic.ActiveMQ.Advisory.>: {pendingLimit: 1MiB}}")
        for own in ("queue.a", "/queue/a where n > 1"):
            self.assertRegex(
                self.refusal(f"destinations:\n  queue://a:\n    forwardTo: [queue.b, {own}]"),
                "line 3: forwardTo of queue.a .*forwardOnly: false",
            )
        self.effective("destinations: {queue.a.>: {forwardTo: [queue.a.all, topic.a]}}")
        for name in ("orders", "queues.a", "default.a", "queue.a,b"):
            self.assertIn(f"can use the pool '{name}'", self.refusal(f"pools:\n  {name}:"))
        self.assertIn("can use the pool", self.refusal("{}", "--set", "pools.a.queueSize=1"))
        self.effective("pools: {Default: , queue: , TOPIC.a: }")

    def test_no_value_is_read_as_something_else(self):
        for settings, wanted in (
            ("data: ~", "data has no value"),
            ("data: ~ann/store", "only ~/"),
            ("\ndata: ${UNSET}/store", "line 2: the variable UNSET is not set"),
            ("data: ${BLANK}/store", "BLANK is empty"),
            ("data: ${activemq.data}", r"must be \${NAME}"),
            ("data: ${A:-${B}}", "cannot hold another"),
            ("data: ${STAGE", "no closing"),
            ("data: ${file:absent}", "line 1: cannot read the secret file absent"),
            ("data: ${file:blank}", "blank is empty"),
            ("data: !env STAGE", "YAML tag"),
            ("destinations: {queue.orders*: {}}", "whole segment"),
            ("destinations: {queue.orders.#: {}}", "# is no wildcard"),
            ("destinations: {queue./queue/a: {}}", "second destination"),
            ("users: {al: {read: queue.a queue.b}}", "second destination"),
            ("pools: {queue.orders*: {}}", "no wildcard"),
            ("pools: {'queue://orders': {}}", "must be dotted"),
            ("destinations: {'>': {deadLetterQueue: queue.dead}}", "write /queue/dead"),
            ("destinations: {'>': {deadLetterQueue: 'topic://dead'}}", "must name one queue"),
            ("pools: &a {<<: *a}", "into itself"),
            ("<<: 5", "takes a mapping"),
        ):
            self.assertRegex(self.refusal(settings), wanted)

    def test_it_refuses_what_a_start_would(self):
        for settings, wanted in (
            ("admin: 8161", "HOST:PORT"),
            ("admin: ':8161'", "HOST:PORT"),
            ("admin: http://127.0.0.1:8161", "HOST:PORT"),
            ("admin: 0.0.0.0:0", "open to other hosts"),
            ("admin: 127.0.0.1:61613", "both want port 61613"),
            ("listen: [stomp://127.0.0.1:4000, tcp://127.0.0.1:4000]", "both want port 4000"),
            ("allowAnonymous: true\nlisten: [tcp://0.0.0.0, stomp://127.0.0.1:61616]", "both"),
            ("listen: stomp://127.0.0.1?needClientAuth=true", "no effect on a stomp://"),
            ("data: sqlite:///store", "a store is a folder"),
            ("data: host=db password=hunter2", "a store is a folder"),
            ("data: $HOME/store", "a store is a folder"),
            ("data: false", "a store is a folder"),
            ("data: a.yaml/store", "Not a directory"),
            ("data: postgresql://al:hunter2@127.0.0.1/db?nonsense=1", "PostgreSQL"),
        ):
            refusal = self.refusal(settings)
            self.assertIn(wanted, refusal)
            self.assertNotIn("hunter2", refusal)
        self.assertIn("data: './a=b/c'\n", self.effective("data: ./a=b/c"))

    def test_it_warns_of_a_strategy_that_will_not_do_as_written(self):
        for keys, wanted in (
            ("redeliveryStrategy: exponental", "exponental is unknown"),
            ("redeliveryStrategy: default, redeliveryDelay: 2s", "redeliveryDelay has no effect"),
            ("redeliveryStrategy: fixed, redeliveryFactor: 3", "redeliveryFactor has no effect"),
        ):
            result = check("destinations: {queue.a: {" + keys + "}}")
            self.assertEqual(result.returncode, 0)
            self.assertRegex(result.stderr, f"^millraced: warning: .*{wanted}")

    def test_an_empty_file_gets_a_warning(self):
        for settings in ("", "# nothing\n", "---\n"):
            result = check(settings)
            self.assertEqual((result.returncode, result.stdout), (0, self.effective("{}")))
            self.assertRegex(result.stderr, "^millraced: warning: .*a.yaml is empty")

    def test_references_are_replaced(self):
        for settings, plain in (
            ("memoryLimit: ${LIMIT}", "memoryLimit: 1GiB"),
            ("memoryLimit: ${LIMIT:-5}", "memoryLimit: 1GiB"),
            ("brokerName: ${UNSET:-a}-${BLANK:-b}${UNSET:-}", "brokerName: a-b"),
            ("brokerName: ${ODD}", "brokerName: 'a: $${STAGE} #'"),
            ("brokerName: ${file:secret}", "brokerName: hunter2"),
            ("data: ~/store", "data: /tmp/store"),
            ("destinations:\n  queue.${STAGE}.>: {}", "destinations:\n  queue.eu.>: {}"),
            ("adminHosts: [a, '${STAGE}']", "adminHosts: [a, eu]"),
        ):
            shown = self.effective(settings)
            self.assertEqual(shown, self.effective(plain))
            self.assertEqual(shown, self.effective(shown))

    def test_own_keys_beat_merged_ones_and_earlier_merges_later_ones(self):
        merged = """
            x-slow: &slow {maxLag: 9s, sendTimeout: 9s, lockDuration: 9s}
            x-fast: &fast {<<: {memoryLimit: 1Mi}, MAXLAG: 1s, sendTimeout: 1s}
            x-top: &top {listen: 'stomp://127.0.0.1:1', maxHeaders: 7}
            <<: *top
            listen: stomp://127.0.0.1:2
            destinations:
              topic.a: {sendTimeout: 2s, <<: [*fast, *slow]}
        """
        plain = """
            listen: stomp://127.0.0.1:2
            maxHeaders: 7
            destinations:
              topic.a: {memoryLimit: 1Mi, maxLag: 1s, sendTimeout: 2s, lockDuration: 9s}
        """
        self.assertEqual(self.effective(merged.rstrip()), self.effective(plain.rstrip()))

    def test_set_overrides_the_file(self):
        flags = ["--set", "memoryLimit=${LIMIT}", "--set", "listen=tcp://127.0.0.1:2"]
        flags += ["--set", "destinations.topic.ticks.>.maxLag=3s", "--data=~/store"]
        plain = CLEAN.replace("256MiB", "1GiB").replace("1500ms", "3s")
        self.assertEqual(
            self.effective(CLEAN + "listen: stomp://127.0.0.1:1", *flags),
            self.effective(plain + "listen: tcp://127.0.0.1:2\ndata: /tmp/store"),
        )
        self.assertIn("nearest is 'maxHeaders'", self.refusal(CLEAN, "--set", "maxHeadrs=1"))
        for value in "adminHosts=[a, b]", "allowedOrigins=[https://a.example]":
            self.assertIn("no brackets", self.refusal(CLEAN, "--set", value))
        self.assertIn("'[fd00::1]'", self.effective(CLEAN, "--set", "adminHosts=[fd00::1]"))
        self.assertIn("pools.NAME.KEY", self.refusal(CLEAN, "--set", "pools.queueSize=1"))
        self.assertIn("KEY=VALUE", self.refusal(CLEAN, "--set", "maxHeaders", status=2))

    def test_named_listeners_replace_the_defaults(self):
        self.assertRegex(self.effective("{}"), r"(?s):61613\n.*:61616\n.*:8161\n")
        named = self.effective("listen: tcp://127.0.0.1:1", "--listen", "stomp://127.0.0.1:2")
        self.assertRegex(named, r"^listen:\n  - stomp://127.0.0.1:2\nbrokerName")
        self.assertNotIn("8161", named)

    def test_secrets_are_not_shown(self):
        shown = self.effective(user("al", "x") + "data: postgresql://al:hunter2@127.0.0.1/db")
        self.assertNotRegex(shown, "hunter2|pbkdf2")
        self.assertNotIn("hunter2", self.refusal("users:\n  al:\n    password: hunter2"))
        self.assertNotIn("hunter2", self.refusal("users:\n  al:\n    password: 'hunter2"))


class Running(harness.TestCase):
    def reload(self, broker, settings, outcome):
        broker.config.write_text(settings)
        broker.signal(signal.SIGHUP)
        broker.wait_log(outcome)

    def test_port_in_use_is_named(self):
        port = self.broker().port
        second = self.broker(listen=[f"stomp://127.0.0.1:{port}"], wait=False)
        self.assertEqual(second.wait_exit(), 1)
        self.assertRegex(second.log, rf"^millraced: .*{port}.*$")

    def test_a_missing_strategy_is_reported_before_any_message_fails(self):
        settings = "destinations:\n  queue.a.>:\n    redeliveryStrategy: "
        broker = self.broker(settings + "exponental")
        self.assertIn("exponental is unknown", broker.log)
        self.reload(broker, settings + "./absent.so", "absent.so failed to load")

    def test_the_log_names_the_store(self):
        broker = self.broker(data="store")
        self.assertIn(f"the store is {broker.folder.resolve()}/store", broker.log)
        self.assertIn("there is no store", self.broker(data="none").log)

    def isolated(self, *args, **options):
        """A broker with a network of its own, which has no address and reaches nobody."""
        if subprocess.run([*NO_NETWORK, "true"], capture_output=True, check=False).returncode:
            self.skipTest("this host gives no network namespaces")
        if not socket.has_dualstack_ipv6():
            self.skipTest("this host has no IPv6")
        return self.broker(*args, prefix=NO_NETWORK, **options)

    def test_ipv4_and_ipv6_listeners_share_a_port(self):
        both = ["stomp://[::]:4000", "stomp://0.0.0.0:4000"]
        for listen in (both, both[::-1]):
            self.assertEqual(self.isolated(user("al", "pw"), listen).log.count(":4000"), 2)

    def test_check_refuses_an_address_that_the_host_lacks(self):
        checked = self.isolated(listen=["stomp://[::1]:4000"], args=["--check"], wait=False)
        self.assertEqual(checked.wait_exit(), 1)
        self.assertIn("cannot listen on ::1:4000", checked.log)

    def test_the_log_can_be_json(self):
        name = 'a "b" \\ \u00e9'
        broker = self.broker(f"logFormat: json\nbrokerName: {name}", wait=False)
        broker.wait_log("ready")
        second = self.broker("logFormat: json", data=broker.data, wait=False)
        self.assertEqual(second.wait_exit(), 1)
        self.assertEqual(json.loads(second.log)["level"], "error")
        broker.stop()
        lines = [json.loads(line) for line in broker.lines]
        self.assertEqual({tuple(line) for line in lines}, {("time", "level", "message")})
        self.assertIn(f"broker {name} is ready", [line["message"] for line in lines])

    def test_interrupt_stops_it_with_a_client_connected(self):
        broker = self.broker()
        self.connect(broker)
        broker.stop(signal.SIGINT)
        self.assertIn("stopped", broker.log)

    def test_reload_applies_what_it_can_and_a_bad_file_nothing(self):
        broker = self.broker()
        self.reload(broker, user("al", "pw") + "maxHeaders: none", "nothing changed.*line 5")
        self.connect(broker)

        self.reload(broker, user("al", "pw") + "maxHeaders: 7", "reloaded")
        broker.wait_log("need a restart: maxHeaders$")
        self.reload(broker, "", "nothing changed.*is empty")
        self.connect(broker, headers={"login": "al", "passcode": "pw"})
        stranger = self.open(broker)
        stranger.hello("1.2")
        stranger.expect("ERROR")


if __name__ == "__main__":
    harness.main()
