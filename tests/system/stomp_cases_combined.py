"""Cases that use several features at once."""

from stomp_wire import (
    EACH,
    PERSISTENT,
    Suite,
    bodies,
    check,
    equal,
    gather,
    now_ms,
    numbers,
    redelivered,
)

case = Suite()

EXCLUSIVE = {"activemq.exclusive": "true"}
ONE_AT_A_TIME = {"activemq.prefetchSize": 1}


def durable(t, selector=None, topic=None):
    headers = {"activemq.subscriptionName": "audit", "selector": selector}
    return t.connect(headers={"client-id": t.name}).subscribe(topic or t.topic, EACH, headers)


def all_redelivered(messages):
    check(all(map(redelivered, messages)), "no redelivered:true header")


# Durable subscriptions


@case
def durable_with_selector_collects_only_committed_matches(t):
    durable(t, "n > 1").disconnect()
    producer = t.connect()
    for name in ("kept", "dropped"):
        producer.begin(name)
        for n in range(4):
            producer.send(t.topic, f"{name}{n}", {"n": n, "transaction": name, **PERSISTENT})
    producer.abort("dropped")
    producer.commit("kept")

    client = durable(t, "n > 1")
    first, second = client.gets(["kept2", "kept3"])
    client.begin("undone")
    client.ack(first, "undone")
    client.abort("undone")
    client.begin("done")
    client.ack(second, "done")
    client.commit("done")
    client.disconnect()
    durable(t, "n > 1").gets(["kept2"])


@case
def durable_with_new_selector_starts_empty(t):
    durable(t, "n > 0").disconnect()
    producer = t.connect()
    producer.send(t.topic, "old", {"n": 5, **PERSISTENT})
    client = durable(t, "n > 1")
    producer.send(t.topic, "new", {"n": 5, **PERSISTENT})
    client.gets(["new"])


@case
def durable_with_wildcard_collects_from_topics_made_later(t):
    durable(t, topic=t.topic + ".*").disconnect()
    producer = t.connect()
    for tail in (".a", ".b", ".a.deeper"):
        producer.send(t.topic + tail, tail, PERSISTENT)
    for message in durable(t, topic=t.topic + ".*").gets([".a", ".b"], ordered=False):
        equal(message.headers["destination"], t.topic + message.body.decode(), "destination")


@case
def durable_name_belongs_to_its_client_id(t):
    durable(t).disconnect()
    t.connect().send(t.topic, "x", PERSISTENT)
    other = t.connect(headers={"client-id": t.name + "-other"})
    other.subscribe(t.topic, EACH, {"activemq.subscriptionName": "audit"}).quiet()
    durable(t).gets(["x"])


# Groups and exclusive consumers


@case
def group_keeps_its_order_when_its_consumer_drops(t):
    owner, producer = t.consumer(t.queue, EACH), t.connect()
    producer.send_all(t.queue, numbers(4), {"JMSXGroupID": "g"})
    owner.ack(owner.take(4)[0])
    heirs = [t.consumer(t.queue, EACH) for _ in range(2)]
    owner.drop()
    returned = gather(heirs, 3)
    equal(sorted(map(bodies, returned)), [[], ["1", "2", "3"]], "bodies by consumer")
    producer.send_all(t.queue, ["4", "5"], {"JMSXGroupID": "g"})
    heirs[0 if returned[0] else 1].gets(["4", "5"])


@case
def group_of_a_full_consumer_delays_no_other(t):
    busy, producer = t.consumer(t.queue, EACH, ONE_AT_A_TIME), t.connect()
    producer.send_all(t.queue, ["a0", "a1"], {"JMSXGroupID": "a"})
    held = busy.message()
    free = t.consumer(t.queue, EACH)
    producer.send(t.queue, "b0", {"JMSXGroupID": "b"})
    free.gets(["b0"])
    busy.ack(held)
    busy.gets(["a1"])


@case
def group_is_ended_by_a_negative_sequence(t):
    owner, producer = t.consumer(t.queue, EACH), t.connect()
    producer.send(t.queue, "first", {"JMSXGroupID": "g"})
    owner.ack(owner.message())
    preferred = t.consumer(t.queue, EACH, {"activemq.priority": 5})
    producer.send(t.queue, "last", {"JMSXGroupID": "g", "JMSXGroupSeq": -1})
    owner.ack(owner.gets(["last"])[0])
    producer.send(t.queue, "anew", {"JMSXGroupID": "g"})
    preferred.gets(["anew"])


@case
def exclusive_heir_gets_the_unacknowledged_before_the_backlog(t):
    first = t.consumer(t.queue, EACH, {**EXCLUSIVE, "activemq.prefetchSize": 2})
    plain, heir = t.consumer(t.queue, EACH), t.consumer(t.queue, EACH, EXCLUSIVE)
    t.connect().send_all(t.queue, numbers(5))
    first.gets(numbers(2))
    first.drop()
    equal(list(map(redelivered, heir.gets(numbers(5)))), [True] * 2 + [False] * 3, "redelivered")
    plain.quiet()


@case
def consumer_priority_overflows_to_the_lower_at_its_prefetch(t):
    low = t.consumer(t.queue, EACH)
    high = t.consumer(t.queue, EACH, {"activemq.priority": 5, "activemq.prefetchSize": 2})
    t.connect().send_all(t.queue, numbers(5))
    high.gets(numbers(2))
    low.gets(numbers(2, 5))


# Wildcards, composites and virtual topics


@case
def wildcard_returns_each_message_to_its_own_queue(t):
    client = t.consumer(t.queue + ".>", EACH)
    producer = t.connect()
    for tail in (".a", ".b"):
        producer.send_all(t.queue + tail, [tail + "0", tail + "1"])
    held = {message.body: message for message in client.take(4)}
    client.ack(held[b".a0"])
    client.drop()
    all_redelivered(t.consumer(t.queue + ".a").gets([".a1"]))
    all_redelivered(t.consumer(t.queue + ".b").gets([".b0", ".b1"]))


@case
def wildcard_shares_one_prefetch_among_its_queues(t):
    producer = t.connect()
    for tail in "abc":
        producer.send(f"{t.queue}.{tail}", tail)
    client, seen = t.consumer(t.queue + ".*", EACH, ONE_AT_A_TIME), []
    for _ in range(3):
        seen.append(client.message())
        client.quiet(0.2)
        client.ack(seen[-1])
    equal(sorted(bodies(seen)), list("abc"), "bodies")


@case
def wildcard_gt_matches_no_further_segment_too(t):
    client = t.consumer(t.topic + ".>", headers={"selector": "n = 1"})
    for tail in ("", ".a"):
        for n in range(2):
            client.send(t.topic + tail, f"{tail}{n}", {"n": n})
    client.gets(["1", ".a1"])


@case
def composite_send_in_a_transaction_is_whole_or_absent(t):
    consumers, producer = [t.consumer(t.queue), t.consumer(t.topic)], t.connect()
    for name, end in (("dropped", producer.abort), ("kept", producer.commit)):
        producer.begin(name)
        producer.send(f"{t.queue},{t.topic}", name, {"transaction": name, **PERSISTENT})
        end(name)
    copies = [consumer.gets(["kept"])[0].headers for consumer in consumers]
    equal([copy["destination"] for copy in copies], [t.queue, t.topic], "destinations")
    equal(copies[0]["message-id"], copies[1]["message-id"], "message-id")
    check(all("original-destination" in copy for copy in copies), "no original-destination")


@case
def virtual_topic_queue_is_shared_selected_and_redelivered(t):
    topic = f"/topic/VirtualTopic.{t.name}"
    queue = f"/queue/Consumer.A.VirtualTopic.{t.name}"
    even, odd = (t.consumer(queue, EACH, {"selector": f"odd = {n}"}) for n in range(2))
    producer = t.connect()
    producer.begin("tx")
    for n in range(4):
        producer.send(topic, str(n), {"odd": n % 2, "transaction": "tx", **PERSISTENT})
    producer.commit("tx")
    for message in even.gets(["0", "2"]):
        equal(message.headers["destination"], queue, "destination")
        equal(message.headers.get("original-destination"), topic, "original-destination")
        even.ack(message)
    equal(bodies(odd.take(2)), ["1", "3"], "bodies")
    odd.drop()
    all_redelivered(t.consumer(queue).gets(["1", "3"]))


@case
def virtual_topic_dead_letter_leaves_the_other_copies(t):
    dead = t.dead_letters()
    first, second = (
        t.consumer(f"/queue/Consumer.{app}.VirtualTopic.{t.name}", EACH) for app in "AB"
    )
    first.send(f"/topic/VirtualTopic.{t.name}", "x", {"scene": t.name, **PERSISTENT})
    first.nack(first.message())
    dead.gets(["x"])
    second.message()
    second.disconnect()
    t.consumer(f"/queue/Consumer.B.VirtualTopic.{t.name}").gets(["x"])


# Temporary destinations


@case
def temp_queue_is_gone_with_its_connection(t):
    server, client = t.consumer(t.queue), t.consumer("/temp-queue/replies")
    client.send(t.queue, "ping", {"reply-to": "/temp-queue/replies"})
    reply_to = server.message().headers["reply-to"]
    check(reply_to.startswith("/remote-temp-queue/"), f"reply-to is {reply_to}")
    client.request("DISCONNECT", {})
    client.expect_close()
    server.refused("SEND", {"destination": reply_to}, "pong")


@case
def temp_topic_reply_commits_with_the_ack_of_its_request(t):
    server, client = t.consumer(t.queue, EACH), t.consumer("/temp-topic/replies")
    client.send(t.queue, "ping", {"reply-to": "/temp-topic/replies"})
    request = server.message()
    server.begin("tx")
    server.ack(request, "tx")
    server.send(request.headers["reply-to"], "pong", {"transaction": "tx"})
    client.quiet()
    server.commit("tx")
    equal(client.message().headers["destination"], "/temp-topic/replies", "destination")
    server.disconnect()
    t.consumer(t.queue).quiet()


# Transactions and acknowledgement


@case
def transactions_appear_in_commit_order(t):
    client = t.consumer(t.queue)
    for name in "ab":
        client.begin(name)
        client.send_all(t.queue, [name + "0", name + "1"], {"transaction": name})
    client.commit("b")
    client.commit("a")
    client.gets(["b0", "b1", "a0", "a1"])


@case
def ack_in_a_transaction_frees_prefetch_and_abort_sends_nothing_again(t):
    for version in ("1.0", "1.1", "1.2"):
        queue = t.queue + version
        client = t.connect(version).subscribe(queue, "client", ONE_AT_A_TIME)
        client.send_all(queue, numbers(2))
        client.begin("tx")
        client.ack(client.message(), "tx")
        equal(bodies(client.take(1)), ["1"], "bodies")
        client.abort("tx")
        client.quiet(0.2)
        client.disconnect()
        equal(bodies(t.consumer(queue).take(2)), numbers(2), "bodies")


@case
def ack_after_an_aborted_ack_consumes(t):
    for version in ("1.0", "1.1"):
        client = t.connect(version).subscribe(t.queue, EACH)
        client.send(t.queue, version)
        message = client.message()
        client.begin("tx")
        client.ack(message, "tx")
        client.abort("tx")
        client.ack(message)
        client.disconnect()
    t.consumer(t.queue).quiet()


@case
def ack_client_is_cumulative_within_one_subscription(t):
    client = t.connect()
    for name in "ab":
        client.subscribe(f"{t.queue}.{name}", "client", id=name)
        client.send(f"{t.queue}.{name}", name)
    client.ack(next(message for message in client.take(2) if message.body == b"b"))
    client.disconnect()
    t.consumer(t.queue + ".*").gets(["a"])


@case
def ack_of_one_message_twice_is_refused(t):
    client = t.consumer(t.queue, EACH)
    client.send(t.queue, "x")
    message = client.message()
    client.ack(message)
    client.refused("ACK", {"id": message.headers["ack"]})


@case
def nack_in_client_mode_covers_one_message(t):
    client = t.consumer(t.queue, "client")
    client.send_all(t.queue, numbers(3))
    client.nack(client.take(3)[1])
    client.disconnect()
    t.consumer(t.queue).gets(["0", "2"])


@case
def unsubscribe_returns_messages_ahead_of_the_backlog(t):
    client = t.consumer(t.queue, EACH, {"activemq.prefetchSize": 2})
    client.send_all(t.queue, numbers(4))
    client.take(2)
    client.unsubscribe()
    client.subscribe(t.queue).gets(numbers(4))


@case
def prefetch_of_zero_delivers_nothing(t):
    client = t.consumer(t.queue, EACH, {"activemq.prefetchSize": 0})
    client.send(t.queue, "x")
    client.quiet()
    t.consumer(t.queue).gets(["x"])


@case
def no_local_on_a_queue_leaves_the_message_to_others(t):
    client = t.consumer(t.queue, headers={"activemq.noLocal": "true"})
    client.send(t.queue, "own")
    t.connect().send(t.queue, "other")
    client.gets(["other"])
    t.consumer(t.queue).gets(["own"])


# Browsing and time


@case
def browser_obeys_a_selector_and_skips_the_expired(t):
    producer = t.connect()
    for n in range(4):
        producer.send(t.queue, str(n), {"n": n, "expires": now_ms() - 1000 if n == 2 else 0})
    browser = t.consumer(t.queue, headers={"browser": "true", "selector": "n > 0"})
    equal(browser.gets(["1", "3", ""])[-1].headers.get("browser"), "end", "browser header")


@case
def scheduled_message_obeys_its_transaction_and_outlives_its_producer(t):
    consumer, producer = t.consumer(t.topic, headers={"selector": "n = 1"}), t.connect()
    for name, end in (("dropped", producer.abort), ("kept", producer.commit)):
        producer.begin(name)
        producer.send(t.topic, name, {"n": 1, "transaction": name, "AMQ_SCHEDULED_DELAY": 300})
        end(name)
    producer.disconnect()
    headers = consumer.gets(["kept"])[0].headers
    check("scheduledJobId" in headers, "no scheduledJobId")
    check("AMQ_SCHEDULED_DELAY" not in headers, "the delay is still there")


@case
def scheduled_copies_of_a_virtual_topic_have_their_own_ids(t):
    client = t.consumer(f"/queue/Consumer.A.VirtualTopic.{t.name}")
    plan = {"AMQ_SCHEDULED_PERIOD": 100, "AMQ_SCHEDULED_REPEAT": 2}
    client.send(f"/topic/VirtualTopic.{t.name}", "tick", plan)
    equal(len({m.headers["message-id"] for m in client.gets(["tick"] * 3)}), 3, "distinct ids")


@case
def scheduled_repeat_needs_a_period_and_is_limited(t):
    client = t.consumer(t.queue)
    client.send(t.queue, "once", {"AMQ_SCHEDULED_REPEAT": 2})
    client.gets(["once"])
    plan = {"AMQ_SCHEDULED_PERIOD": 100, "AMQ_SCHEDULED_REPEAT": 1001}
    client.refused("SEND", {"destination": t.queue, **plan})


# Spellings


@case
def destination_without_a_prefix_is_a_queue(t):
    client = t.consumer(t.name)
    client.send(t.name, "x")
    equal(client.message().headers["destination"], t.queue, "destination")


@case
def priority_is_clamped_and_leaves_the_order_alone(t):
    producer = t.connect()
    for priority in (-3, 4, 12):
        producer.send(t.queue, str(priority), {"priority": priority})
    messages = t.consumer(t.queue).gets(["-3", "4", "12"])
    equal([m.headers["priority"] for m in messages], ["0", "4", "9"], "priorities")


@case
def jms_names_set_the_fields_that_selectors_read(t):
    client = t.consumer(t.queue, headers={"selector": "JMSType = 'order' AND JMSPriority = 7"})
    fields = [
        ("JMSCorrelationID", "correlation-id", "c"),
        ("JMSExpiration", "expires", str(now_ms() + 3_600_000)),
        ("JMSPriority", "priority", "7"),
        ("JMSTimestamp", "timestamp", "1234"),
        ("JMSType", "type", "order"),
    ]
    sent = {alias: value for alias, _, value in fields}
    for mode, persistent in (("PERSISTENT", "true"), ("2", "true"), ("NON_PERSISTENT", None)):
        client.send(t.queue, "x", {**sent, "JMSDeliveryMode": mode, "JMSReplyTo": "replies"})
        got = client.message().headers
        equal({alias: got.get(name) for alias, name, _ in fields}, sent, "fields")
        equal(got.get("persistent"), persistent, "persistent")
        check(got["reply-to"].endswith("replies"), "reply-to is another name")


@case
def loosely_spelt_values_are_accepted(t):
    client = t.consumer(t.queue, ack="")
    for headers in ({"persistent": ""}, {"persistent": 0}, {"amq-msg-type": "Text"}):
        client.send(t.queue, "x", headers)
        check("persistent" not in client.message().headers, "the message is persistent")


@case
def sender_cannot_set_what_the_broker_does(t):
    client = t.consumer(t.queue)
    claimed = {"message-id": "m", "subscription": "other", "JMSXUserID": "root"}
    client.send(t.queue, "x", {**claimed, "timestamp": 1234})
    got = client.message().headers
    equal([name for name in claimed if got.get(name) == claimed[name]], [], "headers kept")
    equal(got["timestamp"], "1234", "timestamp")


@case
def options_without_effect_are_accepted(t):
    t.connect().send(t.topic, "early")
    options = {"activemq.retroactive": "true", "activemq.maximumPendingMessageLimit": 10}
    client = t.consumer(t.topic, headers=options)
    client.send(t.topic, "late")
    client.gets(["late"])
