/*
 * The one way out of a queue. Consumers with credit take turns, and each takes the first message
 * that it accepts. Messages come from the backlog or, if nothing waits there, as they arrive.
 */
#ifndef MR_BROKER_QUEUE_DISPATCH_H
#define MR_BROKER_QUEUE_DISPATCH_H

#include "broker/queue/subscription.h"

/* New messages for one destination, stamped but not yet placed. */
struct mr_arrival {
    struct mr_payload *const *payloads;
    int64_t due, now; /* `due` is 0 if they are ready now */
    /* Holds on each payload that are counted already. A destination that keeps it takes one. */
    unsigned spare_holds[MR_BATCH_SIZE];
};

/* Dispatches one batch from the backlog. What is consumed or expires on the way is added to
 * `update`. */
enum mr_drained mr_dispatch_locked(struct mr_destination *destination, bool borrowed,
                                   struct mr_update *update);

/*
 * Whether the binding would get a message, given credit. With `after_settling`, that includes a
 * paged one that is read only once the consumer has settled what it holds. Hold no queue's lock.
 */
bool mr_dispatch_has_prospects(struct mr_binding *binding, bool after_settling);

/* The binding that is next in turn, if this thread may deliver a new message to it; else NULL. */
static inline struct mr_binding *mr_dispatch_next_inline_locked(struct mr_destination *destination)
{
    struct mr_binding *binding =
        mr_list_first(&destination->ready_bindings, struct mr_binding, ready_node);
    bool is_next =
        binding && binding->mode != MR_POOLED && mr_backlog_length(&destination->ready) == 0 &&
        !destination->intake.is_in_use && !destination->credited && !destination->paused &&
        !mr_destination_has_parked_locked(destination) && !destination->shared->stopping &&
        mr_shared_holds_store(destination->shared) && mr_thread_role() != MR_THREAD_SERVICE &&
        (!destination->exclusive || destination->exclusive == binding);
    return is_next ? binding : NULL;
}

/*
 * A new message that finds the backlog empty, and an inline consumer ready for it, need not enter
 * the backlog: the thread that brought it would deliver it next anyway. Delivers such messages from
 * `next` up to `end`, and returns the index of the first that it leaves.
 */
size_t mr_dispatch_on_arrival_locked(struct mr_destination *destination, struct mr_arrival *arrival,
                                     size_t next, size_t end);

struct mr_route {
    struct mr_list node;                  /* guarded by the topic's lock */
    struct mr_selector_item item;         /* likewise */
    struct mr_destination *topic, *queue; /* fixed */
    int64_t opened_at; /* fixed: it passes on messages from this sequence number on */
};

/* Whether a topic's message passes the queue's filter. */
static inline bool mr_route_leads_to(const struct mr_destination *queue,
                                     const struct mr_payload *payload)
{
    return !queue->abandoned && mr_filter_passes(&queue->filter, payload, 1);
}

/* Whether the route leads to a plain subscriber of this topic, whose counts are the topic's too. */
bool mr_route_counts_for_topic(const struct mr_route *route);

/* Adds to the broker's counts what the destination has counted since the last call. */
void mr_destination_total_counts_locked(struct mr_destination *destination);

/* Adds a subscriber's counts to its topic's. */
void mr_counts_add_subscriber(struct mr_destination_counts *topic,
                              const struct mr_destination_counts *subscriber);

#endif
