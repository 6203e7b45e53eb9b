"""The console in Chromium: its lists, its figures, and what it says of a broker in trouble."""

import json
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlencode

import harness
from admin_client import ADMIN, HOSTILE_NAMES, Admin, password_hash
from console_page import DIALOG, ConsoleCase

MARKUP = "<img src=x onerror=window.hacked=1>"
NAMES = "#destinations td.head a"
QUEUE = "destination?name=/queue/a"


class Lists(ConsoleCase):
    def setUp(self):
        super().setUp()
        self.start()

    def test_the_broker_sorts_filters_and_pages_and_the_url_remembers(self):
        for i in range(1, 121):
            self.client.post("SEND", {"destination": f"/queue/q{i}"}, "x")
        self.client.send_all("/queue/q77", ["x"] * 5)
        self.visit()
        self.wait_until(NAMES, lambda names: len(names) == 10 and names[0] == "/queue/q77")
        self.press("Destinations", "nav")
        self.see_exactly(NAMES, [f"/queue/q{i}" for i in range(1, 51)])
        self.press("Next")
        self.see(".pager", "51–100 of 120")
        self.press("Ready")
        self.wait_until(NAMES, lambda names: names[:1] == ["/queue/q77"])
        self.type("[type=search]", "  Q7 ")
        expected = [f"/queue/q{i}" for i in (77, 7, 70, 71, 72, 73, 74, 75, 76, 78, 79)]
        self.see_exactly(NAMES, expected)
        self.press("/queue/q77")
        self.see("h1", "/queue/q77")
        self.page.evaluate("history.back()")
        self.see_exactly(NAMES, expected)

    def test_hostile_names_stay_text_and_can_be_acted_on(self):
        self.connect(self.server, headers={"client-id": MARKUP}).subscribe("/topic/t", id=MARKUP)
        self.visit()
        for name in HOSTILE_NAMES:
            self.client.send(name, MARKUP + name, {MARKUP: MARKUP})
            self.press("Destinations", "nav")
            self.press(name)
            self.click("#messages button.name")
            self.see(f"{DIALOG} pre", MARKUP + name)
            self.see(f"{DIALOG} dt", MARKUP)
            self.assertEqual(self.page.evaluate("document.images.length"), 0)
            self.answer("Close")
            self.press("Purge")
            self.answer("Purge")
            self.admin.await_figures(name, depth=0)
        for view in "Consumers", "Connections":
            self.press(view, "nav")
            self.see(f"#{view.lower()}", MARKUP)
        self.assertIsNone(self.page.evaluate("window.hacked"))

    def test_a_consumer_leads_to_its_client_and_can_be_closed(self):
        worker = self.connect(self.server, headers={"client-id": "billing-7"})
        worker.subscribe("/queue/>")
        self.client.subscribe("/queue/b").send("/queue/a")
        self.visit(QUEUE)
        self.see_exactly("#consumers td.head > :first-child", ["/queue/>"])
        self.press("billing-7")
        self.see(".facts", "127.0.0.1")
        self.press("Close", "#consumers")
        self.see(DIALOG, "billing-7")
        self.answer("Close")
        worker.expect_close()
        self.see("main", "This connection has closed.")
        self.client.send("/queue/a")

    def test_the_route_follows_the_dispatch_mode(self):
        self.client.subscribe("/queue/a")
        self.visit(QUEUE)
        self.see(".route .crossed:nth-child(2)", "pool default")
        for mode, shown in ("true", "optimizedDispatch: true"), ("auto", "dispatch is cheap"):
            self.choose("[name=optimizedDispatch]", mode)
            self.see(".route .removed:nth-child(2)", shown)

    def test_a_deleted_queue_stays_deleted(self):
        self.client.send("/queue/a")
        self.visit(QUEUE)
        self.choose("[name=optimizedDispatch]", "true")
        self.see("#toast", "Changed")
        self.press("Delete", ".title")
        self.answer("Delete")
        self.see("main", "No destinations")
        self.admin.post("pool", pool="default", maximumPoolSize=12)
        self.assertIsNone(self.admin.named("destinations", "/queue/a"))

    def test_a_refused_pool_size_leaves_its_box(self):
        self.client.send("/queue/a")
        self.visit("pools")
        self.press("Resize…", "tr", "default")
        self.type("[name=maximumPoolSize]", "2")
        self.answer("Resize")
        self.see(f"{DIALOG} .problem", "maximumPoolSize")
        box = self.page.evaluate("document.querySelector('[name=maximumPoolSize]').value")
        self.assertEqual(int(box), self.admin.named("pools", "default")["maximumPoolSize"])
        self.type("[name=maximumPoolSize]", "12")
        self.answer("Resize")
        self.see("#pools", "/ 12")

    def test_only_a_consumer_that_settles_nothing_is_tagged(self):
        self.client.subscribe("/queue/a", "client").send("/queue/a")
        self.visit("consumers")
        self.alter_replies("consumers", "reply.consumers[0].silence = 45000")
        self.see("#consumers .tag", "stuck for 45 s")
        self.alter_replies("consumers", "reply.consumers[0].oldestInFlightAge = 45000")
        self.see_exactly("#consumers .tag", [])

    def test_inline_is_the_share_of_present_deliveries(self):
        self.client.subscribe("/queue/a").send_all("/queue/a", ["x"] * 500)
        self.client.take(500)
        self.admin.post("dispatch", destination="/queue/a", optimizedDispatch=True)
        self.visit("destinations")
        self.see_exactly("[data-label=Inline]", ["–"])
        self.wait_until(
            "[data-label=Inline]", lambda shown: self.client.send("/queue/a") or shown == ["100%"]
        )

    def test_on_a_phone_every_control_is_large_and_can_be_reached(self):
        name = "/queue/" + "long" * 30
        self.client.subscribe(name, "client").send(name, "x" * 500)
        self.resize(360, 700)
        faults = """[...document.querySelectorAll("a, button, select, .tick, [type=search]")]
          .filter((control) => control.checkVisibility())
          .filter((control) => {
            control.scrollIntoView({block: "nearest", inline: "nearest"});
            const {x, y, width, height} = control.getBoundingClientRect();
            const top = document.elementFromPoint(x + width / 2, y + height / 2);
            return Math.min(width, height) < 43.5 || !control.contains(top);
          }).map((control) => control.outerHTML)"""
        own = "destination?" + urlencode({"name": name})
        for place in "", own, "connections", "connection?id=1", "pools":
            with self.subTest(place=place):
                self.visit(place)
                self.wait_until("main", lambda texts: "Loading" not in texts[0])
                self.wait_until("td.actions", bool)
                self.assertEqual(self.page.evaluate(faults), [])
                self.assertLessEqual(self.page.evaluate("document.body.scrollWidth"), 360)
        self.visit("destinations")
        self.choose(".order", "-depth")
        self.page.wait_for("location.hash.includes('-depth')")


class Services(ConsoleCase):
    def test_a_bridge_shows_what_has_crossed_and_why_it_has_stopped(self):
        remote = self.broker()
        self.start(
            f"bridges: {{b: {{remote: 'stomp://127.0.0.1:{remote.port}', push: [queue.a]}}}}"
        )
        self.client.send_all("/queue/a", ["x"] * 3)
        self.visit("bridges")
        self.see_exactly("[data-label=Pushed]", ["3"])
        remote.stop()
        self.see("#bridges .tag", "connecting")
        self.wait_until("[data-label='Last error']", lambda errors: errors != ["–"])

    def test_a_retained_message_is_removed(self):
        self.start()
        for name in "/topic/kept", "/topic/stale":
            self.client.send(name, "x", {"ActiveMQ.Retain": "true"})
        self.visit("retained")
        self.press("Remove", "tr", "/topic/stale")
        self.answer("Remove")
        self.see_exactly("#retained td.head", ["/topic/kept"])

    def test_an_mqtt_session_is_deleted(self):
        self.start(args=[*ADMIN, "--listen", "mqtt://127.0.0.1:0"])
        with socket.create_connection(("127.0.0.1", self.server.port_of("mqtt"))) as device:
            device.sendall(b"\x10\x11\0\4MQTT\4\0\0\0\0\5meter")  # CONNECT, keeping the session
            self.visit("sessions")
            self.see("#sessions td.head", "connected")
        self.press("Delete", "tr", "meter")
        self.answer("Delete")
        self.see("#sessions .empty", "No MQTT client")

    def test_a_prepared_branch_is_sent_its_decision(self):
        """Preparing one takes a Java client, so the list is made up and the broker refuses."""
        self.start()
        self.visit("branches")
        branch = "{xid: '1:AB:CD', state: 'prepared', age: 5000, sends: 1, acknowledgements: 0}"
        self.alter_replies("branches", f"reply.branches = [{branch}]; reply.matched = 1")
        self.press("Roll back")
        self.answer("Roll back")
        refusal = self.admin.try_post("resolve", xid="1:AB:CD", decision="rollback")
        self.assertEqual(refusal.code, 404)
        self.see_exactly(f"{DIALOG} .problem", [json.loads(refusal.text)["error"]])


class Trouble(ConsoleCase):
    def test_a_frozen_broker_is_not_shown_as_active_however_far_one_scrolls(self):
        self.start()
        self.client.send_all("/queue/a", ["x"] * 30)
        self.resize(1280, 300)
        self.visit()
        self.see("figure", "40")
        self.server.signal(signal.SIGSTOP)
        try:
            self.see("#state", "unreachable")
            self.see("#trouble", "does not answer")
            self.assertGreater(self.page.evaluate("scrollTo(0, 9999); scrollY"), 200)
            top = self.page.evaluate("document.querySelector('#trouble').getBoundingClientRect().y")
            self.assertTrue(0 <= top < 100, top)
        finally:
            self.server.signal(signal.SIGCONT)
        self.see("#state", "active")
        self.alter_replies("broker", "reply.broker.storeFailing = true")
        self.see("#state.bad", "failing")

    def test_a_dialog_left_open_across_a_restart_closes_nobody_else(self):
        self.start()
        self.visit("connections")
        self.press("Close", "#connections")
        self.server.args = ["--admin", f"127.0.0.1:{self.admin.port}"]
        self.server.restart()
        newcomer = self.connect(self.server)
        self.assertEqual(self.admin.items("connections")[0]["id"], 1)
        self.answer("Close")
        self.see(f"{DIALOG} .problem", "nothing was closed")
        newcomer.send("/queue/a")

    def test_a_standby_says_so_in_every_view(self):
        with socket.socket() as absent_database:
            absent_database.bind(("127.0.0.1", 0))
            data = f"postgresql://127.0.0.1:{absent_database.getsockname()[1]}/millrace"
            server = self.broker(data=data, args=ADMIN, wait=False)
            self.origin = f"http://127.0.0.1:{Admin(server).port}"
            self.visit(QUEUE, "standby")
            self.see("main", "A standby has no destinations.")
            self.assertEqual(self.texts("main button"), [])
            for view in self.texts("nav a"):
                self.press(view, "nav")
                self.see_exactly("nav [aria-current]", [view])
                self.wait_until("main", lambda texts: "Loading" not in texts[0])
                self.assertNotIn("not current", self.texts("main")[0])
                self.see("#trouble", "standing by")

    def test_over_tls_an_admin_acts_and_others_are_told_why_not(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        command = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -out crt -keyout key"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        password = password_hash("pw")
        settings = f"""
            adminTls: true
            tlsCertificate: {folder}/crt
            tlsKey: {folder}/key
            users:
              root: {{password: "{password}", admin: [">"], read: [">"], write: [">"]}}
              clerk: {{password: "{password}", read: [">"]}}
        """
        server = self.broker(settings, args=ADMIN)
        address = f"127.0.0.1:{server.port_of('https')}"
        self.page.call("Security.setIgnoreCertificateErrors", ignore=True)

        for user, guess, reason in ("root", "guess", "is wrong"), ("clerk", "pw", "not an admin"):
            self.page.open_with_login(f"https://{address}/", user, guess)
            self.see("main .empty", reason)

        self.origin = f"https://root:pw@{address}"
        self.visit("destinations")
        self.press("Send…")
        self.type("[name=destination]", "/queue/a")
        self.type("[name=body]", "over TLS")
        self.answer("Send")
        self.press("Name")
        self.press("/queue/a")
        self.see("#messages", "over TLS")
        self.press("Purge")
        self.answer("Purge")
        self.see("#messages", "No messages.")
        server.wait_log("root did /api/purge")


if __name__ == "__main__":
    harness.main()
