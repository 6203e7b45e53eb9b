"""What MQTT's sessions keep from one connection to the next, and through a restart or a kill."""

import signal

import harness
import mqtt_harness
from mqtt_wire import NO_LOCAL, Will, numbers


class Restarts(mqtt_harness.TestCase):
    def setUp(self):
        self.start()

    def test_a_session_keeps_its_filters_their_options_and_its_messages(self):
        for number in (signal.SIGKILL, signal.SIGTERM):
            name = number.name
            client = self.resume(name, False).subscribe(f"{name}/a/#", 2 | NO_LOCAL)
            client.subscribe(f"{name}/b", 0, subscription_ids=7).subscribe(f"{name}/c")
            client.unsubscribe(f"{name}/c")
            client.disconnect()
            self.device().publish(f"{name}/a/1", "one", 1).publish(f"{name}/a/2", "two", 2)
            self.server.restart(number)

            client = self.resume(name, True)
            got = [(message.payload, message.qos) for message in client.take(2)]
            self.assertEqual(got, [(b"one", 1), (b"two", 2)])
            client.publish(f"{name}/a/own").publish(f"{name}/c").publish(f"{name}/b", "b")
            message = client.message()
            self.assertEqual((message.payload, message.qos), (b"b", 0))
            self.assertEqual(message.properties, {"subscription_ids": [7]})
            self.assert_next(client, f"{name}/a", [])

    def test_a_discarded_session_stays_gone(self):
        self.resume("a", False).subscribe("t").disconnect()
        self.device().publish("t", "stale")
        self.device("a")
        self.server.restart(signal.SIGKILL)
        self.assert_next(self.resume("a", False).subscribe("t"), "t", [])

    def test_retained_messages_and_their_deletion_survive(self):
        client = self.device().publish("t/a", "kept", retain=True)
        client.publish("t/b", "deleted", retain=True).publish("t/b", "", retain=True)
        self.server.restart(signal.SIGKILL)
        client = self.device().subscribe("t/+")
        message = client.message()
        self.assertEqual((message.topic, message.payload, message.retain), ("t/a", b"kept", True))
        self.assert_next(client, "t/a", [])

    def test_qos_2_resumes_on_both_sides(self):
        subscriber, publisher = self.resume("s", False).subscribe("t", 2), self.resume("p", False)
        publisher.publish("t", "received", 2)
        publisher.write(publisher.publication("t", "open", 2, id=9))
        publisher.succeeds("PUBREC", 9)
        received, unanswered = subscriber.take(2, ack=False)
        subscriber.answer("PUBREC", received.id)
        subscriber.succeeds("PUBREL", received.id)
        self.server.restart(signal.SIGKILL)

        publisher = self.resume("p", True)
        publisher.write(publisher.publication("t", "open", 2, id=9, dup=True))
        publisher.succeeds("PUBREC", 9)
        subscriber = self.resume("s", True)
        subscriber.succeeds("PUBREL", received.id)
        again = subscriber.message()
        self.assertEqual((again.payload, again.id, again.dup), (b"open", unanswered.id, True))
        self.assert_next(subscriber, "t", [])

    def test_dup_marks_what_was_sent_before_a_restart_on_any_later_connection(self):
        client = self.resume("s", False).subscribe("t", 1)
        self.device().publish_all("t", numbers(3))
        client.take(3, ack=False)
        self.server.restart(signal.SIGKILL)
        self.resume("s", True, receive_maximum=1).message(ack=False)
        again = self.resume("s", True).take(3)
        self.assertEqual([message.dup for message in again], [True] * 3)

    def test_what_only_waited_for_the_window_is_no_repeat_to_the_next_connection(self):
        self.resume("s", False).subscribe("t", 1).disconnect()
        self.device().publish("t", "sent").publish("t", "waits").publish("t", "behind", 0).ping()
        self.resume("s", True, receive_maximum=1).message(ack=False)
        again = self.resume("s", True).take(3)
        self.assertEqual(
            [(message.payload, message.dup) for message in again],
            [(b"sent", True), (b"waits", False), (b"behind", False)],
        )

    def leave_unacknowledged(self, name, qos):
        """Unsubscribes with two messages in flight, and more behind them."""
        client = self.resume(name, False, receive_maximum=2)
        client.subscribe(name, qos, subscription_ids=7)
        self.device().publish_all(name, numbers(6), qos)
        begun = client.take(2, ack=False)
        client.unsubscribe(name)
        return client, begun

    def assert_resent(self, client, begun):
        again = client.take(len(begun), ack=False)
        for first, second in zip(begun, again, strict=True):
            for part in ("topic", "payload", "id", "qos", "properties"):
                self.assertEqual(getattr(second, part), getattr(first, part))
            self.assertTrue(second.dup)

    def test_what_is_unacknowledged_at_unsubscribe_is_completed_later(self):
        for qos, restarts in ((1, False), (2, False), (1, True), (2, True)):
            name = f"t{qos}{restarts}"
            client, begun = self.leave_unacknowledged(name, qos)
            client.drop()
            self.device().publish(name, "too late")
            if restarts:
                self.server.restart(signal.SIGKILL)
            client = self.resume(name, True)
            self.assert_resent(client, begun)
            client.ack(begun[0])
            client.ping()

            client = self.resume(name, True)
            self.assert_resent(client, begun[1:])
            client.ack(begun[1])
            self.assert_next(client.subscribe(name, 0), name, [])
            self.server.restart(signal.SIGKILL)
            self.assert_next(self.resume(name, True), name, [])

    def test_what_is_unacknowledged_at_unsubscribe_is_completed_at_once(self):
        for qos in (1, 2):
            name = f"t{qos}"
            client, begun = self.leave_unacknowledged(name, qos)
            for message in begun:
                client.ack(message)
            self.assert_next(client.subscribe(name, 0), name, [])
            self.server.restart(signal.SIGKILL)
            self.assert_next(self.resume(name, True), name, [])

    def test_an_unsubscribe_that_overtakes_the_resent_messages_loses_none(self):
        client = self.resume("a", False).subscribe("t", 2)
        self.device().publish_all("t", numbers(5), 2)
        begun = client.take(5, ack=False)
        self.server.restart(signal.SIGKILL)
        self.resume("a", True, receive_maximum=1).unsubscribe("t")
        client = self.resume("a", True)
        self.assertCountEqual(
            [(message.id, message.payload) for message in client.take(5, ack=False)],
            [(message.id, message.payload) for message in begun],
        )

    def test_a_message_that_has_expired_does_not_hold_up_an_unsubscribe(self):
        client = self.resume("a", False).subscribe("t")
        publisher = self.device().publish("t", "brief", message_expiry=1).publish("t", "lasting")
        begun = client.take(2, ack=False)
        publisher.subscribe("clock").publish("clock", user=[("AMQ_SCHEDULED_DELAY", "1100")])
        publisher.message()
        client.unsubscribe("t")
        self.assert_resent(self.resume("a", True), begun[1:])

    def test_a_will_that_a_kill_prevented_is_sent_once_after_the_restart(self):
        self.device(will=Will("status", "polite")).disconnect()
        self.device(will=Will("status", "cut off"))
        self.resume("watcher", False).subscribe("status").disconnect()
        self.server.restart(signal.SIGKILL)
        self.server.restart()
        self.assert_next(self.resume("watcher", True), "status", ["cut off"])

    def test_a_session_expires_although_the_broker_restarts(self):
        will = Will("status", properties={"will_delay": 600})
        self.resume("brief", False, session_expiry=1, will=will).subscribe("t")
        self.resume("watcher", False).subscribe("status").disconnect()
        self.server.restart(signal.SIGKILL)
        self.assertEqual(self.resume("watcher", True).message().payload, b"gone")
        self.resume("brief", False)

    def test_a_shared_subscription_survives_only_with_a_kept_member(self):
        self.resume("member", False).subscribe("$share/kept/t").disconnect()
        self.device().subscribe("$share/lost/t").publish("t", "before")
        self.server.restart(signal.SIGKILL)
        latecomer = self.device().subscribe("$share/lost/t")
        self.assert_next(self.resume("member", True), "t", ["before"])
        self.assertEqual(latecomer.message().payload, b"end")

    def test_a_stopping_broker_says_so(self):
        client = self.device()
        self.server.stop()
        self.assertEqual(client.expect("DISCONNECT").code, 0x8B)


if __name__ == "__main__":
    harness.main()
