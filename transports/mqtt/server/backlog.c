/*
 * The bound on what waits for clients that are away, which would otherwise take the room that
 * everybody's sends need. A session past it ends, and does not drop some messages: that frees its
 * room at once, and its client learns of the loss from Session Present.
 *
 * The table looks at its sessions only while the broker holds more than the bound, or a send waits.
 */
#include <stdlib.h>
#include <xxhash.h>

#include "base/log.h"
#include "mqtt/server/session.h"

enum {
    REVIEW_MS = 1000,
    REST_FACTOR = 20, /* a long review rests so many times as long as it took */
    LONGEST_REST_MS = 10000,
    GRACE_MS = 3000 /* for a client that is only reconnecting */
};

/* What waits for one filter of a session. */
struct backlog {
    struct mr_mqtt_session *session;
    uint64_t filter_hash;
    struct mr_backlog_weight weight;
};

void mr_mqtt_watch_backlogs_locked(struct mr_mqtt_sessions *table)
{
    struct mr_timers *timers = mr_core_timers(table->core);
    if (table->review_at != MR_NEVER || table->kept_count == table->kept_connected ||
        mr_core_options(table->core)->mqtt_max_backlog == MR_UNLIMITED)
        return;
    table->review_at = mr_timers_now(timers) + REVIEW_MS + table->rest;
    mr_timer_set(timers, &table->timer, table->review_at);
}

static bool is_away_locked(const struct mr_mqtt_session *session)
{
    struct mr_core *core = session->table->core;
    return !session->ended && !session->peer && !mr_core_is_stopping(core) &&
           mr_timers_now(mr_core_timers(core)) - session->absent_since >= GRACE_MS;
}

static void weigh_locked(struct mr_mqtt_session *session, struct mr_buffer *backlogs)
{
    struct mr_buffer name = {0};
    const struct mr_mqtt_filter *filter;
    for (size_t cursor = 0; (filter = mr_map_next(&session->filters, &cursor));) {
        name.size = 0;
        if (filter->source < MR_MQTT_DURABLE || !mr_mqtt_append_durable_name(&name, filter->text))
            continue;
        const char *owner = filter->source == MR_MQTT_SHARED ? NULL : session->client_id;
        struct backlog backlog = {session, XXH3_64bits(name.data, name.size) | 1,
                                  mr_core_weigh_durable(session->table->core, owner, name.data)};
        if (backlog.weight.bytes > 0)
            mr_buffer_append(backlogs, &backlog, sizeof backlog);
    }
    mr_buffer_free(&name);
}

static void end_locked(const struct backlog *backlog, uint64_t limit)
{
    static struct mr_log_gate gate;
    struct mr_mqtt_session *session = backlog->session;
    enum mr_log_level level = mr_log_gate_pass(&gate) ? MR_LOG_WARNING : MR_LOG_DEBUG;
    if (backlog->weight.is_full)
        mr_log(level,
               "the MQTT session of %s is ended, with its messages: its client is away, and its "
               "backlog has reached its memoryLimit with no store to page to",
               session->client_id);
    else
        mr_log(level,
               "the MQTT session of %s is ended, with its messages: more than %llu bytes wait for "
               "clients that are away (see mqttMaxBacklog), %llu of them for one of its filters",
               session->client_id, (unsigned long long)limit,
               (unsigned long long)backlog->weight.bytes);
    session->table->overflowed++;
    mr_mqtt_session_end_locked(session);
}

static int compare_bytes(const void *left, const void *right)
{
    const struct backlog *a = left, *b = right;
    return (a->weight.bytes > b->weight.bytes) - (a->weight.bytes < b->weight.bytes);
}

/* Keeps the smallest that fit. Backlogs of one filter share their messages, and so count once. */
static void end_excess(struct mr_mqtt_sessions *table, struct backlog *backlogs, size_t count,
                       uint64_t limit, bool is_past_limit)
{
    struct mr_idmap largest_kept = {0}; /* by filter */
    uint64_t total = 0;
    qsort(backlogs, count, sizeof *backlogs, compare_bytes);
    for (struct backlog *each = backlogs; each < backlogs + count; each++) {
        const struct backlog *same = mr_idmap_get(&largest_kept, each->filter_hash);
        uint64_t extra = each->weight.bytes - (same ? same->weight.bytes : 0);
        if (each->weight.is_full || (is_past_limit && total + extra > limit)) {
            pthread_mutex_lock(&table->lock);
            if (is_away_locked(each->session))
                end_locked(each, limit);
            pthread_mutex_unlock(&table->lock);
        } else if (mr_idmap_put(&largest_kept, each->filter_hash, each)) {
            total += extra;
        } else {
            break;
        }
    }
    mr_idmap_free(&largest_kept);
}

/* Without memory it sees too little, and so ends too few sessions, until the next review. */
static void review(struct mr_mqtt_sessions *table, uint64_t limit, bool is_past_limit)
{
    struct mr_buffer all = {0}, backlogs = {0};
    mr_mqtt_retain_kept_sessions(table, &all);
    struct mr_mqtt_session **sessions = mr_buffer_items(&all, struct mr_mqtt_session *);
    for (size_t i = 0; i < mr_buffer_count(&all, void *); i++) {
        pthread_mutex_lock(&table->lock);
        if (is_away_locked(sessions[i]))
            weigh_locked(sessions[i], &backlogs);
        pthread_mutex_unlock(&table->lock);
    }
    if (backlogs.size > 0)
        end_excess(table, mr_buffer_items(&backlogs, struct backlog),
                   mr_buffer_count(&backlogs, struct backlog), limit, is_past_limit);
    for (size_t i = 0; i < mr_buffer_count(&all, void *); i++)
        mr_lane_release(&sessions[i]->lane);
    mr_buffer_free(&all);
    mr_buffer_free(&backlogs);
}

void mr_mqtt_review_backlogs(struct mr_mqtt_sessions *table)
{
    struct mr_timers *timers = mr_core_timers(table->core);
    int64_t start = mr_timers_now(timers);
    struct mr_core_room room = mr_core_room(table->core);
    uint64_t limit = (uint64_t)mr_core_options(table->core)->mqtt_max_backlog;
    if (room.limit / 2 < limit)
        limit = room.limit / 2;
    if (room.used > limit || room.has_waiting_sends)
        review(table, limit, room.used > limit);

    pthread_mutex_lock(&table->lock);
    table->review_at = MR_NEVER;
    table->rest = REST_FACTOR * (mr_timers_now(timers) - start);
    if (table->rest > LONGEST_REST_MS)
        table->rest = LONGEST_REST_MS;
    if (!mr_core_is_stopping(table->core))
        mr_mqtt_watch_backlogs_locked(table);
    pthread_mutex_unlock(&table->lock);
}
