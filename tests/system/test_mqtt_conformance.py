"""What MQTT requires holds whichever thread delivers, and with no store."""

from concurrent.futures import ThreadPoolExecutor

import harness
import mqtt_cases
import mqtt_suite
import mqtt_wire

MQTT = "mqtt://127.0.0.1:0"
BROKERS = {
    "pooled": {"listen": [MQTT]},
    "inline by the listener": {
        "listen": [MQTT + "?mqttDispatchAsync=false"],
        "settings": "transportThreads: 2",
    },
    "inline by the destination, with no store": {
        "listen": [MQTT],
        "settings": "destinations: {topic.>: {optimizedDispatch: true}}",
        "data": "none",
    },
}
CASES = [
    (case, version)
    for suite in (mqtt_suite.case, mqtt_cases.case)
    for case, versions in suite.cases.items()
    for version in versions
]


class Conformance(harness.TestCase):
    def test_every_case_in_each_mode(self):
        for name, options in BROKERS.items():
            port = self.broker(**options).port_of("mqtt")
            # The cases mostly wait, so all run at once.
            with self.subTest(name), ThreadPoolExecutor(len(CASES)) as pool:
                runs = [pool.submit(mqtt_wire.Suite.attempt, case, port, v) for case, v in CASES]
                failures = [failure for run in runs if (failure := run.result())]
                self.assertFalse(failures, "\n".join(["", *failures]))


if __name__ == "__main__":
    harness.main()
