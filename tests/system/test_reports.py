"""The admin listener's lists and figures."""

import json
import signal

import harness
from admin_client import ADMIN, Admin


class Lists(harness.TestCase):
    def setUp(self):
        self.server = self.broker(args=ADMIN)
        self.admin = Admin(self.server)
        self.client = self.connect(self.server)

    def names(self, query):
        return [item["name"] for item in self.admin.get(f"destinations?{query}")["destinations"]]

    def test_sorting_filtering_and_paging(self):
        for name, depth in ("q10", 1), ("q9", 3), ("Other", 2), ("q011", 1):
            self.client.send_all(f"/queue/{name}", ["x"] * depth)
        for query, expected in [
            ("", "q10 q9 Other q011"),
            ("sort=name", "Other q9 q10 q011"),
            ("sort=-depth", "q9 Other q10 q011"),
            ("sort=depth&offset=1&limit=2", "q011 Other"),
            ("filter=%20oTHER%09", "Other"),
            ("filter=/q1+queue", "q10"),
            ("filter=default", ""),
            ("depth=1&topic=false&durableName=", "q10 q011"),
            ("offset=9223372036854775807", ""),
        ]:
            with self.subTest(query):
                self.assertEqual(self.names(query), [f"/queue/{name}" for name in expected.split()])
        counts = self.admin.get("destinations?depth=1&limit=0")
        self.assertEqual(counts, {"destinations": [], "total": 4, "matched": 2})

    def test_a_bad_query_is_refused_by_name(self):
        self.client.send("/queue/a")
        for query, cause in [
            ("destinations?sort=deep", "no field deep"),
            ("destinations?colour=red", "no field colour"),
            ("destinations?sort=waitCounts", "no field waitCounts"),
            ("destinations?limit=-1", "limit must be"),
            ("destinations?offset=x", "offset must be"),
            ("destinations?topic=yes", "topic must be true or false"),
            ("destinations?depth=%3E0", "depth must be a number"),
            ("destinations?name=/queue/a&name=/queue/b", "name twice"),
            ("status?limit=1", "takes no query"),
            ("broker?filter=a", "takes no query"),
        ]:
            reply = self.admin.request("GET", f"/api/{query}")
            self.assertEqual(reply.code, 400, query)
            self.assertIn(cause, json.loads(reply.text)["error"])

    def test_a_choice_in_the_query_of_a_post_is_refused_and_nothing_is_done(self):
        self.client.send("/queue/a")
        reply = self.admin.try_post("purge?selector=false", destination="/queue/a")
        self.assertEqual(reply.code, 400)
        self.assertEqual(self.names("depth=1"), ["/queue/a"])

    def test_a_probe_may_add_any_query(self):
        for path in "/healthz?123", "/metrics?a=1&a=2", "/?from=mail":
            self.assertEqual(self.admin.code(path), 200, path)

    def test_the_consumers_of_a_destination_include_wildcards_and_lists(self):
        wanted = ["/queue/a.b", "/queue/a.*", "/queue/c,/queue/a.b"]
        for name in *wanted, "/queue/a", "/topic/a.b":
            self.client.subscribe(name, id=name)
        found = self.admin.get("consumers?reads=/queue/a.b")["consumers"]
        self.assertCountEqual([consumer["destination"] for consumer in found], wanted)

        self.client.subscribe("/temp-queue/t", id="t")
        (temporary,) = self.names("filter=temp-queue")
        self.assertEqual(self.admin.get(f"consumers?reads={temporary}")["matched"], 1)

    def test_a_name_that_is_not_utf8_is_acted_on_as_it_is_shown(self):
        latin = self.open(self.server)
        latin.write(b"CONNECT\nclient-id:m\xfcller\n\n\0")
        latin.post("SUBSCRIBE", {"destination": "/topic/t", "activemq.subscriptionName": "d"})
        harness.eventually(lambda: self.names("clientId=m%EF%BF%BDFCller"), "the subscription")
        self.admin.post("pause", clientId="m\ufffdFCller", durableName="d")
        self.assertEqual(self.names("paused=true"), ["/topic/t"])
        self.server.wait_log("did /api/pause.*FCller")

    def test_a_close_with_another_time_closes_nobody(self):
        (connection,) = self.admin.items("connections")
        close = {"connection": connection["id"], "connectedAt": connection["connectedAt"] - 1}
        self.assertEqual(self.admin.try_post("close", **close).code, 404)
        self.client.send("/queue/a")


class Figures(harness.TestCase):
    def test_stored_messages_have_an_age_and_their_wait_is_counted(self):
        server = self.broker(args=ADMIN)
        self.connect(server).send("/queue/a", "x", {"persistent": "true"})
        harness.eventually(lambda: Admin(server).items("destinations")[0]["oldestAge"] > 50, "age")
        admin = Admin(server.restart())
        self.assertEqual(admin.items("destinations")[0]["paged"], 1)
        harness.eventually(lambda: admin.items("destinations")[0]["oldestAge"] > 50, "the age")

        self.connect(server).subscribe("/queue/a").message()
        lines = admin.request("GET", "/metrics").text.splitlines()
        for bound, count in ("0.010", 0), ("3600.000", 1), ("+Inf", 1):
            labels = f'destination="/queue/a",le="{bound}"'
            self.assertIn(f"millrace_destination_wait_seconds_bucket{{{labels}}} {count}", lines)

    def test_the_broker_counts_each_send_once(self):
        server = self.broker(args=ADMIN)
        admin, client = Admin(server), self.connect(server, headers={"client-id": "c"})
        client.subscribe("/topic/t", headers={"activemq.subscriptionName": "d"})
        client.send("/topic/t,/queue/a")
        admin.post("send", destination="/topic/t", body="x")
        self.assertEqual(admin.get("broker")["broker"]["enqueued"], 2)

    def test_a_declared_queue_that_is_deleted_returns_only_with_a_reload(self):
        server = self.broker("destinations: {queue.a: {memoryLimit: 1MiB}}", args=ADMIN)
        admin = Admin(server)
        admin.post("delete", destination="/queue/a")
        admin.post("dispatch", destination="/queue/b", optimizedDispatch=True)
        self.assertEqual([item["name"] for item in admin.items("destinations")], ["/queue/b"])
        server.signal(signal.SIGHUP)
        admin.await_figures("/queue/a", depth=0)


if __name__ == "__main__":
    harness.main()
