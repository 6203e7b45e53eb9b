/*
 * A consumer closes in three steps, none of which waits. It is marked closing, and its listener no
 * longer starts. Once its use count is 0, the session's lane retires it, which sends UNSUBSCRIBE.
 * It is unsubscribed when the link has answered, and no event names it after that.
 */
#ifndef MR_CLIENT_CONSUMER_H
#define MR_CLIENT_CONSUMER_H

#include "client/deferred_acks.h"
#include "client/session.h"

struct mr_consumer {
    atomic_size_t references;

    /* Fixed after opening. */
    mr_session *session; /* retained */
    uint64_t id;
    mr_listener *listener; /* NULL: for mr_receive */
    void *context;
    mr_ack_mode mode;
    bool browses, pulls;
    int64_t wanted_prefetch;

    /* Written under the session's lock, and read without it. */
    atomic_bool closing;
    _Atomic uint64_t stale_through; /* the link has forgotten the tags up to this */

    /* Tags after `acknowledged`, up to `handled`, are consumed but the broker has not been told. */
    _Atomic uint64_t handled, acknowledged;
    atomic_bool direct_unsettled; /* the flag of the link's `deliver_direct` event */

    int64_t prefetch; /* as the broker has it; the lane's own once subscribed */
    /* Written by the lane if that runs the listener, and otherwise under the session's lock. */
    _Atomic uint64_t last_seen;

    /* Guarded by the session's lock. */
    struct mr_list node, closing_node;
    struct mr_inbox inbox; /* for mr_receive, or of a listener that is paused */
    struct mr_deferred_acks deferred_acks;
    pthread_cond_t arrived;
    uint64_t last_delivered;
    size_t use_count;     /* API calls and jobs that keep the consumer from retiring */
    struct mr_map groups; /* of a worker's consumer: see jobs.c */
    uint64_t wakes;       /* calls of mr_consumer_wake */
    bool wake_pending;    /* no receive has returned for the latest yet */
    bool uses_mailbox;    /* and not its inbox */
    bool subscribed, pulling, ended, retired, paused;
    bool flushing;         /* a drain waits for the link's `end`: see drain.c */
    size_t markers;        /* that wait behind its deliveries */
    uint64_t flushed_from; /* `last_delivered` when the latest flush began */

    /* Guarded by the connection's lock. */
    struct mr_list unsubscribing_node;
    uint64_t unsubscribe_token;
    bool unsubscribed;

    char destination[]; /* fixed; for errors */
};

mr_consumer *mr_consumer_retain(mr_consumer *consumer);
void mr_consumer_release(mr_consumer *consumer);

/* A use keeps the consumer subscribed and its session working. False if it has retired. */
bool mr_consumer_begin_use(mr_consumer *consumer);
void mr_consumer_end_use(mr_consumer *consumer);

/* Hold wakes, and the session's lock. */
void mr_consumer_mark_closing_locked(mr_consumer *consumer);

/* On the lane: unsubscribes each closing consumer whose use count is 0. */
void mr_consumers_retire(mr_session *session);

/* On the lane: sets aside the deliveries of paused listeners, and brings back those of resumed. */
void mr_consumers_apply_pauses(mr_session *session);

#define MR_ANY_TOKEN UINT64_MAX

/* Takes the link's answer to an UNSUBSCRIBE. False if the token belongs to none. */
bool mr_consumer_unsubscribed(mr_connection *connection, uint64_t token);

/* Settles deliveries without waiting for an answer. The consumer must not have retired. */
void mr_consumer_settle(mr_consumer *consumer, struct mr_settlement settlement);
void mr_pending_settle(const struct mr_pending_delivery *pending, enum mr_outcome outcome,
                       const char *cause);

#endif
