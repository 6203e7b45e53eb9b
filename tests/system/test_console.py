"""The admin listener as its real readers see it: Chromium on the console, promtool on /metrics."""

import json
import subprocess

import chromium
import harness
from admin_client import ADMIN, HOSTILE_NAMES, Admin

MARKUP = "<img src=x onerror=window.hacked=1>"


class Console(harness.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.page = chromium.Page()
        cls.addClassCleanup(cls.page.close)

    def setUp(self):
        self.server = self.broker(args=ADMIN)
        self.admin = Admin(self.server)
        self.client = self.connect(self.server, headers={"client-id": MARKUP})
        self.page.open(f"http://127.0.0.1:{self.admin.port}/")
        self.page.wait_for(f"location.port === '{self.admin.port}'")
        self.wait_for_text("#state", "active")

    def wait_for_text(self, selector, text):
        found = f"document.querySelector('{selector}')?.textContent"
        self.page.wait_for(f"{found}?.includes({json.dumps(text)})")

    def row(self, name):
        """A script that finds the destination's row, once there is one."""
        rows = "[...document.querySelectorAll('#destinations tbody tr')]"
        row = f"{rows}.find(row => row.querySelector('.name').textContent === {json.dumps(name)})"
        self.page.wait_for(f"!!{row}")
        return row

    def press(self, within, label):
        buttons = f"[...{within}.querySelectorAll('button')]"
        self.page.evaluate(f"{buttons}.find(button => button.textContent === '{label}').click()")

    def press_and_answer(self, within, label, answer):
        self.press(within, label)
        self.press("document.querySelector('#confirm[open]')", answer)

    def test_hostile_names_stay_text_and_can_be_acted_on(self):
        self.connect(self.server).subscribe(f"/topic/{MARKUP}", id=MARKUP)
        for name in HOSTILE_NAMES:
            self.client.send(name, MARKUP + name, {MARKUP: MARKUP})
        for name in HOSTILE_NAMES:
            self.press(self.row(name), "Browse")
            self.wait_for_text("#browser[open] pre", MARKUP + name)
            self.wait_for_text("#browser article", f"{MARKUP}: {MARKUP}")
            self.press("document.querySelector('#browser')", "Close")
            self.press_and_answer(self.row(name), "Purge", "Purge")
            self.admin.await_figures(name, depth=0)
        self.wait_for_text("#consumers", MARKUP)
        self.wait_for_text("#connections", MARKUP)
        self.assertEqual(self.page.evaluate("document.querySelectorAll('body img').length"), 0)
        self.assertIsNone(self.page.evaluate("window.hacked"))

    def test_the_route_follows_the_dispatch_mode(self):
        self.client.subscribe("/queue/a")
        self.wait_for_text(".route .crossed:nth-child(2)", "pool default")
        choice = f"{self.row('/queue/a')}.querySelector('select')"
        for mode, shown in ("true", "optimizedDispatch: true"), ("auto", "dispatch is cheap"):
            self.page.evaluate(f"{choice}.value = '{mode}'; {choice}.onchange(); 0")
            self.wait_for_text(".route .removed:nth-child(2)", shown)
        self.wait_for_text(".route .removed:nth-child(2)", "changes: 0")

    def test_a_pool_is_resized(self):
        self.client.send("/queue/a")
        self.wait_for_text(".pool", "default")
        self.page.evaluate("var size = document.querySelector('[name=maximumPoolSize]')")
        self.page.evaluate("size.focus(); size.select()")
        self.page.call("Input.insertText", text="12")
        self.press("size.form", "Resize")
        self.wait_for_text(".pool .gauge", "/ 12")
        self.assertEqual(self.admin.named("pools", "default")["maximumPoolSize"], 12)

    def test_dead_letters_are_replayed_only_when_confirmed(self):
        self.client.send("/queue/a", "again")
        self.client.nack(self.client.subscribe("/queue/a", "client").message())
        dead_letters = self.row("/queue/ActiveMQ.DLQ")
        self.press_and_answer(dead_letters, "Purge", "Cancel")
        self.press_and_answer(dead_letters, "Retry", "Retry")
        self.client.gets(["again"])

    def test_the_chosen_connection_is_closed(self):
        bystander = self.connect(self.server)
        self.page.wait_for("document.querySelectorAll('#connections tbody tr').length === 2")
        self.press_and_answer("document.querySelector('#connections tbody')", "Close", "Close")
        self.client.expect_close()
        bystander.send("/queue/a")

    def test_the_charts_follow_the_broker_until_it_stops(self):
        self.client.send_all("/queue/a", ["x"] * 30)
        self.wait_for_text("#depth-chart", "40")
        self.server.stop()
        self.wait_for_text("#state", "unreachable")


class Metrics(harness.TestCase):
    def test_promtool_accepts_them(self):
        server = self.broker(args=ADMIN)
        client = self.connect(server, headers={"client-id": 'a "client"'})
        client.subscribe("/topic/t", headers={"activemq.subscriptionName": "durable"})
        client.subscribe("/queue/a", headers={"activemq.dispatchAsync": "auto"}, id="auto")
        for name in HOSTILE_NAMES:
            client.send(name)
        text = Admin(server).request("GET", "/metrics").text
        check = subprocess.run(
            ["promtool", "check", "metrics"], input=text, capture_output=True, encoding="utf-8"
        )
        self.assertEqual(check.returncode, 0, check.stderr)

        lines = text.splitlines()
        series = [line.rpartition(" ")[0] for line in lines if not line.startswith("#")]
        self.assertEqual(len(series), len(set(series)))
        declared = {line.split()[2] for line in lines if line.startswith("# TYPE")}
        self.assertEqual(declared, {name.partition("{")[0] for name in series})


if __name__ == "__main__":
    harness.main()
