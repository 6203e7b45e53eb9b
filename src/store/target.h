/* Where a copy or a salvage may write. */
#ifndef MR_STORE_TARGET_H
#define MR_STORE_TARGET_H

#include <millrace/status.h>

/* MR_EINVAL if `to` is the source, lies in it, or holds files that are not a store's. Only reads.
 */
mr_status mr_check_target(const char *from, const char *to);

#endif
