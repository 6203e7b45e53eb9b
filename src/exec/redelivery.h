/* Asks a destination's redelivery strategy how long a failed message waits. */
#ifndef MR_EXEC_REDELIVERY_H
#define MR_EXEC_REDELIVERY_H

#include <stdbool.h>
#include <stdint.h>

#include "exec/executor.h"
#include "settings/settings.h"

/*
 * `attempt` is 1 for the first redelivery. Returns false if the strategy gives up; otherwise *delay
 * lies between 0 and the cap. The strategy may be user code, so hold no lock.
 */
bool mr_redelivery_delay(const struct mr_retry_options *options, unsigned attempt,
                         uint64_t outstanding, mr_executor *pool, int64_t *delay);

/* Whether the strategy of that name is Millrace's own, and so may be asked under a lock. */
bool mr_redelivery_is_built_in(const char *name);

/* Loads each named strategy, or warns that it cannot, ahead of the first failure. Hold no lock. */
void mr_redelivery_prepare(const mr_settings *settings);

#endif
