/*
 * The latest messages that bridges have brought to topics, each with the path by which it came.
 * Where two paths lead to a topic, the first to bring a message delivers it. What comes again by
 * the same path is never a repeat: its bridge has seen to that, or is retrying a failed commit.
 *
 * The arrivals are a ring that is made on first use. Its chunks are also records, which are written
 * in the transaction that brings their messages.
 */
#ifndef MR_BROKER_JOURNAL_ARRIVALS_H
#define MR_BROKER_JOURNAL_ARRIVALS_H

#include "broker/journal/records.h"

struct mr_arrivals {
    struct mr_records records;

    /* Held from a commit's first send until it is submitted, so that two paths keep one order. */
    pthread_mutex_t lock;            /* inside a connection's; guards all below */
    struct mr_bridged_arrival *ring; /* or NULL */
    size_t capacity;                 /* a power of two */
    uint64_t end, saved;   /* positions: of the next arrival, and of the first that is unsaved */
    uint64_t oldest_chunk; /* that may have a record */
};

/* Once the records have been loaded. */
mr_status mr_arrivals_restore(struct mr_arrivals *arrivals);
void mr_arrivals_destroy(struct mr_arrivals *arrivals);

/*
 * Notes a topic's message from the bridge with that client id, unless another path has brought it.
 */
mr_status mr_arrivals_note_locked(struct mr_arrivals *arrivals, const char *client_id,
                                  const struct mr_payload *payload, bool *is_repeat);

/* Has `change` write the records of what has been noted, and remove (NULL) those that are stale. */
mr_status mr_arrivals_save_locked(struct mr_arrivals *arrivals,
                                  mr_status (*change)(void *context, struct mr_text key,
                                                      struct mr_payload *record),
                                  void *context);

#endif
