"""The console in Chromium: finding messages, and acting on them."""

import json
import tempfile
from pathlib import Path

import harness
from console_page import DIALOG, ConsoleCase

QUEUE = "destination?name=/queue/a"
DEAD_LETTERS = "destination?name=/queue/ActiveMQ.DLQ"
BODIES = "#messages .preview"
DURABLE = {"activemq.subscriptionName": "news"}


class Messages(ConsoleCase):
    def setUp(self):
        super().setUp()
        self.start()

    def bodies_in(self, destination):
        messages = self.admin.get(f"browse?destination={destination}")["messages"]
        return [message["body"] for message in messages]

    def tick(self, body):
        self.click(".tick", within="#messages tbody tr", containing=body)

    def find(self, selector):
        self.type("[name=selector]", selector)
        self.press("Find")

    def downloads(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        self.page.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=folder)

        def finished():
            return [file for file in Path(folder).iterdir() if file.suffix != ".crdownload"]

        return lambda: harness.eventually(finished, "a download")[0]

    def import_to_b(self, data):
        file = Path(self.enterContext(tempfile.TemporaryDirectory())) / "messages.jsonl"
        file.write_bytes(data)
        self.client.send("/queue/b")
        self.admin.post("purge", destination="/queue/b")
        self.visit("destination?name=/queue/b")
        self.press("Import…")
        box = self.page.call("Runtime.evaluate", expression="document.querySelector('[name=file]')")
        self.page.call(
            "DOM.setFileInputFiles", files=[str(file)], objectId=box["result"]["objectId"]
        )
        self.answer("Import")

    def test_delayed_messages_and_those_in_flight_are_listed_and_one_is_cancelled(self):
        self.client.subscribe("/queue/a", "client").send("/queue/a", "taken")
        self.client.send("/queue/a", "later", {"AMQ_SCHEDULED_DELAY": 3600000})
        self.visit(QUEUE)
        self.see_exactly("#messages .tag", ["in flight", "delayed"])
        self.assertNotIn("Retry", self.texts("main")[0])
        self.choose("[name=state]", "delayed")
        self.see_exactly(BODIES, ["later"])
        self.click("#messages button.name")
        self.answer("Cancel delivery")
        self.answer("Cancel delivery")
        self.admin.await_figures("/queue/a", delayed=0, inFlight=1)

    def test_pages_and_selectors(self):
        for i in range(60):
            self.client.send("/queue/a", f"m{i}", {"n": i})
        self.visit(QUEUE)
        self.see_exactly(BODIES, [f"m{i}" for i in range(25)])
        self.press("Next", "#messages")
        self.see_exactly(BODIES, [f"m{i}" for i in range(25, 50)])
        self.find("n = '57'")
        self.see_exactly(BODIES, ["m57"])
        self.find("n =")
        self.see("#messages .empty", "selector")

    def test_chosen_messages_are_moved_copied_and_deleted(self):
        for body, colour in ("one", "red"), ("two", "red"), ("three", "blue"), ("four", "blue"):
            self.client.send("/queue/a", body, {"colour": colour})
        self.visit(QUEUE)
        self.tick("two")
        self.press("Move…")
        self.type("[name=to]", "nowhere")
        self.answer("Move")
        self.see(f"{DIALOG} .problem", "nowhere")
        self.type("[name=to]", "/queue/b")
        self.answer("Move")
        self.see_exactly(BODIES, ["one", "three", "four"])

        self.find("colour = 'blue'")
        self.see_exactly(BODIES, ["three", "four"])
        self.press("Copy all…")
        self.type("[name=to]", "/queue/b")
        self.answer("Copy")
        self.see("#toast", "Copied 2 messages")
        self.press("Delete all")
        self.see(DIALOG, "colour = 'blue'")
        self.answer("Delete")
        self.see("#messages", "No message matches.")
        self.assertEqual(self.bodies_in("/queue/a"), ["one"])
        self.assertEqual(self.bodies_in("/queue/b"), ["two", "three", "four"])
        self.press("Jobs", "nav")
        self.see_exactly("#jobs .tag", ["done"] * 3)

    def test_a_dead_letter_shows_its_origin_and_goes_back_only_when_confirmed(self):
        self.client.send("/queue/a", "again")
        self.client.nack(self.client.subscribe("/queue/a", "client").message())
        self.visit(DEAD_LETTERS)
        self.click("#messages button.name")
        self.see(f"{DIALOG} .facts", "Failed in\n/queue/a\nCause")
        self.answer("Close")
        self.press("Purge")
        self.answer("Cancel")
        self.press("Retry all")
        self.answer("Retry")
        self.client.gets(["again"])

    def test_retry_is_offered_for_dead_letters_on_a_later_page(self):
        self.start("destinations: {queue.b: {deadLetterQueue: /queue/dead.*}}")
        for queue in "/queue/a", "/queue/dead.b":
            self.client.send_all(queue, ["by hand"] * 30)
        self.client.send("/queue/b", "again")
        self.client.nack(self.client.subscribe("/queue/b", "client").message())
        self.admin.await_figures("/queue/dead.b", depth=31)
        self.visit(QUEUE)
        self.see("#messages", "Move all")
        self.assertNotIn("Retry", self.texts("#messages")[0])
        self.visit("destination?name=/queue/dead.b")
        self.press("Retry all")
        self.answer("Retry")
        self.client.gets(["again"])

    def test_a_job_shows_its_progress_and_can_be_stopped(self):
        self.client.send("/queue/a")
        self.visit(QUEUE)
        running = "for (const job of reply.jobs ?? [reply]) job.state = 'running'"
        self.alter_replies("api/", f"if (/move|jobs/.test(url)) {running}")
        self.press("Move all…")
        self.type("[name=to]", "/queue/b")
        self.answer("Move")
        self.see(DIALOG, "Moved 1 message")
        self.answer("Stop")
        self.server.wait_log("did /api/cancel")

    def test_a_whole_body_is_shown_and_downloaded(self):
        body = "é" * 5000 + "end"
        self.client.send("/queue/a", body)
        downloaded = self.downloads()
        self.visit(QUEUE)
        self.click("#messages button.name")
        self.answer("Show all")
        self.see_exactly(f"{DIALOG} pre", [body])
        self.answer("Download")
        self.assertEqual(downloaded().read_bytes(), body.encode())

    def test_a_paused_queue_takes_a_test_message_and_delivers_it_on_resuming(self):
        self.client.subscribe("/queue/a", headers={"selector": "amount > 5"})
        self.visit(QUEUE)
        self.press("Pause")
        self.see(".title .tag", "paused")
        self.press("Send…")
        self.type("[name=body]", "two\nlines")
        self.type("[name=properties]", "amount = 7")
        self.answer("Send")
        self.admin.await_figures("/queue/a", depth=1)
        self.press("Resume")
        self.client.gets(["two\nlines"])

    def test_a_durable_subscription_is_listed_purged_and_removed(self):
        reader = self.connect(self.server, headers={"client-id": "reader"})
        reader.subscribe("/topic/t", headers=DURABLE).disconnect()
        self.client.send("/topic/t", "kept")
        self.visit("destination?name=/topic/t")
        self.press("/topic/t", "#destinations tr", "reader:news")
        self.see_exactly(BODIES, ["kept"])
        self.press("Purge")
        self.answer("Purge")
        self.see("#messages", "No messages.")
        self.press("Delete", ".title")
        self.answer("Delete")
        self.see("#toast", "Deleted reader:news")
        self.assertEqual(self.admin.get("destinations?durableName=news")["matched"], 0)

    def test_an_export_is_imported_whole(self):
        long = 2**63 - 1
        self.admin.post("send", destination="/queue/a", bodyBase64="AP8=", properties={"n": long})
        downloaded = self.downloads()
        self.visit(QUEUE)
        self.press("Export")
        file = downloaded()
        self.assertEqual(json.loads(file.read_text())["properties"], {"n": long})

        self.import_to_b(file.read_bytes())
        message = self.client.subscribe("/queue/b").message()
        self.assertEqual((message.body, message.headers["n"]), (b"\0\xff", str(long)))
        self.admin.await_figures("/queue/a", depth=1)

    def test_an_import_takes_every_line_whether_short_or_long(self):
        bodies = [str(n) for n in range(1500)] + ["é" * 500000, "x" * 70000, "last"]
        lines = "".join(json.dumps({"body": body}) + "\r\n" for body in bodies)
        self.import_to_b(lines.encode("utf-8-sig"))
        self.see("#toast", "Imported 1,503 messages")
        self.client.subscribe("/queue/b").gets(bodies)

    def test_an_import_stops_at_the_line_that_it_names(self):
        self.import_to_b(b'{"body": "one"}\n\n{"body": 2}\n{"body": "three"}\n')
        self.see(DIALOG, "Stopped at line 3, with 1 message imported: body must be a string")
        self.assertEqual(self.bodies_in("/queue/b"), ["one"])

    def test_an_import_that_is_not_utf8_is_refused(self):
        self.import_to_b('{"body": "café"}'.encode("latin-1"))
        self.see(DIALOG, "not UTF-8")
        self.assertEqual(self.bodies_in("/queue/b"), [])


if __name__ == "__main__":
    harness.main()
