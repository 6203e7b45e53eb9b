/*
 * Gives each large write a slice in turn, and decides which other writes may overtake it. One waits
 * only if it has the same owner, or if the other order would leave the store in another state.
 * When many consumers start or leave at once, most of their writes wait too, and go a slice's worth
 * at a time. All of this is the store's thread's own.
 */
#ifndef MR_BROKER_JOURNAL_SLICER_H
#define MR_BROKER_JOURNAL_SLICER_H

#include "base/list.h"
#include "base/map.h"
#include "broker/journal/sequence.h"
#include "store/store.h"

struct mr_sliced;

struct mr_slicer {
    struct mr_sequence *sequence;
    struct mr_list running;  /* of struct mr_sliced, by turn */
    struct mr_list unsliced; /* of struct mr_sliced, whose rest the journal has */
    struct mr_list waiting;  /* of struct mr_write, in order */
    struct mr_idmap held;    /* what the running and the waiting writes hold */
    bool holds_all;          /* memory ran out for `held` */
    bool purge_waits;
    bool awaits_turn;    /* some wait only for the next turn */
    atomic_size_t bytes; /* of the running writes; any thread may read it */
    atomic_size_t
        huge_bytes; /* likewise, and not in `bytes`: of those sliced only for a huge body */
};

void mr_slicer_init(struct mr_slicer *slicer, struct mr_sequence *sequence);

static inline bool mr_slicer_is_busy(const struct mr_slicer *slicer)
{
    return !mr_list_is_empty(&slicer->running) || !mr_list_is_empty(&slicer->waiting);
}

/* Takes from the list the writes that are large, and those that must wait for one. */
void mr_slicer_admit(struct mr_slicer *slicer, struct mr_list *writes);

/* The running write whose turn it is, or NULL. */
struct mr_sliced *mr_slicer_next(struct mr_slicer *slicer);

/* Appends to the list the writes that need wait no longer. */
void mr_slicer_release(struct mr_slicer *slicer, struct mr_list *writes);

/* Takes out of a page the rows of refused writes that are not undone yet. Returns what is left. */
size_t mr_slicer_filter(struct mr_slicer *slicer, int64_t queue, struct mr_row *rows, size_t count);

#endif
