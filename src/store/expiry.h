/* The part of a search for expired rows that both kinds of store share. */
#ifndef MR_STORE_EXPIRY_H
#define MR_STORE_EXPIRY_H

#include "store/store.h"

enum {
    MR_EXPIRY_STEP_ROWS = 2048,
    MR_UNKNOWN_EXPIRY = -1 /* format version 1 kept it only in the payload */
};

struct mr_expiry_step {
    struct mr_expiry_search *search;
    size_t rows;
    size_t rows_in_span; /* from the first that may have expired */
};

struct mr_expiry_step mr_expiry_step_start(struct mr_expiry_search *search);

/* Takes the next row, whose expiry is 0 if it has none. False if that ends the step. */
bool mr_expiry_step_take(struct mr_expiry_step *step, struct mr_key key, int64_t expires);

#endif
