/*
 * What the layers above see of destinations and subscriptions. A destination is a place where
 * messages wait in order, with a lane that hands them out. A topic dispatches nothing itself: it
 * routes each message to one queue for each subscriber. A binding ties a subscription to a queue.
 *
 * These functions take their own locks, so hold no destination's or subscription's.
 */
#ifndef MR_BROKER_QUEUE_QUEUE_H
#define MR_BROKER_QUEUE_QUEUE_H

#include "broker/queue/advisory.h"
#include "broker/queue/sink.h"
#include "broker/queue/unacked.h"
#include "broker/queue/update.h"
#include "broker/queue/walk.h"
#include "broker/shared/reports.h"
#include "message/selector.h"

struct mr_binding;
struct mr_route;
struct mr_subscription;

/* Destinations. */

enum mr_destination_kind {
    MR_KIND_QUEUE,
    MR_KIND_TOPIC,      /* holds only scheduled messages, until they are due */
    MR_KIND_SUBSCRIBER, /* the queue of one subscription to topics, which ends with it */
    MR_KIND_DURABLE,    /* the same, for a durable subscription */
    MR_KIND_HISTORY     /* a topic's latest messages; only that topic knows of it */
};

struct mr_definition {
    enum mr_destination_kind kind;
    struct mr_stored_queue stored; /* names and filter; the id is 0 if it never uses the store */
    bool temporary;
    struct mr_sink *subscriber;    /* the connection that owns an MR_KIND_SUBSCRIBER queue */
    int64_t pending_message_limit; /* that subscriber's own, if it is above 0 */
    bool retroactive;              /* a subscriber's queue starts with its topics' histories */
};

/* Copies the definition. The caller's reference ends with mr_destination_close. */
mr_status mr_destination_create(struct mr_shared *shared, const struct mr_definition *definition,
                                const mr_settings *settings, struct mr_destination **out);

/* Empties the destination for good, and in the store too unless the broker is stopping. */
void mr_destination_close(struct mr_destination *destination);

void mr_destination_retain(struct mr_destination *destination);
void mr_destination_release(struct mr_destination *destination);

/* A pin is a reference that also keeps the destination from being removed as idle. */
void mr_destination_pin(struct mr_destination *destination);
void mr_destination_unpin(struct mr_destination *destination);

const struct mr_definition *mr_destination_definition(const struct mr_destination *destination);
struct mr_text mr_destination_name(const struct mr_destination *destination);
bool mr_destination_is_closed(const struct mr_destination *destination);

/* Tells the destination from every other, also from one of the same name in another run. */
uint64_t mr_destination_number(const struct mr_destination *destination);

/* While a queue is paused it delivers nothing, and is not removed for being idle. */
void mr_destination_pause(struct mr_destination *destination, bool paused);

/* The settings for a name, or for a composite's first part. */
void mr_destination_options(const mr_settings *settings, struct mr_text name,
                            struct mr_destination_options *out);

/* Takes on new settings. Calls for one destination must not overlap. */
mr_status mr_destination_configure(struct mr_destination *destination, const mr_settings *settings);

/* At the start: takes on what the store lists for the destination, as a paged backlog. */
void mr_destination_restore(struct mr_destination *destination,
                            const struct mr_stored_queue *stored);

/* Has the store keep the destination even while it is empty. False if memory ran out. */
bool mr_destination_store(struct mr_destination *destination);

/* For a clean stop, once every delivery has ended and before the journal stops. */
void mr_destination_prepare_stop(struct mr_destination *destination);

/* Drops the destination's messages, paged and in flight too, and returns how many. */
uint64_t mr_destination_purge(struct mr_destination *destination);

/*
 * Zeros while the durable subscription has a consumer. What the store had at the start is estimated
 * in the background, and so is missing from the first answer.
 */
struct mr_backlog_weight mr_destination_weigh(struct mr_destination *durable);

/*
 * Has the store's thread evict messages, and subscribers give way, until a quarter of memoryLimit
 * is free. Never waits.
 */
void mr_reclaim_request(struct mr_shared *shared);

/* The same, but the eviction goes on until a message of that cost fits too. */
void mr_reclaim_room_for(struct mr_shared *shared, size_t cost);

/* Memory that is freed in bulk stays resident, so the heap is trimmed once that amounts to much. */
void mr_reclaim_note_freed(struct mr_shared *shared, size_t bytes);
bool mr_reclaim_has_freed_much(const struct mr_shared *shared);

/* Whether the broker is so full that bodies should leave memory. */
bool mr_reclaim_is_needed(const struct mr_shared *shared);

/* Requests that if the overhead is past its allowance, and memory is short. */
void mr_reclaim_for_overhead(struct mr_shared *shared, const struct mr_overhead *overhead);

/* Whether the store is so far behind with its commits that sends which need it wait. */
bool mr_capacity_store_lags(const struct mr_shared *shared);

/* Holds a subscriber's queue to its limits, as a send would. True if a later call may free more. */
bool mr_destination_relieve(struct mr_destination *queue);

/* Takes the bodies of any queue's deliveries out of memory. The result is as above. */
bool mr_destination_shed(struct mr_destination *queue);

/* Whether a purge has dropped a message that was in flight at the time. */
bool mr_destination_has_purged(struct mr_destination *destination, const struct mr_entry *entry);

/* A reference to a topic's retained message; NULL if it has none, or that has expired. */
struct mr_payload *mr_destination_retained(struct mr_destination *destination);

/* Adds 1 to *count if there was such a message. */
mr_status mr_destination_remove_retained(struct mr_destination *destination, uint64_t *count);

/* 0 while the destination is pinned or has messages; else a figure that each message changes. */
uint64_t mr_destination_idle_stamp(struct mr_destination *destination);

/* Counts the destination's messages, in flight too, and gives its pool. */
uint64_t mr_destination_load(struct mr_destination *destination, mr_executor **pool);

/* Whether a consumer is attached to it, or to a queue that it routes to. */
bool mr_destination_has_consumer(struct mr_destination *destination);

void mr_destination_report(struct mr_destination *destination, struct mr_destination_report *out);

/* Adds the messages that it holds to `totals`, and brings the counts in mr_shared up to date. */
void mr_destination_add_to_totals(struct mr_destination *destination, struct mr_totals *totals);

/* Has the store's thread find the age of a first message that is paged. False if it need not. */
bool mr_destination_read_oldest(struct mr_destination *destination);

void mr_destination_count_blocked(struct mr_destination *destination, int producers);
bool mr_destination_has_blocked(const struct mr_destination *destination);
void mr_destination_count_timeout(struct mr_destination *destination);

/* Orphans are the blocked producers whose connections have closed. */
void mr_destination_count_orphans(struct mr_destination *destination, int orphans);
bool mr_destination_has_orphans(const struct mr_destination *destination);

/*
 * Keeps a destination's delayed messages from falling due until the resume, and waits for those
 * that just have. False, with nothing to resume, if it has none.
 */
bool mr_due_suspend(struct mr_destination *destination);
void mr_due_resume(struct mr_destination *destination);

/* The way in. */

#define MR_REPEAT_PROPERTY MR_TEXT("AMQ_SCHEDULED_REPEAT")
#define MR_CRON_PROPERTY   MR_TEXT("AMQ_SCHEDULED_CRON")

/* A blocked producer's lane, which is woken when the limit that it met may have lifted. */
struct mr_capacity_waiter {
    struct mr_waiter at_destination, at_broker; /* for a limit that any change may lift */

    /* For a full queue, where it is known how far the bytes must fall. The lane's owner guards
     * these. */
    struct mr_waiter for_queue_level, for_broker_level;
    struct mr_destination *queue; /* retained; NULL unless it waits in this way */
    bool needs_broker;            /* for_broker_level is in use */
    bool was_woken;               /* so it goes first if the room has gone */
};

void mr_capacity_waiter_init(struct mr_capacity_waiter *waiter, struct mr_lane *lane);

/*
 * Call these two around each try. Room wakes one producer, which must pass on what it leaves: the
 * first returns the queue that has woken it, or NULL, and the second takes that.
 */
struct mr_destination *mr_capacity_begin_try(struct mr_memory *memory,
                                             struct mr_capacity_waiter *waiter);
void mr_capacity_end_try(struct mr_memory *memory, struct mr_destination *woken_by);

/* The send that waited has gone on or has failed. The waiter may serve another. */
void mr_capacity_end_wait(struct mr_memory *memory, struct mr_capacity_waiter *waiter);

/* What a producer wants to send: `count` messages that are alike in persistence. */
struct mr_demand {
    const struct mr_payload *first;
    size_t count, cost;
    bool scheduled;
    uint64_t sender;                    /* the number of its connection, or 0 */
    struct mr_payload *const *payloads; /* all `count`; only mr_capacity_admits needs them */
    struct mr_capacity_waiter *waiter;  /* enlisted if there is no room; may be NULL */
    bool is_relayed;                    /* see MR_RELAYED */
    bool is_paced; /* its sender awaits the answer, and has nothing else on its way to the store */
    bool never_waits; /* it is dropped if there is no room, and its sender reports that */
};

/* Why there is no room. */
struct mr_limit {
    int64_t retry_at; /* when time alone may lift it, or MR_NEVER */
    int64_t timeout;  /* the destination's sendTimeout */
    bool is_lag;      /* the store is only behind with its commits */
    char reason[MR_ERROR_SIZE];
};

/*
 * Whether the messages may be sent now. The answer reserves nothing: senders who ask together may
 * each pass a limit by what they bring. For a single message this fills in the limit, and applies
 * `slowConsumer` on the way; a larger batch that is refused should ask again one by one.
 */
bool mr_capacity_admits(struct mr_destination *destination, const struct mr_demand *demand,
                        struct mr_limit *limit);

/* The same for mr_route_here. */
bool mr_capacity_admits_here(struct mr_destination *destination, const struct mr_demand *demand,
                             struct mr_limit *limit);

/*
 * The same question for a message that no store can take off memory's hands, as in a transaction.
 * Only a sender that holds next to nothing `may_overdraw`, into the broker's reserve.
 */
bool mr_capacity_in_memory(struct mr_destination *destination, const struct mr_demand *demand,
                           bool may_overdraw, struct mr_limit *limit);

/* Gives a limit its reason and timeout, for a send that waits for the broker's memoryLimit. */
void mr_capacity_blame_memory(struct mr_destination *destination, struct mr_limit *limit);

/* Whether a dead-letter queue may take a message of `from`. Only the broker's limit says no. */
bool mr_capacity_for_dead_letter(const struct mr_destination *queue,
                                 const struct mr_destination *from,
                                 const struct mr_payload *payload);

/* Whether each message may go to other queues from here, and so needs a question of its own. */
bool mr_capacity_is_per_message(struct mr_destination *destination);

/* Whether a queue may take that much from another. With no store, a move adds no memory. */
bool mr_capacity_for_move(const struct mr_destination *queue, size_t cost);

/* The most entries that one message to the destination makes now. */
size_t mr_destination_fan_out(struct mr_destination *destination);

/*
 * Stamps up to MR_BATCH_SIZE payloads and places them, without asking for capacity. The caller's
 * hold on each, which is the only one, passes on whatever the result. `due` is 0, or when they are
 * to be delivered. A message with MR_TRAIT_RETAIN comes alone.
 */
mr_status mr_route(struct mr_update *update, struct mr_destination *destination,
                   struct mr_payload *const *payloads, size_t count, int64_t due);

/*
 * The same, but without the destination's forwards, which a scheduled message has passed already.
 */
mr_status mr_route_here(struct mr_update *update, struct mr_destination *destination,
                        struct mr_payload *const *payloads, size_t count, int64_t due);

/* Places a message of the broker's own, which cannot wait for room. Takes it, even on false. */
bool mr_route_if_room(struct mr_destination *destination, struct mr_payload *payload);

/*
 * Makes a direct delivery (direct.h) of a message that needs no commit and has no due time, and
 * takes the caller's reference, which is the only one. On false the message is still to be routed.
 */
bool mr_route_directly(struct mr_update *update, struct mr_destination *destination,
                       struct mr_payload *payload, mr_status *status);

/* Has a topic pass its messages to a queue. NULL if memory ran out. */
struct mr_route *mr_route_open(struct mr_destination *topic, struct mr_destination *queue);
void mr_route_close(struct mr_route *route);

/* Returns once each message that the topic has numbered has reached the route's queue. */
void mr_route_await(const struct mr_route *route);

/* Gives a new route's queue what the topic kept from before, or an old one's `again`. */
mr_status mr_route_replay(struct mr_update *update, const struct mr_route *route, bool again);

/* Forwarding: see forward.h. */

enum {
    MR_MAX_FORWARDS = 128 /* copies of one message, through any number of steps */
};

struct mr_forward {
    struct mr_destination *target; /* pinned */
    struct mr_selector *selector;  /* or NULL */
};

/* Fixed once a destination has it. */
struct mr_forwards {
    atomic_size_t references;
    bool keeps_copy; /* the destination itself takes the message too */
    size_t count;
    struct mr_forward items[];
};

/* Takes NULL too. */
void mr_forwards_release(struct mr_forwards *forwards);

/* Takes the caller's reference, and returns the destination's former one. Either may be NULL. */
struct mr_forwards *mr_destination_swap_forwards(struct mr_destination *destination,
                                                 struct mr_forwards *forwards);

/* Subscriptions. */

/*
 * Copies the options, in which no default may be left. The subscription delivers nothing until it
 * is started. The caller holds the one reference.
 */
mr_status mr_subscription_create(struct mr_sink *sink, const struct mr_subscribe_options *options,
                                 bool topics_only, struct mr_subscription **out);

void mr_subscription_retain(struct mr_subscription *subscription);
void mr_subscription_release(struct mr_subscription *subscription);
const struct mr_subscribe_options *
mr_subscription_options(const struct mr_subscription *subscription);
struct mr_sink *mr_subscription_sink(const struct mr_subscription *subscription);

/* Has a browser show the queues in the buffer, and takes the buffer with its references. */
mr_status mr_subscription_browse(struct mr_subscription *subscription, struct mr_buffer *queues);

/* NULL if memory ran out. */
struct mr_binding *mr_binding_open(struct mr_destination *queue,
                                   struct mr_subscription *subscription);
void mr_binding_close(struct mr_binding *binding);

/* Does nothing after mr_subscription_stop. */
void mr_subscription_start(struct mr_subscription *subscription);

/* Ends its deliveries, and every other event. */
void mr_subscription_stop(struct mr_subscription *subscription);

/*
 * Stops it too, requeues what is unacknowledged, and returns how much that was. Tags after
 * `last_seen` count as never delivered.
 */
size_t mr_subscription_return_all(struct mr_subscription *subscription, struct mr_update *update,
                                  uint64_t last_seen);

/* A transaction has begun (1) or ceased (-1) to hold some of the subscription's deliveries. */
void mr_subscription_count_transaction(struct mr_subscription *subscription, int change);

/* Whether it has a delivery that is unsettled, or settled in an open transaction. */
bool mr_subscription_holds_any(struct mr_subscription *subscription);

void mr_subscription_set_prefetch(struct mr_subscription *subscription, size_t prefetch);
void mr_subscription_set_no_local(struct mr_subscription *subscription, bool no_local);
void mr_subscription_pull(struct mr_subscription *subscription, int64_t timeout);
void mr_subscription_pause(struct mr_subscription *subscription, bool paused);
void mr_subscription_flush(struct mr_subscription *subscription);

mr_status mr_subscription_skip(struct mr_subscription *subscription, const char *name, bool skips);

/* The transport has room again for this subscription. */
void mr_subscription_resume(struct mr_subscription *subscription);

/* Offers the subscription once more the messages that it has passed over. */
void mr_subscription_rewind(struct mr_subscription *subscription);

/* Fills in the report, but for the fields that describe the connection. */
void mr_subscription_report(struct mr_subscription *subscription, struct mr_consumer_report *out);

/* Settling. */

/* With `held`, the deliveries that the settlement ends are appended there instead of ending. */
mr_status mr_settle(struct mr_update *update, struct mr_subscription *subscription,
                    const struct mr_settlement *settlement, struct mr_buffer *held);

/* Ends deliveries that were held. */
void mr_settle_unacked(struct mr_update *update, const struct mr_unacked *items, size_t count,
                       enum mr_outcome outcome);

/* The same, with the consumer's own rules for those that fail. */
void mr_settle_for(struct mr_update *update, const struct mr_subscription *subscription,
                   const struct mr_unacked *items, size_t count, enum mr_outcome outcome);

/* Ends a held delivery whose row a commit has removed already. */
void mr_settle_committed(const struct mr_unacked *unacked, bool dead_lettered);

/* Gives held deliveries back to their consumer as received, or requeues them if it has gone. */
void mr_settle_restore(struct mr_update *update, struct mr_subscription *subscription,
                       const struct mr_unacked *items, size_t count);

/* Gives the link's `branch_ended` event, unless the subscription has stopped. */
void mr_held_announce_end(struct mr_subscription *subscription, uint64_t transaction,
                          bool returned);

/* At the start, on the store's thread: puts a row in flight. MR_ENOTFOUND if it is not there. */
mr_status mr_held_restore(struct mr_destination *queue, struct mr_store *store, struct mr_key key,
                          struct mr_unacked *out);

/* Keeps the cause of a failure or a rejection in *cause, unless that has one already. */
void mr_settle_note_cause(char **cause, const struct mr_settlement *settlement);

/* Requeues an undecided message, for that time or, if it is 0, in its old place. */
void mr_undecided_requeue(struct mr_update *update, const struct mr_undecided *undecided,
                          int64_t due);

/* Has a message without its body read back, and then rejected for that cause, which may be NULL. */
void mr_undecided_condemn(struct mr_update *update, const struct mr_undecided *undecided,
                          const char *cause);

void mr_undecided_remove(struct mr_update *update, const struct mr_undecided *undecided,
                         bool dead_lettered);

#endif
