"""Two widely used STOMP libraries, unchanged, each run a shop's traffic on every version."""

import itertools
import queue
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import stomp

CONNECTIONS = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}
SETTINGS = "destinations: {queue.orders.>: {redeliveryStrategy: fixed, redeliveryDelay: 10ms}}"
EVERY_BYTE = bytes(range(256)) * 400


class Application(stomp.ConnectionListener):
    """A connection of python3-stomp, with its callbacks turned into things to wait for."""

    def __init__(self, port, version, **headers):
        self.version = version
        self.messages, self.answers = queue.Queue(), queue.Queue()
        self.on_message = self.messages.put
        self.on_receipt = self.on_error = self.on_connected = self.answers.put
        self.closed = threading.Event()
        self.on_disconnected = self.closed.set
        self.receipts = itertools.count()
        beats = {} if version == "1.0" else {"heartbeats": (30_000, 30_000)}
        self.stomp = CONNECTIONS[version]([("127.0.0.1", port)], auto_decode=False, **beats)
        self.stomp.set_listener("application", self)
        self.stomp.connect("guest", "guest", headers=headers)
        self.connected = self.answers.get(timeout=harness.PATIENCE)

    def attempt(self, method, *arguments, **options):
        """Calls the library, and returns the broker's RECEIPT or ERROR."""
        getattr(self.stomp, method)(*arguments, receipt=f"r{next(self.receipts)}", **options)
        return self.answers.get(timeout=harness.PATIENCE)

    def call(self, method, *arguments, **options):
        answer = self.attempt(method, *arguments, **options)
        if answer.cmd != "RECEIPT":
            raise AssertionError(f"{method} was refused: {answer.headers}")

    def settle(self, method, message, **options):
        names = {"1.0": ["message-id"], "1.1": ["message-id", "subscription"], "1.2": ["ack"]}
        self.call(method, *(message.headers[name] for name in names[self.version]), **options)

    def take(self):
        return self.messages.get(timeout=harness.PATIENCE)

    def close(self):
        if self.stomp.is_connected():
            self.stomp.disconnect()
        if not self.closed.wait(harness.PATIENCE):
            raise AssertionError("the connection stayed open")


class Clients(harness.TestCase):
    def setUp(self):
        self.port = self.broker(SETTINGS).port

    def application(self, version, **headers):
        application = Application(self.port, version, **headers)
        self.addCleanup(application.close)
        self.assertEqual(application.connected.headers["version"], version)
        return application

    def orders_are_billed_once(self, version):
        orders, invoices = f"/queue/orders.{version}", f"/queue/invoices.{version}"
        note = "gr\u00fc\u00df: 1" if version == "1.0" else "gr\u00fc\u00df: C:\\new\nline"
        shop, worker = self.application(version), self.application(version)
        shop.call("subscribe", invoices, id="invoices")
        shop.call("begin", "basket")
        for number in "012":
            options = {"transaction": "basket", "persistent": "true", "note": note}
            shop.stomp.send(orders, number, "text/plain", **options)
        shop.call("commit", "basket")

        worker.call("subscribe", orders, id="orders", ack="client-individual")
        first, _, _ = [worker.take() for _ in range(3)]
        self.assertEqual(first.headers["note"], note)
        self.assertEqual(first.headers["content-type"], "text/plain")
        worker.call("begin", "billing")
        worker.settle("ack", first, transaction="billing")
        worker.stomp.send(invoices, EVERY_BYTE, transaction="billing")
        worker.call("commit", "billing")
        self.assertEqual(shop.take().body, EVERY_BYTE)
        worker.close()

        heir = self.application(version)
        heir.call("subscribe", orders, id="orders", ack="client")
        left = [heir.take(), heir.take()]
        marks = [(order.body, order.headers.get("redelivered")) for order in left]
        self.assertEqual(marks, [(b"1", "true"), (b"2", "true")])
        if version != "1.0":
            heir.settle("nack", left[1])
            left[1] = heir.take()
            self.assertEqual((left[1].body, left[1].headers["delivery-count"]), (b"2", "3"))
        heir.settle("ack", left[1])
        heir.call("unsubscribe", id="orders")
        shop.call("send", orders, "last")
        heir.call("subscribe", orders, id="orders")
        self.assertEqual(heir.take().body, b"last")

    def a_request_is_answered(self, version):
        service, caller = self.application(version), self.application(version)
        service.call("subscribe", f"/queue/quotes.{version}", id="quotes")
        caller.call("subscribe", "/temp-queue/replies", id="replies")
        refusal = caller.attempt("send", "/queue/a", "", expires="soon")
        self.assertIn("expires", refusal.headers["message"])
        asking = {"reply-to": "/temp-queue/replies", "correlation-id": "q:1"}
        caller.call("send", f"/queue/quotes.{version}", "tea", headers=asking)
        request = service.take().headers
        answering = {"correlation-id": request["correlation-id"]}
        service.call("send", request["reply-to"], "3.50", headers=answering)
        reply = caller.take()
        self.assertEqual((reply.body, reply.headers["correlation-id"]), (b"3.50", "q:1"))

    def an_auditor_catches_up(self, version):
        def auditor():
            application = self.application(version, **{"client-id": f"auditor-{version}"})
            options = {"activemq.subscriptionName": "large", "selector": "total > 100"}
            application.call("subscribe", f"/topic/sales.{version}.>", id="s", headers=options)
            return application

        auditor().close()
        shop = self.application(version)
        for total in ("20", "100.5", "9", "300"):
            shop.call("send", f"/topic/sales.{version}.eu", total, total=total, persistent="true")
        returned = auditor()
        self.assertEqual([returned.take().body, returned.take().body], [b"100.5", b"300"])

    def test_python3_stomp(self):
        flows = (
            self.orders_are_billed_once,
            self.a_request_is_answered,
            self.an_auditor_catches_up,
        )
        for flow, version in itertools.product(flows, CONNECTIONS):
            with self.subTest(flow.__name__, version=version):
                flow(version)

    def test_ruby_stomp(self):
        def run(version):
            command = ["ruby", Path(__file__).with_name("stomp_shop.rb"), str(self.port), version]
            return subprocess.run(command, capture_output=True, text=True, timeout=harness.PATIENCE)

        with ThreadPoolExecutor(len(CONNECTIONS)) as pool:
            for version, result in zip(CONNECTIONS, pool.map(run, CONNECTIONS), strict=True):
                with self.subTest(version=version):
                    self.assertEqual(result.stdout, f"passed on {version}\n", result.stderr)


if __name__ == "__main__":
    harness.main()
