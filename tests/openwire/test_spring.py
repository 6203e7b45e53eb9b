"""Runs the Spring applications in spring/ while their brokers, and they, are killed."""

import itertools
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "system"))

import harness  # noqa: E402
import java  # noqa: E402
import postgres  # noqa: E402
from admin_client import ADMIN, Admin  # noqa: E402

SPRING = ("aop", "beans", "context", "core", "expression", "jms", "messaging", "transaction")
JARS = [f"spring3-{part}" for part in SPRING] + ["commons-logging", "btm", "geronimo-jta-1.2-spec"]
BATCH = 60  # orders that are placed before each fault
STEP = 25  # how many the application takes before that fault


class Application:
    def __init__(self, command, folder):
        self.orders = []
        self._errors = tempfile.TemporaryFile("w+")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self.process = subprocess.Popen(command, cwd=folder, text=True, **pipes)
        self._reader = threading.Thread(target=lambda: self.orders.extend(self.process.stdout))
        self._reader.start()

    def await_count(self, goal):
        harness.eventually(lambda: len(self.orders) >= goal or self.process.poll(), "more orders")
        if self.process.poll():
            self._errors.seek(0)
            raise AssertionError(f"the application has ended:\n{self._errors.read()}")

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._reader.join()
        for file in (self.process.stdin, self.process.stdout, self._errors):
            file.close()


class Spring(harness.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = cls.enterClassContext(tempfile.TemporaryDirectory(prefix="millrace-spring-"))
        cls.java = java.build(sorted(HERE.glob("spring/*.java")), cls.folder, JARS)

    def setUp(self):
        self.orders = []

    def steady_broker(self):
        """One that keeps its OpenWire port through restarts, and a URI for it."""
        uri = f"tcp://127.0.0.1:{self.enterContext(postgres.reserved_port())}"
        broker = self.broker("", [harness.STOMP, uri], args=ADMIN)
        return broker, f"failover:({uri})?maxReconnectDelay=100"

    def launch(self, *words):
        application = Application([*self.java, *words], self.folder)
        self.addCleanup(application.kill)
        return application

    def place(self, broker, orders):
        client = self.connect(broker)
        client.send_all("/queue/orders", orders, {"persistent": "true"})
        client.disconnect()

    def keep_busy(self, application, broker):
        """Returns with the application in the middle of more orders."""
        goal = len(application.orders) + STEP
        batch = [f"order-{len(self.orders) + number}" for number in range(BATCH)]
        self.orders += batch
        self.place(broker, batch)
        application.await_count(goal)

    def messages(self, broker, queue):
        client = self.connect(broker)
        client.send(queue, "end")
        client.subscribe(queue)
        messages = iter(client.message, None)
        return list(itertools.takewhile(lambda message: message.body != b"end", messages))

    def drain(self, broker, queue):
        return [message.body.decode() for message in self.messages(broker, queue)]

    def await_all_taken(self, broker):
        """Gives up only if the application stops taking orders."""
        admin = Admin(broker)

        def left():
            figures = admin.named("destinations", "/queue/orders")
            return figures["depth"] + figures["inFlight"]

        while count := left():
            state = [admin.items(part) for part in ("branches", "consumers")]
            harness.eventually(lambda c=count: left() < c, f"{count} orders, with {state}")

    def test_local_transactions_through_failover(self):
        broker, uri = self.steady_broker()
        # The client's own check would hide a repeat, and can reject an order that was rolled back.
        shop = self.launch("Shop", uri + "&jms.checkForDuplicates=false")
        for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
            self.keep_busy(shop, broker)
            broker.restart(number)
        self.place(broker, ["poison"])
        self.await_all_taken(broker)
        self.assertCountEqual(self.drain(broker, "/queue/invoices"), self.orders)
        self.assertCountEqual(self.drain(broker, "/queue/ledger"), self.orders)
        failed = self.drain(broker, "/queue/ActiveMQ.DLQ")
        self.assertEqual(failed, ["poison"])

        customer = self.connect(broker).subscribe("/temp-queue/answers")
        customer.send("/queue/quotes", "tea", {"reply-to": "/temp-queue/answers"})
        customer.gets(["tea costs 3"])
        shop.process.stdin.close()
        self.assertEqual(shop.process.wait(harness.PATIENCE), 0)

    def test_two_phase_commits_between_two_brokers(self):
        (source, from_uri), (target, to_uri) = self.steady_broker(), self.steady_broker()
        command = "Courier", from_uri + "&jms.prefetchPolicy.all=1", to_uri
        courier = self.launch(*command)
        for victim in (source, target, None, target, source, None):
            self.keep_busy(courier, source)
            if victim:
                victim.restart(signal.SIGKILL)
            else:
                courier.kill()
                courier = self.launch(*command)
        self.await_all_taken(source)
        for broker in (source, target):
            harness.eventually(lambda b=broker: not Admin(b).items("branches"), "the recovery")
        self.assertCountEqual(self.drain(target, "/queue/invoices"), self.orders)


if __name__ == "__main__":
    harness.main()
