/* New messages for one destination, between their stamping and their places. */
#ifndef MR_BROKER_ARRIVAL_H
#define MR_BROKER_ARRIVAL_H

#include "message/link.h"

struct mr_arrival {
    struct mr_payload *const *payloads;
    int64_t due, now; /* `due` is 0 if they are ready now */
    /* Holds on each payload that are counted already. A destination that keeps it takes one. */
    unsigned spare_holds[MR_RUN_SIZE];
};

#endif
