/* The figures that take a walk over the whole broker. */
#ifndef MR_BROKER_TOTALS_H
#define MR_BROKER_TOTALS_H

#include "broker/core.h"
#include "broker/shared/reports.h"

mr_status mr_core_totals(struct mr_core *core, struct mr_totals *out);

/* Lets the next reports give the age of paged messages. It may wait half a second for the store. */
mr_status mr_core_read_ages(struct mr_core *core);

#endif
