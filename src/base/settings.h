/*
 * Settings as the library reads them: plain structs, filled from the one table that declares each
 * setting's name, type, default, range and help. Sizes are bytes, and durations milliseconds.
 * An mr_settings is not locked; whoever keeps one makes a copy.
 */
#ifndef MR_BASE_SETTINGS_H
#define MR_BASE_SETTINGS_H

#include <millrace/status.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/text.h"

typedef struct mr_settings mr_settings;

enum {
    MR_UNLIMITED = -1,
    MR_SETTING_TEXT_SIZE = 256
};

struct mr_broker_options {
    int64_t memory_limit;
    int64_t store_limit; /* or MR_UNLIMITED */
    int64_t transport_threads;
    int64_t idle_destination_timeout;
    int64_t login_timeout;
    int64_t max_frame_size;
    int64_t max_login_frame_size;
    int64_t max_header_size;
    int64_t max_headers;
    int64_t max_name_length;
    int64_t max_selector_depth;
    int64_t max_connections;
    int64_t max_destinations;
    int64_t max_subscriptions;    /* for each connection */
    int64_t max_transactions;     /* open, for each connection */
    int64_t max_transaction_size; /* of the messages sent in one */
    int64_t max_waiting_size;     /* of one connection's sends that wait for room */
    int64_t max_message_groups;   /* remembered by each queue */
    bool allow_anonymous;
};

struct mr_pool_options {
    int64_t core_pool_size;
    int64_t maximum_pool_size; /* or MR_UNLIMITED */
    int64_t queue_size;        /* or MR_UNLIMITED */
    int64_t keep_alive_time;
    bool dedicated;
};

enum mr_slow_consumer {
    MR_SLOW_DISCONNECT,
    MR_SLOW_DROP_OLDEST,
    MR_SLOW_BLOCK
};

/* What every message meets on its way through a destination. */
struct mr_flow_options {
    int64_t memory_limit;
    int64_t send_timeout;
    int64_t pending_limit;
    int64_t max_lag;
    int64_t lock_duration;      /* 0: off */
    int64_t maximum_deliveries; /* or MR_UNLIMITED */
    int slow_consumer;          /* an mr_slow_consumer */
    bool optimized_dispatch;
    bool prioritized_messages;
};

/* What a message meets when it fails. */
struct mr_retry_options {
    char strategy[MR_SETTING_TEXT_SIZE];
    char dead_letter_queue[MR_SETTING_TEXT_SIZE]; /* always "/queue/NAME" */
    int64_t maximum_redeliveries;                 /* or MR_UNLIMITED */
    int64_t delay;
    int64_t maximum_delay;
    double factor;
    double jitter;
};

struct mr_destination_options {
    struct mr_flow_options flow;
    struct mr_retry_options retry;
};

mr_status mr_settings_copy(const mr_settings *settings, mr_settings **out);

void mr_settings_broker_options(const mr_settings *settings, struct mr_broker_options *out);

/* `id` is "queue.NAME" or "topic.NAME". The most specific matching entry wins, key by key. */
void mr_settings_destination_options(const mr_settings *settings, struct mr_text id,
                                     struct mr_destination_options *out);

/* Inherits key by key up the dotted id. Returns the id of the nearest entry, or "default". */
const char *mr_settings_pool_options(const mr_settings *settings, struct mr_text id,
                                     struct mr_pool_options *out);

/* The id of each `destinations` entry that names one queue and so declares it; NULL past the end.
 */
const char *mr_settings_declared_queue(const mr_settings *settings, size_t index);

#endif
