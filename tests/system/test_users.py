"""Groups of users, anonymous clients, JMSXUserID, and a broker that persists nothing."""

import json
import subprocess

import harness
from admin_client import ADMIN, Admin, basic
from test_access import Case, password, users

GROUPS = {
    "readers": {"read": ["queue.shop.>", "queue.ActiveMQ.DLQ"]},
    "writers": {"write": ["queue.shop.>"]},
    "operators": {"admin": [">"]},
}
MEMBERS = {
    "ann": {"groups": ["readers", "writers"], "write": ["queue.own"]},
    "bob": {"groups": ["readers", "operators"]},
    "guest": {"write": ["queue.shop.public"]},
}
USERS = users(MEMBERS)  # once, since each hash has a new salt


def settings(extra="", groups=GROUPS):
    return f"{USERS}groups: {json.dumps(groups)}\n{extra}"


class Users(Case):
    def stranger(self):
        return self.connect(self.server, headers={"login": None, "passcode": None})

    def assert_denied(self, client, destination):
        error = client.refused("SEND", {"destination": destination}, "x")
        self.assertIn("may not write", error.headers["message"])

    def assert_invalid(self, text, words, **options):
        broker = self.broker(text, wait=False, **options)
        self.assertNotEqual(broker.wait_exit(), 0)
        self.assertIn(words, broker.log)

    def test_a_user_has_its_own_rights_and_those_of_its_groups(self):
        self.server = self.broker(settings())
        ann = self.login("ann")
        ann.send("/queue/own", "mine")
        ann.send("/queue/shop.a", "shared")
        self.login("bob").subscribe("/queue/shop.a").gets(["shared"])
        self.assert_denied(self.login("bob"), "/queue/shop.a")
        self.assert_denied(ann, "/queue/other")

    def test_a_reload_of_a_group_reaches_its_members(self):
        self.server = self.broker(settings())
        ann = self.login("ann")
        ann.send("/queue/shop.a", "before")
        self.reload(settings(groups=GROUPS | {"writers": {}}))
        self.assert_denied(ann, "/queue/shop.a")

    def test_names_that_lead_nowhere_are_refused(self):
        self.assert_invalid(settings(groups={}), "ann is in the group readers")
        self.assert_invalid(settings("anonymousUser: gust"), "anonymousUser is gust")

    def test_an_anonymous_client_has_the_rights_of_its_user_until_a_reload(self):
        self.server = self.broker(settings("anonymousUser: guest"))
        self.assert_denied(self.stranger(), "/queue/shop.a")
        self.refusal("ann", "wrong")
        self.refusal("guest", None)
        stranger, guest = self.stranger(), self.login("guest")
        stranger.send("/queue/shop.public", "hello")
        self.reload(settings())
        self.assertIn("anonymousUser", stranger.expect("ERROR").headers["message"])
        guest.send("/queue/shop.public", "again")
        self.refusal(None, None)

    def test_the_admin_listener_counts_groups_and_takes_no_anonymous_client(self):
        self.server = self.broker(settings("anonymousUser: bob"), args=ADMIN)
        admin = Admin(self.server)
        for user, status in [("bob", 200), ("ann", 403), (None, 401)]:
            headers = basic(user, password(user)) if user else {}
            self.assertEqual(admin.code("/api/broker", headers), status)

    def test_the_user_id_is_the_brokers_word_and_lasts(self):
        self.server = self.broker(settings("populateJMSXUserID: true\nanonymousUser: guest"))
        claim = {"JMSXUserID": "root", "persistent": "true"}
        self.stranger().send("/queue/shop.public", "from a stranger", claim)
        self.login("ann").send("/queue/shop.a,/queue/shop.public", "from ann", claim)
        self.server.restart()
        bob = self.login("bob")
        chosen = bob.subscribe("/queue/shop.public", headers={"selector": "JMSXUserID = 'ann'"})
        self.assertEqual(chosen.message().headers["JMSXUserID"], "ann")
        other = self.login("bob").subscribe("/queue/shop.public")
        self.assertEqual(other.message().headers["JMSXUserID"], "guest")

        command = [
            harness.program("millrace"),
            "receive",
            "/queue/shop.a",
            "--count",
            "1",
            "--json",
        ]
        command += ["--url", f"stomp://bob:{password('bob')}@127.0.0.1:{self.server.port}"]
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        self.assertRegex(printed, r'"JMSXUserID": ?"ann"')

    def test_persistent_false_keeps_persistent_messages_in_memory(self):
        self.assert_invalid("persistent: false", "data names a store")
        self.server = self.broker("persistent: false", data="none")
        client = self.connect(self.server)
        for body in ["taken", "lost"]:
            client.send(f"/queue/{body}", body, {"persistent": "true"})
        self.assertEqual(client.subscribe("/queue/taken").message().headers["persistent"], "true")
        self.server.restart()
        self.connect(self.server).subscribe("/queue/lost").quiet()

    def test_persistent_false_still_dead_letters_persistent_messages_that_expire(self):
        client = self.connect(self.broker("persistent: false", data="none"))
        for body, persistent in (("dropped", "false"), ("kept", "true")):
            client.send("/queue/a", body, {"persistent": persistent, "expires": 1})
        client.subscribe("/queue/ActiveMQ.DLQ").gets(["kept"])


if __name__ == "__main__":
    harness.main()
