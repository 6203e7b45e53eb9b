"""Cases on where a message goes: topics, names, selectors and durable subscriptions."""

from stomp_wire import EACH, PERSISTENT, Suite, equal, numbers

case = Suite()

DURABLE = {"activemq.subscriptionName": "audit"}


def selects(t, selector, matching, others):
    """Of messages with these headers, the selector picks only the matching ones."""
    consumer = t.consumer(t.topic, headers={"selector": selector})
    producer = t.connect()
    for headers in others + matching:
        producer.send(t.topic, repr(headers), headers)
    consumer.gets([repr(headers) for headers in matching])


def durable_consumer(t):
    return t.connect(headers={"client-id": t.name}).subscribe(t.topic, EACH, DURABLE)


# Topics, wildcards, composite and temporary destinations


@case
def topic_copies_to_every_subscriber(t):
    consumers = [t.consumer(t.topic) for _ in range(3)]
    t.connect().send_all(t.topic, numbers(20))
    for consumer in consumers:
        consumer.gets(numbers(20))


@case
def topic_keeps_nothing_and_is_apart_from_the_queue(t):
    producer = t.connect()
    producer.send(t.topic, "early", PERSISTENT)
    consumer = t.consumer(t.topic)
    producer.send(t.queue, "queued")
    producer.send(t.topic, "late")
    consumer.gets(["late"])


@case
def no_local_skips_own_messages(t):
    client = t.consumer(t.topic, headers={"activemq.noLocal": "true"})
    client.send(t.topic, "own")
    t.connect().send(t.topic, "other")
    client.gets(["other"])


@case
def wildcard_star_matches_one_segment(t):
    client = t.consumer(t.topic + ".*.eur")
    for tail in (".eur", ".a.b.eur", ".a.usd", ".a.eur.x", ".a.eur"):
        client.send(t.topic + tail, tail)
    (message,) = client.gets([".a.eur"])
    equal(message.headers.get("destination"), t.topic + ".a.eur", "destination")


@case
def wildcard_gt_matches_any_depth(t):
    client = t.consumer(t.topic + ".a.>")
    for tail in (".b.a", ".ab.c", ".a.b", ".a.b.c.d"):
        client.send(t.topic + tail, tail)
    client.gets([".a.b", ".a.b.c.d"])


@case
def wildcard_over_queues_old_and_new(t):
    producer = t.connect()
    producer.send(t.queue + ".old", "old")
    consumer = t.consumer(t.queue + ".*")
    producer.send(t.queue + ".new", "new")
    consumer.gets(["old", "new"], ordered=False)


@case
def composite_send_reaches_queues_and_topics(t):
    names = [t.queue + ".a", t.queue + ".b", t.topic]
    consumers = [t.consumer(name) for name in names]
    t.connect().send(",".join(names), "x")
    for consumer in consumers:
        consumer.gets(["x"])


@case
def composite_subscribe_reads_several_queues(t):
    client = t.consumer(f"{t.queue}.a,{t.queue}.b")
    for tail in (".a", ".b", ".c"):
        client.send(t.queue + tail, tail)
    client.gets([".a", ".b"], ordered=False)


@case
def temp_queue_request_and_reply(t):
    server, client = t.consumer(t.queue), t.consumer("/temp-queue/replies")
    client.send(t.queue, "ping", {"reply-to": "/temp-queue/replies", "correlation-id": "7"})
    request = server.message().headers
    server.send(request["reply-to"], "pong", {"correlation-id": request["correlation-id"]})
    (reply,) = client.gets(["pong"])
    equal(reply.headers.get("correlation-id"), "7", "correlation-id")


@case
def temp_queue_name_is_private_to_its_connection(t):
    first, second = (t.consumer(f"/temp-queue/{t.name}") for _ in range(2))
    first.send_all(f"/temp-queue/{t.name}", numbers(4))
    first.gets(numbers(4))
    second.quiet()


# Selectors


@case
def selector_string_equality(t):
    selects(t, "colour = 'red'", [{"colour": "red"}], [{"colour": "Red"}, {"Colour": "red"}, {}])


@case
def selector_compares_text_headers_as_numbers(t):
    selects(t, "n > 9 AND n <= 100", [{"n": 10}, {"n": 100}], [{"n": 9}, {"n": 101}, {"n": "x"}])


@case
def selector_and_or_not(t):
    selects(
        t,
        "a = 'x' OR b = 'x' AND NOT (c = 'x')",
        [{"a": "x", "c": "x"}, {"b": "x", "c": "y"}],
        [{"b": "x", "c": "x"}, {"c": "y"}],
    )


@case
def selector_like_in_between_and_null(t):
    good = {"sku": "ab-123", "zone": "eu", "n": 5}
    selects(
        t,
        "sku LIKE 'a_-%' AND zone IN ('eu', 'us') AND n BETWEEN 1 AND 5 AND hold IS NULL",
        [good],
        [{**good, **bad} for bad in ({"sku": "abc-1"}, {"zone": "e"}, {"n": 6}, {"hold": "1"})],
    )


@case
def selector_on_jms_names(t):
    good = {"correlation-id": "c", "type": "order", "priority": 7}
    selects(
        t,
        "JMSCorrelationID = 'c' AND JMSType = 'order' AND JMSPriority > 4",
        [good],
        [{**good, name: None} for name in good],
    )


@case
def selector_leaves_other_messages_on_the_queue(t):
    client = t.consumer(t.queue, headers={"selector": "odd = '1'"})
    for n in range(6):
        client.send(t.queue, str(n), {"odd": n % 2})
    client.gets(["1", "3", "5"])
    t.consumer(t.queue).gets(["0", "2", "4"])


@case
def selector_with_bad_syntax_is_refused(t):
    t.connect().refused("SUBSCRIBE", {"id": "s", "destination": t.queue, "selector": "a = = ("})


# Durable subscriptions


@case
def durable_subscription_collects_while_offline(t):
    durable_consumer(t).disconnect()
    t.connect().send_all(t.topic, numbers(5), PERSISTENT)
    durable_consumer(t).gets(numbers(5))


@case
def durable_subscription_resumes_after_last_ack(t):
    client = durable_consumer(t)
    t.connect().send_all(t.topic, numbers(3), PERSISTENT)
    client.ack(client.take(3)[0])
    client.disconnect()
    durable_consumer(t).gets(["1", "2"])


@case
def durable_subscription_is_deleted_by_named_unsubscribe(t):
    client, producer = durable_consumer(t), t.connect()
    client.unsubscribe()
    producer.send(t.topic, "before", PERSISTENT)
    client.unsubscribe(headers=DURABLE)
    producer.send(t.topic, "after", PERSISTENT)
    client.disconnect()
    client = durable_consumer(t)
    producer.send(t.topic, "new", PERSISTENT)
    client.gets(["new"])


# Virtual topics


@case
def virtual_topic_copies_to_each_consumer_queue(t):
    topic = f"/topic/VirtualTopic.{t.name}"
    names = [f"/queue/Consumer.{app}.VirtualTopic.{t.name}" for app in "AB"] + [topic]
    consumers = [t.consumer(name) for name in names]
    t.connect().send_all(topic, numbers(5))
    for consumer in consumers:
        consumer.gets(numbers(5))


@case
def virtual_topic_queue_collects_while_offline(t):
    queue = f"/queue/Consumer.A.VirtualTopic.{t.name}"
    t.consumer(queue).disconnect()
    t.connect().send_all(f"/topic/VirtualTopic.{t.name}", numbers(3))
    t.consumer(queue).gets(numbers(3))
