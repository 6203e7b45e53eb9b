/*
 * Makes a transaction atomic although it takes many commits. Each commit adds some of its rows, and
 * lists them on a queue of the transaction's own, its stage, along with rows that it is to remove.
 * One small commit then marks the stage as decided. After that the removals are made, and the stage
 * is dropped.
 *
 * So a stage that is found at the start names the rows that must not be there: those added if it is
 * open, and those to be removed if it is decided. Only ordinary changes are used, so this works in
 * any kind of store, and the lists have checksums like messages.
 */
#ifndef MR_STORE_STAGE_H
#define MR_STORE_STAGE_H

#include "store/store.h"

/* A stage's state is its queue's `destination`. */
#define MR_STAGE_OPEN    "an open commit"
#define MR_STAGE_DECIDED "a decided commit"

/* The rank of a list on its stage. */
enum mr_stage_list {
    MR_STAGE_ADDED,
    MR_STAGE_TO_REMOVE,
    MR_STAGE_LISTS
};

struct mr_row_name {
    int64_t queue;
    struct mr_key key;
};

bool mr_stored_queue_is_stage(const struct mr_stored_queue *queue);

/* Appends a row's name to the bytes of a list. */
void mr_stage_list_row(struct mr_buffer *list, int64_t queue, struct mr_key key);

/* Takes the first name off the bytes of a list. False at its end. */
bool mr_stage_next_row(struct mr_text *list, struct mr_row_name *out);

/* Such a payload has no destination. NULL if memory has run out, here or in the list. */
struct mr_payload *mr_stage_list_payload(const struct mr_buffer *list);

/* `names` holds struct mr_row_name. It must be sorted before it is searched. */
void mr_row_names_sort(struct mr_buffer *names);

/* Releases the rows that are among the names, closes the gaps, and returns how many are left. */
size_t mr_row_names_filter(const struct mr_buffer *names, int64_t queue, struct mr_row *rows,
                           size_t count);

/* For a reader that changes nothing: the sorted names of all rows that must not be there. */
mr_status mr_stages_read(struct mr_store *store, struct mr_buffer *names);

/* Removes those rows, and the stages. It may be cut short and run again. */
mr_status mr_stages_resolve(struct mr_store *store);

#endif
