"""A bridge between two standby pairs on PostgreSQL, through a takeover on each side."""

import json

import bridging
import harness
import postgres
from admin_client import ADMIN
from bridging import Producer, await_progress, status


class Pairs(bridging.TestCase):
    def pair(self, database, **settings):
        """The active member, and then the standby."""
        members = []
        for awaited in (r"\bready$", "standing by"):
            listen = [f"stomp://127.0.0.1:{self.enterContext(postgres.reserved_port())}"]
            options = {"data": database.uri, "args": ADMIN, "listen": listen, "wait": False}
            members.append(self.broker(json.dumps(settings), **options))
            members[-1].wait_log(awaited)
        return members

    def test_a_takeover_loses_and_repeats_nothing(self):
        database = self.enterContext(postgres.Server())
        west = self.pair(database, brokerName="west")
        remote = f"failover:({west[0].listen[0]},{west[1].listen[0]})?maxReconnectDelay=100ms"
        bridge = {"remote": remote, "push": "queue.up", "pull": "queue.down"}
        east = self.pair(database, brokerName="east", bridges={"b": bridge})
        self.assertIsNone(status(east[1]))
        up, down = Producer(east[0], ["/queue/up"]), Producer(west[0], ["/queue/down"])
        for producer in (up, down):
            self.addCleanup(producer.finish)
        self.connect(west[0]).send("/topic/state", "kept", {"ActiveMQ.Retain": "true"})

        for (active, standby), producer in ((west, down), (east, up)):
            await_progress(east[0])
            active.kill()
            producer.port = standby.wait_ready().port
        await_progress(east[1])

        self.assert_once_and_in_order(up, east[1], west[1])
        self.assert_once_and_in_order(down, west[1], east[1])
        self.assertEqual(self.connect(west[1]).subscribe("/topic/state").message().body, b"kept")


if __name__ == "__main__":
    harness.main()
