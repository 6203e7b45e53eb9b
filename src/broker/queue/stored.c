/*
 * Tells the store about a destination itself. Each change goes to the journal from under the
 * destination's lock, so it precedes every row that depends on it, and is tried until it succeeds.
 */
#include "broker/queue/backlog.h"

#include <stdlib.h>

struct stored_write {
    struct mr_write write;
    struct mr_destination *destination; /* retained, since a definition points into it */
    void (*done)(struct mr_destination *destination, const struct mr_change *first);
};

static void answer(struct mr_write *write, mr_status status)
{
    (void)status;
    struct stored_write *posted = mr_container_of(write, struct stored_write, write);
    pthread_mutex_lock(&posted->destination->lock);
    posted->done(posted->destination, mr_buffer_items(&write->changes, struct mr_change));
    pthread_mutex_unlock(&posted->destination->lock);
}

static void finish(struct mr_write *write, bool committed)
{
    (void)committed;
    struct stored_write *posted = mr_container_of(write, struct stored_write, write);
    const struct mr_change *changes = mr_buffer_items(&write->changes, struct mr_change);
    for (size_t i = 0; i < mr_buffer_count(&write->changes, struct mr_change); i++)
        if (changes[i].kind == MR_CHANGE_ADD)
            mr_payload_release(changes[i].row.payload);
    mr_lane_release(&posted->destination->lane);
    mr_buffer_free(&write->changes);
    free(posted);
}

bool mr_stored_post_locked(struct mr_destination *destination, struct mr_buffer *changes,
                           void (*done)(struct mr_destination *, const struct mr_change *))
{
    struct stored_write *posted = changes->failed ? NULL : malloc(sizeof *posted);
    if (!posted) {
        mr_buffer_free(changes);
        return false;
    }
    *posted = (struct stored_write){{.changes = *changes,
                                     .must_commit = true,
                                     .answer = done ? answer : NULL,
                                     .finish = finish,
                                     .may_slice = true},
                                    destination,
                                    done};
    mr_lane_retain(&destination->lane);
    const struct mr_change *items = mr_buffer_items(changes, struct mr_change);
    for (size_t i = 0; i < mr_buffer_count(changes, struct mr_change); i++) {
        posted->write.defines |= items[i].kind == MR_CHANGE_DEFINE;
        if (items[i].kind == MR_CHANGE_ADD)
            posted->write.bytes += mr_memory_cost(mr_payload_retain(items[i].row.payload));
    }
    if (mr_journal_write(&destination->shared->journal, &posted->write) == MR_OK)
        return true;
    finish(&posted->write, false);
    return false;
}

static void on_purged(struct mr_destination *destination, const struct mr_change *change)
{
    (void)change;
    destination->purges_posted--;
}

static bool post(struct mr_destination *destination, enum mr_change_kind kind)
{
    struct mr_change change = {kind,
                               destination->definition.stored.id,
                               {.serial = destination->purged_below},
                               .definition = &destination->definition.stored};
    struct mr_buffer changes = {0};
    mr_buffer_append(&changes, &change, sizeof change);
    bool purges = kind == MR_CHANGE_PURGE;
    bool posted = mr_stored_post_locked(destination, &changes, purges ? on_purged : NULL);
    destination->purges_posted += posted && purges;
    return posted;
}

static void post_removal(struct mr_destination *destination, enum mr_change_kind kind)
{
    if (destination->defined && !post(destination, kind))
        mr_log(MR_LOG_ERROR,
               "the store could not be told to empty %s, so its messages will return at a restart",
               destination->name->text);
}

bool mr_stored_define_locked(struct mr_destination *destination)
{
    if (!destination->defined)
        destination->defined = post(destination, MR_CHANGE_DEFINE);
    return destination->defined;
}

void mr_stored_purge_locked(struct mr_destination *destination)
{
    post_removal(destination, MR_CHANGE_PURGE);
}

void mr_stored_drop_locked(struct mr_destination *destination)
{
    post_removal(destination, MR_CHANGE_DROP);
    destination->defined = false;
}
