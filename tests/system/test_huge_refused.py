"""A huge frame that never finds room is refused in the end, which takes half a minute."""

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


if __name__ == "__main__":
    harness.main()
