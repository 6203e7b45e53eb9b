/* The pool tree: ids that resolve to one settings entry share its executor. Thread-safe. */
#ifndef MR_EXEC_POOLS_H
#define MR_EXEC_POOLS_H

#include "exec/executor.h"
#include "settings/settings.h"

/* Gives a reference to the pool for a dotted id. It never waits, and calls nothing back. */
mr_status mr_pools_take(mr_pools *pools, struct mr_text id, mr_executor **out);

/* Gives the reference back. A `dedicated` pool leaves the tree with its last user. */
void mr_pools_give_back(mr_pools *pools, mr_executor *executor);

mr_pools *mr_pools_retain(mr_pools *pools);

/* Never waits. The tree's memory goes with the last reference. */
void mr_pools_release(mr_pools *pools);

#endif
