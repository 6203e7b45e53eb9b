"""MQTT among the broker's other parts: other protocols, users, limits, TLS, WebSocket."""

import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

import admin_client
import harness
import huge
import mqtt_harness
import secure_wire
from mqtt_harness import KEPT
from mqtt_wire import BOTH, NO_LOCAL, V3, Will, bodies, numbers
from unreliable_disk import UnreliableDisk

QOS = "ActiveMQ.MQTT.QoS"


class Sessions(mqtt_harness.TestCase):
    def test_a_change_of_no_local_keeps_what_waits_and_what_is_in_flight(self):
        self.start()
        for topic, options in (("kept", KEPT), ("plain", {})):
            client = self.device(topic, receive_maximum=1, **options).subscribe(topic)
            self.device().publish_all(topic, numbers(3))
            first = client.message(ack=False)
            client.subscribe(topic, 1 | NO_LOCAL).publish(topic, "skipped")
            client.subscribe(topic, 1).publish(topic, "own").subscribe(topic, 1 | NO_LOCAL)
            client.ack(first)
            self.assert_next(client, topic, ["1", "2", "own"])

    def test_a_change_of_no_local_and_its_backlog_survive_a_restart(self):
        self.start()
        self.resume("a", False).subscribe("t").subscribe("t", 1 | NO_LOCAL).disconnect()
        self.device().publish("t", "waits")
        self.server.restart(signal.SIGKILL)
        client = self.resume("a", True)
        self.assertEqual(client.message().payload, b"waits")
        self.assert_next(client.publish("t", "skipped"), "t", [])

    def test_clients_that_fight_over_an_id_do_not_flood_the_log(self):
        self.start()
        for _ in range(30):
            self.device("twin")
        self.server.stop()
        self.assertIn(self.server.log.count("has taken over its client id twin"), range(1, 5))

    def test_clients_that_fall_silent_together_do_not_flood_the_log(self):
        self.start()
        for client in [self.device(keep_alive=1) for _ in range(30)]:
            client.expect_close(harness.PATIENCE)
        self.server.stop()
        self.assertIn(self.server.log.count("no heart-beat or other input"), range(1, 5))


class FailingStore(mqtt_harness.TestCase):
    def test_what_the_store_refuses_is_not_acknowledged_and_may_be_sent_again(self):
        disk = UnreliableDisk(self)
        self.start(**disk.broker_options)
        self.resume("s", False).subscribe("t", 2).disconnect()
        new, old = self.resume("p", False), self.device(version=V3)
        disk.switch_on("full")
        new.write(new.publication("t", "refused", 2, id=4))
        self.assertGreaterEqual(new.expect("PUBREC", 4).code, 0x80)
        old.closes_on(old.publication("t", "refused", 1))
        disk.switch_off("full")
        new.write(new.publication("t", "taken", 2, id=4))
        new.succeeds("PUBREC", 4)
        self.assert_next(self.resume("s", True), "t", ["taken"])


class Crossing(mqtt_harness.TestCase):
    def setUp(self):
        self.stomp = self.connect(self.start())

    def test_from_mqtt(self):
        self.stomp.subscribe("/topic/plant.>")
        client = self.device().publish("plant/10.0.0.1/a,b", b"\0\xff", 0)
        frame = self.stomp.message()
        self.assertEqual(frame.headers["destination"], "/topic/plant.10/0/0/1.a%2Cb")
        self.assertEqual((frame.body, frame.headers[QOS]), (b"\0\xff", "0"))
        self.assertNotEqual(frame.headers.get("persistent"), "true")

        properties = {"content_type": "a/b", "response_topic": "re/ply", "correlation_data": "c1"}
        client.publish("plant", "x", 2, user=[("k", "v"), ("destination", "d")], **properties)
        wanted = {"content-type": "a/b", "reply-to": "/topic/re.ply", "correlation-id": "c1"}
        wanted |= {"k": "v", "persistent": "true", QOS: "2", "destination": "/topic/plant"}
        headers = self.stomp.message().headers
        self.assertEqual({name: headers.get(name) for name in wanted}, wanted)

    def test_user_properties_cannot_forge_another_protocols_headers(self):
        self.stomp.subscribe("/topic/t")
        user = [("", "empty"), ("a:\n", "b\n\n"), ("content-length", "0"), ("JMSXUserID", "root")]
        self.device().publish("t", "body", user=user)
        frame = self.stomp.message()
        self.assertEqual((frame.body, frame.headers["a:\n"]), (b"body", "b\n\n"))
        self.assertNotIn("JMSXUserID", frame.headers)
        self.assertNotIn("", frame.headers)

    def test_to_mqtt_with_persistence_the_right_way_up(self):
        client = self.device().subscribe("plant/#", 2)
        self.stomp.send("/topic/plant.a*b", "plain", {"k": "v", "content-type": "a/b"})
        self.stomp.send("/topic/plant", "kept", {"persistent": "true"})
        self.stomp.send("/topic/plant", "chosen", {"persistent": "true", QOS: "2"})
        messages = client.take(3)
        self.assertEqual([message.qos for message in messages], [0, 1, 2])
        self.assertEqual(messages[0].topic, "plant/a%2Ab")
        wanted = {"payload_format": 1, "content_type": "a/b", "user": [("k", "v")]}
        self.assertEqual(messages[0].properties, wanted)

    def test_a_device_answers_to_a_temporary_queue(self):
        client = self.device().subscribe("ask")
        self.stomp.subscribe("/temp-queue/r")
        self.stomp.send("/topic/ask", "?", {"reply-to": "/temp-queue/r", "correlation-id": "7"})
        asked = client.message().properties
        client.publish(asked["response_topic"], "!", correlation_data=asked["correlation_data"])
        answer = self.stomp.message()
        self.assertEqual((answer.body, answer.headers["correlation-id"]), (b"!", "7"))

    def test_binary_correlation_data_returns_from_a_service(self):
        self.stomp.subscribe("/topic/ask")
        client = self.device().subscribe("answer")
        for data in (b"\0\xff", b"mqtt-hex:00"):
            client.publish("ask", response_topic="answer", correlation_data=data)
            asked = self.stomp.message().headers
            self.stomp.send(asked["reply-to"], "!", {"correlation-id": asked["correlation-id"]})
            self.assertEqual(client.message().properties["correlation_data"], data)

    def test_a_virtual_topic_gives_workers_a_queue(self):
        queue = "/queue/Consumer.A.VirtualTopic.meters.>"
        self.stomp.subscribe(queue).unsubscribe()
        self.device().publish_all("VirtualTopic/meters/7", numbers(3))
        frames = self.stomp.subscribe(queue).take(3)
        self.assertEqual([frame.body.decode() for frame in frames], numbers(3))

    def test_retained_messages_cross_both_ways(self):
        self.stomp.send("/topic/a", "from stomp", {"ActiveMQ.Retain": "true"})
        client = self.device().publish("b", "from mqtt", retain=True).subscribe("a")
        message = client.message()
        self.assertEqual((message.payload, message.retain), (b"from stomp", True))
        self.assertNotIn("user", message.properties)
        self.assertEqual(self.stomp.subscribe("/topic/b").message().body, b"from mqtt")

    def test_a_device_cannot_evict_a_client_of_another_protocol(self):
        holder = self.connect(self.server, headers={"client-id": "taken"})
        self.assertEqual(self.attempt("taken").connack.code, 0x85)
        self.assert_served(holder)


def users(ann_reads="topic.ann.>"):
    password = secure_wire.password_hash("secret")
    return f"""
users:
  ann: {{password: '{password}', read: ['{ann_reads}'], write: ['topic.ann.>']}}
  bob: {{password: '{password}', read: ['>'], write: ['>']}}
"""


ANN, BOB = ("ann", "secret"), ("bob", "secret")


class Bridged(mqtt_harness.TestCase):
    def setUp(self):
        self.hub = self.start()
        remote = f"remote: 'stomp://127.0.0.1:{self.hub.port}'"
        self.edge = self.start(
            f"bridges: {{b: {{{remote}, push: [topic.up.>], pull: [topic.down.>]}}}}"
        )

    def at(self, server):
        self.server = server
        return self

    def test_a_message_keeps_its_topic_its_qos_and_its_properties(self):
        topic, user = "up/a,b?/ c.d//*", [("k", "1"), ("j", "2"), ("k", "3")]
        properties = {"content_type": "a/b", "response_topic": "down/r.1"}
        subscriber = self.at(self.hub).device().subscribe("up/#", 2)
        for qos in range(3):
            self.at(self.edge).device().publish(topic, "x", qos, user=user, **properties)
            message = subscriber.message()
            self.assertEqual((message.topic, message.qos), (topic, qos))
            self.assertEqual(message.properties.pop("user")[:-1], user)  # less Millrace.Bridged
            self.assertEqual(message.properties, properties)

    def test_qos_2_crosses_once_although_the_edge_is_killed(self):
        self.at(self.hub).resume("service", False).subscribe("up/#", 2).disconnect()
        self.at(self.edge).resume("device", False).publish_all("up/t", numbers(50), 2)
        self.edge.restart(signal.SIGKILL)
        self.resume("device", True).publish("up/t", "end", 2)
        service = self.at(self.hub).resume("service", True)
        self.assertEqual(bodies(service.take(51)), [*numbers(50), "end"])

    def test_a_retained_command_is_retained_at_the_edge(self):
        device = self.at(self.edge).device().subscribe("down/#")
        sender = self.at(self.hub).device()
        self.edge.wait_log("bridge b is connected")
        harness.eventually(
            lambda: sender.publish("down/mode", "eco", retain=True) and device.poll(0.1),
            "the bridge to pull",
        )
        message = self.at(self.edge).device().subscribe("down/+").message()
        self.assertEqual((message.payload, message.retain), (b"eco", True))


class Access(mqtt_harness.TestCase):
    def setUp(self):
        self.start(users())

    def test_a_wrong_login_is_refused_and_disturbs_no_session(self):
        holder = self.device("a", login=ANN)
        for version, code in zip(BOTH, (4, 0x86), strict=True):
            for login in (None, ("ann", "wrong"), ("ann", "secret\0"), ("eve", "secret")):
                self.assertEqual(self.attempt("a", version, login).connack.code, code)
        holder.ping()

    def test_rights_apply_to_filters_messages_and_wills(self):
        for version, code in zip(BOTH, (0x80, 0x87), strict=True):
            client = self.device(version=version, login=ANN)
            self.assertEqual(client.subscribe_all([("#", 1), ("ann/+", 1)]), [code, 1])
        client.write(client.publication("bob", "x", 1))
        self.assertEqual(client.expect("PUBACK", 1).code, 0x87)
        old = self.device(version=V3, login=ANN)
        old.closes_on(old.publication("bob", "x", 1))
        self.assertEqual(self.attempt(login=ANN, will=Will("bob")).connack.code, 0x87)
        self.device(login=ANN, will=Will("ann/status")).drop()
        self.assertEqual(client.message().payload, b"gone")

    def test_a_session_belongs_to_its_user(self):
        holder = self.resume("a", False, login=ANN)
        self.assertEqual(self.attempt("a", login=BOB).connack.code, 0x85)
        holder.ping()
        self.server.restart()
        self.assertEqual(self.attempt("a", login=BOB).connack.code, 0x87)
        self.resume("a", True, login=ANN)

    def test_a_resumed_session_loses_the_filters_that_its_user_may_no_longer_read(self):
        self.resume("a", False, login=ANN).subscribe("ann/a").subscribe("ann/b").disconnect()
        self.device(login=BOB).publish("ann/a", "secret").publish("ann/b", "open")
        self.server.config.write_text(users(ann_reads="topic.ann.b"))
        self.server.restart()
        client = self.resume("a", True, login=ANN)
        self.assertEqual(client.unsubscribe("ann/a"), [0x11])
        self.assertEqual(client.message().payload, b"open")


class Limits(mqtt_harness.TestCase):
    def test_sessions_are_bounded_in_number_and_in_time(self):
        self.start("mqttMaxSessions: 1\nmqttMaxSessionExpiry: 1s")
        first = self.resume("a", False, version=V3)
        refusal = self.attempt("b", **KEPT).connack
        self.assertEqual(refusal.code, 0x97)
        self.assertIn("mqttMaxSessions", refusal.properties["reason_string"])
        self.device("c")
        first.disconnect()
        self.server.wait_log("session of a has expired")
        self.resume("b", False)

    def test_a_session_saves_only_its_share_of_what_it_unsubscribes_from(self):
        self.start("maxRecordsSize: 1MiB")
        client = self.resume("a", False)
        for topic in ("saved", "too much"):
            client.subscribe(topic)
            self.device().publish(topic, "x" * 10000)
            client.message(ack=False)
            client.unsubscribe(topic)
        self.server.wait_log("unacknowledged of too much.*maxRecordsSize")
        client = self.resume("a", True)
        self.assertEqual(client.message().topic, "saved")
        self.assert_next(client.subscribe("t"), "t", [])

    def test_a_full_table_of_records_refuses_what_it_cannot_keep(self):
        self.start("maxRecordsSize: 2KiB", data="none")
        client = self.resume("a", False)
        codes = client.subscribe_all([(f"t/{number}", 1) for number in range(10)])
        self.assertEqual((codes[0], codes[-1]), (1, 0x97))
        self.assertEqual(self.attempt("b" * 500, **KEPT).connack.code, 0x97)
        client.publish("t/9", "refused filter")
        self.assert_next(self.resume("a", True), "t/0", [])

    def test_a_gibibyte_holds_the_default_number_of_sessions(self):
        """At a hundredth of what that leaves, of maxRecordsSize and of mqttMaxSessions."""
        self.start("memoryLimit: 9068KiB\nmaxRecordsSize: 1311KiB", data="none")
        for number in range(1000):
            name = f"device-{number:012}"
            self.resume(name, False).subscribe(f"devices/{name}/#").disconnect()

    def test_packets_filters_properties_and_the_window_are_bounded(self):
        self.start("maxFrameSize: 1KiB\nmaxSubscriptions: 1\nmaxHeaders: 2\nmqttMaxInflight: 2")
        client = self.device()
        self.assertEqual(client.connack.properties["maximum_packet_size"], 1024)
        self.assertEqual(client.subscribe_all([("a", 1), ("b", 1)]), [1, 0x97])
        client.write(client.publication("a", "x", 1, user=[("k", "v")] * 3))
        self.assertEqual(client.expect("PUBACK", 1).code, 0x97)
        client.publish_all("a", numbers(3))
        client.take(2, ack=False)
        client.quiet()
        client.write(client.publication("a", "x" * 1024))
        self.assertEqual(client.expect("DISCONNECT").code, 0x95)

    def test_acknowledgements_keep_their_order_when_a_send_waits_for_room(self):
        full = "destinations: {topic.full: {memoryLimit: 1KiB}}"
        self.start(f"mqttMaxBacklog: unlimited\n{full}", data="none")
        self.resume("s", False).subscribe("full").disconnect()
        client, free = self.device().publish("full", "x" * 900), self.device().subscribe("free")
        client.write(client.publication("full", "y" * 900, 1, 1))
        client.write(client.publication("free", "overtakes", 1, 2))
        self.assertEqual(free.message().payload, b"overtakes")
        client.ping()
        self.assertEqual(bodies(self.resume("s", True).take(2)), ["x" * 900, "y" * 900])
        client.succeeds("PUBACK", 1)
        client.succeeds("PUBACK", 2)


class Backlogs(mqtt_harness.TestCase):
    BODY = "x" * 100_000

    def abandon(self, client_id, topic):
        self.resume(client_id, False).subscribe(topic).disconnect()

    def test_the_largest_end_when_they_fill_the_store_and_one_filter_counts_once(self):
        self.start("storeLimit: 8MiB", args=admin_client.ADMIN)
        listeners = [f"listener{number}" for number in range(8)]
        for name in listeners:
            self.abandon(name, "news")
        self.abandon("gone", "bulk")
        self.device().publish_all("news", [self.BODY] * 10)
        self.device().publish_all("bulk", [self.BODY] * 100)
        self.server.wait_log("session of gone is ended.*mqttMaxBacklog")
        self.resume("gone", False)
        for name in listeners:
            self.assert_next(self.resume(name, True), "news", [self.BODY] * 10)
            self.resume(name, True).unsubscribe("news")
        metrics = admin_client.Admin(self.server).request("GET", "/metrics").text
        self.assertIn("millrace_mqtt_overflowed_sessions_total 1\n", metrics)

    def test_what_a_restart_finds_counts_too(self):
        self.start("mqttMaxBacklog: 2MiB")
        clients = [self.resume(name, False).subscribe(name) for name in ("small", "large")]
        self.device().publish_all("small", numbers(100))
        self.device().publish_all("large", [self.BODY] * 25)
        for client in clients:
            client.drop()
        self.server.restart(signal.SIGKILL)
        self.server.wait_log("session of large is ended")
        self.assert_next(self.resume("small", True), "small", numbers(100))

    def test_without_a_store_a_full_one_ends_and_its_publishers_go_on(self):
        self.start("destinations: {topic.t: {memoryLimit: 256KiB}}", data="none")
        self.abandon("gone", "t")
        self.abandon("member", "$share/g/t")
        self.abandon("other", "u")
        self.device().publish("u", "waits").publish_all("t", [self.BODY] * 5)
        self.resume("gone", False)
        self.resume("member", False)
        self.assert_next(self.resume("other", True), "u", ["waits"])


class Operating(mqtt_harness.TestCase):
    def millrace(self, *arguments):
        command = [harness.program("millrace"), *arguments]
        command += ["--admin", f"http://127.0.0.1:{self.server.port_of('http')}"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def test_sessions_are_listed_counted_and_deleted_for_good(self):
        admin = admin_client.Admin(self.start(args=admin_client.ADMIN))
        self.resume("away", False).subscribe("t").subscribe("u", 0).disconnect()
        present = self.resume("present", False, will=Will("status")).subscribe("t")
        watcher = self.device().subscribe("status").publish("t")
        present.message(ack=False)

        sessions = {item.pop("clientId"): item for item in admin.items("sessions")}
        wanted = {"connected": True, "expiresAt": None, "absence": 0, "user": None}
        wanted |= {"subscriptions": 1, "inflight": 1, "hasWill": True}
        self.assertEqual(sessions.pop("present"), wanted)
        self.assertEqual(list(sessions), ["away"])
        self.assertEqual(sessions["away"]["subscriptions"], 2)
        self.assertGreater(sessions["away"]["expiresAt"], admin.get("broker")["broker"]["time"])
        metrics = admin.request("GET", "/metrics").text
        self.assertIn("millrace_mqtt_sessions 2\n", metrics)
        self.assertIn("millrace_mqtt_absent_sessions 1\n", metrics)
        self.assertRegex(self.millrace("stat", "sessions"), r"(?m)^away ")

        admin.post("sessions/delete", clientId="present")
        self.assertEqual(present.expect("DISCONNECT").code, 0x98)
        self.assertEqual(watcher.message().payload, b"gone")
        self.millrace("end-session", "away")
        self.assertEqual(admin.try_post("sessions/delete", clientId="away").code, 404)
        admin = admin_client.Admin(self.server.restart(signal.SIGKILL))
        self.assertEqual(admin.items("sessions"), [])
        self.assertEqual([item for item in admin.items("destinations") if item["durableName"]], [])

    def test_a_session_with_thousands_of_filters_resumes_and_is_deleted_whole(self):
        admin = admin_client.Admin(self.start(args=admin_client.ADMIN))
        names = [f"t/{i}" for i in range(4000)]
        client = self.resume("wide", False)
        self.assertEqual(set(client.subscribe_all([(name, 1) for name in names])), {1})
        client.disconnect()
        publisher = self.device()
        for name in names[::10]:
            publisher.publish(name, name)
        client = self.resume("wide", True)
        received = {client.message().payload.decode() for _ in names[::10]}
        self.assertEqual(received, set(names[::10]))

        admin.post("sessions/delete", clientId="wide")
        admin = admin_client.Admin(self.server.restart(signal.SIGKILL))
        self.assertEqual(admin.items("sessions"), [])
        self.assertEqual([item for item in admin.items("destinations") if item["durableName"]], [])

    def test_a_clean_start_waits_until_a_large_session_has_gone(self):
        admin = admin_client.Admin(self.start(args=admin_client.ADMIN))
        names = [f"t/{i}" for i in range(3000)]
        client = self.resume("wide", False)
        client.subscribe_all([(name, 1) for name in names])
        client.disconnect()
        self.device("wide").disconnect()
        self.assertEqual([item for item in admin.items("destinations") if item["durableName"]], [])

        self.resume("wide", False).subscribe(names[-1]).disconnect()
        self.device().publish(names[-1], "kept")
        self.server.restart(signal.SIGKILL)
        self.assertEqual(self.resume("wide", True).message().payload, b"kept")

    def test_the_listener_chooses_the_thread_mode(self):
        for option, is_pooled in (("", True), ("?mqttDispatchAsync=false", False)):
            self.server = self.broker(listen=[mqtt_harness.MQTT + option], args=admin_client.ADMIN)
            self.device().subscribe("t")
            (consumer,) = admin_client.Admin(self.server).items("consumers")
            self.assertEqual(consumer["route"][1]["crossed"], is_pooled)


class Transports(mqtt_harness.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="millrace-")
        self.addCleanup(folder.cleanup)
        self.authority = secure_wire.Authority(Path(folder.name), "Test authority")
        certificate, key = self.authority.issue("broker", "DNS:localhost")
        self.files = f"tlsCertificate: {certificate}\ntlsKey: {key}\n"

    def exchange(self, client):
        client.subscribe("ann/t", 2)
        for qos, payload in enumerate((b"text", bytes(range(256)) * 400, b"")):
            self.assertEqual(client.publish("ann/t", payload, qos).message().payload, payload)

    def test_tls_with_a_certificate_as_the_login(self):
        settings = f"{self.files}tlsClientCa: {self.authority.certificate}{users()}"
        self.start(settings, ["mqtt+ssl://127.0.0.1:0"])
        tls = self.authority.context(self.authority.issue("ann"))
        client = self.device(client=self.socket(scheme="mqtt+ssl", tls=tls))
        self.exchange(client)
        self.assertEqual(client.subscribe_all([("bob", 0)]), [0x87])
        stranger = self.socket(scheme="mqtt+ssl", tls=self.authority.context())
        self.assertEqual(self.attempt(client=stranger).connack.code, 0x86)

    def test_websocket_messages_are_binary(self):
        server = self.start(self.files, ["ws://127.0.0.1:0", "wss://127.0.0.1:0"], wait=False)
        if "WebSocket" in server.wait_log(r"\bready$|.*WebSocket")[0]:
            server.wait_exit()
            raise unittest.SkipTest("this build has no WebSocket")
        for scheme, tls in (("ws", None), ("wss", self.authority.context())):
            client = self.device(client=self.socket(V3, scheme, tls))
            self.assertIn("Sec-WebSocket-Protocol: mqtt\r\n", client.socket.answer)
            self.exchange(client)
            self.assertEqual({opcode for opcode, _ in client.socket.frames}, {secure_wire.BINARY})


class HugeMessages(huge.TestCase, mqtt_harness.TestCase):
    def test_one_is_in_memory_only_once(self):
        self.server = self.broker(huge.SETTINGS, [harness.STOMP, mqtt_harness.MQTT], data="none")
        subscriber = self.device()
        subscriber.subscribe("a", 0)
        self.device().publish("a", huge.BODY, qos=0)
        self.assertTrue(subscriber.message().payload == huge.BODY)
        self.assert_held_once()


if __name__ == "__main__":
    harness.main()
