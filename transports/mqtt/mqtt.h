/* MQTT as the rest of the broker sees it: a protocol for listeners, and sessions for operators. */
#ifndef MR_MQTT_MQTT_H
#define MR_MQTT_MQTT_H

#include "broker/core.h"
#include "net/stream.h"

/* Its service is the core, and its options are the listener's struct mr_listener_options. */
extern const struct mr_protocol mr_mqtt_server;

/* Restores the sessions in the store. Call once, before any listener opens. The core owns them. */
mr_status mr_mqtt_start(struct mr_core *core);

struct mr_mqtt_counts {
    uint64_t sessions, absent_sessions; /* that are kept; and those of them without a client */
    uint64_t expired_sessions;
    uint64_t overflowed_sessions; /* ended for their backlogs */
    uint64_t skipped_messages;    /* for being past a client's Maximum Packet Size */
};

struct mr_mqtt_counts mr_mqtt_count(struct mr_core *core);

/* A session that outlasts its connection. */
struct mr_mqtt_session_report {
    const char *client_id;
    const char *user; /* or NULL */
    bool connected, has_will;
    int64_t absence;    /* ms since its client left, or 0 */
    int64_t expires_at; /* ms since 1970; MR_NEVER while it is connected, or if it never does */
    size_t subscriptions, inflight;
};

/* The visitor runs with no lock held. */
mr_status mr_mqtt_each_session(struct mr_core *core,
                               void (*visit)(const struct mr_mqtt_session_report *, void *),
                               void *context);

/* Ends a session, with its subscriptions and their messages. Its client is disconnected first. */
mr_status mr_mqtt_delete_session(struct mr_core *core, const char *client_id);

#endif
