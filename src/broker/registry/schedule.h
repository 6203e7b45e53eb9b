/* Messages that are sent for later, with the AMQ_SCHEDULED_* properties. */
#ifndef MR_BROKER_REGISTRY_SCHEDULE_H
#define MR_BROKER_REGISTRY_SCHEDULE_H

#include "broker/registry/registry.h"

/* Sends a scheduled message whose time has come, and schedules its next repeat. */
void mr_schedule_publish(struct mr_update *update, const struct mr_undecided *due);

#endif
