/*
 * A write that is too large for one commit, taken a slice at a time. It is atomic all the same: see
 * store/stage.h. Its rows stay in memory until it ends, so pages pass over them meanwhile.
 *
 * A huge body is uploaded ahead of its slice, a part in each turn: see store/parts.h.
 */
#ifndef MR_BROKER_JOURNAL_SLICED_H
#define MR_BROKER_JOURNAL_SLICED_H

#include "broker/journal/journal.h"
#include "store/stage.h"

enum {
    MR_SLICE_ROWS = 2048
};

enum mr_sliced_phase {
    MR_SLICED_STAGING,  /* adds the rows; the last slice decides the write */
    MR_SLICED_APPLYING, /* makes the other changes */
    MR_SLICED_SETTLING, /* the store has it all, and memory catches up */
    MR_SLICED_UNDOING,  /* removes the rows again, after a failure */
    MR_SLICED_UNSLICED  /* a slice that must commit has failed, and `rest` has all that is left */
};

/* The store's thread's own. */
struct mr_sliced {
    struct mr_list node;
    struct mr_write *write; /* NULL once it has been refused */
    enum mr_sliced_phase phase;
    bool is_for_body; /* it is sliced only because of a huge body */
    bool begun;       /* the journal has given it a turn */
    size_t next, end; /* the slice in hand, among the write's changes or among `void_rows` */
    struct mr_stored_queue stage; /* its id is 0 if the write needs none */
    struct mr_write slice, rest;
    struct mr_payload *lists[MR_STAGE_LISTS]; /* of the slice in hand */
    struct mr_buffer void_rows;               /* the names of those being undone, sorted */
};

bool mr_sliced_is_needed(const struct mr_write *write);

/* Commits a part of a huge body of the next slice, unless the store *was_ready for that slice. */
mr_status mr_sliced_upload(const struct mr_sliced *sliced, struct mr_store *store, bool *was_ready);

/* Gives up the parts that no commit has taken. Not once the write settles, which frees payloads. */
void mr_sliced_cancel_uploads(const struct mr_write *write, struct mr_store *store);

/* NULL if memory ran out. */
struct mr_sliced *mr_sliced_create(struct mr_write *write, struct mr_sequence *sequence);

/* Also takes it out of its list. */
void mr_sliced_free(struct mr_sliced *sliced);

/* Fills `slice`, which may have no changes. False if memory ran out. */
bool mr_sliced_cut(struct mr_sliced *sliced);

/* Moves on after that slice's commit. True if all is done, and the write can be answered. */
bool mr_sliced_advance(struct mr_sliced *sliced);

/* Whether a failure of the slice in hand refuses the write. */
bool mr_sliced_can_refuse(const struct mr_sliced *sliced);

/* Lets go of such a write. True if rows are left to undo. */
bool mr_sliced_refuse(struct mr_sliced *sliced);

/*
 * After any other failure: returns all that is left as one write, which the journal keeps trying
 * like any other, and whose end frees `sliced`. NULL if memory ran out.
 */
struct mr_write *mr_sliced_unslice(struct mr_sliced *sliced);

#endif
