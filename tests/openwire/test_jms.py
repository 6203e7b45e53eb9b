"""Runs the cases in jms/ with the stock ActiveMQ client against millraced.

JMS_CASES, a list of parts of names, narrows a test to some of its cases:
JMS_CASES=durable test_jms.py Jms.test_suite_pooled
"""

import hashlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "system"))

import harness  # noqa: E402
import java  # noqa: E402
import stomp_cases_policies  # noqa: E402

LISTEN = ["tcp://127.0.0.1:0", harness.STOMP]
SUITE = "Messages,Acknowledgements,Subscriptions"

INLINE_SETTINGS = """
destinations:
  queue.>: {optimizedDispatch: true}
  topic.>: {optimizedDispatch: true}
"""
INLINE_OPTIONS = "jms.dispatchAsync=false&jms.alwaysSessionAsync=false"


def password_hash(password):
    salt, rounds = os.urandom(16), 1000
    digest = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, rounds)
    return f"$pbkdf2-sha256${rounds}${salt.hex()}${digest.hex()}"


def make_keys(folder):
    """Self-signed certificates for the broker and for alice, and Java's stores of them."""
    commands = [
        f"openssl req -x509 -nodes -newkey rsa:2048 -subj /CN={name} -keyout {name}.key"
        f" -out {name}.pem -addext subjectAltName=IP:127.0.0.1"
        for name in ("broker", "alice")
    ]
    commands += [
        "openssl pkcs12 -export -in alice.pem -inkey alice.key -out alice.p12 -passout pass:secret",
        "keytool -importcert -noprompt -file broker.pem -keystore trust.p12 -storepass secret",
    ]
    for command in commands:
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


class Jms(harness.TestCase):
    @classmethod
    def setUpClass(cls):
        temporary = tempfile.TemporaryDirectory(prefix="millrace-jms-")
        cls.addClassCleanup(temporary.cleanup)
        cls.folder = temporary.name
        cls.java = java.build(sorted(HERE.glob("jms/*.java")), cls.folder)

    def run_cases(self, classes, broker, **properties):
        command = [*self.java, *(f"-D{name}={value}" for name, value in properties.items())]
        command += ["Runner", classes, *os.environ.get("JMS_CASES", "").split()]
        report = []
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as runner:
            print(broker.port_of("tcp"), broker.port, file=runner.stdin, flush=True)
            for line in runner.stdout:
                if line == "restart\n":
                    broker.restart(signal.SIGKILL)
                    print(broker.port_of("tcp"), broker.port, file=runner.stdin, flush=True)
                else:
                    report.append(line)
        self.assertEqual(runner.returncode, 0, "\n" + "".join(report) + broker.log)
        print(f"{classes}: {report[-1]}", end="")

    def run_pooled(self, classes, settings="", **properties):
        self.run_cases(classes, self.broker(settings, LISTEN), **properties)

    def run_inline(self, classes):
        self.run_cases(classes, self.broker(INLINE_SETTINGS, LISTEN), options=INLINE_OPTIONS)

    def test_suite_pooled(self):
        self.run_pooled(SUITE)

    def test_suite_inline(self):
        self.run_inline(SUITE)

    def test_combinations_pooled(self):
        self.run_pooled("Combinations")

    def test_combinations_inline(self):
        self.run_inline("Combinations")

    def test_advisories(self):
        self.run_pooled("Advisories")

    def test_conversions(self):
        self.run_pooled("Conversions")

    def test_bodies(self):
        self.run_pooled("Bodies")

    def test_dead_letters(self):
        self.run_pooled("DeadLetters", "maxFrameSize: 1MiB")

    def test_slow_subscribers(self):
        limits = "{slowConsumer: disconnect, pendingLimit: 1MiB, maxLag: 0}"
        self.run_pooled("SlowSubscribers", f"destinations:\n  topic.>: {limits}")

    def test_policies(self):
        self.run_pooled("Policies", stomp_cases_policies.SETTINGS)

    def test_refusals(self):
        self.run_pooled("Refusals", "maxFrameSize: 1MiB")

    def test_failover(self):
        self.run_pooled("Failover")

    def test_restarts(self):
        self.run_pooled("Restarts", threads=1)

    def test_xa(self):
        self.run_pooled("Xa")

    def test_xa_inline(self):
        self.run_inline("Xa")

    def test_xa_faults(self):
        self.run_pooled("XaFaults", "maxFrameSize: 1MiB", threads=1)

    def test_devices(self):
        broker = self.broker(listen=[*LISTEN, "mqtt://127.0.0.1:0"], wait=False)
        if "no mqtt" in broker.wait_log(r"\bready$|no mqtt")[0]:
            broker.wait_exit()
            self.skipTest("this build has no MQTT")
        self.run_cases("Devices", broker, mqttPort=broker.port_of("mqtt"))

    def test_security(self):
        make_keys(self.folder)
        alice, bob = password_hash("wonder \N{GRINNING FACE}"), password_hash("builder")
        settings = f"""
            tlsCertificate: {self.folder}/broker.pem
            tlsKey: {self.folder}/broker.key
            tlsClientCa: {self.folder}/alice.pem
            users:
              alice: {{password: "{alice}", read: [">"], write: [">"], admin: [queue.drop.>]}}
              bob: {{password: "{bob}", write: ["queue.drop.>"]}}
        """
        broker = self.broker(settings, [*LISTEN, "ssl://127.0.0.1:0"])
        self.run_cases("Security", broker, tlsPort=broker.port_of("ssl"), keys=self.folder)


if __name__ == "__main__":
    harness.main()
