/* The broker as a whole: its layers, put together. */
#ifndef MR_BROKER_STATE_H
#define MR_BROKER_STATE_H

#include "broker/connection/connection.h"
#include "broker/guest.h"
#include "broker/job_table.h"

/* Fixed after the start. */
struct mr_core {
    char *name;
    char id[MR_ID_SIZE];
    struct mr_guest *guests; /* a chain */
    struct mr_conn_table *connections;
    struct mr_lane sweep; /* its one reference is the core's, and it holds none to the core */
    struct mr_timer sweep_timer;
    struct mr_job_table jobs;
    _Atomic uint64_t sent_by_operators;
    struct mr_shared shared;
};

#endif
