/*
 * A topic's history, for retroactive subscribers. It is a queue that the topic fills like any
 * subscriber's, so a message in it expires, and is withdrawn if its commit fails. Nobody consumes
 * it, it is never stored, and it drops its oldest messages rather than hold a producer up.
 */
#include "broker/queue/history.h"

#include "broker/queue/backlog.h"

mr_status mr_history_configure(struct mr_destination *topic, const mr_settings *settings)
{
    struct mr_destination *history = topic->history;
    if (history) {
        mr_status status = mr_destination_configure(history, settings);
        mr_lane_wake(&history->lane, MR_WAKE_POOL);
        return status;
    }
    if (!mr_history_is_wanted(&topic->flow))
        return MR_OK;
    struct mr_definition definition = {MR_KIND_HISTORY, .stored.destination = topic->name->text};
    mr_status status = mr_destination_create(topic->shared, &definition, settings, &history);
    pthread_mutex_lock(&topic->lock);
    topic->history = history;
    pthread_mutex_unlock(&topic->lock);
    return status;
}

/* Returns what all histories hold together. */
static size_t account_locked(struct mr_destination *history)
{
    size_t bytes = mr_destination_bytes(history) - history->in_flight_bytes +
                   history->ready.resident.count * MR_ENTRY_COST;
    size_t change = bytes - history->accounted_history;
    history->accounted_history = bytes;
    return atomic_fetch_add(&history->shared->history_bytes, change) + change;
}

static bool is_too_large_locked(struct mr_destination *history)
{
    bool all_are = account_locked(history) > history->shared->memory.limit / 4;
    if (!all_are && mr_destination_bytes(history) <= history->limit)
        return false;
    if (mr_log_gate_pass(&history->full_gate))
        mr_log(MR_LOG_INFO, "the history of %s is cut short, since %s memoryLimit",
               history->name->text,
               all_are ? "histories have reached a quarter of the broker's" : "it has reached its");
    return true;
}

void mr_history_trim_locked(struct mr_destination *history)
{
    const struct mr_flow_options *flow = &history->flow;
    int64_t now = flow->history_time ? mr_timers_now(history->shared->timers) : 0;
    struct mr_entries *entries = &history->ready.resident;
    for (const struct mr_entry *oldest; (oldest = mr_entries_from(entries, MR_FIRST_KEY));) {
        int64_t end =
            flow->history_time ? mr_time_after(oldest->row.arrived, flow->history_time) : MR_NEVER;
        bool too_many = flow->history_size > 0 && entries->count > (size_t)flow->history_size;
        if (mr_history_is_wanted(flow) && !too_many && end > now && !is_too_large_locked(history)) {
            mr_destination_wake_at_locked(history, end);
            return;
        }
        mr_backlog_forget_locked(history, oldest);
    }
    account_locked(history);
}

bool mr_history_copy_locked(struct mr_destination *topic, struct mr_buffer *payloads)
{
    struct mr_destination *history = topic->history;
    int64_t wall = mr_timers_wall(topic->shared->timers);
    bool has_pending = false;
    pthread_mutex_lock(&history->lock);
    mr_history_trim_locked(history);
    const struct mr_entries *entries = &history->ready.resident;
    for (const struct mr_entry *entry = mr_entries_from(entries, MR_FIRST_KEY); entry;
         entry = mr_entries_from(entries, mr_key_next(entry->row.key))) {
        int64_t expires = entry->row.payload->envelope.expires;
        if ((expires == 0 || expires > wall) &&
            mr_buffer_append(payloads, &entry->row.payload, sizeof(struct mr_payload *)))
            mr_payload_retain(entry->row.payload);
        has_pending |= entry->pending;
    }
    pthread_mutex_unlock(&history->lock);
    return has_pending;
}

uint64_t mr_history_clear_locked(struct mr_destination *topic)
{
    struct mr_destination *history = topic->history;
    pthread_mutex_lock(&history->lock);
    uint64_t count = mr_backlog_clear_locked(history, 0);
    account_locked(history);
    pthread_mutex_unlock(&history->lock);
    return count;
}
