"""What ActiveMQ's STOMP users rely on holds whichever thread delivers."""

from concurrent.futures import ThreadPoolExecutor

import harness
import stomp_cases_departures
import stomp_cases_policies
import stomp_suite

INLINE = """
  queue.>: {optimizedDispatch: true}
  topic.>: {optimizedDispatch: true}
"""


class Conformance(harness.TestCase):
    def test_with_pools_and_with_optimized_dispatch_everywhere(self):
        departures = stomp_cases_departures
        runs = {
            "default settings": (stomp_suite.case, ""),
            "optimizedDispatch": (stomp_suite.case, INLINE),
            "departures": (departures.case, departures.SETTINGS),
            "departures, optimizedDispatch": (departures.case, departures.SETTINGS + INLINE),
        }
        # The cases mostly wait, so all run at once.
        with ThreadPoolExecutor(len(runs)) as pool:
            outcomes = {
                name: pool.submit(
                    self.run_suite, suite, self.broker(entries and "destinations:" + entries)
                )
                for name, (suite, entries) in runs.items()
            }
        for name, outcome in outcomes.items():
            with self.subTest(name):
                outcome.result()

    def test_destination_policies(self):
        policies = stomp_cases_policies
        for name, entries in {"pooled": "", "optimizedDispatch": INLINE}.items():
            with self.subTest(name):
                self.run_suite(policies.case, self.broker(policies.SETTINGS + entries))


if __name__ == "__main__":
    harness.main()
