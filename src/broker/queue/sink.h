/* What a queue knows of a connection: where its events go, who it is, and how to end it. */
#ifndef MR_BROKER_QUEUE_SINK_H
#define MR_BROKER_QUEUE_SINK_H

#include "broker/auth/access.h"
#include "broker/shared/shared.h"
#include "message/link.h"

struct mr_sink {
    struct mr_lane lane; /* the connection's; counts the references */

    /* Fixed from the start. */
    struct mr_shared *shared; /* retained */
    const struct mr_link_events *events;
    void *context;
    uint64_t number;
    char made_id[MR_ID_SIZE];
    const char *address;
    bool has_socket;

    char *user_name, *client_id, *connection_id; /* or NULL; fixed once it has logged in */

    pthread_mutex_t lock; /* innermost */
    /* Guarded by lock. A reload holds the connection's too, so either lets `user` be read. */
    const struct mr_user *user; /* NULL: the connection may do anything */
    mr_status eviction;         /* this and the next: for the lane; set once */
    char *eviction_reason;      /* NULL if memory ran out */
    struct mr_list stalled;  /* subscriptions that wait for room in the transport, oldest first */
    struct mr_list resuming; /* those for which it has reported room since */
    atomic_uint resumes;     /* counts such reports; also read without the lock */
};

void mr_sink_destroy(struct mr_sink *sink);

static inline const char *mr_sink_id(const struct mr_sink *sink)
{
    return sink->connection_id ? sink->connection_id : sink->made_id;
}

/* Has the connection's lane end it and tell the client why. Any lock may be held. */
void mr_sink_evict(struct mr_sink *sink, mr_status status, const char *reason);

/*
 * The transport has room again, so its stalled subscriptions go on. If they are many, the
 * sink's lane is woken to resume some more. Hold the connection's lock.
 */
void mr_sink_resume(struct mr_sink *sink);
void mr_sink_resume_some(struct mr_sink *sink);

/* Whether the broker made this remote name from one of the connection's own names. */
bool mr_sink_made_name(const struct mr_sink *sink, struct mr_text name);

/* Whether the connection's user may read a message that has come to a queue from somewhere else. */
bool mr_sink_may_read(struct mr_sink *sink, const struct mr_payload *payload);

/* Whether the user may learn that the destinations exist and who uses them: any right will do. */
bool mr_sink_may_know(struct mr_sink *sink, struct mr_text names);

static inline bool mr_was_sent_to_topic(const struct mr_payload *payload)
{
    return mr_text_starts(mr_payload_field(payload, MR_FIELD_DESTINATION), MR_TEXT("/topic/"));
}

#endif
