"""What ActiveMQ's STOMP users rely on holds whichever thread delivers."""

import harness
import stomp_suite

INLINE = """
destinations:
  queue.>:
    optimizedDispatch: true
  topic.>:
    optimizedDispatch: true
"""


class Conformance(harness.TestCase):
    def test_with_default_settings(self):
        self.run_suite(stomp_suite.case, self.broker())

    def test_with_optimized_dispatch_everywhere(self):
        self.run_suite(stomp_suite.case, self.broker(INLINE))


if __name__ == "__main__":
    harness.main()
