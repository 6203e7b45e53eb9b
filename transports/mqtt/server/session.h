/*
 * A session is what the broker knows of one client id: its filters, its packet identifiers in use
 * and its will. A kept session outlasts its connection. Its messages wait in durable subscriptions,
 * one for each filter, and the rest of it is in the core's records (saved.c).
 *
 * Lock order: the table's lock, the broker's locks, the server's, a session's, the outbox's.
 */
#ifndef MR_MQTT_SERVER_SESSION_H
#define MR_MQTT_SERVER_SESSION_H

#include "base/list.h"
#include "base/map.h"
#include "broker/guest.h"
#include "mqtt/codec/message.h"

struct mr_mqtt_peer;

struct mr_mqtt_sessions {
    struct mr_guest guest;
    struct mr_core *core; /* which owns the table */
    struct mr_lane lane;  /* removes ended sessions and reviews the backlogs; frees the table */
    struct mr_timer timer;

    _Atomic uint64_t skipped; /* messages past a client's Maximum Packet Size */
    atomic_size_t remembered; /* the sum of the sessions' */

    pthread_mutex_t lock;
    pthread_cond_t removed; /* with lock: all of a deleted session has gone */
    /* Guarded by lock. */
    struct mr_map by_client_id;
    struct mr_map shares; /* of struct mr_mqtt_share, by filter */
    size_t kept_count, kept_connected;
    uint64_t expired, overflowed;
    struct mr_list ended; /* this and the next: see removal.c */
    size_t removals;      /* in the current slice */
    int64_t review_at;    /* of the backlogs, while that is due or running; or else MR_NEVER */
    int64_t rest;         /* ms that the next one waits beyond the usual */
};

/* A shared subscription lasts while any session has its filter. */
struct mr_mqtt_share {
    size_t members;
    char filter[];
};

/* How a filter's messages reach the session. */
enum mr_mqtt_source {
    MR_MQTT_PRESETTLED, /* QoS 0: a plain subscription, whose deliveries need no settling */
    MR_MQTT_PLAIN,
    MR_MQTT_DURABLE,
    MR_MQTT_SHARED
};

/* One subscription of a session, and the broker's `consumer` for it. */
struct mr_mqtt_filter {
    /* Fixed. */
    uint64_t number; /* names it on the link and in records; never used twice in a session */
    enum mr_mqtt_source source;
    bool skips_dollar_topics;

    /*
     * The loop changes these under the session's lock and the outbox's, so either lets it be read.
     */
    uint8_t options;
    uint32_t identifier;                    /* or 0 */
    uint64_t first_sequence, last_sequence; /* of its messages, when one filter replaces another */

    atomic_int refusal; /* an mr_status: the broker's answer to its SUBSCRIBE */
    char text[];
};

enum mr_mqtt_stage {
    MR_MQTT_QUEUED,    /* it waits for room in the window, or for its turn */
    MR_MQTT_SAVING,    /* it has a packet identifier, which is on its way to the store */
    MR_MQTT_READY,     /* it waits only for its turn */
    MR_MQTT_SENT,      /* it waits for PUBACK or PUBREC */
    MR_MQTT_RELEASING, /* after PUBREC, its end in the broker is on its way to the store */
    MR_MQTT_RELEASED,  /* it waits for PUBCOMP */
    MR_MQTT_INHERITED  /* an earlier connection had it, and the broker is to deliver it again */
};

/* A message on its way to the client. Guarded by the session's lock. */
struct mr_mqtt_outgoing {
    struct mr_list node;        /* in the peer's `waiting`, or the session's `inflight` */
    struct mr_payload *payload; /* retained until it is written */
    uint64_t subscription, tag;
    uint64_t sequence; /* the payload's, by which a later delivery of it is known */
    struct mr_mqtt_sending sending;
    enum mr_mqtt_stage stage;
    bool is_saved; /* its record holds the message itself, because its filter has gone */
};

/* In a kept session, whether a message that has a packet identifier has a record too. */
static inline bool mr_mqtt_has_record(const struct mr_mqtt_outgoing *outgoing)
{
    return outgoing->sending.qos == 2 || outgoing->is_saved;
}

/* A value in `received`: its own key, and whether the broker has confirmed the message. */
static inline void *mr_mqtt_receipt(uint16_t id, bool is_taken)
{
    return (void *)((uintptr_t)id << 1 | is_taken); /* NOLINT(performance-no-int-to-ptr) */
}

static inline uint16_t mr_mqtt_receipt_id(const void *receipt)
{
    return (uint16_t)((uintptr_t)receipt >> 1);
}

static inline bool mr_mqtt_is_being_taken(const void *receipt)
{
    return receipt && !((uintptr_t)receipt & 1);
}

/* The session expiry that means never. */
#define MR_MQTT_FOR_EVER UINT32_MAX

struct mr_mqtt_session {
    struct mr_lane lane; /* sends the will and ends the session in time; counts the references */
    struct mr_timer timer;

    /* Fixed. */
    struct mr_mqtt_sessions *table;
    bool kept; /* it has had an expiry above 0 */

    /*
     * Changed under the table's lock. While there is a peer only its loop changes the last seven.
     */
    struct mr_mqtt_peer *peer;
    struct mr_mqtt_peer *successor; /* which waits for `peer` to leave, or for the removal */
    bool ended, deleted, is_removed;
    struct mr_list removal_node; /* in the table's `ended` */
    struct {
        size_t filters, receipts, sent;
    } removal;                   /* cursors: how far the removal has got */
    int64_t absent_since;        /* by the steady clock; no earlier than the broker's start */
    int64_t will_at, ends_at;    /* by the steady clock, once the peer has left */
    int64_t left_at;             /* by the wall clock; 0 while there is a peer */
    char *user;                  /* or NULL; nobody else may take the session */
    uint32_t expiry, will_delay; /* seconds */
    struct mr_payload *will;     /* or NULL. Its expiry counts from MR_MQTT_WILL_EPOCH */
    struct mr_map filters;       /* by text */
    uint64_t last_number;
    bool has_record;

    pthread_mutex_t lock;
    /* Guarded by lock. */
    struct mr_idmap received; /* the QoS 2 identifiers that the client has not released */
    struct mr_idmap sent;     /* of struct mr_mqtt_outgoing, by packet identifier */
    struct mr_list inflight;  /* those that do not wait, in the order of their latest packets */
    size_t remembered;        /* those without a record, while the client is away */
    uint16_t last_id;

    char client_id[];
};

enum {
    MR_MQTT_WILL_EPOCH = 1 /* not 0, which would make an interval of 0 mean never */
};

/* ---- session.c. Hold wakes. */

/* NULL before mr_mqtt_start. */
struct mr_mqtt_sessions *mr_mqtt_sessions_of(struct mr_core *core);

/* Cuts a session expiry, in seconds, to mqttMaxSessionExpiry. */
uint32_t mr_mqtt_limit_expiry(const struct mr_mqtt_sessions *table, uint32_t asked);

/* Adds a session with no peer to the table. NULL if memory ran out. */
struct mr_mqtt_session *mr_mqtt_session_add_locked(struct mr_mqtt_sessions *table,
                                                   struct mr_text client_id, bool kept);

/* Starts the clocks of a session that has no peer, from `left_at`. It may end at once. */
void mr_mqtt_session_leave_locked(struct mr_mqtt_session *session);

/* Sends its will, if it has one, and has all trace of it removed. It has no peer. */
void mr_mqtt_session_end_locked(struct mr_mqtt_session *session);

/* Has its own record stored or deleted, if it has one. */
void mr_mqtt_session_save_locked(struct mr_mqtt_session *session, bool exists);

/* Gives up the table's reference. */
void mr_mqtt_session_release_locked(struct mr_mqtt_session *session);

/* Appends a pointer to each kept session, with a reference to its lane. */
void mr_mqtt_retain_kept_sessions(struct mr_mqtt_sessions *table, struct mr_buffer *to);

/* ---- removal.c. Hold wakes. */

/*
 * For a session that has ended. It leaves the table now, or after some runs of the table's lane.
 * If its connection is still letting go, its own lane must call this again.
 */
void mr_mqtt_remove_session_locked(struct mr_mqtt_session *session);

/* For that lane. */
void mr_mqtt_go_on_removing_locked(struct mr_mqtt_sessions *table);

/* ---- backlog.c. Hold wakes. */

/* Has the table's lane review the backlogs from time to time, while any client is away. */
void mr_mqtt_watch_backlogs_locked(struct mr_mqtt_sessions *table);

/* Ends the sessions that hold too much while their clients are away. */
void mr_mqtt_review_backlogs(struct mr_mqtt_sessions *table);

/* ---- filters.c. Hold wakes. */

/* Makes a filter that is in no session yet. NULL if memory ran out. */
struct mr_mqtt_filter *mr_mqtt_filter_create(struct mr_text text, uint64_t number,
                                             enum mr_mqtt_source source, uint8_t options,
                                             uint32_t identifier);

/* The session must have no filter of that text. False if memory ran out. */
bool mr_mqtt_filter_add_locked(struct mr_mqtt_session *session, struct mr_mqtt_filter *filter);

/* Deletes the record of a filter that the link does not know, and what has collected for it. */
void mr_mqtt_filter_discard_locked(struct mr_mqtt_session *session,
                                   const struct mr_mqtt_filter *filter);

/* Also takes it from the session, and frees it. */
void mr_mqtt_filter_remove_locked(struct mr_mqtt_session *session, struct mr_mqtt_filter *filter);

/* Deletes a shared subscription, unless it has a member. */
void mr_mqtt_share_review_locked(struct mr_mqtt_sessions *table, const char *filter);

/* Appends the name of a filter's durable subscription. */
bool mr_mqtt_append_durable_name(struct mr_buffer *to, const char *filter);

/* ---- saved.c */

/* A record in the making. Start with zeros. */
struct mr_mqtt_record {
    struct mr_buffer key, value; /* with no value, it deletes */
};

void mr_mqtt_record_session(struct mr_mqtt_record *record, const struct mr_mqtt_session *session,
                            bool exists);
void mr_mqtt_record_filter(struct mr_mqtt_record *record, const struct mr_mqtt_session *session,
                           const struct mr_mqtt_filter *filter, bool exists);
void mr_mqtt_record_received(struct mr_mqtt_record *record, const struct mr_mqtt_session *session,
                             uint16_t id, bool exists);
void mr_mqtt_record_sent(struct mr_mqtt_record *record, const struct mr_mqtt_session *session,
                         const struct mr_mqtt_outgoing *outgoing, bool exists);
void mr_mqtt_record_unfinished(struct mr_mqtt_record *record, const struct mr_mqtt_session *session,
                               const struct mr_mqtt_outgoing *outgoing,
                               const struct mr_payload *payload);
void mr_mqtt_record_share(struct mr_mqtt_record *record, const char *filter, bool exists);

void mr_mqtt_record_free(struct mr_mqtt_record *record);

/* Frees the record, and has it stored without waiting. A failure is logged. Hold wakes. */
void mr_mqtt_record_post(struct mr_mqtt_record *record, struct mr_core *core);

/* Leaves *out alone if the record of that packet identifier holds no message. */
mr_status mr_mqtt_read_unfinished(const struct mr_mqtt_session *session, uint16_t id,
                                  struct mr_payload **out);

mr_status mr_mqtt_sessions_restore_locked(struct mr_mqtt_sessions *table);

#endif
