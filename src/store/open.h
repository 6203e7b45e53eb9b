/* The kinds of store, for the code in this folder that chooses between them. */
#ifndef MR_STORE_OPEN_H
#define MR_STORE_OPEN_H

#include "store/store.h"

struct mr_store_place {
    const char *location;
    const char *broker_name;
    bool create; /* otherwise a store that is not there is MR_ENOTFOUND */
    /*
     * With one, the store is only listed and read. It is not upgraded, and damage stays in place.
     */
    const struct mr_inspector *inspector;
};

/*
 * The `destination` of an empty queue that a copy defines in its target with the first commit, and
 * drops with the last. A store that has it is incomplete, so mr_store_open refuses that store.
 */
#define MR_UNFINISHED_QUEUE "an unfinished copy"

static inline bool mr_stored_queue_is_unfinished(const struct mr_stored_queue *queue)
{
    return strcmp(queue->destination, MR_UNFINISHED_QUEUE) == 0;
}

mr_status mr_store_open_at(const struct mr_store_place *place, struct mr_store **out);

mr_status mr_sqlite_open(const struct mr_store_place *place, struct mr_store **out);
mr_status mr_postgres_open(const struct mr_store_place *place, struct mr_store **out);

/* The part of mr_store_try that needs libpq. */
mr_status mr_postgres_try(const char *uri);

#endif
