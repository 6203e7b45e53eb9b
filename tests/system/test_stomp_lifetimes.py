"""Which destinations go when nobody uses them, and which stay to collect."""

import harness
from stomp_wire import PERSISTENT

DECLARED = "/queue/Consumer.declared.VirtualTopic.orders"
SUBSCRIBED = "/queue/Consumer.subscribed.VirtualTopic.orders"
TOPIC = "/topic/VirtualTopic.orders"
SETTINGS = """
idleDestinationTimeout: 50ms
maxDestinations: 10
destinations:
  queue.Consumer.declared.VirtualTopic.orders: {}
"""


class Lifetimes(harness.TestCase):
    def invent_names(self, client):
        """More than maxDestinations can hold, so that this ends only if idle ones are removed."""

        def accepted(name):
            client.post("SUBSCRIBE", {"destination": name, "id": "invented", "receipt": "r"})
            answer = client.read()
            if answer.command == "ERROR":
                self.assertIn("maxDestinations", answer.headers["message"])
                return False
            client.unsubscribe("invented")
            return True

        for number in range(12):
            for name in (f"/queue/invented.{number}", f"/topic/invented.{number}"):
                harness.eventually(lambda name=name: accepted(name), "an idle destination to go")
            client.send(name, "unheard")

    def test_only_what_is_empty_unused_and_undeclared_goes(self):
        broker = self.broker(SETTINGS)
        client, waiting = self.connect(broker), self.connect(broker).subscribe("/queue/awaited")
        client.send("/queue/filled", "kept")
        client.subscribe(SUBSCRIBED).unsubscribe()
        self.invent_names(self.connect(broker))

        client.send("/queue/awaited", "awaited")
        self.assertEqual(waiting.message().body, b"awaited")
        client.send(TOPIC, "order")
        client.subscribe(f"/queue/filled,{DECLARED},{SUBSCRIBED}")
        client.gets(["kept", "order", "order"], ordered=False)

    def test_empty_consumer_queues_collect_after_a_kill(self):
        broker = self.broker(SETTINGS)
        self.connect(broker).subscribe(SUBSCRIBED).disconnect()
        broker.kill()
        client = self.connect(broker.start())
        self.invent_names(client)
        client.send(TOPIC, "order", PERSISTENT)
        client.subscribe(f"{DECLARED},{SUBSCRIBED}").gets(["order", "order"])


if __name__ == "__main__":
    harness.main()
