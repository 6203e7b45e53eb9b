#include "broker/queue/watermark.h"

#include "broker/queue/backlog.h"

enum {
    LOOK_AHEAD = 1024, /* messages of a backlog that one commit clears for delivery */
    REVIEW_MS = 500
};

/* A store that fails holds no delivery up, so this does not ask how the commit went. */
static void on_raised(struct mr_destination *destination, const struct mr_change *change)
{
    destination->watermark.committed = change->old_key.serial;
    mr_lane_wake(&destination->lane, MR_WAKE_POOL);
}

static void post_locked(struct mr_destination *destination, int64_t serial)
{
    struct mr_watermark *watermark = &destination->watermark;
    struct mr_change change = {MR_CHANGE_DELIVERED, destination->definition.stored.id,
                               .old_key.serial = serial};
    struct mr_buffer changes = {0};
    mr_buffer_append(&changes, &change, sizeof change);
    bool raises = serial > watermark->posted;
    watermark->posted = serial;
    if (!mr_stored_post_locked(destination, &changes, raises ? on_raised : NULL) || !raises)
        watermark->committed = serial;
}

/* The inherited watermark may run ahead too, but covers only rows from before the start. */
static int64_t inherited(const struct mr_destination *destination)
{
    int64_t stored = destination->watermark.inherited, first = destination->shared->sequence.first;
    return stored < first ? stored : first;
}

static void pull_back_locked(struct mr_destination *destination)
{
    const struct mr_watermark *watermark = &destination->watermark;
    int64_t lowest = inherited(destination);
    lowest = lowest > watermark->delivered ? lowest : watermark->delivered;
    if (lowest < watermark->posted && watermark->committed == watermark->posted)
        post_locked(destination, lowest);
}

static void review_later_locked(struct mr_destination *destination)
{
    struct mr_watermark *watermark = &destination->watermark;
    if (watermark->review_at == MR_NEVER)
        watermark->review_at = mr_timers_now(destination->shared->timers) + REVIEW_MS;
    mr_destination_wake_at_locked(destination, watermark->review_at);
}

void mr_watermark_inherit_locked(struct mr_destination *destination, int64_t delivered_below)
{
    struct mr_watermark *watermark = &destination->watermark;
    watermark->inherited = watermark->posted = watermark->committed = delivered_below;
}

void mr_watermark_mark_locked(const struct mr_destination *destination, struct mr_row *row)
{
    if (row->deliveries == 0 && row->key.serial < inherited(destination))
        row->deliveries = 1;
}

/* A queue that its consumers keep short needs no further commit: all its messages are covered. */
static int64_t look_ahead_locked(const struct mr_destination *destination,
                                 const struct mr_entry *entry)
{
    if (mr_backlog_length(&destination->ready) <= LOOK_AHEAD)
        return INT64_MAX;
    int64_t highest = 0;
    for (int i = 0; entry && i < LOOK_AHEAD; i++) {
        highest = entry->row.key.serial > highest ? entry->row.key.serial : highest;
        entry = mr_entries_from(&destination->ready.resident, mr_key_next(entry->row.key));
    }
    return highest + 1;
}

bool mr_watermark_admits_locked(struct mr_destination *destination, const struct mr_entry *entry)
{
    struct mr_watermark *watermark = &destination->watermark;
    int64_t serial = entry->row.key.serial;
    if (destination->definition.stored.transient ||
        !mr_payload_is(entry->row.payload, MR_TRAIT_PERSISTENT))
        return true;
    if (serial >= watermark->posted) {
        post_locked(destination, look_ahead_locked(destination, entry));
        review_later_locked(destination);
    }
    if (serial >= watermark->committed)
        return false;
    watermark->delivered = serial < watermark->delivered ? watermark->delivered : serial + 1;
    return true;
}

void mr_watermark_note_row_locked(struct mr_destination *destination, const struct mr_entry *entry)
{
    if (entry->row.key.serial >= destination->watermark.posted)
        return;
    if (mr_list_is_empty(&destination->bindings))
        pull_back_locked(destination);
    review_later_locked(destination);
}

void mr_watermark_note_idle_locked(struct mr_destination *destination)
{
    destination->watermark.idle_since = mr_timers_now_coarse(destination->shared->timers);
    review_later_locked(destination);
}

void mr_watermark_review_locked(struct mr_destination *destination)
{
    struct mr_watermark *watermark = &destination->watermark;
    int64_t now = mr_timers_now(destination->shared->timers);
    bool is_idle = destination->in_flight == 0 && !destination->shared->journal.failing;
    if (now >= watermark->review_at) {
        watermark->review_at = MR_NEVER;
        /* By now, whoever ended the last delivery has told the journal how it ended. */
        if (is_idle && now >= watermark->idle_since + REVIEW_MS)
            watermark->delivered = 0;
        if (mr_backlog_length(&destination->ready) + mr_backlog_length(&destination->delayed) > 0)
            pull_back_locked(destination);
    }
    if (watermark->review_at != MR_NEVER || watermark->committed != watermark->posted ||
        (is_idle && watermark->delivered))
        review_later_locked(destination);
}

/* Each row has its true delivery count by now. */
void mr_destination_prepare_stop(struct mr_destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    if (destination->defined && destination->in_flight == 0 &&
        destination->watermark.posted > inherited(destination))
        post_locked(destination, inherited(destination));
    pthread_mutex_unlock(&destination->lock);
}
