/* Reading a whole queue at once, as a start does while nothing else tends the store. */
#ifndef MR_STORE_ROWS_H
#define MR_STORE_ROWS_H

#include "store/store.h"

/* The row's payload is only lent. */
typedef mr_status mr_row_visitor(const struct mr_row *row, void *context);

/* Visits a queue's rows of one rank in order, until a visit fails. It keeps the store's lease. */
mr_status mr_store_each_row(struct mr_store *store, int64_t queue, int64_t rank,
                            mr_row_visitor *visit, void *context);

/* Renews the store's lease, if it has one and that is due. Fails only if the store is lost. */
mr_status mr_store_keep_lease(struct mr_store *store);

#endif
