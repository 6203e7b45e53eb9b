"""The admin listener of a running millraced: what it shows, what it does, and whom it refuses."""

import base64
import json
import signal
import socket
import ssl
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlencode

import harness
import stomp_wire
from admin_client import ADMIN, HOSTILE_NAMES, Admin, basic, password_hash

DEAD_LETTERS = "/queue/ActiveMQ.DLQ"

USERS = f"""
users:
  root: {{password: "{password_hash("se:cret")}", admin: [">"], read: [queue.open], write: [">"]}}
  clerk: {{password: "{password_hash("clerk")}", admin: [queue.open], read: [">"]}}
"""


class Anonymous(harness.TestCase):
    def setUp(self):
        self.server = self.broker(args=ADMIN)
        self.admin = Admin(self.server)
        self.client = self.connect(self.server)

    def browse(self, destination, **options):
        query = urlencode({"destination": destination, **options})
        return self.admin.get(f"browse?{query}")["messages"]

    def test_health_and_figures(self):
        health = self.admin.request("GET", "/healthz")
        self.assertEqual((health.code, json.loads(health.text)), (200, {"state": "active"}))
        self.client.send_all("/queue/a", stomp_wire.numbers(5))
        self.client.subscribe("/queue/a", "client-individual", {"activemq.prefetchSize": 2})
        self.client.ack(self.client.message())
        self.admin.await_figures("/queue/a", enqueued=5, consumed=1, inFlight=2, depth=2)
        self.assertGreater(self.admin.named("destinations", "/queue/a")["enqueueRate"], 0)

        status = self.admin.get("status")
        (consumer,), (connection,) = status["consumers"], status["connections"]
        self.assertEqual((consumer["connection"], consumer["inFlight"]), (connection["id"], 2))
        self.assertEqual((connection["protocol"], connection["sent"]), ("stomp", 5))
        self.assertEqual(self.admin.named("pools", "default")["corePoolSize"], 8)

    def test_past_its_limit_the_longest_idle_connection_is_closed(self):
        address = ("127.0.0.1", self.admin.port)
        idle = [socket.create_connection(address, harness.PATIENCE) for _ in range(300)]
        for each in idle:
            self.addCleanup(each.close)
        self.assertEqual([each.recv(1) for each in idle[:-256]], [b""] * 44)
        self.server.wait_log("the admin listener has reached its limit")
        self.assertEqual(self.admin.code("/healthz"), 200)
        idle[-1].sendall(b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        self.assertEqual(idle[-1].recv(12), b"HTTP/1.1 200")

    def test_auto_shows_its_choice_and_counts_its_changes(self):
        def choice():
            routes = [consumer["route"][1] for consumer in self.admin.items("consumers")]
            (hop,) = (hop for hop in routes if "reason" in hop)
            return hop["crossed"], hop["reason"], hop["changes"]

        self.client.subscribe("/topic/t", headers={"activemq.dispatchAsync": "auto"})
        self.assertEqual(choice(), (False, "cheap", 0))
        for number in range(16):
            self.client.subscribe("/topic/t", id=f"other-{number}")
        self.assertEqual(choice(), (True, "fan-out", 1))
        metrics = self.admin.request("GET", "/metrics").text
        labels = r'{connection="\d+",consumer="\d+",destination="/topic/t",hop="dispatch"'
        self.assertRegex(metrics, rf'(?m)^millrace_auto_inline{labels},reason="fan-out"}} 0$')
        self.assertRegex(metrics, rf"(?m)^millrace_auto_changes_total{labels}}} 1$")

    def test_auto_sees_a_backlog_while_its_consumer_has_no_credit(self):
        headers = {"activemq.dispatchAsync": "auto", "activemq.prefetchSize": "1"}
        self.client.subscribe("/queue/q", ack="client", headers=headers)
        self.client.send_all("/queue/q", ["x"] * 300)
        (consumer,) = self.admin.items("consumers")
        self.assertEqual(consumer["route"][1]["reason"], "backlog")

    def test_a_route_names_the_setting_that_decided_it(self):
        def dispatch_hop():
            (consumer,) = self.admin.items("consumers")
            return consumer["route"][1]["crossed"], consumer["route"][1]["setting"]

        self.client.subscribe("/queue/a")
        self.assertEqual(dispatch_hop(), (True, "dispatchAsync=true"))
        self.admin.post("dispatch", destination="/queue/a", optimizedDispatch=True)
        self.assertEqual(dispatch_hop(), (False, "the destination's optimizedDispatch: true"))

        def delivers_inline():  # not while the pool still runs the queue for its new consumer
            self.client.send("/queue/a")
            return self.admin.named("destinations", "/queue/a")["deliveredInline"] > 0

        harness.eventually(delivers_inline, "an inline delivery")

    def test_browsing_shows_messages_and_takes_none(self):
        self.client.send("/queue/a", "é" * 10, {"n": 1, "correlation-id": "c"})
        self.client.send("/queue/a", b"\xff\0", {"n": 2, "content-length": 2})
        self.client.write(b"SEND\ndestination:/queue/a\nbad\xff:\xfe\n\n\0")
        self.client.send_all("/queue/a", stomp_wire.numbers(200))

        text, binary, malformed = self.browse("/queue/a", limit=3, bodyLimit=5)
        self.assertEqual((text["body"], text["size"], text["truncated"]), ("éé", 20, True))
        self.assertEqual(text["headers"], {"correlationId": "c"})
        self.assertEqual(base64.b64decode(binary["bodyBase64"]), b"\xff\0")
        self.assertEqual(malformed["properties"], {"bad\ufffd": "\ufffd"})
        self.assertEqual(len(self.browse("/queue/a")), 100)
        self.assertEqual(len(self.browse("/queue/a", limit=1000)), 203)
        self.assertEqual(self.browse("/queue/a", selector="n = 2")[0]["id"], binary["id"])
        self.admin.await_figures("/queue/a", depth=203, consumers=0)

    def test_purge_and_delete(self):
        self.client.send_all("/queue/a", stomp_wire.numbers(3), {"persistent": "true"})
        self.assertEqual(self.admin.post("purge", destination="/queue/a"), {"purged": 3})
        self.assertEqual(self.browse("/queue/a"), [])
        self.client.subscribe("/queue/a")
        self.assertEqual(self.admin.try_post("delete", destination="/queue/a").code, 409)
        self.client.unsubscribe()
        self.admin.post("delete", destination="/queue/a")
        self.assertEqual(self.admin.code("/api/browse?destination=/queue/a"), 404)
        self.assertIsNone(self.admin.named("destinations", "/queue/a"))

    def test_dead_letters_go_back(self):
        self.client.send_all("/queue/a", ["1", "2", "3"], {"persistent": "true"})
        for message in self.client.subscribe("/queue/a", "client-individual").take(3):
            self.client.nack(message)
        self.admin.await_figures(DEAD_LETTERS, depth=3)
        self.assertEqual(self.admin.post("retry", destination=DEAD_LETTERS, limit=1)["moved"], 1)
        self.assertEqual(self.admin.post("retry", destination=DEAD_LETTERS)["moved"], 2)
        self.client.gets(["1", "2", "3"])

    def test_closing_a_connection_returns_what_it_held(self):
        self.client.send("/queue/a")
        self.client.subscribe("/queue/a", "client").message()
        self.admin.post("close", connection=self.admin.items("consumers")[0]["connection"])
        self.client.expect_close()
        self.admin.await_figures("/queue/a", depth=1, inFlight=0)

    def test_a_pool_changes_whole_or_not_at_all(self):
        def sizes():
            pool = self.admin.named("pools", "default")
            return pool["corePoolSize"], pool["maximumPoolSize"], pool["keepAliveTime"]

        self.client.send("/queue/a")
        wanted = {"corePoolSize": 40, "maximumPoolSize": 50, "keepAliveTime": "2s"}
        self.admin.post("pool", pool="default", **wanted)
        self.assertEqual(sizes(), (40, 50, 2000))
        self.assertIn("can use the pool", str(self.admin.try_post("pool", pool="a", queueSize=2)))
        refusal = self.admin.try_post("pool", pool="default", corePoolSize=1, queueSiz=2)
        self.assertEqual(refusal.code, 400)
        self.assertIn("queueSize", refusal.text)
        self.assertEqual(sizes(), (40, 50, 2000))

    def test_a_broker_starts_from_a_backup(self):
        self.client.send("/queue/a", "kept", {"persistent": "true"})
        copy = self.server.folder / "copy"
        self.admin.post("backup", folder=str(copy))
        self.connect(self.broker(data=copy)).subscribe("/queue/a").gets(["kept"])

    def test_names_stay_text(self):
        for name in HOSTILE_NAMES:
            self.client.send(name, name)
            self.assertEqual(self.browse(name)[0]["body"], name)
        self.assertTrue(self.admin.request("GET", "/api/status").text.isascii())
        metrics = self.admin.request("GET", "/metrics").text.splitlines()
        self.assertIn(r'millrace_destination_depth{destination="/queue/a\"} 1 \\n\\"} 1', metrics)

    def test_a_bad_request_is_told_what_is_wrong(self):
        self.client.send("/queue/a")
        as_json = {"Content-Type": "application/json"}
        for method, path, body, code, cause in [
            ("GET", "/nothing", None, 404, "/api/status"),
            ("GET", "/api/purge?destination=/queue/a", None, 405, "POST"),
            ("POST", "/api/status", "{}", 405, "GET"),
            ("POST", "/api/purge", "", 400, "JSON object"),
            ("POST", "/api/purge", "[" * 50000, 400, "JSON object"),
            ("POST", "/api/purge", '{"destination": 1}', 400, "takes a destination"),
            ("POST", "/api/purge", '{"destination": "/queue/a", "limit": 1}', 400, "limit"),
            ("POST", "/api/purge", '{"destination": "/queue/b"}', 404, "/queue/b"),
            ("POST", "/api/backup", '{"folder": "here"}', 400, "absolute"),
            ("GET", "/api/browse?destination=/queue/a&limit=0", None, 400, "1 to 1000"),
            ("GET", "/api/browse?destination=/queue/a&selector=(", None, 400, "selector"),
            ("GET", "/api/browse?destination=%ff", None, 400, "UTF-8"),
        ]:
            with self.subTest(path=path, code=code):
                reply = self.admin.request(method, path, body, as_json)
                self.assertEqual(reply.code, code)
                self.assertIn(cause, json.loads(reply.text)["error"])
        self.admin.await_figures("/queue/a", depth=1)

    def test_clients_that_leave_early_do_no_harm(self):
        self.client.send("/queue/a")
        for _ in range(50):
            with socket.create_connection(("127.0.0.1", self.admin.port)) as hasty:
                hasty.sendall(b"GET /api/browse?destination=/queue/a HTTP/1.1\r\n\r\n")
        self.assertEqual(self.admin.code("/healthz"), 200)

    def test_other_sites_are_refused(self):
        self.client.send("/queue/a")
        for headers, code in [
            ({"Origin": "http://other.test"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Sec-Fetch-Site": "same-site"}, 403),
            ({"Host": "other.test", "Origin": "http://other.test"}, 403),
            ({"Content-Type": "text/plain; application/json"}, 415),
        ]:
            with self.subTest(headers):
                refusal = self.admin.try_post("purge", headers, destination="/queue/a")
                self.assertEqual(refusal.code, code)
        own = {"Origin": f"http://127.0.0.1:{self.admin.port}", "Sec-Fetch-Site": "same-origin"}
        purged = self.admin.try_post("purge", own, destination="/queue/a")
        self.assertEqual(Admin.answer(purged), {"purged": 1})


class Configured(harness.TestCase):
    def test_a_standby_says_so(self):
        with socket.socket() as absent_database:
            absent_database.bind(("127.0.0.1", 0))
            data = f"postgresql://127.0.0.1:{absent_database.getsockname()[1]}/millrace"
            admin = Admin(self.broker(data=data, args=ADMIN, wait=False))
            health = admin.request("GET", "/healthz")
            self.assertEqual((health.code, json.loads(health.text)), (503, {"state": "standby"}))
            self.assertIn("millrace_active 0", admin.request("GET", "/metrics").text.splitlines())
            self.assertEqual(admin.try_post("purge", destination="/queue/a").code, 503)

    def test_a_plug_in_delays_a_retry(self):
        plugin = harness.program("examples/retry_plugin.so")
        entry = f"{{redeliveryStrategy: {plugin}, redeliveryDelay: 1h}}"
        server = self.broker(f"destinations: {{queue.a: {entry}}}", args=ADMIN)
        client = self.connect(server).subscribe("/queue/a", "client")
        client.send("/queue/a")
        client.ack(client.message(), verb="NACK")
        Admin(server).await_figures("/queue/a", retried=1, delayed=1)
        server.stop()
        self.assertNotIn("redeliveryStrategy", server.log)


class Guarded(harness.TestCase):
    def test_only_known_host_names_are_served(self):
        admin = Admin(self.broker("adminHosts: [broker.test]", args=ADMIN))
        for host in ["LOCALHOST:1", "[::1]:1", "broker.test"]:
            self.assertEqual(admin.code("/api/status", {"Host": host}), 200, host)
        for host in ["localhost.other.test", "192.0.2.1", ":1"]:
            self.assertEqual(admin.code("/api/status", {"Host": host}), 403, host)

    def test_with_users_only_an_admin_gets_in(self):
        server = self.broker(USERS, args=ADMIN)
        admin = Admin(server)
        self.assertEqual(admin.code("/healthz"), 200)
        self.assertIn("Basic", admin.request("GET", "/metrics").headers["WWW-Authenticate"])
        for headers, code in [
            ({}, 401),
            ({"Authorization": "Basic !"}, 401),
            ({"Authorization": "Basic " + "QUFB" * 1024}, 401),
            (basic("root", "guess"), 401),
            (basic("clerk", "clerk"), 403),
            (basic("root", "se:cret"), 200),
        ]:
            self.assertEqual(admin.code("/api/status", headers), code, headers)
        server.wait_log("refused a login")
        self.assertNotIn("guess", server.log)

    def test_browsing_needs_the_read_right(self):
        server = self.broker(USERS, args=ADMIN)
        client = self.connect(server, headers={"login": "root", "passcode": "se:cret"})
        admin = Admin(server, basic("root", "se:cret"))
        for name, code in [("/queue/open", 200), ("/queue/closed", 403)]:
            client.send(name)
            self.assertEqual(admin.code(f"/api/browse?destination={name}"), code)

    def test_another_address_needs_an_admin_user(self):
        server = self.broker(args=["--admin", "0.0.0.0:0"], wait=False)
        self.assertNotEqual(server.wait_exit(), 0)
        self.assertIn("define a user with admin", server.log)

    def test_tls_takes_a_new_certificate_on_reload(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        certificate, key = Path(folder.name, "certificate.pem"), Path(folder.name, "key.pem")

        def issue():
            command = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=test -addext".split()
            command += ["subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
            subprocess.run(command, check=True, capture_output=True)
            return ssl.create_default_context(cafile=certificate)

        def accepted(trust):
            try:
                return Admin(server, tls=trust).code("/api/status") == 200
            except ssl.SSLCertVerificationError:
                return False

        first = issue()
        settings = f"adminTls: true\ntlsCertificate: {certificate}\ntlsKey: {key}"
        server = self.broker(settings, args=ADMIN)
        self.assertTrue(accepted(first))
        second = issue()
        self.assertFalse(accepted(second))
        server.signal(signal.SIGHUP)
        harness.eventually(lambda: accepted(second), "the new certificate")


if __name__ == "__main__":
    harness.main()
