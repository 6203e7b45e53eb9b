"""Logins, and rights on every route by which a message can reach or leave a client."""

import json
import signal
import subprocess
import time

import harness
import secure_wire
import stomp_wire
from admin_client import ADMIN, Admin, basic

DURABLE = {"activemq.subscriptionName": "audit"}
DENIED = "ann may not"
RIGHTS = {
    "root": {"read": [">"], "write": [">"], "admin": [">"]},
    "ann": {
        "read": [
            "queue.open.>",
            "topic.open.>",
            "queue.ActiveMQ.DLQ",
            "queue.Consumer.ann.>",
            "topic.VirtualTopic.open",
        ],
        "write": ["queue.open.>", "topic.open.>"],
    },
    "nobody": {},
}


def password(user):
    return f"{user}-s3cret"


def users(rights):
    hashed = {
        name: {"password": secure_wire.password_hash(password(name)), **granted}
        for name, granted in rights.items()
    }
    return f"logLevel: debug\nusers: {json.dumps(hashed)}\n"


class Case(secure_wire.TestCase):
    def login(self, user, headers=None):
        credentials = {"login": user, "passcode": password(user)}
        return self.connect(self.server, headers=credentials | (headers or {}))

    def refusal(self, user, passcode):
        client = self.open(self.server)
        client.hello("1.2", {"login": user, "passcode": passcode})
        error = client.expect("ERROR")
        client.expect_close()
        return error.headers["message"]

    def reload(self, settings):
        before = self.server.log.count("reloaded")
        self.server.config.write_text(settings)
        self.server.signal(signal.SIGHUP)
        self.server.wait_log("reloaded", before + 1)


class Logins(Case):
    def test_only_the_right_password_passes_and_names_are_not_given_away(self):
        self.server = self.broker(users(RIGHTS))
        root = self.login("root")
        wrong = self.refusal("root", "wrong")
        self.assertEqual(self.refusal("root", password("ann")), wrong)
        self.assertEqual(self.refusal("root", ""), wrong)
        self.assertEqual(self.refusal("toor", "wrong").replace("toor", "root"), wrong)
        self.refusal(None, None)
        self.assert_served(root)

    def test_frames_behind_a_failed_login_do_nothing(self):
        self.server = self.broker(users(RIGHTS))
        hello = stomp_wire.encode("CONNECT", {"login": "root", "passcode": "wrong"})
        send = stomp_wire.encode("SEND", {"destination": "/queue/a"}, "smuggled")
        for data in [hello + send, send]:
            client = self.open(self.server)
            client.write(data)
            client.expect("ERROR")
            client.expect_close()
        self.login("root").subscribe("/queue/a").quiet()

    def test_a_hash_holds_up_no_network_thread(self):
        endless = secure_wire.password_hash("x").replace("$1000$", "$3000000$")
        settings = users(RIGHTS | {"slow": {"password": endless}})
        self.server = self.broker(settings + "transportThreads: 1")
        root, slow = self.login("root"), self.open(self.server)
        slow.hello("1.2", {"login": "slow"})
        self.assert_served(root)
        self.assertIsNone(slow.read(0.01))
        slow.expect("ERROR")

    def test_a_storm_of_reconnects_by_one_user_gets_in(self):
        made = subprocess.run(
            [harness.program("millrace"), "passwd"],
            input=password("ann") + "\n",
            capture_output=True,
            text=True,
            check=True,
        )
        self.assertIn("$600000$", made.stdout)
        self.server = self.broker(users({"ann": {"password": made.stdout.strip()}}))
        storm = [self.open(self.server) for _ in range(500)]
        for client in storm:
            client.hello("1.2", {"login": "ann", "passcode": password("ann")})
        for client in storm:
            client.expect("CONNECTED")

    def test_other_addresses_need_users_or_allow_anonymous(self):
        broker = self.broker(listen=["stomp://0.0.0.0:0"], wait=False)
        self.assertNotEqual(broker.wait_exit(), 0)
        self.assertIn("allowAnonymous", broker.log)

    def test_a_reload_changes_passwords_and_removes_users(self):
        self.server = self.broker(users(RIGHTS))
        self.login("root")
        self.login("ann")
        self.reload(users({"root": {"password": secure_wire.password_hash("new")}}))
        self.refusal("root", password("root"))
        self.refusal("ann", password("ann"))
        self.connect(self.server, headers={"login": "root", "passcode": "new"})

    def test_secrets_reach_no_log_error_or_check(self):
        settings = users(RIGHTS)
        secrets = "s3cret|" + json.loads(settings.split("users: ")[1])["ann"]["password"][-64:]
        self.server = self.broker(settings)
        self.login("ann").disconnect()
        self.assertNotRegex(self.refusal("ann", password("root")), secrets)
        for frame in [b"CONNECT\npasscode s3cret\n\n\0", b"CONNECT\npasscode:s3cret\nx\n\n\0"]:
            client = self.open(self.server)
            client.write(frame)
            client.expect_close()
            self.assertNotRegex(client.buffer.decode(), secrets)

        uri = f"stomp://ann:wrong-s3cret@127.0.0.1:{self.server.port}"
        check = [harness.program("millraced"), "--check", "--config", self.server.config]
        plain = self.server.folder / "plain.yaml"
        plain.write_text("users: {ann: {password: s3cret}}")
        right = uri.replace("wrong", "ann")
        for command, succeeds in [
            ([harness.program("millrace"), "send", "--url", right, "/queue/open.a", "x"], True),
            ([harness.program("millrace"), "send", "--url", uri, "/queue/a", "x"], False),
            ([harness.program("millrace"), "send", "--url", uri + "x", "/queue/a", "x"], False),
            ([*check, "--data", "postgresql://ann:s3cret@127.0.0.1/db?password=s3cret"], True),
            ([*check[:-1], plain], False),
        ]:
            result = subprocess.run(command, capture_output=True, text=True)
            self.assertEqual(result.returncode == 0, succeeds, result.stderr)
            self.assertNotRegex(result.stdout + result.stderr, secrets)
        self.server.stop()
        self.assertNotRegex(self.server.log, secrets)


class Rights(Case):
    def setUp(self):
        self.server = self.broker(users(RIGHTS))
        self.root = self.login("root")

    def assert_denied(self, command, destination, headers=None):
        client = self.login("ann", {"client-id": str(time.monotonic_ns())})
        fields = {"destination": destination, "id": "s", **(headers or {})}
        self.assert_error(client.refused(command, fields), DENIED)
        self.assertFalse(client.inbox)
        self.assert_served(self.root)

    def test_sending_and_subscribing(self):
        self.root.send("/queue/secret", "kept")
        for destination in ["/queue/secret", "/topic/secret", "/queue/openly"]:
            self.assert_denied("SEND", destination)
            self.assert_denied("SUBSCRIBE", destination)
        self.assert_denied("SEND", "/queue/ActiveMQ.DLQ")
        ann = self.login("ann").subscribe("/queue/open.a")
        ann.send("/queue/open.a", "mine")
        self.assertEqual(ann.message().body, b"mine")
        self.root.subscribe("/queue/secret").gets(["kept"])

    def test_a_send_in_a_transaction(self):
        ann = self.login("ann")
        ann.begin("t")
        refusal = ann.refused("SEND", {"destination": "/queue/secret", "transaction": "t"})
        self.assert_error(refusal, DENIED)

    def test_a_wildcard_needs_a_right_that_covers_all_of_it(self):
        self.root.send("/queue/secret.a", "kept")
        for pattern in ["/queue/>", "/queue/*.a", "/topic/>", "/topic/*.*"]:
            self.assert_denied("SUBSCRIBE", pattern)
        self.assert_denied("SEND", "/queue/*.a")
        self.root.send("/queue/open.a", "open")
        self.login("ann").subscribe("/queue/open.*").gets(["open"])

    def test_a_composite_needs_the_right_on_each_part(self):
        self.root.send("/queue/open.a", "kept")
        for composite in ["/queue/open.a,/queue/secret", "/topic/secret,/queue/open.a"]:
            self.assert_denied("SEND", composite)
            self.assert_denied("SUBSCRIBE", composite)
        self.login("ann").subscribe("/queue/open.a,/topic/open.b").gets(["kept"])

    def test_browsing(self):
        self.root.send("/queue/secret", "kept")
        self.assert_denied("SUBSCRIBE", "/queue/secret", {"browser": "true"})
        self.assert_denied("SUBSCRIBE", "/queue/>", {"browser": "true"})

    def test_a_virtual_topics_copy_needs_the_right_on_the_topic(self):
        self.assert_denied("SUBSCRIBE", "/queue/Consumer.bob.VirtualTopic.open")
        self.assert_denied("SEND", "/topic/VirtualTopic.open")
        for name in ["secret", "open"]:
            self.root.subscribe(f"/queue/Consumer.ann.VirtualTopic.{name}").unsubscribe()
            self.root.send(f"/topic/VirtualTopic.{name}", name)
        self.login("ann").subscribe("/queue/Consumer.ann.>").gets(["open"])
        self.root.subscribe("/queue/Consumer.ann.VirtualTopic.secret").gets(["secret"])

    def test_a_dead_letter_needs_the_right_on_where_it_came_from(self):
        for name in ["secret", "open"]:
            self.root.subscribe(f"/queue/{name}.a", "client-individual")
            self.root.send(f"/queue/{name}.a", name, {"original-destination": "/queue/open.a"})
            self.root.nack(self.root.message())
            self.root.unsubscribe()
        both = self.login("root").subscribe("/queue/ActiveMQ.DLQ", "client")
        both.take(2)
        both.disconnect()

        browser = self.login("ann").subscribe("/queue/ActiveMQ.DLQ", headers={"browser": "true"})
        self.assertEqual(stomp_wire.bodies(browser.take(2)), ["open", ""])
        self.login("ann").subscribe("/queue/ActiveMQ.DLQ").gets(["open"])
        self.root.subscribe("/queue/ActiveMQ.DLQ").gets(["secret"])

    def test_anothers_durable_subscription_can_be_neither_read_nor_destroyed(self):
        self.assert_denied("SUBSCRIBE", "/topic/secret", DURABLE)
        identity = {"client-id": "shared"}
        self.login("root", identity).subscribe("/topic/secret", headers=DURABLE).disconnect()
        self.root.send("/topic/secret", "kept", {"persistent": "true"})

        for command, destination in [
            ("SUBSCRIBE", "/topic/secret"),
            ("SUBSCRIBE", "/topic/open.a"),
            ("UNSUBSCRIBE", None),
        ]:
            ann = self.login("ann", identity)
            fields = {"destination": destination, "id": "audit", **DURABLE}
            self.assert_error(ann.refused(command, fields), DENIED)
            ann.disconnect()
        self.login("root", identity).subscribe("/topic/secret", headers=DURABLE).gets(["kept"])

    def test_anyone_may_answer_a_temporary_queue_but_only_its_owner_reads_it(self):
        self.root.subscribe("/queue/open.requests")
        ann = self.login("ann").subscribe("/temp-queue/replies")
        ann.send("/queue/open.requests", "", {"reply-to": "/temp-queue/replies"})
        replies = self.root.message().headers["reply-to"]
        self.login("root").refused("SUBSCRIBE", {"destination": replies, "id": "s"})
        everything = self.login("root").subscribe("/queue/>")
        self.login("nobody").send(replies, "answer")
        self.assertEqual(ann.message().body, b"answer")
        everything.quiet()


class Reloads(Case):
    """A reload applies to the connections that are open."""

    SMALL = "destinations: {queue.open.full: {memoryLimit: 4KiB, sendTimeout: 1h}}\n"

    def setUp(self):
        self.server = self.broker(users(RIGHTS) + self.SMALL, data="none", args=ADMIN)
        self.users = json.loads(self.server.config.read_text().split("users: ")[1].split("\n")[0])
        self.root = self.login("root")

    def change(self, name, **settings):
        """Gives a user these settings, or with none removes the user."""
        if settings:
            self.users[name] |= settings
        else:
            del self.users[name]
        self.reload(f"users: {json.dumps(self.users)}\n{self.SMALL}")

    def assert_closed(self, client, cause):
        self.assert_error(client.read(), cause)
        client.expect_close()

    def test_a_removed_user_is_closed_and_its_messages_return(self):
        idle, ann = self.login("ann"), self.login("ann").subscribe("/queue/open.a", "client")
        self.root.send("/queue/open.a", "held")
        ann.message()
        self.change("ann")
        for client in [idle, ann]:
            self.assert_closed(client, "ann has been removed")
        self.root.subscribe("/queue/open.a").gets(["held"])

    def test_a_new_password_closes_those_who_gave_the_old_one(self):
        ann = self.login("ann")
        self.change("ann", password=secure_wire.password_hash("new"))
        self.assert_closed(ann, "password of the user ann has changed")
        self.assert_served(self.root)

    def test_a_login_that_is_being_checked_meets_the_new_users(self):
        self.change("ann", password=secure_wire.password_hash(password("ann"), 2_000_000))
        ann = self.open(self.server)
        ann.hello("1.2", {"login": "ann", "passcode": password("ann")})
        self.assert_served(self.root)
        self.change("ann")
        frame = ann.read()
        self.assertEqual((ann.read() if frame.command == "CONNECTED" else frame).command, "ERROR")

    def test_the_first_user_closes_anonymous_connections(self):
        self.server = self.broker("logLevel: debug")
        anonymous = self.connect(self.server)
        self.reload("logLevel: debug")
        self.assert_served(anonymous)
        self.reload(users(RIGHTS))
        self.assert_closed(anonymous, "needs a login")

    def test_a_removed_read_right_closes_only_those_who_use_it(self):
        readers = [
            self.login("ann", {"client-id": str(number)}).subscribe(destination, headers=headers)
            for number, (destination, headers) in enumerate(
                [
                    ("/queue/open.a", None),
                    ("/queue/open.*", None),
                    ("/queue/open.b,/topic/open.a", None),
                    ("/topic/open.a", DURABLE),
                    ("/queue/Consumer.ann.VirtualTopic.open", None),
                    ("/queue/open.a", {"browser": "true", "activemq.prefetchSize": 0}),
                ]
            )
        ]
        spared = self.login("ann").subscribe("/queue/open.b").subscribe("/temp-queue/t", id="t")
        self.change("ann", read=["queue.open.b", "queue.Consumer.ann.>"])
        for reader in readers:
            self.assert_closed(reader, DENIED)
        self.root.send("/queue/open.b", "still")
        spared.gets(["still"])

    def test_a_removed_write_right_stops_repeated_and_transacted_sends(self):
        repeater, denied, allowed = (self.login("ann") for _ in range(3))
        repeater.send("/queue/open.a", "before")
        for client, name in [(denied, "a"), (allowed, "b")]:
            client.begin("t")
            client.send(f"/queue/open.{name}", name, {"transaction": "t"})
        self.change("ann", write=["queue.open.b"])
        self.assert_error(repeater.refused("SEND", {"destination": "/queue/open.a"}), DENIED)
        self.assert_error(denied.refused("COMMIT", {"transaction": "t"}), "rolled back")
        allowed.commit("t")
        self.root.subscribe("/queue/open.*").gets(["before", "b"], ordered=False)

    def test_a_removed_write_right_refuses_a_waiting_send(self):
        ann, full = self.login("ann"), "/queue/open.full"
        self.root.send(full, "x" * 8192)
        ann.post("SEND", {"destination": full, "receipt": "r"}, "y" * 8192)
        ann.send("/queue/open.a")
        self.change("ann", write=["queue.open.a"])
        self.assert_error(ann.read(), DENIED)
        self.root.subscribe(full).gets(["x" * 8192])

    def test_rights_on_the_origin_of_dead_letters_follow_each_reload(self):
        def dead_letter(name):
            self.root.subscribe(f"/queue/{name}.a", "client-individual")
            self.root.send(f"/queue/{name}.a", name)
            self.root.nack(self.root.message())
            self.root.unsubscribe()

        ann = self.login("ann").subscribe("/queue/ActiveMQ.DLQ")
        dead_letter("secret")
        dead_letter("open")
        ann.gets(["open"])
        self.change("ann", read=["queue.ActiveMQ.DLQ", "queue.secret.>"])
        ann.gets(["secret"])
        dead_letter("open")
        dead_letter("secret")
        ann.gets(["secret"])

    def test_the_admin_listener_follows(self):
        admin = Admin(self.server, basic("root", password("root")))
        self.assertEqual(admin.code("/api/status"), 200)
        self.change("root", admin=["queue.>"])
        self.assertEqual(admin.code("/api/status"), 403)
        self.change("root")
        self.assertEqual(admin.code("/api/status"), 401)


if __name__ == "__main__":
    harness.main()
