"""Cases on forwarding, virtual topics, dead letters, histories, limits and scheduled jobs.

They need SETTINGS, and also pass on ActiveMQ 5.17.2 with the same policies, except the listing of
jobs, which that broker does not send to a STOMP client.
"""

import sys

from stomp_wire import EACH, PERSISTENT, Suite, bodies, equal, now_ms, numbers

case = Suite()

SETTINGS = """
virtualTopics: ["Team.*.(feed.>)"]
destinations:
  queue.split.>:
    forwardTo:
      - queue.every
      - queue.warm where colour IN ('red', 'orange, dark')
  topic.tapped.>: {forwardTo: [queue.tap], forwardOnly: false}
  queue.own.>: {deadLetterQueue: DLQ.*}
  queue.careless.>: {discardDeadLetters: all}
  topic.prices.>: {pendingMessageLimit: 3}
  topic.latest.>: {historySize: 3}
  topic.recent.>: {historyTime: 1min, alwaysRetroactive: true}
"""

MANAGEMENT = "/topic/ActiveMQ.Scheduler.Management"
FAR_AHEAD = 3600000


def of_scene(t, destination):
    return t.consumer(destination, headers={"selector": f"scene = '{t.name}'"})


def listed_jobs(t, client, headers=None):
    """This scene's jobs. A message to the same queue marks the end of the list."""
    request = {"AMQ_SCHEDULER_ACTION": "BROWSE", "reply-to": f"{t.queue}.jobs"}
    client.send(MANAGEMENT, "", {**request, **(headers or {})})
    client.send(f"{t.queue}.jobs", "end", {"scene": t.name})
    jobs = []
    while (job := client.message()).body != b"end":
        jobs.append(job)
    return [job for job in jobs if job.headers.get("scene") == t.name]


@case
def composite_queue_forwards_by_selector(t):
    source, producer = f"/queue/split.{t.name}", t.connect()
    for colour in ("red", "blue", "orange, dark"):
        producer.send(source, colour, {"scene": t.name, "colour": colour})
    of_scene(t, "/queue/every").gets(["red", "blue", "orange, dark"])
    first = of_scene(t, "/queue/warm").gets(["red", "orange, dark"])[0].headers
    equal((first["destination"], first["original-destination"]), ("/queue/warm", source), "names")
    t.consumer(source).quiet()


@case
def composite_topic_keeps_its_own_subscribers(t):
    source = f"/topic/tapped.{t.name}"
    subscriber, producer = t.consumer(source), t.connect()
    producer.begin("t")
    producer.send(source, "event", {"scene": t.name, "transaction": "t"})
    producer.commit("t")
    subscriber.gets(["event"])
    of_scene(t, "/queue/tap").gets(["event"])


@case
def virtual_topic_under_another_name(t):
    consumers = [t.consumer(f"/queue/Team.{team}.feed.{t.name}") for team in "ab"]
    t.connect().send(f"/topic/feed.{t.name}", "news")
    for consumer in consumers:
        consumer.gets(["news"])


@case
def dead_letter_queue_of_its_own(t):
    consumer = t.consumer(f"/queue/own.{t.name}", EACH)
    t.connect().send(f"/queue/own.{t.name}", "bad", PERSISTENT)
    consumer.nack(consumer.message())
    t.consumer(f"/queue/DLQ.own.{t.name}").gets(["bad"])


@case
def dead_letters_are_discarded(t):
    queue = f"/queue/careless.{t.name}"
    consumer = t.consumer(queue, EACH)
    t.connect().send(queue, "bad", {"scene": t.name, **PERSISTENT})
    consumer.nack(consumer.message())
    consumer.disconnect()
    t.dead_letters().quiet()
    t.consumer(queue).quiet()


@case
def retroactive_subscriber_starts_with_the_latest(t):
    topic, producer = f"/topic/latest.{t.name}", t.connect()
    producer.send_all(topic, numbers(5))
    retroactive = t.consumer(topic, headers={"activemq.retroactive": "true"})
    plain = t.consumer(topic)
    producer.send(topic, "5")
    retroactive.gets(numbers(2, 6))
    plain.gets(["5"])


@case
def timed_history_reaches_every_subscriber_through_its_selector(t):
    topic, producer = f"/topic/recent.{t.name}", t.connect()
    for n in range(4):
        producer.send(topic, str(n), {"n": n})
    t.consumer(topic, headers={"selector": "n > 1"}).gets(["2", "3"])


def keeps_newest(t, count, headers):
    topic, producer = f"/topic/prices.{t.name}", t.connect()
    consumer = t.consumer(topic, EACH, {"activemq.prefetchSize": 1, **headers})
    producer.send(topic, "held")
    message = consumer.message()
    producer.send_all(topic, numbers(10))
    for wanted in numbers(10 - count, 10):
        consumer.ack(message)
        message = consumer.message()
        equal(bodies([message]), [wanted], "body")


@case
def pending_limit_drops_the_oldest(t):
    keeps_newest(t, 3, {})


@case
def subscriber_lowers_its_pending_limit(t):
    keeps_newest(t, 2, {"activemq.maximumPendingMessageLimit": 2})


@case
def browser_lists_unacknowledged_messages(t):
    t.connect().send_all(t.queue, numbers(4))
    t.consumer(t.queue, EACH, {"activemq.prefetchSize": 2}).take(2)
    t.consumer(t.queue, headers={"browser": "true"}).gets([*numbers(4), ""])


@case
def selector_with_comments(t):
    selector = "n /* a number */ > 5 -- or so\n"
    consumer, producer = t.consumer(t.topic, headers={"selector": selector}), t.connect()
    for n in (3, 10):
        producer.send(t.topic, str(n), {"n": n})
    consumer.gets(["10"])


@case
def period_alone_delays_and_repeats_need_no_period(t):
    client = t.consumer(t.queue)
    client.send(t.queue, "far", {"AMQ_SCHEDULED_PERIOD": 2 * FAR_AHEAD})
    client.send(t.queue, "thrice", {"AMQ_SCHEDULED_DELAY": 100, "AMQ_SCHEDULED_REPEAT": 2})
    client.gets(["thrice"] * 3)


@case
def scheduled_jobs_are_listed_and_removed(t):
    client = t.connect().subscribe(f"{t.queue}.jobs")
    client.send(t.queue, "yearly", {"scene": t.name, "AMQ_SCHEDULED_CRON": "0 0 1 7 *"})
    client.send(t.queue, "later", {"scene": t.name, "AMQ_SCHEDULED_DELAY": FAR_AHEAD})
    jobs = {job.body: job.headers for job in listed_jobs(t, client)}
    equal(sorted(jobs), [b"later", b"yearly"], "jobs")
    equal(jobs[b"yearly"]["AMQ_SCHEDULED_CRON"], "0 0 1 7 *", "cron entry")

    removal = {
        "AMQ_SCHEDULER_ACTION": "REMOVE",
        "scheduledJobId": jobs[b"yearly"]["scheduledJobId"],
    }
    client.send(MANAGEMENT, "", removal)
    equal(bodies(listed_jobs(t, client)), ["later"], "jobs after REMOVE")
    soon = {"ACTION_START_TIME": 0, "ACTION_END_TIME": now_ms() + FAR_AHEAD // 2}
    equal(listed_jobs(t, client, soon), [], "jobs that are due soon")
    span = {"ACTION_START_TIME": now_ms() + FAR_AHEAD // 2, "ACTION_END_TIME": now_ms() + FAR_AHEAD}
    client.send(MANAGEMENT, "", {"AMQ_SCHEDULER_ACTION": "REMOVEALL", **span})
    equal(listed_jobs(t, client), [], "jobs after REMOVEALL")


if __name__ == "__main__":
    sys.exit(case.main())
