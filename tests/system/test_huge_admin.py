"""Huge messages pass through the admin API whole, and keep millraced within its resident bound."""

import base64
import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import harness
import huge
import stomp_wire
from admin_client import Admin
from huge import BODY, MIB, SIZE

# Its length is odd in every encoding, so pieces end at each place within its characters.
PHRASE = 'a "b" \\ é\n😀€\\u0041\x01.'
TEXT = PHRASE * (3 * MIB // len(PHRASE))


class Case(huge.TestCase):
    def start(self, **options):
        self.server = self.broker(huge.SETTINGS + "admin: 127.0.0.1:0\n", **options)
        self.admin = Admin(self.server)

    def http(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.admin.port, harness.PATIENCE)
        self.addCleanup(connection.close)
        return connection

    def fetch(self, path):
        """Asks again while the broker has no room, as the command does."""
        connection = self.http()
        while True:
            connection.request("GET", f"/api/{path}")
            reply = connection.getresponse()
            data = reply.read()
            if reply.status != 503:
                self.assertEqual(reply.status, 200, data[:200])
                return data

    def export(self, queue):
        messages, after = [], ""
        while after is not None:
            page = json.loads(self.fetch(f"export?destination={queue}{after}"))
            messages += page["messages"]
            after = page["next"] and f"&after={page['next']}"
        return messages

    def large_posts(self):
        """A function that posts on a connection whose limit has been raised."""
        connection = self.http()

        def post(action, text):
            connection.request("POST", f"/api/{action}", text, {"Content-Type": "application/json"})
            return json.loads(connection.getresponse().read())

        self.assertEqual(post("import", '{"destination": "/queue/a", "messages": []}'), {"sent": 0})
        return post


def import_of(*messages, queue="/queue/a", **options):
    return json.dumps({"destination": queue, "messages": messages}, **options).encode()


class Downloads(Case):
    def test_a_body_is_not_copied_to_be_exported_or_shown(self):
        self.start(data="none")
        self.send("/queue/a")
        (message,) = self.export("/queue/a")
        self.assertTrue(base64.b64decode(message["bodyBase64"], validate=True) == BODY)
        self.assertTrue(self.fetch(f"body?destination=/queue/a&key={message['key']}") == BODY)
        self.assert_held_once()

    def test_large_text_among_small_messages(self):
        self.start(data="none")
        bodies = ["first", TEXT, "x" * MIB, "", "last"]
        for body in bodies:
            self.send("/queue/a", body.encode())
        self.assertTrue([each["body"] for each in self.export("/queue/a")] == bodies)

    def test_text_that_escapes_would_more_than_double_is_exported_as_base64(self):
        self.start(data="none")
        self.client().send("/queue/a", "\x01a" * MIB)
        (message,) = self.export("/queue/a")
        self.assertEqual(message["format"], "text")
        self.assertTrue(base64.b64decode(message["bodyBase64"]) == b"\x01a" * MIB)

    def test_exports_of_stored_messages_wait_for_each_other(self):
        self.start()
        queues = [f"/queue/{number}" for number in range(4)]
        for queue in queues:
            self.send(queue, persistent="true")
        self.server.restart()
        self.admin = Admin(self.server)
        with ThreadPoolExecutor(len(queues)) as pool:
            for (message,) in pool.map(self.export, queues):
                self.assertTrue(base64.b64decode(message["bodyBase64"]) == BODY)
        self.assert_bounded()

    def test_moves_of_large_messages_take_turns(self):
        self.start()
        queues, body = [f"/queue/{number}" for number in range(8)], BODY[: SIZE // 2]
        for queue in queues:
            self.send(queue, body, persistent="true")
        self.server.restart()
        self.admin = Admin(self.server)

        def move(queue):
            return self.admin.post("move", destination=queue, to=queue + ".moved")

        with ThreadPoolExecutor(len(queues)) as pool:
            self.assertEqual([job["done"] for job in pool.map(move, queues)], [1] * len(queues))
        self.assert_bounded()

    def stalled_download(self):
        self.start(data="none")
        self.send("/queue/a")
        reader = socket.create_connection(("127.0.0.1", self.admin.port), harness.PATIENCE)
        self.addCleanup(reader.close)
        reader.sendall(b"GET /api/export?destination=/queue/a HTTP/1.1\r\nHost: localhost\r\n\r\n")
        self.assertIn(b" 200 ", reader.recv(100))
        return reader

    def test_a_download_counts_until_its_reader_leaves(self):
        reader = self.stalled_download()
        self.admin.post("purge", destination="/queue/a")
        self.assertGreater(self.admin.items("broker")["memoryUsed"], SIZE)
        reader.close()
        harness.eventually(lambda: self.admin.items("broker")["memoryUsed"] < MIB, "a refund")

    def test_a_stalled_download_does_not_hold_up_a_stop(self):
        self.stalled_download()
        self.server.restart()
        self.assert_served(self.client())

    def test_a_listing_of_large_bodies_comes_in_short_pages(self):
        self.start(data="none")
        self.client().send_all("/queue/a", ["x" * 70_000] * 100)
        page = self.admin.get("browse?destination=/queue/a&limit=1000&bodyLimit=65536")
        self.assertEqual(len(page["messages"]), 16)
        self.assertIsNotNone(page["next"])


class Paged(Case):
    """A body that is read back in parts comes whole, and in its place among small ones."""

    BODIES = (b"first", BODY[: 9 * MIB], b"between", BODY[-9 * MIB :], b"last")

    def store(self, **headers):
        self.start()
        for body in self.BODIES:
            self.send("/queue/a", body, persistent="true", **headers)
        self.server.restart()
        self.admin = Admin(self.server)

    def assert_holds_all(self, queue, **headers):
        messages = self.client().subscribe(queue, headers=headers).take(len(self.BODIES))
        self.assertTrue(tuple(message.body for message in messages) == self.BODIES)

    def test_browsing(self):
        self.store()
        self.assert_holds_all("/queue/a", browser="true")

    def test_moving(self):
        self.store()
        job = self.admin.post("move", destination="/queue/a", to="/queue/b")
        self.assertEqual(job["done"], len(self.BODIES))
        self.assert_holds_all("/queue/b")

    def test_expiry(self):
        self.store(expires=stomp_wire.now_ms() + 2000)
        self.assert_holds_all("/queue/ActiveMQ.DLQ")


class Uploads(Case):
    def received(self, count=1):
        return [each.body for each in self.client().subscribe("/queue/a").take(count)]

    def test_imports_take_turns_and_hold_a_body_once(self):
        self.start()
        digits = base64.b64encode(BODY).decode()

        def upload(number):
            text = import_of({"bodyBase64": digits}, queue=f"/queue/{number}")
            # The second comes in chunks, with no length.
            pieces = (text[at : at + 50_000] for at in range(0, len(text), 50_000))
            return self.large_posts()("import", pieces if number == 1 else text)

        self.assertEqual(upload(0), {"sent": 1})
        self.assert_peak_below(self.server, len(digits) + 24 * MIB)
        with ThreadPoolExecutor(3) as pool:
            self.assertEqual(list(pool.map(upload, [1, 2, 3])), [{"sent": 1}] * 3)
        for number in range(4):
            consumer = self.client().subscribe(f"/queue/{number}")
            self.assertTrue(consumer.message().body == BODY)
        self.assert_bounded()

    def test_a_sender_that_leaves_gives_up_its_turn(self):
        self.start(data="none")
        connection = self.http()
        connection.request("POST", "/api/import", import_of(), {"Content-Type": "application/json"})
        connection.getresponse().read()
        connection.request("POST", "/api/import", BODY, {"Content-Length": SIZE + 1})
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(self.large_posts(), "import", import_of({"body": TEXT}))
            self.assertEqual(self.admin.post("send", destination="/queue/b", body="x"), {"sent": 1})
            connection.close()
            self.assertEqual(answer.result(), {"sent": 1})

    def test_large_text_arrives_unchanged_however_it_is_escaped(self):
        self.start(data="none")
        post, text = self.large_posts(), TEXT + "\0"
        for escapes in True, False:
            request = import_of({"body": text}, ensure_ascii=escapes, indent=1)
            self.assertEqual(post("import", request), {"sent": 1})
        post("send", json.dumps({"body": text, "destination": "/queue/a"}))
        self.assertTrue(self.received(3) == [text.encode()] * 3)

    def test_a_large_body_goes_to_its_own_message(self):
        self.start(data="none")
        post, large = self.large_posts(), "x" * 3 * MIB
        messages = [{"body": '"},{"body":'}, {"body": large, "priority": 4}, {"body": "last"}]
        self.assertEqual(post("import", import_of(*messages)), {"sent": 2})
        self.assertEqual(post("import", import_of(*messages[2:])), {"sent": 1})
        post("import", import_of({"properties": {"body": large}, "body": "small"}))
        found = self.export("/queue/a")
        self.assertTrue([m["body"] for m in found] == [m["body"] for m in messages] + ["small"])
        self.assertTrue(found[3]["properties"] == {"body": large})

    def test_only_one_step_of_a_long_list_is_parsed(self):
        self.start(data="none")
        request = import_of(*[{"body": ""}] * 1_000_000)
        self.assertEqual(self.large_posts()("import", request), {"sent": 512})
        self.assert_peak_below(self.server, len(request) + 24 * MIB)

    def test_a_malformed_request_is_refused_by_its_cause(self):
        self.start(data="none")
        post, large = self.large_posts(), b"x" * 3 * MIB
        start = b'{"destination": "/queue/a", "messages": [{'
        for rest, cause in [
            (b'"body": "' + large + b'\\q"}]}', "invalid escape"),
            (b'"body": "' + large + b'\\ud83d"}]}', "invalid Unicode"),
            (b'"body": "' + large + b'\xff"}]}', "unable to decode"),
            (b'"body": "' + large, "premature end"),
            (b'"body": "' + large + b'"}, {"body": ""}', "no end"),
            (b'"body": "' + large + b'", "body": ""}]}', "duplicate"),
            (b'"bodyBase64": "' + large + b'!!!!"}]}', "must be base64"),
            (b'"body": "", "properties": {"p": "' + large * 6 + b'"}}]}', "memoryLimit"),
        ]:
            with self.subTest(cause):
                self.assertIn(cause, post("import", start + rest)["error"])
        self.assertEqual(self.export("/queue/a"), [])


if __name__ == "__main__":
    harness.main()
