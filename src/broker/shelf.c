#include "broker/shelf.h"

#include <stdlib.h>

struct shelf_write {
    struct mr_write write;
    struct mr_destination *destination; /* retained, since a definition points into it */
};

static void finish(struct mr_write *write, bool committed)
{
    (void)committed;
    struct shelf_write *posted = mr_container_of(write, struct shelf_write, write);
    mr_lane_release(&posted->destination->lane);
    mr_buffer_free(&write->changes);
    free(posted);
}

static bool post(struct mr_destination *destination, enum mr_change_kind kind)
{
    struct shelf_write *posted = malloc(sizeof *posted);
    if (!posted)
        return false;
    *posted = (struct shelf_write){{.stubborn = true, .finish = finish}, destination};
    mr_lane_retain(&destination->lane);

    struct mr_change change = {kind,
                               destination->shelf.id,
                               {.serial = destination->purged_below},
                               .definition = &destination->shelf};
    if (mr_buffer_append(&posted->write.changes, &change, sizeof change) &&
        mr_journal_write(&destination->core->journal, &posted->write) == MR_OK)
        return true;
    finish(&posted->write, false);
    return false;
}

static void post_removal(struct mr_destination *destination, enum mr_change_kind kind)
{
    if (destination->shelved && !post(destination, kind))
        mr_log(MR_LOG_ERROR,
               "the store could not be told to empty %s, so its messages will return at a restart",
               destination->name->text);
}

bool mr_shelf_define_locked(struct mr_destination *destination)
{
    if (!destination->shelved)
        destination->shelved = post(destination, MR_CHANGE_DEFINE);
    return destination->shelved;
}

void mr_shelf_purge_locked(struct mr_destination *destination)
{
    post_removal(destination, MR_CHANGE_PURGE);
}

void mr_shelf_drop_locked(struct mr_destination *destination)
{
    post_removal(destination, MR_CHANGE_DROP);
    destination->shelved = false;
}
