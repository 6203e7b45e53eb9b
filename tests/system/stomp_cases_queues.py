"""Cases on queues: acknowledgement, transactions, the choice of consumer, and time."""

import time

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


# Queues and acknowledgement


@case
def queue_keeps_order_for_a_late_consumer(t):
    t.connect().send_all(t.queue, numbers(500))
    t.consumer(t.queue).gets(numbers(500))


@case
def queue_round_robin_among_consumers(t):
    consumers = [t.consumer(t.queue, EACH) for _ in range(3)]
    for consumer in consumers:
        consumer.quiet(0.2)
    t.connect().send_all(t.queue, numbers(30))
    shares = gather(consumers, 30)
    equal(sorted(bodies(sum(shares, [])), key=int), numbers(30), "bodies")
    check(min(map(len, shares)) >= 8, f"uneven shares {list(map(len, shares))}")


@case
def unsubscribe_stops_delivery(t):
    client = t.consumer(t.queue)
    client.unsubscribe()
    client.send(t.queue, "x")
    client.quiet()
    t.consumer(t.queue).gets(["x"])


@case
def stomp_1_0_needs_no_subscription_id(t):
    client = t.connect(None).subscribe(t.queue, "client", id=None)
    client.send(t.queue, "first")
    client.ack(client.message())
    client.request("UNSUBSCRIBE", {"destination": t.queue})
    client.send(t.queue, "second")
    t.consumer(t.queue).gets(["second"])


@case
def ack_auto_consumes_on_delivery(t):
    client = t.consumer(t.queue, "auto")
    client.send_all(t.queue, numbers(3))
    client.gets(numbers(3))
    client.disconnect()
    t.consumer(t.queue).quiet()


@case
def ack_client_is_cumulative(t):
    client = t.consumer(t.queue, "client")
    client.send_all(t.queue, numbers(5))
    client.ack(client.take(5)[2])
    client.disconnect()
    t.consumer(t.queue).gets(["3", "4"])


@case
def ack_client_individual_covers_one_message(t):
    client = t.consumer(t.queue, EACH)
    client.send_all(t.queue, numbers(5))
    client.ack(client.take(5)[2])
    client.disconnect()
    t.consumer(t.queue).gets(["0", "1", "3", "4"])


@case
def ack_in_1_1_names_message_and_subscription(t):
    client = t.connect("1.1").subscribe(t.queue, EACH)
    client.send_all(t.queue, numbers(2))
    client.ack(client.take(2)[1])
    client.disconnect()
    t.consumer(t.queue).gets(["0"])


@case
def nack_sends_persistent_message_to_dlq(t):
    dead = t.dead_letters()
    client = t.consumer(t.queue, EACH)
    client.send(t.queue, "poison", {"scene": t.name, **PERSISTENT})
    client.nack(client.message())
    (letter,) = dead.gets(["poison"])
    equal(letter.headers.get("original-destination"), t.queue, "original-destination")
    client.quiet()


@case
def nack_does_not_requeue(t):
    client = t.consumer(t.queue, EACH, {"activemq.prefetchSize": 1})
    client.send_all(t.queue, ["bad", "good"])
    client.nack(client.message())
    client.gets(["good"])


@case
def redelivered_after_connection_loss(t):
    client = t.consumer(t.queue, "client")
    client.send(t.queue, "x")
    first = client.message()
    client.drop()
    again = t.consumer(t.queue).message()
    check(redelivered(again), "no redelivered:true header")
    equal(again.headers["message-id"], first.headers["message-id"], "message-id")


@case
def prefetch_limits_unacknowledged_messages(t):
    t.connect().send_all(t.queue, numbers(10))
    client = t.consumer(t.queue, EACH, {"activemq.prefetchSize": 3})
    client.ack(client.gets(numbers(3))[0])
    client.gets(["3"])


@case
def prefetch_one_lets_a_free_worker_take_the_rest(t):
    busy = t.consumer(t.queue, EACH, {"activemq.prefetchSize": 1})
    t.connect().send_all(t.queue, numbers(6))
    busy.gets(["0"])
    free = t.consumer(t.queue, EACH, {"activemq.prefetchSize": 1})
    for text in numbers(1, 6):
        message = free.message()
        equal(bodies([message]), [text], "body")
        free.ack(message)
    busy.quiet()


@case
def dispatch_async_either_way(t):
    for value in ("true", "false"):
        client = t.consumer(t.queue + value, headers={"activemq.dispatchAsync": value})
        t.connect().send_all(t.queue + value, numbers(20))
        client.gets(numbers(20))


# Transactions


@case
def transaction_hides_sends_until_commit(t):
    consumer, producer = t.consumer(t.queue), t.connect()
    producer.begin("tx")
    producer.send_all(t.queue, numbers(3), {"transaction": "tx"})
    consumer.quiet()
    producer.commit("tx")
    consumer.gets(numbers(3))


@case
def transaction_abort_discards_sends(t):
    consumer, producer = t.consumer(t.queue), t.connect()
    producer.begin("tx")
    producer.send(t.queue, "aborted", {"transaction": "tx"})
    producer.abort("tx")
    producer.send(t.queue, "plain")
    consumer.gets(["plain"])


@case
def transaction_is_aborted_by_connection_loss(t):
    consumer, producer = t.consumer(t.queue), t.connect()
    producer.begin("tx")
    producer.send(t.queue, "x", {"transaction": "tx"})
    producer.drop()
    consumer.quiet(1.0)
    t.connect().send(t.queue, "plain")
    consumer.gets(["plain"])


@case
def transaction_commit_applies_ack(t):
    client = t.consumer(t.queue, EACH)
    client.send_all(t.queue, numbers(2))
    client.begin("tx")
    client.ack(client.take(2)[0], "tx")
    client.commit("tx")
    client.disconnect()
    t.consumer(t.queue).gets(["1"])


@case
def transaction_abort_undoes_ack(t):
    client = t.consumer(t.queue, EACH)
    client.send(t.queue, "x")
    client.begin("tx")
    client.ack(client.message(), "tx")
    client.abort("tx")
    client.disconnect()
    t.consumer(t.queue).gets(["x"])


# Choosing among consumers


@case
def exclusive_consumer_takes_all_then_fails_over(t):
    first, second = (t.consumer(t.queue, headers={"activemq.exclusive": "true"}) for _ in range(2))
    producer = t.connect()
    producer.send_all(t.queue, numbers(10))
    first.gets(numbers(10))
    first.disconnect()
    producer.send(t.queue, "later")
    second.gets(["later"])


@case
def consumer_priority_prefers_the_higher(t):
    low = t.consumer(t.queue, EACH, {"activemq.priority": 1})
    high = t.consumer(t.queue, EACH, {"activemq.priority": 5})
    high.quiet()
    t.connect().send_all(t.queue, numbers(10))
    high.gets(numbers(10))
    low.quiet()


@case
def message_group_sticks_to_one_consumer(t):
    consumers = [t.consumer(t.queue, EACH) for _ in range(2)]
    producer = t.connect()
    for n in range(6):
        for group in "abc":
            producer.send(t.queue, f"{group}{n}", {"JMSXGroupID": group})
    shares = [bodies(share) for share in gather(consumers, 18)]
    for group in "abc":
        split = sorted([text for text in share if text[0] == group] for share in shares)
        equal(split, [[], [f"{group}{n}" for n in range(6)]], f"group {group} by consumer")


@case
def message_group_moves_when_its_consumer_leaves(t):
    owner, producer = t.consumer(t.queue, EACH), t.connect()
    producer.send(t.queue, "0", {"JMSXGroupID": "g"})
    owner.ack(owner.message())
    standby = t.consumer(t.queue, EACH)
    producer.send_all(t.queue, ["1", "2"], {"JMSXGroupID": "g"})
    standby.quiet()
    owner.disconnect()
    standby.gets(["1", "2"])


# Browsing, expiry and scheduling


@case
def browser_lists_without_consuming(t):
    t.connect().send_all(t.queue, numbers(3))
    *listed, end = t.consumer(t.queue, headers={"browser": "true"}).take(4)
    equal(bodies(listed), numbers(3), "bodies")
    equal(end.headers.get("browser"), "end", "browser header of the last frame")
    t.consumer(t.queue).gets(numbers(3))


@case
def browser_on_empty_queue_ends_at_once(t):
    end = t.consumer(t.queue, headers={"browser": "true"}).message().headers
    equal((end.get("browser"), end.get("subscription")), ("end", "s"), "browser, subscription")


def wait_past(t, expiry):
    """Sends until the broker's own clock, which stamps each message, is past that time."""
    clock = t.consumer(t.topic)
    stamp = 0
    while stamp <= expiry:
        clock.send(t.topic)
        stamp = int(clock.message().headers["timestamp"])


@case
def expired_message_is_not_delivered(t):
    producer, expiry = t.connect(), now_ms() + 300
    producer.send(t.queue, "stale", {"expires": expiry})
    producer.send(t.queue, "fresh", {"expires": now_ms() + 600_000})
    producer.send(t.queue, "forever", {"expires": 0})
    wait_past(t, expiry)
    t.consumer(t.queue).gets(["fresh", "forever"])


@case
def expired_persistent_message_goes_to_dlq(t):
    dead, expiry = t.dead_letters(), now_ms() + 300
    t.connect().send(t.queue, "stale", {"scene": t.name, "expires": expiry, **PERSISTENT})
    wait_past(t, expiry)
    t.consumer(t.queue).quiet()
    (letter,) = dead.gets(["stale"])
    equal(letter.headers.get("original-destination"), t.queue, "original-destination")


@case
def scheduled_delay_holds_one_message_back(t):
    client, start = t.consumer(t.queue), time.monotonic()
    client.send(t.queue, "delayed", {"AMQ_SCHEDULED_DELAY": 2500})
    client.send(t.queue, "prompt")
    equal(bodies(client.take(2)), ["prompt", "delayed"], "bodies")
    check(time.monotonic() - start > 2.4, "delivered early")


@case
def scheduled_repeat_adds_copies_a_period_apart(t):
    client, start = t.consumer(t.queue), time.monotonic()
    client.send(t.queue, "tick", {"AMQ_SCHEDULED_PERIOD": 700, "AMQ_SCHEDULED_REPEAT": 2})
    equal(bodies(client.take(3)), ["tick"] * 3, "bodies")
    check(time.monotonic() - start > 1.3, "copies came faster than the period")
    client.quiet(1.5)
