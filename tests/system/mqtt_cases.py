"""More of what MQTT 3.1.1 and 5 require, beyond mqtt_suite.py, and Millrace's own choices."""

from mqtt_wire import (
    BOTH,
    NO_LOCAL,
    V3,
    V5,
    Suite,
    Will,
    bodies,
    check,
    encode,
    encode_connect,
    encode_properties,
    equal,
    numbers,
    short,
    string,
)

case = Suite()


def refused_with(client, data, code):
    client.write(data)
    equal(client.expect("DISCONNECT" if client.connack else "CONNACK").code, code, "reason code")
    client.expect_close()


# Connecting


@case(V3)
def an_unknown_version_gets_return_code_1(t):
    for name, level in (("MQTT", 6), ("MQTT", 3), ("MQIsdp", 4)):
        hello = encode("CONNECT", string(name) + bytes([level, 2, 0, 0]) + string(t.name))
        refused_with(t.open(), hello, 1)


@case(V3)
def version_3_1_is_served(t):
    client = t.open()
    client.write(encode("CONNECT", string("MQIsdp") + bytes([3, 2, 0, 0]) + string(t.name)))
    equal(client.expect("CONNACK").code, 0, "CONNACK code")
    client.subscribe(t.topic).publish(t.topic, "x").gets(["x"])


@case(V5)
def a_refused_connect_says_why(t):
    for code, options in (
        (0x8C, {"authentication_method": "SCRAM-SHA-1"}),
        (0x82, {"authentication_data": b"x"}),
        (0x82, {"receive_maximum": 0}),
        (0x82, {"maximum_packet_size": 0}),
        (0x82, {"session_expiry": [1, 1]}),
        (0x82, {"request_problem_information": 2}),
        (0x90, {"will": Will("a/#")}),
        (0x81, {"will": Will("a", qos=3)}),
        (0x81, {"flags": 0x20}),
        (0x99, {"will": Will("a", b"\xff", properties={"payload_format": 1})}),
    ):
        refused_with(t.open(), encode_connect(V5, t.name, **options), code)
    refused_with(t.open(), encode_connect(V5, "x" * 2000), 0x85)


@case(V5)
def a_malformed_packet_gets_its_reason_code(t):
    client = t.open()
    for code, packet in (
        (0x81, b"\x30\xff\xff\xff\xff\x01"),
        (0x95, b"\x30\xff\xff\xff\x7f"),
        (0x81, encode("PUBLISH", short(9) + b"short")),
        (0x81, encode("PUBLISH", string("a") + b"\x02\x7f\x00")),
        (0x81, encode("PUBLISH", string("a") + b"\x05")),
        (0x81, client.publication("a", dup=True)),
        (0x82, client.publication("a", qos=1, id=0)),
        (0x82, client.publication("")),
        (0x82, client.publication("", topic_alias=3)),
        (0x94, client.publication("a", topic_alias=0)),
        (0x94, client.publication("a", topic_alias=257)),
        (0x90, client.publication("a/+")),
        (0x82, client.publication("a", response_topic="a/#")),
        (0x82, client.publication("a", subscription_ids=1)),
        (0x82, client.subscription([])),
        (0x82, client.subscription([("a", 3)])),
        (0x82, client.subscription([("a", 0x30)])),
        (0x81, client.subscription([("a", 0x40)])),
        (0x82, client.subscription([("a", 0)], subscription_ids=0)),
        (0x82, client.subscription([("$share/g/a", NO_LOCAL)])),
        (0x81, encode("PINGREQ", b"x")),
        (0x81, encode("PUBREL", short(1), flags=0)),
        (0x82, encode("SUBACK", short(1))),
        (0x82, encode("AUTH")),
        (0x82, encode("DISCONNECT", b"\0" + encode_properties({"session_expiry": 5}))),
    ):
        refused_with(t.connect(), packet, code)


@case(*BOTH)
def a_bad_filter_closes(t):
    for name in ("", "a/#/b", "a#", "a/b+", "$share/g", "$share//a", "$share/+/a", "$share/g/"):
        client = t.connect()
        client.closes_on(client.subscription([(name, 0)]))


@case(V5)
def takeover_says_so_and_sends_the_will(t):
    watcher, older = t.subscriber(), t.connect(t.name, will=Will(t.topic))
    t.connect(t.name)
    equal(older.expect("DISCONNECT").code, 0x8E, "reason code")
    watcher.gets(["gone"])


@case(*BOTH)
def takeover_passes_on_the_session_with_what_is_in_flight(t):
    older = t.resume().subscribe(t.topic)
    t.publish("open")
    first = older.message(ack=False)
    for _ in range(5):
        again = t.resume(present=True).message(ack=False)
        equal((again.payload, again.id, again.dup), (b"open", first.id, True), "the repeat")


@case(V5)
def a_long_session_expiry_is_cut_and_the_client_is_told(t):
    granted = t.resume(session_expiry=0xFFFFFFFF).connack.properties.get("session_expiry")
    equal(granted, 30 * 86400, "session expiry")


@case(V5)
def disconnect_may_end_the_session(t):
    t.resume().subscribe(t.topic).disconnect(session_expiry=0)
    t.resume(present=False)


# Topics


@case(*BOTH)
def every_topic_comes_back_as_it_went(t):
    names = ["a,b", "a?x=1", "a ", "a%2C", "%25", "%", "%2", "x*>", "*", ">", "\t\x7f", "a.b/c"]
    everything, publisher = t.subscriber(f"{t.topic}/#"), t.connect()
    exact = t.connect()
    exact.subscribe_all([(f"{t.topic}/{name}", 1) for name in names])
    for name in names:
        publisher.publish(f"{t.topic}/{name}", name)
    for client in (everything, exact):
        for message in client.gets(names, ordered=False):
            equal(message.topic, f"{t.topic}/{message.payload.decode()}", "topic")


@case(*BOTH)
def dollar_topics_reach_a_filter_that_names_them(t):
    t.subscriber(f"${t.name}/#").publish(f"${t.name}/a", "x").gets(["x"])


@case(V5)
def a_topic_past_max_name_length_is_refused_in_its_turn(t):
    client = t.resume().subscribe(t.topic)
    topics = [t.topic, "x" * 5000, t.topic]
    client.write(b"".join(client.publication(name, "m", 1, n + 1) for n, name in enumerate(topics)))
    answers = [client.expect("PUBACK", id) for id in (1, 2, 3)]
    equal([answer.code for answer in answers], [0, 0x97, 0], "codes")
    check("maxNameLength" in answers[1].properties["reason_string"], "no reason")


@case(V5)
def problem_information_can_be_declined(t):
    client = t.connect(request_problem_information=0)
    client.write(client.publication(t.topic, b"\xff", 1, payload_format=1))
    answer = client.expect("PUBACK", 1)
    equal((answer.code, answer.properties), (0x99, {}), "the refusal")


@case(*BOTH)
def a_refusal_that_no_packet_can_carry_closes(t):
    for qos in (0, 1, 2) if t.version == V3 else (0,):
        client = t.connect()
        client.closes_on(client.publication("x" * 5000, "m", qos))


@case(V5)
def topic_aliases_work_each_way(t):
    subscriber = t.connect(topic_alias_maximum=1).subscribe(f"{t.topic}/#")
    plain, publisher = t.subscriber(f"{t.topic}/#"), t.connect()
    a, b = f"{t.topic}/a", f"{t.topic}/b"
    for topic in (a, "", b, ""):
        publisher.publish(topic, topic_alias=7)
    seen = [(m.topic, m.properties.get("topic_alias")) for m in subscriber.take(4)]
    equal(seen, [(a, 1), ("", 1), (b, None), (b, None)], "topics and aliases")
    seen = [(m.topic, m.properties) for m in plain.take(4)]
    equal(seen, [(a, {}), (a, {}), (b, {}), (b, {})], "topics and properties")


# Subscriptions


@case(*BOTH)
def overlapping_filters_give_the_highest_qos(t):
    client = t.subscriber(f"{t.topic}/#", 2).subscribe(f"{t.topic}/+", 0)
    t.publish("x", 2, f"{t.topic}/a")
    equal(max(message.qos for message in client.take(2)), 2, "QoS")


@case(*BOTH)
def changing_the_qos_under_load_loses_and_repeats_nothing(t):
    for client in (t.connect(), t.resume()):
        topic, publisher = f"{t.topic}/{next(t.serial)}", t.connect()
        client.subscribe(topic, 0)
        for step, qos in enumerate((1, 0, 2)):
            texts = numbers(step * 1000, step * 1000 + 1000)
            publisher.write(b"".join(publisher.publication(topic, text) for text in texts))
            client.subscribe(topic, qos)
        client.gets(numbers(3000))


@case(*BOTH)
def suback_precedes_retained_messages(t):
    t.retain("x")
    client = t.resume()
    client.write(client.subscription([(t.topic, 1), (f"{t.topic}/a", 1), (f"{t.topic}/b", 1)]))
    equal([client.read().kind for _ in range(2)], ["SUBACK", "PUBLISH"], "packets")


@case(*BOTH)
def a_resumed_session_gets_no_replay_and_keeps_qos_0_filters(t):
    t.retain("kept")
    client = t.resume().subscribe(t.topic).subscribe(f"{t.topic}/#", 0)
    client.take(2)
    client.disconnect()
    client = t.resume(present=True)
    t.publish("live", topic=f"{t.topic}/a")
    client.gets(["live"])
    client.subscribe(t.topic).gets(["kept"])


@case(*BOTH)
def unsubscribing_ends_what_a_kept_session_collects(t):
    client = t.resume().subscribe(t.topic)
    client.unsubscribe(t.topic)
    client.disconnect()
    t.publish("missed")
    t.resume(present=True).subscribe(t.topic).quiet()


@case(V5)
def a_shared_subscription_gets_no_replay_and_at_most_qos_1(t):
    t.retain("kept")
    client = t.connect()
    equal(client.subscribe_all([(f"$share/g/{t.topic}", 2)]), [1], "granted QoS")
    client.quiet()


@case(*BOTH)
def a_shared_subscription_lasts_while_it_has_a_member(t):
    name = f"$share/g/{t.topic}"
    t.resume().subscribe(name).disconnect()
    quitter = t.subscriber(name)
    t.publish("dropped by a member")
    quitter.message(ack=False)
    quitter.hang_up()
    member = t.resume()
    member.gets(["dropped by a member"])
    member.unsubscribe(name)
    t.publish("for nobody")
    t.subscriber(name).quiet()


# Flow


@case(*BOTH)
def a_burst_keeps_each_messages_own_topic_properties_and_size(t):
    client, publisher = t.subscriber(f"{t.topic}/+", 0), t.connect()
    sent = [
        (f"{t.topic}/{n // 7 % 2}", b"x" * (n * 37 % 300), {"content_type": str(n // 5 % 2)})
        for n in range(500)
    ]
    publisher.write(b"".join(publisher.publication(a, b, **c) for a, b, c in sent))
    wanted = [(a, b, c if t.version == V5 else {}) for a, b, c in sent]
    equal([(m.topic, m.payload, m.properties) for m in client.take(500)], wanted, "messages")


@case(V5)
def receive_maximum_covers_all_filters_together(t):
    client, publisher = t.connect(receive_maximum=3), t.connect()
    client.subscribe_all([(f"{t.topic}/{n}", 1 + n % 2) for n in range(4)])
    for n in range(40):
        publisher.publish(f"{t.topic}/{n % 4}", str(n), 2)
    held = client.take(3, ack=False)
    client.quiet()
    for message in held:
        client.ack(message)
    got = [int(body) for body in bodies(held + client.take(37))]
    for n in range(4):
        equal([each for each in got if each % 4 == n], list(range(n, 40, 4)), "one topic's order")


@case(V5)
def a_message_past_the_maximum_packet_size_frees_its_slot(t):
    client = t.resume(maximum_packet_size=100, receive_maximum=1).subscribe(t.topic, 2)
    for qos in (0, 1, 2):
        t.connect().publish_all(t.topic, ["x" * 100, "small"], qos)
    client.gets(["small"] * 3)
    client.disconnect()
    t.resume(present=True).quiet()


@case(*BOTH)
def many_qos_0_messages_pass_a_qos_1_subscription(t):
    client, publisher = t.subscriber(), t.connect()
    publisher.write(b"".join(publisher.publication(t.topic, text) for text in numbers(5000)))
    client.gets(numbers(5000))


@case(*BOTH)
def qos_2_resumes_with_publish_or_pubrel_as_it_was_left(t):
    client = t.resume().subscribe(t.topic, 2)
    t.connect().publish_all(t.topic, ["received", "open"], 2)
    received, unanswered = client.take(2, ack=False)
    client.answer("PUBREC", received.id)
    client.succeeds("PUBREL", received.id)
    client.hang_up()
    client = t.resume()
    client.succeeds("PUBREL", received.id)
    client.answer("PUBCOMP", received.id)
    (again,) = client.gets(["open"])
    equal((again.id, again.dup), (unanswered.id, True), "identifier and DUP")


@case(V5)
def a_qos_2_message_that_expires_in_flight_is_released(t):
    client = t.resume().subscribe(t.topic, 2)
    t.publish("brief", 2, message_expiry=1)
    message = client.message(ack=False)
    client.quiet(1.1)
    client.hang_up()
    t.resume().succeeds("PUBREL", message.id)


@case(V5)
def a_pubrec_that_refuses_ends_the_message(t):
    client = t.resume(receive_maximum=1).subscribe(t.topic, 2)
    t.connect().publish_all(t.topic, ["refused", "next"], 2)
    client.answer("PUBREC", client.message(ack=False).id, 0x80)
    client.gets(["next"])


@case(*BOTH)
def an_unknown_pubrel_is_completed(t):
    client = t.connect()
    client.answer("PUBREL", 9)
    equal(client.expect("PUBCOMP", 9).code, 0x92 if t.version == V5 else 0, "code")


# Wills


@case(*BOTH)
def a_protocol_error_sends_the_will(t):
    watcher = t.subscriber()
    t.connect(will=Will(t.topic)).closes_on(encode("PINGREQ", b"x"))
    watcher.gets(["gone"])


@case(V5)
def disconnect_can_ask_for_the_will_and_its_properties_pass(t):
    watcher = t.subscriber()
    properties = {"content_type": "a/b", "user": [("k", "v")], "message_expiry": 60}
    t.connect(will=Will(t.topic, properties=properties)).disconnect(4)
    got = watcher.message().properties
    check(50 <= got.pop("message_expiry") <= 60, "the expiry does not count from the sending")
    equal(got, {"content_type": "a/b", "user": [("k", "v")]}, "properties")


@case(V5)
def the_end_of_the_session_cuts_a_wills_delay_short(t):
    watcher, will = t.subscriber(), Will(t.topic, properties={"will_delay": 600})
    t.connect(will=will).drop()
    watcher.gets(["gone"])
    t.resume(will=will).hang_up()
    t.connect(t.name)
    watcher.gets(["gone"])


@case(V5)
def resuming_cancels_a_delayed_will(t):
    watcher = t.subscriber()
    t.resume(will=Will(t.topic, properties={"will_delay": 2})).hang_up()
    t.resume(present=True)
    watcher.quiet(2.5)
