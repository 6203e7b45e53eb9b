"""What happens in the end to a huge frame that finds no room, which takes up to half a minute."""

import contextlib

import harness
import huge
import stomp_wire


class Refused(huge.TestCase):
    def test_the_refusal_names_the_limit_and_costs_no_other_message(self):
        self.start(data="none")
        self.fill()
        self.send("/queue/first")
        with contextlib.suppress(OSError, stomp_wire.Failure):
            self.send("/queue/second")
        self.server.wait_log("has waited 30 s for room within the broker's memoryLimit")
        self.assertTrue(self.client().subscribe("/queue/first").message().body == huge.BODY)
        self.assert_bounded()

    def test_subscribers_that_do_not_read_make_room_for_it_and_a_queues_consumer_stays(self):
        self.start(data="none")
        body = huge.BODY[: 10 * huge.MIB]
        consumer = self.client().subscribe("/queue/a", "client")
        self.send("/queue/a", body)
        for number in range(8):
            self.client().subscribe(f"/topic/{number}")
            self.send(f"/topic/{number}", body)
        self.server.wait_log("connections that do not read hold half of the broker's memoryLimit")
        consumer.ack(consumer.message())
        self.assert_peak_below(self.server, huge.LIMIT + huge.LIMIT // 4 + len(body))


if __name__ == "__main__":
    harness.main()
