"""The C client against millraced, plain and over TLS, where it must check whom it talks to."""

import subprocess
import tempfile
from pathlib import Path

import harness
import secure_wire

TOUR = """\
browsed: two
then: MR_ENOTFOUND
received: one
acknowledged: two
rejected: three
dead: three
committed: kept
rolled back: fragile
retried: fragile
rejected: unwanted
dead: unwanted
durable: missed
"""
QUICK_RETRIES = "destinations: {queue.tour: {redeliveryStrategy: fixed, redeliveryDelay: 0}}"


def tour(uri, *options):
    command = [harness.program("tests/remote/tour"), "&".join([f"{uri}?clientId=me", *options])]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=harness.PATIENCE, check=False
    )
    return done.stdout + done.stderr


class Tour(harness.TestCase):
    def start_secure(self, *settings):
        folder = tempfile.TemporaryDirectory(prefix="millrace-")
        self.addCleanup(folder.cleanup)
        self.authority = secure_wire.Authority(Path(folder.name), "Test authority")
        self.trust = f"tlsCa={self.authority.certificate}"
        certificate, key = self.authority.issue("broker", "DNS:localhost")
        settings = [f"tlsCertificate: {certificate}", f"tlsKey: {key}", QUICK_RETRIES, *settings]
        text = "\n".join(settings).replace("AUTHORITY", str(self.authority.certificate))
        return self.broker(text, ["stomp+ssl://127.0.0.1:0"]).port_of("stomp+ssl")

    def test_plain(self):
        self.assertEqual(tour(f"stomp://127.0.0.1:{self.broker(QUICK_RETRIES).port}"), TOUR)

    def test_chain_and_host_name_are_verified_by_default(self):
        port = self.start_secure()
        self.assertRegex(tour(f"stomp+ssl://localhost:{port}"), "^MR_EIO: .*certificate")
        self.assertRegex(tour(f"stomp+ssl://127.0.0.1:{port}", self.trust), "^MR_EIO: .*mismatch")
        self.assertEqual(tour(f"failover:(stomp+ssl://localhost:{port})", self.trust), TOUR)

    def test_a_certificate_is_a_login(self):
        port = self.start_secure(
            "tlsClientCa: AUTHORITY", "users: {ann: {read: ['>'], write: ['>']}}"
        )
        certificate, key = self.authority.issue("ann")
        uri = f"stomp+ssl://localhost:{port}"
        self.assertRegex(tour(uri, self.trust), "^MR_EDENIED")
        identity = (f"tlsCertificate={certificate}", f"tlsKey={key}")
        self.assertEqual(tour(uri, self.trust, *identity), TOUR)


if __name__ == "__main__":
    harness.main()
