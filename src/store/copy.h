/* Moves a stopped broker's data from one store to another, of either kind. */
#ifndef MR_STORE_COPY_H
#define MR_STORE_COPY_H

#include "store/store.h"

/* Runs on the caller's thread: once with `copied` at 0, then after each page of messages. */
typedef void mr_copy_progress(int64_t copied, int64_t total, void *context);

/*
 * `from` and `to` are as for mr_store_open, and `progress` may be NULL. The source is only read.
 * Fails with MR_ESTORE if it is damaged,
 * MR_ENOTFOUND if there is no source, MR_EBUSY if a broker holds either store, and
 * MR_EINVAL if the target is not empty, or is in the source. The target of a copy that did not
 * finish counts as empty.
 */
mr_status mr_store_copy(const char *from, const char *to, const char *broker_name,
                        mr_copy_progress *progress, void *context);

/*
 * The same, but it copies all that is sound, and tells the inspector of the rest. With `to` NULL
 * the source is only checked. `progress` gets the inspector's context.
 */
mr_status mr_store_salvage(const char *from, const char *to, const char *broker_name,
                           mr_copy_progress *progress, const struct mr_inspector *inspector);

/* ---- target.c */

/*
 * MR_EINVAL if `to` is the source, lies in it, or holds files that are not a store's. Only reads.
 */
mr_status mr_check_target(const char *from, const char *to);

#endif
