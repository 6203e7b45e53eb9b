/*
 * Lets a broker recognise a send that a reconnecting client repeats although an earlier broker on
 * this store committed it. Each commit that holds such sends adds one row of their id hashes to a
 * queue of its own, so a hash is stored exactly if its message was, and outlives the message.
 */
#ifndef MR_BROKER_JOURNAL_DEDUP_H
#define MR_BROKER_JOURNAL_DEDUP_H

#include "store/store.h"

struct mr_dedup {
    struct mr_buffer inherited; /* of uint64_t, sorted; fixed once loaded */

    /* The store's thread's own. */
    struct mr_stored_queue queue;
    bool defined;
    int64_t recorded;         /* hashes ever stored; a row's serial is this count after it */
    struct mr_buffer pending; /* the hashes of the commit in hand, as they are stored */
    struct mr_payload *row;   /* made of `pending` */
    bool trimming;            /* the commit in hand also removes old rows */
    int64_t trim_round;       /* the last round of PURGE_EVERY hashes that tried a trim */
    unsigned failed_trims;
};

/* Never 0, and the same in every process. `user` may be NULL. */
uint64_t mr_dedup_hash(const char *user, const char *connection, struct mr_text message_id);

/* Whether the store had this hash when the broker started. Any thread may ask. */
bool mr_dedup_inherited(const struct mr_dedup *dedup, uint64_t hash);

/* At the start: `mr_dedup_adopt` says whether a listed queue holds the hashes, and takes it. */
bool mr_dedup_adopt(struct mr_dedup *dedup, const struct mr_stored_queue *queue);
mr_status mr_dedup_load(struct mr_dedup *dedup, struct mr_store *store, int64_t unused_queue_id);

/* Around a commit, in this order. Without memory, `mr_dedup_extend` marks the batch as failed. */
void mr_dedup_note(struct mr_dedup *dedup, uint64_t hash);
void mr_dedup_extend(struct mr_dedup *dedup, struct mr_buffer *batch);
void mr_dedup_conclude(struct mr_dedup *dedup, bool committed);

void mr_dedup_free(struct mr_dedup *dedup);

#endif
