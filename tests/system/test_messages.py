"""Finds, moves, exports and otherwise mends messages through the API, as an operator would."""

import base64
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import harness
from admin_client import ADMIN, Admin, basic, password_hash
from stomp_wire import numbers

A, B, DEAD = "/queue/a", "/queue/b", "/queue/ActiveMQ.DLQ"
KEPT = {"persistent": "true"}
LATER = {"AMQ_SCHEDULED_DELAY": "3600000"}
AS_JSON = {"Content-Type": "application/json"}
DESK = {"clientId": "ann", "durableName": "desk"}
PAGED = 'destinations:\n  "queue.>": {memoryLimit: 20KiB}\n'
SMALL_B = "destinations:\n  queue.b: {memoryLimit: 20KiB, sendTimeout: %s}\n"


class MessagesCase(harness.TestCase):
    def serve(self, settings="", **options):
        self.server = self.broker(settings, args=ADMIN, **options)
        self.attach()

    def attach(self):
        self.admin, self.client = Admin(self.server), self.connect(self.server)

    def restart(self, number=signal.SIGKILL):
        self.server.restart(number)
        self.attach()

    def listed(self, destination=None, path="browse", **query):
        query = {"limit": 1000} | query | ({"destination": destination} if destination else {})
        messages = []
        while True:
            page = self.admin.get(f"{path}?{urlencode(query)}")
            messages += page["messages"]
            if not page["next"]:
                return messages
            query["after"] = page["next"]

    def bodies(self, *source, **query):
        return [message["body"] for message in self.listed(*source, **query)]

    def fill(self, count, destination=A):
        for first in range(0, count, 400):
            some = range(first, min(first + 400, count))
            batch = [{"body": str(n), "properties": {"n": n}} for n in some]
            while batch:
                sent = self.admin.post("import", destination=destination, messages=batch)["sent"]
                batch = batch[sent:]

    def act(self, action, destination=A, **arguments):
        job = self.admin.post(action, destination=destination, **arguments)
        self.assertEqual(job["state"], "done")
        return job["done"], job["skipped"]

    def start(self, action, **arguments):
        reply = self.admin.try_post(action, background=True, **arguments)
        self.assertEqual(reply.code, 202, reply.text)
        return json.loads(reply.text)["job"]

    def await_job(self, number, condition):
        found = {}

        def reached():
            (job,) = self.admin.get(f"jobs?job={number}")["jobs"]
            found.update(job)
            return condition(job)

        harness.eventually(reached, f"job {number}")
        return found

    def subscribe_desk(self):
        desk = self.connect(self.server, headers={"client-id": "ann"})
        return desk.subscribe(
            "/topic/t", "client-individual", {"activemq.subscriptionName": "desk"}
        )

    def hold_one(self):
        holder = self.connect(self.server)
        holder.subscribe(A, "client-individual", {"activemq.prefetchSize": "1"})
        return holder, holder.message()


class Listing(MessagesCase):
    def test_pages_cover_every_state_of_a_paged_queue(self):
        self.serve(PAGED)
        self.client.send_all(A, ["later"] * 3, KEPT | LATER)
        self.fill(700)
        self.hold_one()
        self.assertGreater(self.admin.named("destinations", A)["paged"], 0)
        for limit in (7, 1000):
            messages = self.listed(A, limit=limit)
            self.assertEqual([m["body"] for m in messages], numbers(700) + ["later"] * 3)
            self.assertEqual(
                [m["state"] for m in messages], ["inFlight"] + ["ready"] * 699 + ["delayed"] * 3
            )
        self.assertAlmostEqual(messages[-1]["due"] - messages[-1]["timestamp"], 3600000, delta=5000)
        self.assertEqual(self.bodies(A, selector="n = 0 OR n = 698"), ["0", "698"])
        self.assertEqual(self.bodies(A, state="inFlight"), ["0"])
        self.assertEqual(self.bodies(A, state="delayed"), ["later"] * 3)
        self.assertEqual(self.bodies(A, state="ready"), numbers(1, 700))
        for message in (messages[0], messages[600], messages[-1]):
            self.assertEqual(self.bodies(A, key=message["key"]), [message["body"]])
            self.assertEqual(self.bodies(A, id=message["id"]), [message["body"]])

    def test_a_body_is_downloaded_whole(self):
        self.serve()
        body = "<script>é" * 20000
        self.client.send(A, body)
        (message,) = self.listed(A)
        self.assertTrue(message["truncated"])
        reply = self.admin.request("GET", f"/api/body?destination={A}&key={message['key']}")
        self.assertEqual(reply.text, body)
        self.assertEqual(reply.headers["Content-Disposition"], "attachment")
        self.assertEqual(self.admin.code(f"/api/body?destination={A}&key=0-1"), 404)

    def test_an_export_is_imported_whole(self):
        self.serve()
        binary = base64.b64encode(bytes(range(256))).decode()
        typed = {
            "null": None,
            "boolean": True,
            "byte": -128,
            "char": 0xD800,
            "short": 300,
            "int": -5,
            "long": 2**63 - 1,
            "float": "0.1",
            "double": "0.30000000000000004",
            "string": {"base64": binary},
            "untyped": "é\n",
            "bytes": binary,
        }
        first = {
            "id": "mine",
            "timestamp": 1234,
            "persistent": False,
            "priority": 9,
            "headers": {
                "correlationId": {"base64": binary},
                "replyTo": "/queue/r",
                "type": "t",
                "groupId": "g",
                "groupSequence": -1,
                "expires": 4102444800000,
            },
            "properties": typed,
            "propertyTypes": {name: name for name in typed},
            "format": "object",
            "compressed": True,
            "nativeBase64": "AAE=",
            "bodyBase64": binary,
        }
        others = [{"body": ""}, {"body": None, "format": "none"}, {"body": "x", "delay": 3600000}]
        self.admin.post("import", destination=A, messages=[first, *others])
        exported = self.listed(A, "export")
        self.assertEqual({name: exported[0][name] for name in first}, first)
        self.assertEqual(self.admin.post("import", destination=B, messages=exported), {"sent": 4})
        again = self.listed(B, "export")
        self.assertAlmostEqual(again[3]["due"], exported[3]["due"], delta=5000)
        place = {"key": 0, "destination": 0, "due": 0}
        self.assertEqual([m | place for m in again], [m | place for m in exported])
        self.assertNotIn("mine", self.server.log)

    def test_mistakes_are_named_and_change_nothing(self):
        self.serve()
        self.fill(1)
        for action, arguments, code, words in [
            ("move", {}, 400, "as to"),
            ("move", {"to": "/queue/>"}, 400, "one queue or topic"),
            ("move", {"to": "/queue/b,/queue/c"}, 400, "one queue or topic"),
            ("move", {"to": "/topic/ActiveMQ.Advisory.Queue"}, 400, "only the broker sends"),
            ("copy", {"to": "/topic/ActiveMQ.Scheduler.Management"}, 400, "holds no messages"),
            ("move", {"to": "/topic/unread"}, 400, "has no subscriber"),
            ("move", {"to": B, "ids": []}, 400, "one or more"),
            ("move", {"to": B, "keys": ["x"]}, 400, "not the key"),
            ("move", {"to": B, "selector": "("}, 400, "selector"),
            ("move", {"to": B, "state": "inFlight"}, 400, "stays with its consumer"),
            ("move", {"to": B, "destination": "/queue/none"}, 404, "no destination"),
            ("move", {"to": B} | DESK, 400, "clientId and a durableName"),
            ("remove", {}, 400, "choose the messages"),
            ("remove", {"selector": " "}, 400, "empty"),
            ("remove", {"limit": 0}, 400, "at least 1"),
            ("retry", {"to": B}, 400, "takes no to"),
            ("send", {}, 400, "either a body"),
            ("send", {"body": "x", "colour": 1}, 400, "no member colour"),
            ("send", {"body": "x", "priority": 10}, 400, "0 to 9"),
            ("send", {"body": "x", "truncated": True}, 400, "use an export"),
            ("send", {"bodyBase64": "a=b="}, 400, "base64"),
            ("send", {"body": "x", "headers": {"colour": "red"}}, 400, "in properties"),
            ("send", {"body": "x", "properties": {"a": []}}, 400, "a must be a string"),
        ]:
            with self.subTest(action=action, **arguments):
                body = json.dumps({"destination": A} | arguments)
                reply = self.admin.request("POST", f"/api/{action}", body, AS_JSON)
                self.assertEqual(reply.code, code, reply.text)
                self.assertIn(words, reply.text)
        self.assertEqual(self.bodies(A), ["0"])
        self.assertEqual(self.admin.code(f"/api/browse?destination={A}&after=1"), 400)

    def test_rights_hold_for_an_admin_too(self):
        rights = (
            '{password: "%s", admin: [">"], read: [queue.a, queue.r], write: [queue.a, queue.w]}'
        )
        server = self.broker(f"users:\n  root: {rights % password_hash('x')}\n", args=ADMIN)
        admin = Admin(server, basic("root", "x"))
        for name, code in [(A, 200), ("/queue/w", 200), ("/queue/r", 403)]:
            self.assertEqual(admin.try_post("send", destination=name, body="x").code, code)
        self.assertEqual(admin.code("/api/export?destination=/queue/w"), 403)
        for source, to, code in [("/queue/w", A, 403), (A, "/queue/r", 403), (A, "/queue/w", 200)]:
            self.assertEqual(admin.try_post("copy", destination=source, to=to).code, code)


class Actions(MessagesCase):
    def test_chosen_messages_are_moved_copied_and_removed_for_good(self):
        self.serve(PAGED)
        self.fill(1500)
        holder, held = self.hold_one()
        messages = self.listed(A)
        self.assertEqual(self.act("copy", to="/queue/c", selector="n < 2"), (2, 0))
        self.assertEqual(
            self.act("remove", keys=[messages[n]["key"] for n in (1499, 1, 0)]), (2, 1)
        )
        self.assertEqual(self.act("remove", ids=[messages[1497]["id"], "absent"]), (1, 0))
        self.assertEqual(self.act("move", to=B, selector="n % 2 = 0", limit=700), (700, 1))
        self.restart()
        self.assertEqual(self.bodies("/queue/c"), ["0", "1"])
        moved = self.listed(B)
        self.assertEqual([m["body"] for m in moved], numbers(2, 1402, 2))
        self.assertEqual(moved[0]["id"], messages[2]["id"])
        left = ["0", *numbers(3, 1401, 2), *numbers(1401, 1497), "1498"]
        self.client.subscribe(A).gets(left)

    def test_a_kill_leaves_each_message_in_one_place(self):
        self.serve(PAGED)
        self.fill(8000)
        for source, to in [(A, B), (B, A)]:
            job = self.start("move", destination=source, to=to)
            self.await_job(job, lambda job: job["done"] > 0)
            self.restart()
        self.assertEqual(sorted(self.bodies(A) + self.bodies(B), key=int), numbers(8000))

    def test_a_move_and_a_consumer_share_the_messages(self):
        self.serve(PAGED)
        self.fill(3000)
        self.client.subscribe(A, "client-individual", {"activemq.prefetchSize": "20"})
        consumed = self.client.take(20)  # or the move could take all before any is dispatched
        job = self.start("move", destination=A, to=B)
        for message in consumed:
            self.client.ack(message)
        self.await_job(job, lambda job: job["state"] == "done")
        self.client.unsubscribe()
        everywhere = [m.body.decode() for m in consumed] + self.bodies(A) + self.bodies(B)
        self.assertEqual(sorted(everywhere, key=int), numbers(3000))

    def test_a_scheduled_message_keeps_its_time_or_is_cancelled(self):
        self.serve()
        for destination in (A, "/topic/t"):
            self.client.send(destination, "later", KEPT | LATER)
        (before,) = self.listed(A)
        self.act("move", to=B)
        self.assertEqual(self.act("remove", "/topic/t", state="delayed"), (1, 0))
        self.restart()
        self.assertAlmostEqual(self.listed(B)[0]["due"], before["due"], delta=5000)
        self.assertFalse(
            any(d["delayed"] for d in self.admin.items("destinations") if d["name"] != B)
        )

    def test_a_subscribers_dead_letter_goes_back_to_it_alone(self):
        self.serve()
        desk = self.subscribe_desk()
        plain = self.connect(self.server).subscribe("/topic/t", "client-individual")
        gone = self.connect(self.server).subscribe("/topic/t", "client-individual")
        bystander = self.connect(self.server).subscribe("/topic/t")
        self.client.send("/topic/t", "x", KEPT)
        for subscriber in (desk, plain, gone):
            subscriber.nack(subscriber.message())
        gone.unsubscribe()
        self.admin.await_figures(DEAD, depth=3)
        letter = self.listed(DEAD)[0]["deadLetter"]
        self.assertEqual(letter | {"cause": ""}, {"origin": "/topic/t", "cause": ""} | DESK)
        self.assertEqual(self.act("retry", DEAD), (2, 1))
        self.client.send("/topic/t", "next")
        for subscriber in (desk, plain, bystander):
            first, second = subscriber.take(2)
            self.assertEqual((first.body, second.body), (b"x", b"next"))
            self.assertFalse([name for name in first.headers if name.startswith("dlq")])

    def test_a_dead_letter_is_one_only_in_its_dead_letter_queue(self):
        self.serve()
        self.fill(1)
        holder, held = self.hold_one()
        holder.nack(held)
        self.admin.await_figures(DEAD, depth=1)
        exported = self.listed(DEAD, "export")
        self.act("move", DEAD, to=B)
        self.assertNotIn("deadLetter", self.listed(B)[0])
        self.admin.post("import", destination=DEAD, messages=exported)
        self.assertEqual(self.act("retry", DEAD, ids=[exported[0]["id"]]), (1, 0))
        holder.gets(["0"])

    def test_a_durable_subscription_is_listed_purged_and_removed(self):
        self.serve()
        desk = self.subscribe_desk()
        self.assertEqual(self.admin.try_post("delete", **DESK).code, 409)
        desk.disconnect()
        self.client.send_all("/topic/t", numbers(3), KEPT)
        self.assertEqual(self.bodies(**DESK), numbers(3))
        self.assertEqual(self.admin.post("move", to=B, limit=1, **DESK)["moved"], 1)
        self.assertEqual(self.admin.post("purge", **DESK), {"purged": 2})
        self.admin.post("delete", **DESK)
        self.restart()
        self.assertEqual(self.admin.try_post("purge", **DESK).code, 404)
        self.assertEqual(self.bodies(B), ["0"])

    def test_a_paused_queue_takes_sends_and_delivers_nothing(self):
        for optimized in ("false", "true"):
            with self.subTest(optimizedDispatch=optimized):
                self.serve(f"destinations:\n  queue.a: {{optimizedDispatch: {optimized}}}\n")
                self.client.subscribe(A)
                self.admin.post("pause", destination=A)
                self.client.send_all(A, numbers(3))
                self.client.quiet()
                self.assertEqual(self.bodies(A, state="ready"), numbers(3))
                self.admin.post("resume", destination=A)
                self.client.gets(numbers(3))


class Jobs(MessagesCase):
    def test_a_failure_says_how_far_the_job_got(self):
        self.serve(SMALL_B % "0s", data="none")
        self.fill(1000)
        reply = self.admin.try_post("move", destination=A, to=B)
        job = json.loads(reply.text)
        self.assertEqual((reply.code, job["state"], job["status"]), (503, "failed", "MR_EFULL"))
        self.assertIn("memoryLimit", job["error"])
        self.assertGreater(job["done"], 0)
        self.assertEqual(self.bodies(B), numbers(job["done"]))
        self.assertEqual(self.bodies(A), numbers(job["done"], 1000))

    def test_a_retry_needs_no_room_where_its_origin_forwards_to(self):
        forwards = "  queue.a: {forwardTo: queue.b, forwardOnly: false, maximumRedeliveries: 0}\n"
        self.serve(SMALL_B % "0s" + forwards, data="none")
        self.client.send(A, "x" * 15000)
        consumer = self.connect(self.server).subscribe(A, "client-individual")
        consumer.nack(consumer.message())
        harness.eventually(lambda: self.admin.code(f"/api/browse?destination={DEAD}") == 200, "it")
        consumer.disconnect()
        self.assertEqual(self.act("retry", DEAD), (1, 0))
        self.assertEqual([len(self.bodies(queue)) for queue in (A, B, DEAD)], [1, 1, 0])

    def test_a_job_waits_for_room_and_goes_on(self):
        self.serve(SMALL_B % "1h", data="none")
        self.fill(1000)
        job = self.start("move", destination=A, to=B)
        self.await_job(job, lambda job: "waitsFor" in job)
        self.client.subscribe(B).gets(numbers(1000))
        self.assertEqual(self.await_job(job, lambda job: job["state"] == "done")["done"], 1000)

    def test_a_copy_that_waits_repeats_nothing_and_holds_up_no_other_job(self):
        self.serve(SMALL_B % "1h", data="none")
        self.fill(1000)
        job = self.start("copy", destination=A, to=B)
        self.await_job(job, lambda job: "waitsFor" in job)
        self.assertEqual(self.act("copy", to="/queue/roomy"), (1000, 0))
        self.client.subscribe(B).gets(numbers(1000))
        ended = self.await_job(job, lambda job: job["state"] == "done")
        self.assertEqual((ended["done"], ended["examined"]), (1000, 1000))

    def test_awaited_jobs_block_no_request_and_end_with_a_cancel_or_a_stop(self):
        self.serve(SMALL_B % "1h", data="none")
        self.fill(1000)
        with ThreadPoolExecutor(6) as pool:
            waits = [
                pool.submit(self.admin.try_post, "copy", destination=A, to=B) for _ in range(6)
            ]
            harness.eventually(lambda: len(self.admin.items("jobs")) == 6, "six jobs")
            self.admin.post("cancel", job=1)
            self.await_job(1, lambda job: job["state"] == "cancelled")
            self.server.stop()
            states = sorted(json.loads(wait.result().text)["state"] for wait in waits)
        self.assertEqual(states, ["cancelled"] + ["failed"] * 5)

    def test_only_the_latest_jobs_are_remembered(self):
        self.serve(data="none")
        self.fill(40)
        for _ in range(40):
            self.act("remove", limit=1)
        self.assertEqual([job["job"] for job in self.admin.items("jobs")], list(range(40, 8, -1)))
        self.assertEqual(self.admin.try_post("cancel", job=1).code, 404)


if __name__ == "__main__":
    harness.main()
