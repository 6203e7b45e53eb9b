"""Retained messages, as a STOMP client and an operator meet them."""

import subprocess

import harness
from admin_client import ADMIN, Admin
from stomp_wire import bodies

RETAIN = {"ActiveMQ.Retain": "true"}


def millrace(*arguments):
    return subprocess.check_output([harness.program("millrace"), *arguments], text=True)


class Retained(harness.TestCase):
    def test_they_survive_a_kill_and_a_copy_and_can_be_removed(self):
        first = self.broker()
        client = self.connect(first)
        for name, body in (("a.1", "old"), ("a.1", "one"), ("a.2", "two"), ("b", "three")):
            client.send(f"/topic/{name}", body, RETAIN)
        client.send("/topic/a.3", "gone", RETAIN)
        client.send("/topic/a.3", "", RETAIN)
        first.kill()
        millrace("store", "check", first.data)
        millrace("store", "copy", first.data, first.folder / "copy")

        broker = self.broker(data=first.folder / "copy", args=ADMIN)
        replayed = self.connect(broker).subscribe("/topic/a.*").take(2)
        self.assertEqual(bodies(replayed), ["one", "two"])
        self.assertEqual(replayed[0].headers["ActiveMQ.Retained"], "true")

        admin = Admin(broker)
        flags = ("--admin", f"http://127.0.0.1:{admin.port}")
        self.assertIn("millrace_retained_messages 3\n", admin.request("GET", "/metrics").text)
        self.assertEqual(admin.try_post("unretain", destination="/queue/a").code, 400)
        self.assertEqual(millrace("unretain", "/topic/a.>", *flags), "2 messages removed.\n")
        self.assertRegex(millrace("stat", "retained", *flags), r"^TOPIC.*\n/topic/b +5.*Z +-\n$")


if __name__ == "__main__":
    harness.main()
