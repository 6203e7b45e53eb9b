"""Kills either end of a bridge and cuts its link, at random and under load.

BRIDGE_SEED and BRIDGE_FAULTS choose another or a longer run.
"""

import os
import random
import time

import bridging
import harness
from admin_client import Admin
from bridging import Producer, await_progress

SEED = int(os.environ.get("BRIDGE_SEED", "1"))
FAULTS = int(os.environ.get("BRIDGE_FAULTS", "16"))


class Kills(bridging.TestCase):
    def test_each_message_arrives_once_and_in_order(self):
        chance = random.Random(SEED)
        up = ["/queue/up.a", "/queue/up.b", "/topic/VirtualTopic.up"]
        down = ["/queue/down.a", "/queue/down.b", "/topic/VirtualTopic.down"]
        link = self.wan(round_trip=0.01)
        hub = self.node(destinations={"queue.Consumer.c.VirtualTopic.up": {}})
        bridge = {
            "remote": f"{link.uri}?maxReconnectDelay=50ms",
            "push": ["queue.up.>", "topic.VirtualTopic.up"],
            "pull": ["queue.down.*", "topic.VirtualTopic.down"],
        }
        edge = self.node(
            bridges={"b": bridge}, destinations={"queue.Consumer.c.VirtualTopic.down": {}}
        )
        link.connect(hub.port)
        harness.eventually(lambda: len(Admin(hub).items("consumers")) == 2, "the pulls")
        producers = {edge: Producer(edge, up), hub: Producer(hub, down)}
        for producer in producers.values():
            self.addCleanup(producer.finish)

        for _ in range(FAULTS):
            await_progress(edge)
            time.sleep(chance.uniform(0, 0.05))  # chooses the moment of the fault
            fault = chance.choice([edge, hub, "cut", "silent cut"])
            if fault in producers:
                fault.kill()
                producers[fault].port = fault.start().port
            else:
                link.cut(silently=fault == "silent cut")
            link.connect(hub.port)

        with self.subTest(seed=SEED):
            self.assert_once_and_in_order(producers[edge], edge, hub)
            self.assert_once_and_in_order(producers[hub], hub, edge)


if __name__ == "__main__":
    harness.main()
