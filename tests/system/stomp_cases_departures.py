"""Cases where Millrace means to differ from ActiveMQ. The broker needs SETTINGS."""

from stomp_cases_maps import JSON, XML, read_xml, write_xml
from stomp_wire import EACH, PERSISTENT, Suite, bodies, check, encode, equal, numbers, redelivered

case = Suite()

SETTINGS = """
  queue.retried.>: {redeliveryStrategy: fixed, redeliveryDelay: 10ms, maximumRedeliveries: 2}
  topic.retried.>: {redeliveryStrategy: fixed, redeliveryDelay: 10ms, maximumRedeliveries: 2}
  queue.once.>: {maximumRedeliveries: 0, deadLetterQueue: /queue/failed}
  queue.counted.>: {maximumDeliveries: 2}
  queue.paged.>: {memoryLimit: 32KiB}
  queue.ranked.>: {prioritizedMessages: true, memoryLimit: 32KiB}
"""

DURABLE = {"activemq.subscriptionName": "audit"}
PADDING = {"padding": "x" * 200}


def says(frame, words):
    message = frame.headers.get("message", "")
    check(words in message, f"{words!r} is not in {message!r}")


def dies_of(letter, words):
    cause = letter.headers.get("dlqDeliveryFailureCause", "")
    check(words in cause, f"{words!r} is not in {cause!r}")


def fails_until_dead(t, client, destination):
    dead = t.dead_letters()
    client.send(destination, "bad", {"scene": t.name})
    for count in numbers(1, 4):
        message = client.message()
        equal(message.headers["delivery-count"], count, "delivery-count")
        equal(redelivered(message), count != "1", "redelivered")
        client.ack(message, verb="NACK")
    letter = dead.message()
    equal(letter.headers["original-destination"], destination, "original-destination")
    equal(letter.headers["message-id"], message.headers["message-id"], "message-id")
    dies_of(letter, "NACK; maximumRedeliveries")
    client.quiet()


# Failures


@case
def nack_retries_and_then_dead_letters(t):
    queue = f"/queue/retried.{t.name}"
    fails_until_dead(t, t.consumer(queue, EACH), queue)


@case
def nack_retries_through_a_wildcard_in_1_1(t):
    queue = f"/queue/retried.{t.name}"
    fails_until_dead(t, t.connect("1.1").subscribe(queue + ".*", "client"), queue + ".a")


@case
def nack_retries_for_one_durable_subscriber_alone(t):
    topic = f"/topic/retried.{t.name}"
    bystander = t.consumer(topic)
    client = t.connect(headers={"client-id": t.name}).subscribe(topic, EACH, DURABLE)
    fails_until_dead(t, client, topic)
    bystander.gets(["bad"])


@case
def nack_retries_for_one_topic_subscriber_alone(t):
    topic = f"/topic/retried.{t.name}"
    bystander = t.consumer(topic)
    fails_until_dead(t, t.consumer(topic, EACH), topic)
    bystander.gets(["bad"])


@case
def nack_without_retries_goes_to_the_queues_own_dlq(t):
    queue = f"/queue/once.{t.name}"
    client = t.consumer(queue, EACH)
    client.send(queue, "bad")
    client.ack(client.message(), verb="NACK")
    t.consumer("/queue/failed", headers={"selector": "k IS NULL"}).gets(["bad"])


@case
def subscriber_sets_its_own_redelivery_limit_and_delay(t):
    own = {"activemq.maximumRedeliveries": 2, "activemq.redeliveryDelay": "10ms"}
    for destination in (f"/queue/once.{t.name}.a", t.queue, t.topic):
        client = t.consumer(destination, EACH, own)
        dead = t.consumer(
            "/queue/failed,/queue/ActiveMQ.DLQ", headers={"selector": f"k = '{t.name}'"}
        )
        client.send(destination, "bad", {"k": t.name})
        client.ack(client.message(), verb="NACK")
        client.begin("tx")
        client.ack(client.message(), "tx", "NACK")
        client.commit("tx")
        last = client.message()
        equal(last.headers["delivery-count"], "3", "delivery-count")
        client.ack(last, verb="NACK")
        dies_of(dead.message(), "maximumRedeliveries")
        dead.disconnect()


@case
def nack_in_a_transaction_waits_for_the_commit(t):
    dead = t.dead_letters()
    for version in ("1.1", "1.2"):
        client = t.connect(version).subscribe(t.queue + version, EACH)
        client.send(t.queue + version, version, {"scene": t.name})
        message = client.message()
        for end in (client.abort, client.commit):
            client.begin("tx")
            client.ack(message, "tx", "NACK", "false")
            dead.quiet(0.2)
            end("tx")
        dies_of(dead.message(), "requeue:false")


@case
def message_that_keeps_losing_consumers_is_dead_lettered(t):
    queue, dead = f"/queue/counted.{t.name}", t.dead_letters()
    t.connect().send(queue, "crash", {"scene": t.name})
    for count in "12":
        client = t.consumer(queue, EACH)
        equal(client.message().headers["delivery-count"], count, "delivery-count")
        client.drop()
    dies_of(dead.message(), "maximumDeliveries")


@case
def lock_that_passes_makes_its_ack_stale(t):
    queue = f"/queue/retried.{t.name}"
    client = t.consumer(queue, EACH, {"lockDuration": "50ms"})
    client.send(queue, "slow")
    first, second = client.take(2)
    equal(second.headers["delivery-count"], "2", "delivery-count")
    error = client.refused("ACK", {"id": first.headers["ack"]})
    equal(error.headers["millrace-status"], "MR_ESTALE", "status")


@case
def acks_that_come_together_each_get_their_own_result(t):
    for settled in (0, 1, 63, 64, 98):
        queue = f"{t.queue}.{settled}"
        client = t.connect(headers={"millrace": 1})
        client.subscribe(queue, EACH, {"activemq.prefetchSize": "100"})
        client.send_all(queue, numbers(100))
        messages = client.take(100)
        client.ack(messages[settled])
        acks = [encode("ACK", {"id": message.headers["ack"]}) for message in messages[:99]]
        client.write(b"".join(acks))
        equal(client.expect("ERROR").headers["millrace-status"], "MR_ESTALE", "status")
        client.disconnect()
        t.consumer(queue, EACH).gets(["99"])


@case
def stale_acks_without_a_receipt_do_nothing(t):
    for version in ("1.0", "1.1", "1.2"):
        queue = t.queue + version
        client = t.connect(version).subscribe(queue, "client")
        client.send_all(queue, numbers(3))
        copies = [message.headers for message in client.take(3)]
        for index in (1, 0, 1):
            client.post("ACK", copies[index])
        client.unsubscribe()
        heir = t.consumer(queue, EACH)
        heir.gets(["2"])
        client.post("ACK", copies[2])
        client.disconnect()
        heir.disconnect()
        t.consumer(queue).gets(["2"])


@case
def ack_of_what_was_never_a_message_is_refused_unasked(t):
    for version in ("1.0", "1.1", "1.2"):
        client = t.connect(version).subscribe(t.queue, EACH)
        client.post("ACK", {"id": "7", "message-id": "7", "subscription": "s"})
        says(client.expect("ERROR"), "'7'")


@case
def ack_after_unsubscribe_fails_its_transaction(t):
    client = t.consumer(t.queue, EACH)
    client.send(t.queue, "x")
    message = client.message()
    client.unsubscribe()
    client.begin("tx")
    client.ack(message, "tx")
    says(client.refused("COMMIT", {"transaction": "tx"}), "subscription has ended")


@case
def empty_subscription_ids_are_told_apart_by_destination(t):
    client = t.connect().subscribe(t.queue, id="").subscribe(t.topic, id="")
    client.unsubscribe("", {"destination": t.queue})
    client.send(f"{t.queue},{t.topic}", "x")
    equal(client.gets(["x"])[0].headers["destination"], t.topic, "destination")


# Transactions


@case
def cumulative_acks_of_two_transactions_stay_apart(t):
    for version in ("1.1", "1.2"):
        queue = t.queue + version
        client = t.connect(version).subscribe(queue, "client")
        client.send_all(queue, numbers(2))
        for name, message in zip("ab", client.take(2), strict=True):
            client.begin(name)
            client.ack(message, name)
        client.commit("b")
        client.abort("a")
        client.disconnect()
        t.consumer(queue).gets(["0"])


@case
def commit_fails_after_a_refused_send(t):
    client = t.consumer(t.queue)
    for bad in ({"priority": "high"}, {"AMQ_SCHEDULED_DELAY": "soon"}):
        client.begin("tx")
        client.send(t.queue, "half", {"transaction": "tx"})
        client.refused("SEND", {"destination": t.queue, "transaction": "tx", **bad})
        says(client.refused("COMMIT", {"transaction": "tx"}), "rolled back")
    client.quiet()


# Selectors and order


@case
def selector_finds_matches_deep_in_a_paged_queue(t):
    queue, producer = f"/queue/paged.{t.name}", t.connect()
    producer.send_all(queue, numbers(1500), PADDING)
    producer.send(queue, "needle", {"rare-kind": 2.5})
    picky = t.consumer(queue, headers={"selector": '"rare-kind" > 2'})
    picky.gets(["needle"])
    producer.send(queue, "later", {"rare-kind": 3, **PERSISTENT})
    picky.gets(["later"])
    t.consumer(queue).gets(numbers(1500))


@case
def selector_that_cannot_be_evaluated_only_misses(t):
    for destination in (t.queue, t.topic):
        picky = t.consumer(destination, headers={"selector": "n * 2 = 20"})
        t.connect().send(destination, "text", {"n": "ten"})
        t.connect().send(destination, "number", {"n": 10})
        picky.gets(["number"])
    t.consumer(t.queue).gets(["text"])


@case
def priority_orders_a_paged_queue_and_what_returns_to_it(t):
    queue, producer = f"/queue/ranked.{t.name}", t.connect()
    for n in range(600):
        producer.post("SEND", {"destination": queue, "priority": n % 10, **PADDING}, str(n))
    producer.disconnect()
    wanted = sorted(numbers(600), key=lambda text: -(int(text) % 10))
    first = t.consumer(queue, EACH, {"activemq.prefetchSize": 70})
    equal(bodies(first.take(70)), wanted[:70], "bodies")
    first.disconnect()
    t.consumer(queue).gets(wanted)


@case
def group_headers_reach_the_consumer(t):
    client = t.consumer(t.queue)
    client.send_all(t.queue, numbers(2), {"JMSXGroupID": "g", "JMSXGroupSeq": 7})
    names = ("JMSXGroupID", "JMSXGroupSeq", "JMSXGroupFirstForConsumer")
    got = [[message.headers.get(name) for name in names] for message in client.take(2)]
    equal(got, [["g", "7", "true"], ["g", "7", None]], "headers")


# Durable subscriptions and client ids


@case
def client_id_reconnects_at_once(t):
    producer = t.connect()
    for count in numbers(1, 31):
        client = t.connect(headers={"client-id": t.name}).subscribe(t.topic, EACH, DURABLE)
        if count == "1":
            producer.send(t.topic, "x", PERSISTENT)
        equal(client.message().headers["delivery-count"], count, "delivery-count")
        client.drop()


@case
def durable_backlog_keeps_send_order(t):
    client = t.connect(headers={"client-id": t.name}).subscribe(t.topic, EACH, DURABLE)
    client.unsubscribe()
    for n in range(6):
        client.send(t.topic, str(n), PERSISTENT if n % 2 else None)
    client.subscribe(t.topic, EACH, DURABLE).gets(numbers(6))


@case
def durable_marks_what_it_delivers_again(t):
    client = t.connect(headers={"client-id": t.name}).subscribe(t.topic, EACH, DURABLE)
    client.send(t.topic, "x", PERSISTENT)
    client.begin("tx")
    client.ack(client.message(), "tx")
    client.abort("tx")
    client.disconnect()
    client = t.connect(headers={"client-id": t.name}).subscribe(t.topic, EACH, DURABLE)
    check(redelivered(client.message()), "no redelivered:true header")


@case
def durable_is_deleted_in_one_step(t):
    for version in ("1.0", "1.1", "1.2"):
        client = t.connect(version, {"client-id": t.name + version})
        client.subscribe(t.topic + version, EACH, DURABLE).unsubscribe(headers=DURABLE)
        client.send(t.topic + version, "missed", PERSISTENT)
        client.subscribe(t.topic + version, EACH, DURABLE).send(t.topic + version, "seen")
        equal(bodies(client.take(1)), ["seen"], "bodies")


@case
def durable_without_a_client_id_delivers(t):
    client = t.consumer(t.topic, EACH, DURABLE)
    client.send(t.topic, "x", PERSISTENT)
    client.gets(["x"])


# Refusals


@case
def refused_send_names_its_fault_and_the_connection_goes_on(t):
    client = t.consumer(t.queue)
    for name, value, words in (
        ("expires", "soon", "expires"),
        ("priority", "high", "priority"),
        ("persistent", "maybe", "persistent"),
        ("JMSDeliveryMode", "true", "JMSDeliveryMode"),
        ("AMQ_SCHEDULED_DELAY", "1s", "AMQ_SCHEDULED_DELAY"),
        ("AMQ_SCHEDULED_CRON", "0 0 30 2 *", "a date that never comes"),
        ("destination", "/queue/", "destination"),
        ("destination", t.queue + ".*", "wildcard"),
        ("destination", ",".join(t.queue + n for n in numbers(129)), "128"),
    ):
        error = client.refused("SEND", {"destination": t.queue, name: value})
        says(error, words)
        equal(error.headers["receipt-id"], "refused", "receipt-id")
    client.send(",".join([t.queue, *(t.topic + n for n in numbers(127))]), "x")
    client.gets(["x"])


@case
def refused_subscribe_names_its_fault_and_frees_its_id(t):
    client = t.connect().subscribe(t.topic, id="taken")
    for name, value, words in (
        ("ack", "cleint", "cleint"),
        ("id", "taken", "in use"),
        ("activemq.prefetchSize", "many", "activemq.prefetchSize"),
        ("activemq.subscriptionName", "audit", "topic"),
        ("selector", "XPATH '//a'", "XPATH"),
        ("selector", "REGEX('a', b)", "REGEX"),
    ):
        says(client.refused("SUBSCRIBE", {"id": "s", "destination": t.queue, name: value}), words)
    client.subscribe(t.queue).send(t.queue, "x")
    client.gets(["x"])


@case
def malformed_frame_gets_an_error_and_a_close(t):
    for frame, words in (
        (b"SENDX\n\n\0", "SENDX"),
        (b"SEND\nno colon\n\n\0", "colon"),
        (b"SEND\ncontent-length:-1\n\n\0", "content-length"),
        (b"SEND\ncontent-length:1\n\nlonger\0", "content-length"),
        (b"CONTROL\naction:pull\n\n\0", "CONTROL"),
    ):
        client = t.connect()
        client.write(frame)
        says(client.expect("ERROR"), words)
        client.expect_close()


@case
def version_error_lists_the_versions(t):
    client = t.open()
    client.hello("2.0")
    equal(client.expect("ERROR").headers.get("version"), "1.0,1.1,1.2", "version")
    equal(t.connect("1.0, 1.1").version, "1.1", "version")


@case
def version_1_0_decodes_nothing_and_gets_no_raw_line_feed(t):
    client = t.connect("1.0").subscribe(t.queue)
    client.send(t.queue, "x", {"k": r"C:\new\cat"})
    t.connect().send(t.queue, "x", {"k": "a\nb"})
    equal([m.headers["k"] for m in client.take(2)], [r"C:\new\cat", r"a\nb"], "values")


@case
def temp_queue_is_read_only_by_its_owner(t):
    server, client = t.consumer(t.queue), t.consumer("/temp-queue/replies")
    client.send(t.queue, "ping", {"reply-to": "/temp-queue/replies"})
    reply_to = server.message().headers["reply-to"]
    for name in (reply_to, f"{t.queue}.other,{reply_to}", "/remote-temp-queue/>"):
        server.refused("SUBSCRIBE", {"id": "other", "destination": name})
    server.send(reply_to, "pong")
    client.gets(["pong"])


# Transformation


@case
def bytes_and_odd_values_of_a_map_survive_json(t):
    values = {
        "b": ("byte-array", "AAH/"),
        "n": ("double", "NaN"),
        "t": ("string", "a\nb \U0001f600"),
    }
    as_json, as_xml = t.consumer(t.topic, headers=JSON), t.consumer(t.queue, headers=XML)
    as_json.send(t.topic, write_xml(values), XML)
    as_json.send(t.queue, as_json.message().body, JSON)
    equal(read_xml(as_xml.message().body), values, "values")


@case
def map_goes_back_to_its_senders_form_unless_another_is_asked_for(t):
    client, text = t.consumer(t.queue), '{"map":{"entry":{"string":"a","int":1}}}'
    client.send(t.queue, text, JSON)
    client.gets([text])


@case
def text_that_is_no_map_says_why(t):
    client = t.consumer(t.queue)
    for body, words in (
        ('<!DOCTYPE map [<!ENTITY e "x">]><map/>', "DOCTYPE"),
        (write_xml({"k": ("byte", "128")}), "'128' is not a valid byte"),
        (write_xml({"k": ("date", "1")}), "cannot hold a 'date'"),
        (write_xml({"k": ("list", "<list>" * 40 + "</list>" * 40)}), "32 deep"),
        ("<map><entry><int>1</int></entry></map>", "a name"),
        ("<map>" * 99, "80 deep"),
        ("<map>" + " " * (4 << 20) + "</map>", "4 MiB"),
    ):
        client.send(t.queue, body, XML)
        message = client.message()
        check(message.body == body.encode(), "the body has changed")
        check(words in message.headers["transformation-error"], f"{words!r}: {message.headers}")


# Extensions


@case
def persistent_may_be_spelt_as_other_languages_print_it(t):
    client = t.consumer(t.queue)
    for spelling in ("True", "1"):
        client.send(t.queue, "x", {"persistent": spelling})
        equal(client.message().headers.get("persistent"), "true", "persistent")


@case
def options_may_follow_the_destination(t):
    client = t.consumer(t.queue + "?consumer.prefetchSize=1", EACH)
    client.send_all(t.queue, numbers(2))
    client.gets(["0"])


@case
def options_after_the_destination_take_their_other_names(t):
    login, topic = {"client-id": t.name}, t.topic + "?consumer.subscriptionName=d&prefetch=1"
    t.connect(headers=login).subscribe(topic, EACH).disconnect()
    t.connect().send_all(t.topic, numbers(2))
    t.connect(headers=login).subscribe(topic, EACH).gets(["0"])


@case
def control_pulls_releases_and_settles_a_range(t):
    client = t.connect(headers={"millrace": 1})
    equal(client.connected.headers.get("millrace"), "1", "millrace header")
    client.subscribe(t.queue, EACH, {"activemq.prefetchSize": 0}).send_all(t.queue, numbers(3))

    def control(action, **headers):
        client.request("CONTROL", {"action": action, "subscription": "s", **headers})

    def tag(message):
        return message.headers["ack"].split("-")[1]

    control("pull", amount=-1)
    pulled = tag(client.message())
    control("settle", outcome="released", first=pulled, last=pulled)
    control("prefetch", amount=3)
    first, second, _ = client.take(3)
    equal((first.body, redelivered(first)), (b"0", False), "body, redelivered")
    control("settle", outcome="consumed", first=tag(first), last=tag(second))
    control("unsubscribe", **{"last-seen": tag(second)})
    check(not redelivered(t.consumer(t.queue).gets(["2"])[0]), "an unseen message is redelivered")
