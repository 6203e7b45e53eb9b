"""TLS on the broker's listeners, and in the C client."""

import os
import shutil
import signal
import ssl
import subprocess
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import secure_wire
import stomp_wire

TLS = "stomp+ssl"
USERS = "users: {ann: {read: ['>'], write: ['queue.bystander.>']}}"


class Tls(secure_wire.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="millrace-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.authority = secure_wire.Authority(self.folder, "Test authority")
        self.certificate, self.key = self.authority.issue("first", "DNS:localhost")

    def start(self, *settings, **options):
        files = [f"tlsCertificate: {self.certificate}", f"tlsKey: {self.key}"]
        listen = [harness.STOMP, f"{TLS}://127.0.0.1:0"]
        self.server = self.broker("\n".join([*files, *settings]), listen, **options)

    def secure(self, identity=None):
        return self.dial(self.server, TLS, self.authority.context(identity))

    def served_name(self):
        return self.secure().socket.getpeercert()["subject"][0][0][1]

    def exchange(self, headers=None):
        consumer = self.secure().connect().subscribe("/queue/a", headers=headers)
        producer = self.secure().connect()
        bodies = [os.urandom(size) for size in [0, 100, 16383, 16384, 16385, 1 << 20, 1] * 2]
        for body in bodies:
            producer.post("SEND", {"destination": "/queue/a", "content-length": len(body)}, body)
        self.assertEqual([frame.body for frame in consumer.take(len(bodies))], bodies)

    def test_messages_pass_through_the_pool(self):
        self.start()
        self.exchange()

    def test_messages_pass_inline_from_one_loop_to_another(self):
        self.start("transportThreads: 2")
        self.exchange({"activemq.dispatchAsync": "false"})

    def test_nothing_is_stranded_by_a_flow_control_pause(self):
        limits = "destinations: {queue.a: {memoryLimit: 16KiB, sendTimeout: 60s}}"
        self.start(limits, "maxWaitingSize: 4KiB", data="none")
        texts = [f"{number:01000}" for number in range(600)]
        frames = [stomp_wire.encode("SEND", {"destination": "/queue/a"}, text) for text in texts]
        producer = self.secure().connect()

        def produce():
            producer.write(b"".join(frames))
            producer.disconnect()

        with ThreadPoolExecutor() as pool:
            produced = pool.submit(produce)
            self.server.wait_log("/queue/a.*memoryLimit")
            self.assert_served(self.secure().connect())
            self.assertFalse(produced.done())
            consumer = self.secure().connect().subscribe("/queue/a")
            self.assertEqual(stomp_wire.bodies(consumer.take(len(texts))), texts)
            produced.result()

    def test_sighup_reloads_without_dropping_anyone(self):
        self.start()
        early = self.secure().connect()
        certificate, key = self.authority.issue("second", "DNS:localhost")

        shutil.copy(certificate, self.certificate)
        self.server.signal(signal.SIGHUP)
        self.server.wait_log("cannot use tlsKey")
        self.assertEqual(self.served_name(), "first")

        shutil.copy(key, self.key)
        self.server.signal(signal.SIGHUP)
        harness.eventually(lambda: self.served_name() == "second", "the new certificate")
        self.assert_served(early)

    def test_bad_files_stop_the_start(self):
        self.key.write_text("no key")
        self.start(wait=False)
        self.assertNotEqual(self.server.wait_exit(), 0)
        self.assertIn(f"cannot use tlsKey {self.key}", self.server.log)

    def test_old_versions_and_plain_stomp_are_refused(self):
        self.start("logLevel: debug")  # only the first of the two refusals is a warning
        context = self.authority.context()
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        bystander = self.dial(self.server, TLS, context).connect()

        context = self.authority.context()
        context.set_ciphers("DEFAULT:@SECLEVEL=0")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_1
        with self.assertRaisesRegex(ssl.SSLError, "ALERT_PROTOCOL_VERSION"):
            self.dial(self.server, TLS, context)

        plain = self.dial(self.server, TLS)
        plain.hello("1.2")
        plain.expect_close()
        self.server.wait_log("TLS failed", count=2)
        self.assert_served(bystander)

    def test_a_client_certificate_is_a_login_with_its_users_rights(self):
        self.start(f"tlsClientCa: {self.authority.certificate}", USERS)
        no_login = {"login": None, "passcode": None}
        ann = self.secure(self.authority.issue("ann")).connect(headers=no_login)
        for identity in [None, self.authority.issue("nobody")]:
            client = self.secure(identity)
            client.hello("1.2", {"login": "ann"})
            self.assert_error(client.read(), "log ?in|password|certificate")
        self.assert_served(ann)
        self.assert_error(ann.refused("SEND", {"destination": "/queue/a"}), "ann")

    def test_the_most_specific_common_name_logs_in(self):
        self.start(f"tlsClientCa: {self.authority.certificate}", USERS)
        self.assert_served(self.secure(self.authority.issue("Users/CN=ann")).connect())
        container = self.secure(self.authority.issue("ann/CN=nobody"))
        container.hello("1.2")
        container.expect("ERROR")

    def test_a_certificate_login_outlasts_a_new_password_but_not_its_user(self):
        authority = f"tlsClientCa: {self.authority.certificate}"
        self.start(authority, USERS)
        ann = self.secure(self.authority.issue("ann")).connect()
        settings = self.server.config.read_text()

        def reload(user, count):
            password = secure_wire.password_hash("new")
            users = f"users: {{{user}: {{password: '{password}', read: ['>'], write: ['>']}}}}"
            self.server.config.write_text(settings.replace(USERS, users))
            self.server.signal(signal.SIGHUP)
            self.server.wait_log("reloaded", count)

        reload("ann", 1)
        self.assert_served(ann)
        reload("bob", 2)
        self.assert_error(ann.read(), "ann has been removed")

    def test_need_client_auth_refuses_all_but_that_authority(self):
        self.start(f"tlsClientCa: {self.authority.certificate}", "needClientAuth: true", USERS)
        ann = self.secure(self.authority.issue("ann")).connect()
        stranger = secure_wire.Authority(self.folder, "Another authority")
        for identity, alert in [(None, "CERTIFICATE_REQUIRED"), (stranger.issue("ann"), "UNKNOWN")]:
            with self.assertRaisesRegex(ssl.SSLError, alert):
                self.secure(identity).read()
        self.assert_served(ann)

    def command(self, verb, options, *arguments):
        url = f"{TLS}://127.0.0.1:{self.server.port_of(TLS)}?{options}"
        command = [harness.program("millrace"), verb, "--url", url, *arguments]
        return subprocess.run(command, capture_output=True, timeout=harness.PATIENCE)

    def test_the_c_client_checks_the_chain_and_the_name_unless_told_not_to(self):
        self.start()
        trusting = f"tlsCa={self.authority.certificate}"
        for options, cause in [("", rb"issuer"), (trusting, rb"mismatch")]:
            result = self.command("send", options, "/queue/a", "unchecked")
            self.assertEqual(result.returncode, 1, result.stderr)
            self.assertRegex(result.stderr, cause)
        allowed = ["tlsVerify=false", f"{trusting}&verifyHostName=false"]
        for options in allowed:
            self.command("send", options, "/queue/a", options).check_returncode()
        self.connect(self.server).subscribe("/queue/a").gets(allowed)

    def test_an_intermediate_authority_is_enough_and_vouches_for_no_sibling(self):
        issuer = secure_wire.Authority(self.folder, "Issuer", self.authority)
        sibling = secure_wire.Authority(self.folder, "Sibling", self.authority)
        self.certificate, self.key = issuer.issue("broker", "IP:127.0.0.1")
        self.start(f"tlsClientCa: {issuer.certificate}", USERS)
        for trusted, signer, status in [
            (issuer, issuer, 0),
            (sibling, issuer, 1),
            (issuer, sibling, 1),
            (issuer, self.authority, 1),
        ]:
            options = "tlsCa={}&tlsCertificate={}&tlsKey={}".format(
                trusted.certificate, *signer.issue("ann")
            )
            result = self.command("send", options, "/queue/bystander.a", "x")
            self.assertEqual(result.returncode, status, result.stderr)

    def test_the_c_client_logs_in_by_certificate_and_carries_a_large_message(self):
        self.certificate, self.key = self.authority.issue("broker", "IP:127.0.0.1")
        self.start(f"tlsClientCa: {self.authority.certificate}", USERS)
        options = "tlsCa={}&tlsCertificate={}&tlsKey={}".format(
            self.authority.certificate, *self.authority.issue("ann")
        )
        queue, file = "/queue/bystander.a", self.folder / "body"
        file.write_bytes(os.urandom(1 << 20))
        self.command("send", options, queue, "--file", file).check_returncode()
        received = self.command("receive", options, queue, "--count", "1", "--raw")
        self.assertEqual((received.returncode, received.stdout), (0, file.read_bytes()))
        self.assertIn(b"ann may not", self.command("send", options, "/queue/a", "x").stderr)


if __name__ == "__main__":
    harness.main()
