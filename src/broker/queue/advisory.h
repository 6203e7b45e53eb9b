/*
 * Advisories: messages in which the broker says what happens in it. They pass through no topic. A
 * subscription that names advisory topics is a watcher, and each advisory goes straight to the
 * queues of the watchers that want it, so a plain wildcard never sees one.
 *
 * An event is posted under whatever locks its source holds, and mr-advisory makes the message
 * later. While nobody watches its kind, an event costs one load.
 *
 * Hold wakes. Any lock may be held, unless a comment says otherwise.
 */
#ifndef MR_BROKER_QUEUE_ADVISORY_H
#define MR_BROKER_QUEUE_ADVISORY_H

#include "broker/queue/sink.h"
#include "message/advisory.h"

struct mr_destination;
struct mr_party;
struct mr_subscription;
struct mr_watcher;

enum mr_advice_kind {
    MR_ADVICE_CONNECTION,
    MR_ADVICE_CONSUMER,
    MR_ADVICE_PRODUCER,
    MR_ADVICE_DESTINATION,
    MR_ADVICE_SLOW_CONSUMER,
    MR_ADVICE_FULL,
    MR_ADVICE_EXPIRED,
    MR_ADVICE_DEAD_LETTER,
    MR_ADVICE_NO_CONSUMER
};

/* An event. It borrows all that it points to, and leaves out what its kind lacks. */
struct mr_advice {
    enum mr_advice_kind kind;
    bool ended;                 /* the connection, consumer, producer or destination has gone */
    struct mr_text destination; /* one name or pattern */
    struct mr_sink *sink;
    struct mr_subscription *subscription;
    struct mr_part_id id; /* of the consumer or producer */
    struct mr_payload *message;
    const char *limit; /* a literal: the setting that makes the destination full */
    int64_t count;     /* of consumers or producers, or the bytes in a full destination */
};

/* Sets shared->advisories. */
mr_status mr_advisories_create(struct mr_shared *shared);

/* Call with no lock held, once every connection has ended and mr-advisory has stopped. */
void mr_advisories_stop(struct mr_shared *shared);
void mr_advisories_destroy(struct mr_shared *shared);

static inline bool mr_is_watched(const struct mr_shared *shared, enum mr_advice_kind kind)
{
    return atomic_load_explicit(&shared->watched_advice, memory_order_relaxed) >> kind & 1;
}

/* Posts an event. A composite destination stands for each of its names. */
void mr_advise(struct mr_shared *shared, struct mr_advice advice);

/*
 * A party is a connection, consumer or producer, which later watchers are told of too. What the
 * advice borrows must last until it leaves. NULL, for lack of memory, is a party nobody hears of.
 */
struct mr_party *mr_party_join(struct mr_shared *shared, struct mr_advice advice);
void mr_party_leave(struct mr_shared *shared, struct mr_party *party);

/* The number of producers that name just this destination. */
int64_t mr_parties_count_producers(struct mr_shared *shared, struct mr_text destination);

/*
 * Has advisories placed in the subscription's queue, first those of the present parties. *out is
 * NULL if it names no advisory topic. Fails for one that the broker never makes.
 */
mr_status mr_watcher_open(struct mr_subscription *subscription, struct mr_destination *queue,
                          struct mr_watcher **out);

/* Whether to tell the watcher of the destinations that exist, and the call that does so. */
bool mr_watcher_wants(const struct mr_watcher *watcher, enum mr_advice_kind kind);
void mr_watcher_tell(struct mr_watcher *watcher, const struct mr_advice *advice);

/* Takes NULL too. */
void mr_watcher_close(struct mr_watcher *watcher);

/* ---- advice.c */

/* Appends the name of the event's advisory topic. */
void mr_advice_topic(const struct mr_advice *advice, struct mr_buffer *to);

/* The kinds, as bits, that an advisory topic or pattern may cover. */
mr_status mr_advice_kinds(struct mr_text topic, unsigned *out);

/* Whether the connection's user may learn of the event. */
bool mr_advice_is_visible(const struct mr_advice *advice, struct mr_sink *reader);

mr_status mr_advice_message(const struct mr_advice *advice, const char *broker_name,
                            struct mr_payload **out);

#endif
