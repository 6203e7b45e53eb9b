/*
 * A table of payloads by key, for state that is replaced rather than consumed, such as a topic's
 * retained message. A record's key is its payload's destination. The table is all in memory, and
 * each record is also a row of a queue that no client can name. So it is committed with the rows of
 * any other write, and whatever copies, checks or salvages a store covers it.
 *
 * A change shows at once, and is undone if its write fails.
 *
 * A record may name an owner. No owner can take more than seven eighths of the room that the others
 * leave, so one that fills its share stops only itself.
 */
#ifndef MR_BROKER_JOURNAL_RECORDS_H
#define MR_BROKER_JOURNAL_RECORDS_H

#include "base/map.h"
#include "broker/journal/journal.h"

#define MR_FIELD_RECORD_OWNER MR_FIELD_GROUP_ID

struct mr_records {
    /* Fixed once the broker has started. */
    struct mr_memory *memory;
    struct mr_sequence *sequence;
    const char *setting; /* the name of `limit` */
    size_t limit;
    bool may_take_half; /* of memoryLimit; otherwise a quarter */
    struct mr_stored_queue queue;
    bool has_owners;            /* otherwise that field is a message's own */
    struct mr_journal *journal; /* NULL without a store */

    pthread_mutex_t lock; /* inside a destination's; only innermost locks are taken under it */
    struct mr_map slots;  /* guarded by lock */
    struct mr_map owners; /* guarded by lock */
    bool defined;         /* guarded by lock: the store has been told of the queue */
    atomic_size_t count, bytes; /* of the records that show; changed under lock */
};

/* A change that has not been concluded yet. The changes of one write form a chain. */
struct mr_record_change;

enum {
    MR_ROWS_PER_RECORD = 3 /* the most changes to the store that one change of a record makes */
};

/* At the start: `mr_records_adopt` says whether a listed queue is the table's, and takes it. */
bool mr_records_adopt(struct mr_records *records, const struct mr_stored_queue *queue);
mr_status mr_records_load(struct mr_records *records, struct mr_journal *journal);

/* Frees the table, and leaves the store alone. No change may be open. */
void mr_records_destroy(struct mr_records *records);

/*
 * Replaces the key's record by `payload`, or removes it if that is NULL. The payload is retained,
 * and stamped unless it has been. `write` needs room for MR_ROWS_PER_RECORD more changes; with NULL
 * the record is kept in memory only. Fails with MR_ELIMIT if the table would pass its limit, or the
 * owner its share.
 */
mr_status mr_records_change(struct mr_records *records, struct mr_text key,
                            struct mr_payload *payload, struct mr_write *write,
                            struct mr_record_change **chain);

/* Ends a chain once its write is over. Unless it `stands`, its changes are undone. Hold wakes. */
void mr_records_conclude(struct mr_record_change *chain, bool stands);

/* Removes a record by a write of its own, which is tried until it succeeds. Hold wakes. */
mr_status mr_records_remove(struct mr_records *records, struct mr_text key);

/* The key's record, retained; or NULL. *is_open, unless NULL: its write is not over yet. */
struct mr_payload *mr_records_get(struct mr_records *records, struct mr_text key, bool *is_open);

/* Visits the records whose keys have that prefix, in no order and with no lock held. */
mr_status mr_records_each(struct mr_records *records, struct mr_text prefix,
                          void (*visit)(const struct mr_payload *, void *), void *context);

#endif
