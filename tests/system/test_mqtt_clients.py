"""Two widely used MQTT clients, unchanged, each run a plant's traffic."""

import queue
import subprocess

import harness
import mqtt_harness
from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

FIRMWARE = bytes(range(256)) * 2000


def properties(kind, **values):
    made = Properties(kind)
    for name, value in values.items():
        setattr(made, name, value)
    return made


class Application:
    """A connection of python3-paho-mqtt, with its callbacks turned into things to wait for."""

    def __init__(self, port, name, version, will=None):
        self.messages, self.answers = queue.Queue(), queue.Queue()
        options = {"client_id": name, "protocol": version}
        if hasattr(paho, "CallbackAPIVersion"):  # since version 2
            options["callback_api_version"] = paho.CallbackAPIVersion.VERSION1
        kept = {}
        if version == paho.MQTTv5:
            expiry = properties(PacketTypes.CONNECT, SessionExpiryInterval=600)
            kept = {"clean_start": False, "properties": expiry}
        else:
            options["clean_session"] = False
        self.client = paho.Client(**options)
        self.client.on_message = lambda _client, _data, message: self.messages.put(message)
        self.client.on_connect = self.client.on_subscribe = self.client.on_publish = self._answer
        if will:
            self.client.will_set(*will, qos=1, retain=True)
        self.client.connect("127.0.0.1", port, **kept)
        self.client.loop_start()
        self.session_present = self.answers.get(timeout=harness.PATIENCE)["session present"]

    def _answer(self, _client, _data, first, *_rest):
        self.answers.put(first)

    def call(self, method, *arguments, **options):
        getattr(self.client, method)(*arguments, **options)
        self.answers.get(timeout=harness.PATIENCE)

    def message(self):
        return self.messages.get(timeout=harness.PATIENCE)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class Clients(mqtt_harness.TestCase):
    def setUp(self):
        self.port = self.start().port_of("mqtt")

    def application(self, *arguments, **options):
        application = Application(self.port, *arguments, **options)
        self.addCleanup(application.close)
        return application

    def test_paho_collects_readings_while_away_and_sees_a_sensor_fail(self):
        for version in (paho.MQTTv31, paho.MQTTv311, paho.MQTTv5):
            plant = f"plant{version}"
            collector = self.application(f"{plant}-collector", version)
            collector.call("subscribe", f"{plant}/+/reading", 2)
            collector.close()

            sensor = self.application(plant, version, will=(f"{plant}/7/status", "offline"))
            sensor.call("publish", f"{plant}/7/status", "online", qos=1, retain=True)
            readings = [str(number).encode() for number in range(30)] + [FIRMWARE]
            for reading in readings:
                sensor.call("publish", f"{plant}/7/reading", reading, qos=2)

            collector = self.application(f"{plant}-collector", version)
            self.assertEqual(collector.session_present, version != paho.MQTTv31)
            self.assertEqual([collector.message().payload for _ in readings], readings)
            collector.call("subscribe", f"{plant}/+/status", 1)
            status = collector.message()
            self.assertEqual((status.payload, status.retain), (b"online", True))
            sensor.client.on_disconnect = lambda client, *_: client.disconnect()  # no reconnect
            self.device(plant)
            self.assertEqual(collector.message().payload, b"offline")

    def test_paho_asks_a_shared_service(self):
        service, asker = (self.application(name, paho.MQTTv5) for name in ("service", "asker"))
        service.call("subscribe", "$share/workers/price", 1)
        asker.call("subscribe", "answers/asker", 1)
        question = {"ResponseTopic": "answers/asker", "CorrelationData": b"\0\1"}
        question["UserProperty"] = [("currency", "EUR")]
        asker.call(
            "publish", "price", "bolt", 1, False, properties(PacketTypes.PUBLISH, **question)
        )

        asked = service.message().properties
        self.assertEqual(asked.UserProperty, [("currency", "EUR")])
        reply = properties(PacketTypes.PUBLISH, CorrelationData=asked.CorrelationData)
        service.call("publish", asked.ResponseTopic, "0.12", 1, False, reply)
        answer = asker.message()
        self.assertEqual((answer.payload, answer.properties.CorrelationData), (b"0.12", b"\0\1"))

    def mosquitto(self, program, *arguments, text=None):
        command = [f"mosquitto_{program}", "-h", "127.0.0.1", "-p", str(self.port), *arguments]
        options = {"capture_output": True, "text": True, "timeout": harness.PATIENCE}
        done = subprocess.run(command, input=text, **options)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        return done.stdout.splitlines()

    def test_mosquitto_clients_log_a_line_with_its_settings(self):
        for version in ("31", "311", "5"):
            line = f"plant/{version}"
            logger = ["-V", version, "-c", "-i", f"log{version}", "-q", "2", "-t", f"{line}/count"]
            self.mosquitto("sub", *logger, "-E")
            publisher = ["-V", version, "-q", "2"]
            self.mosquitto("pub", *publisher, "-t", f"{line}/count", "-l", text="1\n2\n3\n")
            self.assertEqual(self.mosquitto("sub", *logger, "-C", "3"), ["1", "2", "3"])

            self.mosquitto("pub", *publisher, "-t", f"{line}/speed", "-r", "-m", "fast")
            seen = self.mosquitto("sub", "-V", version, "-t", f"{line}/#", "-C", "1", "-v")
            self.assertEqual(seen, [f"{line}/speed fast"])

    def test_mosquitto_clients_pass_properties(self):
        extras = ["-D", "publish", "user-property", "unit", "bar", "-D", "publish", "content-type"]
        self.mosquitto("pub", "-V", "5", "-q", "1", "-r", "-t", "a", "-m", "3", *extras, "text/x")
        seen = self.mosquitto("sub", "-V", "5", "-t", "a", "-C", "1", "-F", "%p %P %C %r")
        self.assertEqual(seen, ["3 unit:bar text/x 1"])


if __name__ == "__main__":
    harness.main()
