"""Topics that reach a broker by more than one path."""

import bridging
import harness
from admin_client import Admin
from bridging import Producer, await_status, drain, reload, uri
from stomp_wire import PERSISTENT, numbers

TOPIC, QUEUE = "/topic/VirtualTopic.t", "/queue/Consumer.c.VirtualTopic.t"
PATTERN = "topic.VirtualTopic.t"
COLLECTOR = {"queue.Consumer.c.VirtualTopic.t": {}}


class Paths(bridging.TestCase):
    def collecting(self, **settings):
        """A broker that keeps all that its topic gets in QUEUE."""
        return self.node(destinations=COLLECTOR, **settings)

    def await_rest(self, nodes, subscriptions):
        """Twice, since a message can move to a broker that has been looked at already."""

        def durables():
            rows = [row for node in nodes for row in Admin(node).items("destinations")]
            return [row for row in rows if row.get("clientId")]

        def rests():
            rows = [*durables(), *durables()]
            held = sum(row["depth"] + row["inFlight"] for row in rows)
            return len(rows) == 2 * subscriptions and held == 0

        harness.eventually(rests, "the bridges at rest")

    def test_a_ring_that_is_bridged_both_ways(self):
        for size in (3, 4):
            nodes = [self.collecting() for _ in range(size)]
            for node, following in zip(nodes, nodes[1:] + nodes[:1], strict=True):
                keys = {"remote": uri(following), "push": PATTERN, "pull": PATTERN}
                reload(node, bridges={"b": keys}, destinations=COLLECTOR)
            self.await_rest(nodes, 2 * size)
            producer = Producer(nodes[0], [TOPIC])
            harness.eventually(lambda p=producer: len(p.confirmed) >= 300, "some messages")
            producer.finish()
            self.await_rest(nodes, 2 * size)
            for node in nodes:
                got = drain(self.connect(node), QUEUE)
                self.assertEqual(got, [str(number) for number in producer.confirmed])

    def test_a_late_path_repeats_nothing_after_a_kill(self):
        """The hub remembers 2,048 messages, so it has also forgotten some by then."""
        hub, quick, late = self.collecting(memoryLimit="4MiB"), self.wan(), self.wan()
        links = {"b": quick, "late": late}
        edge = self.node(
            bridges={name: {"remote": link.uri, "push": PATTERN} for name, link in links.items()}
        )
        for link in links.values():
            link.connect(hub.port)
        for first in range(0, 3000, 500):
            self.connect(edge).send_all(TOPIC, numbers(3000)[first : first + 500], PERSISTENT)
            self.await_rest([edge], 2)
        late.cut()
        await_status(edge, "late", state="connecting")
        self.connect(edge).send_all(TOPIC, numbers(4000)[3000:], PERSISTENT)
        await_status(edge, backlog=0)

        hub.kill()
        hub = self.collecting(data=hub.data, memoryLimit="4MiB")
        quick.cut()
        late.connect(hub.port)
        self.connect(edge).send(TOPIC, "4000", PERSISTENT)
        await_status(edge, "late", backlog=0)
        self.assertEqual(drain(self.connect(hub), QUEUE), numbers(4001))


if __name__ == "__main__":
    harness.main()
